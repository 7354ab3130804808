//! Each device kernel against its CPU kernel, on seeded random keys, shapes and types.

use serde_json::{Value, json};
use wcflow_core::prelude::*;

use crate::compare::{Agreement, Dice, compare};
use crate::harness::{Trial, device};

const FLOATS: &[DType] = &[DType::F32, DType::F32, DType::F64, DType::F16];
const ANY: &[DType] = &[
    DType::F32,
    DType::F32,
    DType::F64,
    DType::F16,
    DType::Bool,
    DType::I16,
    DType::U16,
    DType::I64,
    DType::U64,
];

fn rebaseliner(dice: &mut Dice, shape: &[usize]) -> Trial {
    let keys = json!({
        "dim": dice.axis(shape),
        "consequtive_zeros": dice.pick(&[0, 1, 2, 3, 99_999]),
        "shrink_size": dice.pick(&[0, 0, 1, 2, 99_999]),
        "min_roi_size": dice.pick(&[0, 1, 1, 3, 99_999]),
        "remove_small": dice.pick(&[false, true]),
        "remove_negative": dice.pick(&[false, true]),
    });
    let live = dice.pick(&[0.1, 0.5, 0.9]);
    Trial::new("Rebaseliner", keys, vec![dice.array(FLOATS, shape, live)])
}

#[test]
fn rebaseliner_agrees_bit_for_bit() {
    compare(150, Agreement::EXACT, |dice| {
        let shape = [dice.shape(), dice.shape(), vec![2, 8191], vec![1, 40_000]];
        let shape = dice.pick(&shape);
        rebaseliner(dice, &shape)
    });
}

#[test]
fn rebaseliner_issues_the_same_operations_for_10_and_2560_rows() {
    let work = |rows| {
        let input = Dice::new(0).array(&[DType::F32], &[rows, 300], 0.3);
        let (_, report) = Trial::new("Rebaseliner", json!({}), vec![input]).run(&device()).unwrap();
        (report.nodes[1].device_ops, report.nodes[1].host_reads)
    };
    let (operations, reads) = work(10);
    assert!((10..60).contains(&operations) && reads == 0, "{operations} operations, {reads} reads");
    assert_eq!(work(2560), (operations, 0));
}

#[test]
fn transform_agrees() {
    let agreement = Agreement::within(1e-6).or_refusing(&["is out of range for"]);
    compare(200, agreement, |dice| {
        let shape = dice.shape();
        let mut operation = || {
            let a = dice.axis(&shape);
            let b = dice.axis(&shape);
            let (name, dims): (&str, Value) = dice.pick(&[
                ("transpose", json!([a, b])),
                ("unsqueeze", json!([a])),
                ("squeeze", json!([a])),
                ("slice", json!([a, 1, -1])),
                ("view", json!([-1, 1, 1])),
                ("scale", json!([])),
                ("offset", json!([])),
                ("normalize", json!([])),
                ("medsub", json!([a])),
                ("lowmedsub", json!([a])),
                ("threshold", json!([])),
                ("to", json!([])),
            ]);
            json!({"operation": name, "dims": dims, "scalar": dice.pick(&[0.1, -2.0]), "dtype": dice.pick(&["bool", "float64"])})
        };
        let keys = json!({"operations": [operation(), operation()]});
        Trial::new("Transform", keys, vec![dice.array(ANY, &shape, 0.9)])
    });
}

#[test]
fn threshold_agrees() {
    compare(100, Agreement::EXACT, |dice| {
        let shape = dice.shape();
        let keys = json!({
            "nominal": dice.pick(&[0.0, 0.1, -3.0]),
            "rms_nsigma": dice.pick(&[0.0, 0.7]),
            "rms_axis": dice.axis(&shape),
            "rms_max_value": dice.pick(&[0, 5]),
            "binary": dice.pick(&[false, true]),
        });
        let types = if keys["rms_nsigma"] == 0.0 { ANY } else { FLOATS };
        Trial::new("Threshold", keys, vec![dice.array(types, &shape, 0.9)])
    });
}

