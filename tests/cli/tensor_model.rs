//! From frames to tensor sets and back.

use serde_json::{Value, json};

use crate::frame_files::block;
use crate::sandbox::{Sandbox, array, floats};

fn round_trip(sandbox: &Sandbox, rule: Value, back: Value) {
    let anode = json!({"wire_schema": "GeneratedWires", "faces": [{"anode": 0, "response": 1, "cathode": 2}]});
    sandbox.chain(
        &[
            json!({"type": "FrameSource", "data": {"inname": "in.npz", "tags": ["raw"]}}),
            json!({"type": "SPNGFrameToTdm", "data": {"anode": "AnodePlane", "rules": [rule]}}),
            json!({"type": "SPNGTdmToFrame", "data": back}),
            json!({"type": "FrameSink", "data": {"outname": "out.npz", "tags": ["new"]}}),
        ],
        &[json!({"type": "GeneratedWires"}), json!({"type": "AnodePlane", "data": anode})],
    );
}

fn sandbox() -> Sandbox {
    let mut members = block("raw", 3, &[2081, 9999, 2081], 5, &[1.0, 2.0, 7.0, 7.0, 10.0, 20.0]);
    members.push(("summary_raw_3".into(), array(&[3], &[0.5, 9.0, 0.25])));
    members.push(("chanmask_bad_3".into(), array(&[2, 3], &[9, 0, 4, 2, 1, 3])));
    let sandbox = Sandbox::new();
    sandbox.save("in.npz", &members);
    sandbox
}

#[test]
fn rows_times_summaries_and_masks_come_back() {
    let sandbox = sandbox();
    let traces = json!({"tag": "new", "traces": {"datapath": "/frames/3/tags/raw/rules/0/groups/\\d/traces"}, "chids": [{"group": 0}, {"group": 1}], "summaries": {}});
    let back = json!({"frame": {}, "tagged_traces": [traces], "chmasks": {"label": "b.d"}});
    round_trip(&sandbox, json!({"tag": "raw", "groups": [{"wpids": [-4]}, {"wpids": [12]}]}), back);
    sandbox.run(&["graph.json", "--strict"]);
    let out = sandbox.load("out.npz");
    assert_eq!(out["channels_new_3"], array(&[960], &(1600..2560).collect::<Vec<i32>>()));
    let samples = floats(&out["frame_new_3"]);
    assert_eq!(
        (samples.len(), &samples[2 * 481..][..2], samples.iter().sum()),
        (1920, &[11.0, 22.0][..], 33f32)
    );
    assert_eq!(out["tickinfo_new_3"], array(&[3], &[1723456789012.25, 500.0, 5.0]));
    assert_eq!(out["summary_new_3"].as_slice::<f64>().unwrap()[481], 0.75);
    assert_eq!(out["chanmask_bad_3"], array(&[2, 3], &[2, 1, 3, 9, 0, 4]));
}

#[test]
fn selecting_nothing_is_an_error_that_says_what_there_is() {
    let sandbox = sandbox();
    let back = |tag| json!({"frame": {}, "tagged_traces": [{"traces": {"tag": tag}, "chids": {}}]});
    round_trip(&sandbox, json!({"groups": [{"wpids": [4]}]}), back("raw"));
    sandbox.refuses(&["graph.json"], &["untagged on channels 2080 to 2559", "tagged \"raw\""]);
    round_trip(&sandbox, json!({"tag": "raw", "groups": [{"wpids": [3]}]}), back("raw"));
    sandbox.refuses(&["graph.json"], &["SPNGFrameToTdm", "3 names no plane"]);
    round_trip(&sandbox, json!({"tag": "raw", "groups": [{"wpids": [4]}]}), back("signal"));
    sandbox.refuses(
        &["graph.json"],
        &["\"traces\" selects nothing", "/frames/3/tags/raw/rules/0/groups/0/traces"],
    );
}
