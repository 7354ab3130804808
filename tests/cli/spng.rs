//! `adc-to-spng.jsonnet`, on simulated events.

use crate::sandbox::{Sandbox, array, floats};

const GRAPH: &str = "adc-to-spng.jsonnet";

#[test]
fn it_runs_in_an_empty_folder_and_says_that_it_simulates() {
    let sandbox = Sandbox::new();
    assert!(sandbox.run(&[GRAPH, "--strict"]).stderr.contains("simulating"));
    let frame = &sandbox.load("spng.npz")["frame_*_0"];
    assert_eq!(frame.shape(), [2560, 6000]);
    for view in [0..800, 800..1600, 1600..2560] {
        let samples = &floats(frame)[view.start * 6000..view.end * 6000];
        let live = samples.iter().filter(|&&x| x != 0.0).count();
        assert!(
            live > 1000 && live < samples.len() / 15 && samples.iter().sum::<f32>() > 1e6,
            "{view:?}: {live}"
        );
    }
}

#[test]
fn the_output_does_not_depend_on_the_thread_count() {
    let sandbox = Sandbox::new();
    let output = |threads| {
        sandbox.run(&[GRAPH, "-A", "events=3", "-A", "nticks=1500", "-t", threads]);
        sandbox.read("spng.npz")
    };
    let one = output("1");
    assert!(one == output("2") && one == output("8"));
}

#[test]
fn every_anode_and_any_number_of_ticks_work() {
    let sandbox = Sandbox::new();
    for (anode, ticks) in [(0, 1), (1, 1001), (2, 1302), (3, 1499)] {
        let roi = if anode == 2 { "roi=adaptive" } else { "roi=threshold" };
        sandbox.run(&[
            GRAPH,
            "-A",
            &format!("tpcid={anode}"),
            "-A",
            &format!("nticks={ticks}"),
            "-A",
            roi,
        ]);
        let out = sandbox.load("spng.npz");
        assert_eq!(out["frame_*_0"].shape(), [2560, ticks]);
        assert_eq!(
            out["channels_*_0"],
            array(&[2560], &(2560 * anode..2560 * (anode + 1)).collect::<Vec<i32>>())
        );
        assert!(ticks == 1 || floats(&out["frame_*_0"]).iter().any(|&x| x > 100.0));
    }
}

#[test]
fn wrong_arguments_and_missing_detector_data_are_explained() {
    let sandbox = Sandbox::new();
    sandbox.save("in.npz", &crate::frame_files::block("*", 0, &[0], 0, &[1.0]));
    sandbox.refuses(
        &[GRAPH, "-A", "input=in.npz"],
        &[".json.bz2", "WireCell/wire-cell-data", "WIRECELL_PATH"],
    );
    for (argument, want) in [
        ("tpcid=4", "tpcid is 4; expected one of 0, 1, 2, 3"),
        ("tpcid=one", "tpcid is \"one\"; expected a number"),
        ("detname=pdvd", "detname is \"pdvd\""),
        ("roi=model", "-A model="),
    ] {
        sandbox.refuses(&[GRAPH, "-A", argument], &[want]);
    }
}