#[test]
fn rebinner_agrees() {
    let refusals = &["does not divide the length", "expected a floating-point type"];
    compare(150, Agreement::within(1e-6).or_refusing(refusals), |dice| {
        let shape = dice.shape();
        let keys = json!({
            "dim": dice.axis(&shape),
            "factor": dice.pick(&[-4, -3, -1, 1, 2, 3, 4]),
            "norm": dice.pick(&["integral", "interpolation", "maximum"]),
            "pad": dice.pick(&[false, true]),
        });
        Trial::new("Rebinner", keys, vec![dice.array(ANY, &shape, 0.7)])
    });
}

#[test]
fn resampler_agrees() {
    compare(100, Agreement { any_non_finite: true, ..Agreement::within(1e-5) }, |dice| {
        let shape = dice.shape();
        let ratio = dice.pick(&[0.25, 0.4, 1.0, 1.5, 3.0, 11.0 / 7.0]);
        let keys = json!({"dim": dice.axis(&shape), "ratio": ratio, "norm": dice.pick(&["inter", "energy", "integral"])});
        Trial::new("Resampler", keys, vec![dice.array(FLOATS, &shape, 1.0)])
    });
}

#[test]
fn reduce_agrees() {
    compare(150, Agreement::within(1e-6), |dice| {
        let shape = dice.shape();
        let operation = dice.pick(&[
            "cat", "stack", "hstack", "vstack", "dstack", "mul", "max", "min", "sum", "mean",
        ]);
        let keys = json!({"operation": operation, "dim": dice.axis(&shape), "multiplicity": 3});
        let broadcasts = ["mul", "max", "min"].contains(&operation);
        let last = if broadcasts { dice.pick(&[&shape[..], &shape[1..]]) } else { &shape[..] };
        Trial::new(
            "Reduce",
            keys,
            [&shape[..], &shape[..], last].map(|shape| dice.array(ANY, shape, 0.8)).into(),
        )
    });
}

#[test]
fn kernel_convolve_agrees() {
    let refusals = &["the input holds NaN", "the result overflows", "the response spans"];
    compare(80, Agreement::within(2e-5).or_refusing(refusals), |dice| {
        let mut axis = || {
            json!({
                "dft": dice.pick(&[true, true, false]),
                "baseline": dice.pick(&[false, true]),
                "padding": dice.pick(&["tail", "head", "none"]),
                "roll": dice.pick(&[0, 0, 3, -40]),
                "crop": dice.pick(&[0, 0, -1, -2, 5, 70]),
            })
        };
        let axes = [axis(), axis()];
        let kernel = dice.pick(&["FilterKernel", "FilterKernel", "ResponseKernel"]);
        let filter = |period| json!({"filters": [{"kind": "lowpass", "scale": 0.3}], "period": period, "size": 6});
        let response = json!({"field_response": "AnalyticResponse", "elec_response": "ColdElecResponse", "plane_index": 1, "period": 4000, "scale": 1e12});
        let uses = json!([
            {"type": "FilterKernel", "data": {"axis": [filter(1), filter(2)]}},
            {"type": "ResponseKernel", "data": response},
            {"type": "AnalyticResponse"},
            {"type": "ColdElecResponse"},
        ]);
        let shape = dice.pick(&[&[23, 40][..], &[2, 33, 17], &[0, 30, 5], &[1, 1]]);
        let keys = json!({"kernel": kernel, "axis": axes, "faster": dice.pick(&[false, true])});
        Trial { uses, ..Trial::new("KernelConvolve", keys, vec![dice.array(ANY, shape, 1.0)]) }
    });
}

