//! FrameSource and FrameSink.

use serde_json::{Value, json};
use wcflow::prelude::*;

use crate::sandbox::{Sandbox, array, floats};

const ENDINGS: [&str; 12] = [
    "npz", "zip", "tar", "tar.gz", "tgz", "tar.bz2", "tbz", "tbz2", "tar.xz", "txz", "tar.zst",
    "tzst",
];

pub fn block(
    tag: &str,
    ident: i32,
    channels: &[i32],
    tbin: i32,
    samples: &[f32],
) -> Vec<(String, Array)> {
    vec![
        (
            format!("frame_{tag}_{ident}"),
            array(&[channels.len(), samples.len() / channels.len()], samples),
        ),
        (format!("channels_{tag}_{ident}"), array(&[channels.len()], channels)),
        (format!("tickinfo_{tag}_{ident}"), array(&[3], &[1723456789012.25, 500.0, tbin.into()])),
    ]
}

fn two_events() -> Vec<(String, Array)> {
    let noisy: Vec<_> = (0..4000).map(|t| (t as f32).sin()).collect();
    [block("*", 7, &[1, 2], 0, &noisy), block("*", -3, &[5], -2, &noisy[..900])].concat()
}

fn copy(sandbox: &Sandbox, input: &str, mut source: Value, output: &str, mut sink: Value) {
    source["inname"] = input.into();
    sink["outname"] = output.into();
    sandbox.chain(
        &[
            json!({"type": "FrameFileSource", "data": source}),
            json!({"type": "FrameFileSink", "data": sink}),
        ],
        &[],
    );
}

fn run_copy(sandbox: &Sandbox, input: &str, output: &str) -> String {
    copy(sandbox, input, json!({}), output, json!({}));
    sandbox.run(&["graph.json"]).stderr
}

#[test]
fn every_container_keeps_every_event() {
    let sandbox = Sandbox::new();
    let mut previous = "in.npz".to_string();
    sandbox.save(&previous, &two_events());
    for name in ENDINGS.iter().map(|ending| format!("my_tar/a.{ending}")).chain(["out.npz".into()])
    {
        assert_eq!(run_copy(&sandbox, &std::mem::replace(&mut previous, name.clone()), &name), "");
    }
    assert_eq!(sandbox.load("out.npz"), two_events().into_iter().collect());
    assert!(sandbox.read("my_tar/a.txz").starts_with(b"\xfd7zXZ"));
    sandbox.write("plain.tar.xz", sandbox.read("my_tar/a.tar"));
    run_copy(&sandbox, "plain.tar.xz", "again.npz");
    assert_eq!(sandbox.read("again.npz"), sandbox.read("out.npz"));
}

#[test]
fn cut_or_damaged_files_are_refused_and_the_old_output_stays() {
    let sandbox = Sandbox::new();
    sandbox.write("out.npz", "old");
    for ending in ["npz", "tar", "tgz", "tbz", "txz", "tzst"] {
        let name = format!("in.{ending}");
        sandbox.save(&name, &two_events());
        copy(&sandbox, &name, json!({}), "out.npz", json!({}));
        let whole = sandbox.read(&name);
        let mut flipped = whole.clone();
        flipped[if ending == "tar" { 3 } else { whole.len() / 2 }] ^= 0x10;
        let last = whole.len() - if ending == "tar" { 1500 } else { 3 };
        for bytes in [&whole[..0], &whole[..whole.len() / 2 + 1], &whole[..last], &flipped] {
            sandbox.write(&name, bytes);
            sandbox.refuses(&["graph.json"], &[&name]);
        }
        std::fs::remove_file(sandbox.path(&name)).unwrap();
        sandbox.refuses(&["graph.json"], &["cannot open", &name]);
    }
    assert_eq!(sandbox.read("out.npz"), b"old");
}

#[test]
fn a_tar_cut_between_members_warns_only_if_every_block_is_whole() {
    let sandbox = Sandbox::new();
    sandbox.save("in.tar", &two_events());
    let whole = sandbox.read("in.tar");
    sandbox.write("in.tar", &whole[..whole.len() - 1024]);
    assert!(run_copy(&sandbox, "in.tar", "out.npz").contains("no closing blocks"));
    sandbox.write("in.tar", &whole[..whole.len() - 2048]);
    sandbox.refuses(&["graph.json"], &["cut short", "tickinfo_*_-3"]);
}

