//! Each fault of a graph gives one message that names the node and the value.

use serde_json::{Value, json};

use crate::nodes::{Sketch, registry};

fn pair(keys: Value) -> Sketch {
    Sketch::new("").step("a", &[], keys).sink("b", &["a"])
}

fn edge(mut sketch: Sketch, tail: (&str, usize), head: (&str, usize)) -> Sketch {
    sketch.edges.push(
        json!({"tail": {"node": tail.0, "port": tail.1}, "head": {"node": head.0, "port": head.1}}),
    );
    sketch
}

#[test]
fn faults_are_named() {
    let sound = || pair(json!({}));
    let discard = json!({"type": "Discard"});
    let looping = json!({"type": "Table", "data": {"value": 1, "plus": "Table"}});
    let cases = [
        (
            sound().with(json!({"type": "Tabel", "name": "t"})),
            r#"Tabel:t: unknown type "Tabel" (did you mean "Table"?)"#,
        ),
        (
            pair(json!({"count": "3"})),
            r#"Step:a: key "count" is "3"; expected a whole number, 0 or more"#,
        ),
        (
            pair(json!({"count": 2.5})),
            r#"Step:a: key "count" is 2.5; expected a whole number, 0 or more"#,
        ),
        (
            pair(json!({"device": "gpuu"})),
            r#"Step:a: key "device": unknown device "gpuu" (did you mean "gpu"?)"#,
        ),
        (
            sound().with(json!({"type": "Table", "data": {"valeu": 1}})),
            r#"Table: key "value" is required; unknown key "valeu" (did you mean "value"?)"#,
        ),
        (
            pair(json!({"table": "Table:x"})),
            r#"Step:a: key "table" names "Table:x", which is not listed"#,
        ),
        (
            pair(json!({"table": "Step:b"})),
            r#"Step:a: key "table" names "Step:b"; expected one of the types Table"#,
        ),
        (pair(json!({"outputs": 2})), "Step:a: output port 1 has no edge"),
        (
            edge(sound(), ("Step:a", 0), ("Step:b", 0)),
            "Step:b: input port 0 has 2 edges; expected one",
        ),
        (
            edge(sound(), ("Step:a", 3), ("Step:b", 0)),
            "Step:a: an edge names output port 3, but it has only output 0",
        ),
        (
            edge(sound(), ("Step:a", 0), ("Step:bb", 0)),
            r#"Pgrapher: an edge names "Step:bb" (did you mean "Step:b"?)"#,
        ),
        (
            edge(sound().with(discard), ("OldStep:a", 0), ("Discard", 0)),
            "Discard: input 0 takes a tensor, but output 0 of OldStep:a gives a number",
        ),
        (
            Sketch::new("").step("a", &["b"], json!({})).step("b", &["a"], json!({})),
            "these form a cycle: Step:a, Step:b",
        ),
        (sound().with(looping), "these form a cycle: Table"),
    ];
    for (sketch, want) in cases {
        let registry = registry();
        let plan = sketch.plan(&registry);
        assert!(
            matches!(plan.faults(), [only] if only.starts_with(want)),
            "{:?} is not {want}",
            plan.faults()
        );
    }
}

#[test]
fn unknown_keys_and_conflicting_repeats_warn_and_strict_refuses_them() {
    let table = |value| json!({"type": "Table", "data": {"value": value}});
    let cases = [
        (pair(json!({"cuont": 1})), Some(r#"Step:a: unknown key "cuont" (did you mean "count"?)"#)),
        (
            pair(json!({})).with(table(1)).with(table(2)),
            Some(r#"Table: listed twice with different "value""#),
        ),
        (pair(json!({})).with(table(1)).with(table(1)), None),
        (
            pair(
                json!({"dft": "FftwDFT", "rng": "Random", "verbosity": 0, "semaphore": "S", "table": null}),
            ),
            None,
        ),
    ];
    for (sketch, want) in cases {
        let registry = registry();
        let warnings = sketch.plan(&registry).warnings().to_vec();
        assert_eq!(warnings.len(), usize::from(want.is_some()), "{warnings:?}");
        assert!(warnings.iter().zip(want).all(|(got, want)| got.starts_with(want)), "{warnings:?}");
        assert!(sketch.plan(&registry).into_graph(false).is_ok());
        assert_eq!(sketch.plan(&registry).into_graph(true).is_err(), want.is_some());
    }
}

#[test]
fn a_repeat_replaces_the_earlier_entry_whole() {
    let sketch = Sketch::new("repeat")
        .with(json!({"type": "Table", "data": {"value": 5, "plus": "Table:missing"}}))
        .with(json!({"type": "Table", "data": {"value": 7}}))
        .step("a", &[], json!({"count": 1, "table": "Table"}))
        .sink("b", &["a"]);
    let graph = sketch.plan(&registry()).into_graph(false).unwrap();
    wcflow_core::run(graph, Default::default()).1.unwrap();
    assert_eq!(sketch.received("b"), [8]);
}
