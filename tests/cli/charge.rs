//! `simulate.jsonnet`, `roi=adaptive` and `wcflow quality`: the charge that went in comes out.

use serde_json::Value;
use wcflow::prelude::*;

use crate::sandbox::{Sandbox, array, floats};

const TICKS: usize = 2500;

fn simulate(words: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&[&["simulate.jsonnet", "--strict", "-Anticks=2500"], words].concat());
    sandbox
}

fn process(sandbox: &Sandbox, words: &[&str]) -> Array {
    sandbox.run(
        &[&["adc-to-spng.jsonnet", "--strict", "-Ainput=adc.npz", "-Adetname=generated"], words]
            .concat(),
    );
    sandbox.load("spng.npz").remove("frame_*_0").unwrap()
}

/// A figure for U, V and W.
fn quality(sandbox: &Sandbox, figure: &str) -> [f64; 3] {
    let printed =
        sandbox.subcommand("quality", &["spng.npz", "truth.npz"]).output().unwrap().stdout;
    let figures: Value =
        serde_json::from_str(String::from_utf8(printed).unwrap().lines().last().unwrap()).unwrap();
    ["U", "V", "W"].map(|view| figures[view][figure].as_f64().unwrap())
}

fn view_sums(frame: &Array) -> [f64; 3] {
    let sum = |rows: std::ops::Range<usize>| {
        floats(frame)[rows.start * TICKS..rows.end * TICKS].iter().map(|&x| x as f64).sum()
    };
    [0..800, 800..1600, 1600..2560].map(sum)
}

#[test]
fn adaptive_regions_recover_tracks_showers_and_blips() {
    let sandbox = simulate(&["-Atracks=25", "-Ashowers=3", "-Ablips=40", "-Atpcid=3"]);
    process(&sandbox, &["-Atpcid=3"]);
    for (figure, most) in [("bias", 0.04), ("spread", 0.07), ("shape", 0.16), ("fake", 0.015)] {
        let got = quality(&sandbox, figure);
        assert!(got.iter().all(|x| x.abs() < most), "{figure}: {got:?}");
    }
    process(&sandbox, &["-Atpcid=3", "-Aroi=threshold"]);
    assert!(quality(&sandbox, "bias").iter().all(|&bias| bias < -0.5));
}

#[test]
fn noise_alone_gives_almost_nothing() {
    let frame = process(&simulate(&["-Atracks=0"]), &[]);
    assert!(floats(&frame).iter().filter(|&&x| x != 0.0).count() < frame.len() / 1000);
}

#[test]
fn a_depo_file_gives_its_surviving_charge_in_every_view() {
    // 1 m from the response plane; an earlier state of it; and one outside the volume.
    let data = [
        [0.0f32, -1e6, -2430.465, 3000.0, 1000.0, 0.0, 0.0],
        [0.0, -1e6, -3000.0, 3000.0, 1000.0, 0.0, 0.0],
        [0.0, -1e6, 50.0, 3000.0, 1000.0, 0.0, 0.0],
    ];
    let data = array(&[3, 7], data.as_flattened());
    let info = array(&[3, 4], &[0, 13, 0, 0, 1, 13, 1, 0, 2, 13, 0, 0]);
    let turned =
        |array: &Array| Context::standalone(1, |cx| array.clone().swap_axes(0, 1, cx)).unwrap();
    let sandbox = Sandbox::new();
    sandbox.save("depos.npz", &[("depo_data_4", data.clone()), ("depo_info_4", info.clone())]);
    sandbox.save("old.tar.gz", &[("depo_info_4", turned(&info)), ("depo_data_4", turned(&data))]);
    for file in ["-Adepos=depos.npz", "-Adepos=old.tar.gz"] {
        sandbox.run(&["simulate.jsonnet", "-Anticks=2500", file]);
        let survivors = 1e6 * (-1000.0 / 1.60563e-3 / 35e6f64).exp();
        let sums = view_sums(&sandbox.load("truth.npz")["frame_*_4"]);
        assert!(sums.iter().all(|sum| (sum / survivors - 1.0).abs() < 1e-3), "{sums:?}");
    }
    sandbox.save("half.npz", &[("depo_data_4", data)]);
    sandbox.refuses(
        &["simulate.jsonnet", "-Adepos=half.npz"],
        &["half.npz", "depo_info_4.npy\" is missing"],
    );
}

#[test]
fn bad_channels_give_no_charge_and_masks_reach_the_output() {
    let sandbox = simulate(&["-Atracks=25"]);
    let clean = view_sums(&process(&sandbox, &[]));
    let mut members = sandbox.load("adc.npz");
    let bad = [100, 1000, 2300];
    let samples = members.get_mut("frame_*_0").unwrap().make_mut::<i16>().unwrap();
    for channel in bad {
        samples[channel * TICKS..][..TICKS].iter_mut().step_by(50).for_each(|x| *x = 16000);
    }
    let masks = array(&[3, 3], bad.map(|channel| [channel as i32, -5, 99_999]).as_flattened());
    members.extend(["chanmask_bad_0", "chanmask_other_0"].map(|name| (name.into(), masks.clone())));
    sandbox.save("adc.npz", &Vec::from_iter(members));

    let frame = process(&sandbox, &[]);
    assert!(bad.iter().all(|channel| floats(&frame)[channel * TICKS..][..TICKS] == [0.0; TICKS]));
    assert!(
        view_sums(&frame).iter().zip(clean).all(|(got, clean)| (got / clean - 1.0).abs() < 0.02)
    );
    let out = sandbox.load("spng.npz");
    assert_eq!([&out["chanmask_bad_0"], &out["chanmask_other_0"]], [&masks; 2]);
}

#[test]
fn removing_coherent_noise_helps_and_spares_tracks_along_a_board() {
    let shape_and_bias = |sandbox: &Sandbox, flag| {
        process(sandbox, &[flag]);
        (quality(sandbox, "shape"), quality(sandbox, "bias"))
    };
    let noisy = simulate(&["-Acoherent=2"]);
    let [(before, _), (after, _)] = ["-Aremove_coherent=false", "-Aremove_coherent=true"]
        .map(|flag| shape_and_bias(&noisy, flag));
    let total = |shapes: [f64; 3]| shapes.iter().sum::<f64>();
    assert!(
        total(after) < 0.9 * total(before) && after.iter().all(|&shape| shape < 0.3),
        "{before:?} to {after:?}"
    );

    let parallel = simulate(&["-Aangle=0"]);
    let [(_, before), (_, after)] = ["-Aremove_coherent=false", "-Aremove_coherent=true"]
        .map(|flag| shape_and_bias(&parallel, flag));
    assert!(
        before.iter().zip(after).all(|(before, after)| (after - before).abs() < 0.015),
        "{before:?} to {after:?}"
    );
}

#[test]
fn a_detector_of_ones_own_is_a_short_description() {
    let own = "--tla-code=detname=(import 'detectors.libsonnet').generated { adc+: { resolution: 12 }, electronics+: { postgain: 2 } }";
    let sandbox = simulate(&[own]);
    process(&sandbox, &[own]);
    assert!(quality(&sandbox, "bias").iter().all(|bias| bias.abs() < 0.04));
    assert!(
        sandbox.load("adc.npz")["frame_*_0"]
            .as_slice::<i16>()
            .unwrap()
            .iter()
            .all(|&count| count < 4096)
    );
}
