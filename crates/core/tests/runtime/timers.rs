//! Whom time is charged to. Spinning burns a set amount of CPU time, so a busy machine changes
//! none of the bounds.

use serde_json::json;
use wcflow_core::{NodeReport, Report};

use crate::nodes::Sketch;

fn node<'a>(report: &'a Report, name: &str) -> &'a NodeReport {
    report.nodes.iter().find(|node| node.name == name).unwrap()
}

#[test]
fn overlapping_nodes_are_each_charged_their_own() {
    // `meet` holds all three inside their calls at once; the spare workers help with the loops.
    let sketch = Sketch::new("overlap")
        .step("sleeper", &[], json!({"count": 1, "meet": 3, "sleep_us": 300_000}))
        .step("light", &[], json!({"count": 1, "meet": 3, "spin": 10}))
        .step("heavy", &[], json!({"count": 1, "meet": 3, "spin": 30}))
        .sink("end", &["sleeper", "light", "heavy"]);
    let (report, outcome) = sketch.run(6);
    outcome.unwrap();
    for (name, core) in [("sleeper", 0.0), ("light", 0.1), ("heavy", 0.3), ("end", 0.0)] {
        let node = node(&report, name);
        assert!((core..core + 0.04).contains(&node.core_s), "{name} was charged {} s", node.core_s);
        assert_eq!(node.calls, 1);
    }
    assert!(node(&report, "sleeper").wall_s >= 0.3);
    assert!(node(&report, "end").wall_s < 0.15, "waiting for input is not wall time");
}

#[test]
fn short_calls_add_up() {
    let sketch = Sketch::new("short")
        .step("a", &[], json!({"count": 200, "sleep_us": 400}))
        .sink("end", &["a"]);
    let (report, _) = sketch.run(1);
    assert!(node(&report, "a").wall_s >= 0.08);
    assert_eq!((node(&report, "a").calls, node(&report, "end").bytes_in), (200, 1600));
}
