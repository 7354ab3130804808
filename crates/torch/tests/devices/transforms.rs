//! Fused, unfused and device runs of the nodes that transform, also at their limits.

use serde_json::{Value, json};
use wcflow_core::prelude::*;

use crate::compare::{Agreement, Dice};
use crate::harness::{Trial, cast, device};

const AGREEMENT: Agreement =
    Agreement::within(2e-5).or_refusing(&["the input holds NaN", "the result overflows"]);

fn filter(size: usize) -> Value {
    let axis = json!({"filters": [{"kind": "lowpass", "scale": 0.4}], "period": 1, "size": size});
    json!([{"type": "FilterKernel", "data": {"axis": [axis, axis]}}])
}

/// A filter on whole images, and then one along ticks that can take its spectra.
fn two_filters(input: Array, second_channel_axis: Value) -> Trial {
    let keys = |channels| json!({"kernel": "FilterKernel", "axis": [channels, {"cyclic": true}]});
    let second = json!({"type": "KernelConvolve", "name": "b", "data": keys(second_channel_axis)});
    let first = Trial::new("KernelConvolve", keys(json!({"cyclic": true})), vec![input]);
    Trial { uses: filter(0), next: vec![second], ..first }
}

/// Compares the fused run with the unfused one. Gives whether they gave arrays.
fn check_fusion(trial: &Trial, what: &str) -> bool {
    let fused = trial.run("cpu");
    let unfused = Trial { fuse: false, ..trial.clone() }.run("cpu");
    for (outcome, want) in [(&fused, 2), (&unfused, 0)] {
        if let Ok((_, report)) = outcome {
            assert_eq!(report.nodes.iter().filter(|node| node.fused.is_some()).count(), want);
        }
    }
    AGREEMENT.check(&fused, &unfused, what)
}

#[test]
fn fused_unfused_and_device_runs_agree() {
    for seed in 0..45 {
        let mut dice = Dice::new(seed);
        let shape = dice.pick(&[&[5, 16][..], &[23, 35], &[2, 19, 22], &[1, 1]]);
        let input = dice.array(&[DType::F32, DType::F64], shape, 1.0);
        let is_finite = crate::harness::values(&input).iter().all(|x| x.is_finite());
        let roll = dice.pick(&[0, 3]);
        let trial = two_filters(input, json!({"dft": false, "cyclic": true, "roll": roll}));
        let what = format!("seed {seed}");
        assert_eq!(check_fusion(&trial, &what), is_finite, "{what}");
        assert_eq!(AGREEMENT.check_trial(&trial, &what), is_finite, "{what}");
    }
}

#[test]
fn fusion_does_not_change_where_a_result_overflows() {
    for (dtype, largest) in [(DType::F32, f32::MAX.into()), (DType::F64, f64::MAX)] {
        // One large sample, and then a whole row of them, at a length for each kind of transform.
        for (len, count) in [(16, 1), (16, 16), (21, 1), (22, 22)] {
            let with_peak = |peak: f64| {
                let mut image = vec![1.0; 5 * len];
                image[2 * len..][..count].fill(peak);
                let input = cast(Array::from_slice(&[5, len], &image).unwrap(), dtype);
                two_filters(input, json!({"dft": false, "cyclic": true}))
            };
            let what = format!("{dtype}, {count} of {len}");
            let ran = |step| check_fusion(&with_peak(largest / 1.9f64.powi(step)), &what);
            let ran: Vec<_> = (0..13).map(ran).collect();
            assert!(!ran[0] && ran[12] && ran.is_sorted(), "{what}: {ran:?}");
            assert!(!AGREEMENT.check_trial(&with_peak(0.9 * largest), &what));
        }
    }
}

#[test]
fn a_transform_over_the_limit_is_refused_by_name() {
    let zeros = |shape: &[usize]| vec![Array::zeros(DType::F16, shape).unwrap()];
    let convolve = json!({"kernel": "FilterKernel", "axis": [{"cyclic": true}, {}]});
    for trial in [
        Trial::new("Resampler", json!({"ratio": 0.5}), zeros(&[(1 << 24) + 1])),
        Trial::new("Resampler", json!({"ratio": 1e6}), zeros(&[17])),
        Trial { uses: filter(1 << 24), ..Trial::new("KernelConvolve", convolve, zeros(&[1, 2])) },
    ] {
        for device in ["cpu", &device()] {
            let error = format!("{:#}", trial.run(device).unwrap_err());
            assert!(error.starts_with(trial.kind) && error.contains("the limit, 2^24"), "{error}");
        }
    }
}