#[test]
fn cell_views_agrees() {
    compare(6, Agreement::EXACT, |dice| {
        let keys = json!({
            "anode": "AnodePlane",
            "view_wpids": [[-9, 1], [-10, 2], [4, 12]],
            "out_views": dice.pick(&[&[0, 1][..], &[2]]),
            "cell_views": dice.pick(&[&["mp2", "mp3"][..], &["mp3"]]),
        });
        let anode = json!({"wire_schema": "GeneratedWires", "faces": [{"anode": 0, "response": 1, "cathode": 2}]});
        let uses = json!([{"type": "GeneratedWires"}, {"type": "AnodePlane", "data": anode}]);
        let (batch, ticks) = dice.pick(&[(&[][..], 333), (&[3], 21)]);
        let inputs =
            [800, 800, 960].map(|rows| dice.array(ANY, &[batch, &[rows, ticks]].concat(), 0.02));
        Trial { uses, ..Trial::new("CellViews", keys, inputs.into()) }
    });
}

#[test]
fn roi_baseline_agrees() {
    compare(60, Agreement::within(1e-5), |dice| {
        let shape = dice.pick(&[[3, 200], [1, 1], [0, 9], [5, 7]]);
        let live = dice.pick(&[0.0, 0.3, 0.9, 1.0]);
        let keys = json!({"window": dice.pick(&[1, 2000, 900_000]), "remove_negative": dice.pick(&[false, true])});
        Trial::new(
            "RoiBaseline",
            keys,
            vec![dice.array(FLOATS, &shape, 1.0), dice.array(ANY, &shape, live)],
        )
    });
}

#[test]
fn roi_refiner_agrees() {
    compare(60, Agreement::EXACT.or_refusing(&["NaN or an infinity"]), |dice| {
        dice.temper();
        let share = dice.pick(&[0.0, 0.3]);
        let pass = |window, seed| json!({"window": window, "seed": seed, "grow": 0.4, "bonus": 0.7, "share": share});
        let keys = json!({
            "passes": [pass(900_000, 1.1), pass(dice.pick(&[3000, 20_000]), 1.3)],
            "margin": dice.pick(&[0, 1000]),
            "channel_margin": dice.pick(&[0, 1]),
            "reach": dice.pick(&[0, 3]),
            "unconfirmed": dice.pick(&[None, Some(2000), Some(9000)]),
            "min_jitter": dice.pick(&[0.0, 5.3]),
            "jump": dice.pick(&[None, Some(0.5)]),
            "cyclic": dice.pick(&[false, true]),
        });
        let [rows, len] = dice.pick(&[[12, 301], [12, 301], [210, 40], [1, 700], [0, 9], [3, 1]]);
        let found = dice.pick(&[0.0, 0.3, 0.95]);
        let agreed = dice.pick(&[0.0, 0.05, 0.5]);
        let inputs = vec![
            dice.array(&[DType::F32, DType::F64], &[rows, len], 1.0),
            dice.array(&[DType::Bool], &[rows, len], found),
            dice.array(&[DType::Bool], &[2, rows, len], agreed),
        ];
        Trial::new("RoiRefiner", keys, inputs)
    });
}

#[test]
fn channel_noise_agrees() {
    compare(20, Agreement::within(1e-5), |dice| {
        let shape = dice.pick(&[[5, 300], [1, 1], [0, 9], [3, 0]]);
        let live = dice.pick(&[0.6, 1.0]);
        Trial::new("ChannelNoise", json!({}), vec![dice.array(FLOATS, &shape, live)])
    });
}

#[test]
fn roi_finder_agrees() {
    compare(60, Agreement::EXACT, |dice| {
        let pass = |window, seed| json!({"window": window, "seed": seed, "grow": 0.5});
        let keys = json!({
            "passes": [pass(900_000, 1.3), pass(dice.pick(&[3000, 20_000]), 1.7)],
            "margin": dice.pick(&[0, 1000]),
            "channel_margin": dice.pick(&[0, 1, 2]),
            "reach": dice.pick(&[0, 1, 3]),
            "wander": dice.pick(&[0, 2]),
            "cyclic": dice.pick(&[false, true]),
        });
        let shape = dice.pick(&[[12, 301], [12, 301], [1, 40], [2, 90], [0, 9], [3, 1]]);
        let live = dice.pick(&[1.0, 1.0, 0.0]);
        Trial::new("RoiFinder", keys, vec![dice.array(&[DType::F32, DType::F64], &shape, live)])
    });
}