#[test]
fn repacked_files_give_the_same_events() {
    let sandbox = Sandbox::new();
    let mut members = two_events();
    members.sort_by(|a, b| a.0.cmp(&b.0));
    members.push(("notes".into(), array(&[1], &[0u8])));
    members.iter_mut().for_each(|(name, _)| *name = format!("run_1/{}", name.replace('*', "")));
    for name in ["in.npz", "in.tar"] {
        sandbox.save(name, &members);
        assert!(run_copy(&sandbox, name, "out.npz").contains("skipping \"run_1/notes.npy\""));
        assert_eq!(sandbox.load("out.npz"), two_events().into_iter().collect());
    }
}

#[test]
fn a_name_that_comes_again_starts_a_new_event() {
    let sandbox = Sandbox::new();
    for name in ["in.npz", "in.tar"] {
        sandbox
            .save(name, &[block("*", 0, &[1], 0, &[1.0]), block("*", 0, &[1], 0, &[2.0])].concat());
        assert!(run_copy(&sandbox, name, "out.npz").contains("event 0 comes again"));
        assert_eq!(floats(&sandbox.load("out.npz")["frame_*_0"]), [2.0]);
    }
}

#[test]
fn bad_members_are_named() {
    let sandbox = Sandbox::new();
    copy(&sandbox, "in.npz", json!({"tags": ["a"]}), "out.npz", json!({}));
    for (name, bad, want) in [
        ("frame_a_0", array(&[2], &[0f32; 2]), "expected (channels, ticks)"),
        ("channels_a_0", array(&[2], &[1.0, 2.5]), "2.5 is not a 32-bit integer"),
        ("channels_a_0", array(&[2], &[1, 1i64 << 40]), "1099511627776 is not"),
        ("tickinfo_a_0", array(&[2], &[0.0; 2]), "it has 2 values"),
        ("summary_a_0", array(&[3], &[0.0; 3]), "the frame's 2 rows"),
        ("chanmask_bad_0", array(&[1, 2], &[0; 2]), "expected (ranges, 3)"),
    ] {
        let mut members = block("a", 0, &[1, 2], 0, &[1.0, 2.0]);
        members.retain(|(own, _)| own != name);
        members.push((name.into(), bad));
        sandbox.save("in.npz", &members);
        sandbox.refuses(&["graph.json"], &["FrameFileSource", "in.npz", name, want]);
    }
    sandbox.save("in.npz", &[("in0", array(&[1], &[0]))]);
    sandbox.refuses(&["graph.json"], &["holds no frame", "in0.npy"]);
}

#[test]
fn digitizing_saturates_and_warns() {
    let sandbox = Sandbox::new();
    sandbox.save("in.npz", &block("*", 0, &[4], 1, &[40000.0, -40000.0, f32::NAN, -1.9]));
    let dense = json!({"chbeg": 3, "chend": 5, "tbbeg": 0, "tbend": 5});
    copy(&sandbox, "in.npz", json!({}), "out.npz", json!({"digitize": true, "dense": dense}));
    assert!(sandbox.run(&["graph.json"]).stderr.contains("3 samples do not fit int16"));
    assert_eq!(
        sandbox.load("out.npz")["frame_*_0"],
        array(&[2, 5], &[0i16, 0, 0, 0, 0, 0, 32767, -32768, 0, -1])
    );
}

#[test]
fn bad_outputs_are_refused_before_any_work() {
    let sandbox = Sandbox::new();
    sandbox.save("in.npz", &two_events());
    for (output, keys, want) in [
        ("out.dat", json!({}), "ends in none of .npz"),
        ("./in.npz", json!({}), "both an input and an output"),
        ("in.npz/out.tar", json!({}), "cannot write \"in.npz/out.tar\""),
        ("out.npz", json!({"dense": {"chbeg": 0}}), "needs all of"),
        (
            "out.npz",
            json!({"dense": {"chbeg": 5, "chend": 1, "tbbeg": 0, "tbend": 1}}),
            "chbeg, 5, is past chend, 1",
        ),
    ] {
        copy(&sandbox, "in.npz", json!({}), output, keys);
        sandbox.refuses(&["graph.json"], &["FrameFileSink", want]);
    }
}
