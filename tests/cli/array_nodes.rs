//! The numeric nodes on values worked out by hand, through `one-node.jsonnet`.

use serde_json::{Value, json};
use wcflow::prelude::*;

use crate::sandbox::{Sandbox, array, floats};

fn prepare(kind: &str, data: Value, uses: Value, inputs: &[Array]) -> (Sandbox, [String; 5]) {
    let sandbox = Sandbox::new();
    let named: Vec<_> =
        inputs.iter().enumerate().map(|(i, array)| (format!("in{i}"), array.clone())).collect();
    sandbox.save("in.npz", &named);
    let node = format!("--tla-code=node={}", json!({"type": kind, "name": "x", "data": data}));
    let fixed = ["one-node.jsonnet", "-Ainput=in.npz", "-Aoutput=out.npz"].map(String::from);
    let [graph, input, output] = fixed;
    (sandbox, [graph, input, output, node, format!("--tla-code=uses={uses}")])
}

fn apply_with(kind: &str, data: Value, uses: Value, inputs: &[Array]) -> Array {
    let (sandbox, words) = prepare(kind, data, uses, inputs);
    sandbox.run(&words.each_ref().map(String::as_str));
    sandbox.load("out.npz").remove("out0").unwrap()
}

fn apply(kind: &str, data: Value, inputs: &[Array]) -> Array {
    apply_with(kind, data, json!([]), inputs)
}

fn bools(shape: &[usize], bits: &[u8]) -> Array {
    array(shape, &bits.iter().map(|&bit| Bool(bit)).collect::<Vec<_>>())
}

#[test]
fn rebinner_keeps_what_its_norm_says() {
    let ints = [array(&[4], &[1i16, -2, 30000, 30000])];
    let real = [array(&[2, 1], &[1f32, 4.0])];
    assert_eq!(apply("Rebinner", json!({"factor": 2}), &ints), array(&[2], &[-1i64, 60000]));
    assert_eq!(
        apply("Rebinner", json!({"factor": 3, "norm": "maximum", "pad": true}), &ints),
        array(&[2], &[30000i16; 2])
    );
    assert_eq!(
        apply("Rebinner", json!({"factor": -2}), &real),
        array(&[2, 2], &[0.5f32, 0.5, 2.0, 2.0])
    );
    assert_eq!(
        apply("Rebinner", json!({"factor": 2, "dim": 0, "norm": "interpolation"}), &real),
        array(&[1, 1], &[2.5f32])
    );
}

#[test]
fn reduce_follows_numpy() {
    let inputs = [array(&[2], &[3i8, -4]), bools(&[2], &[1, 0])];
    for (operation, want) in [
        ("hstack", array(&[4], &[3i8, -4, 1, 0])),
        ("vstack", array(&[2, 2], &[3i8, -4, 1, 0])),
        ("dstack", array(&[1, 2, 2], &[3i8, 1, -4, 0])),
        ("add", array(&[2], &[4i64, -4])),
        ("avg", array(&[2], &[2f32, -2.0])),
        ("min", array(&[2], &[1i8, -4])),
    ] {
        assert_eq!(apply("Reduce", json!({"operation": operation}), &inputs), want, "{operation}");
    }
    let inputs = [array(&[2, 1], &[f32::NAN, 1.0]), array(&[2], &[0f32, 2.0])];
    let most = apply("Reduce", json!({"operation": "max"}), &inputs);
    assert!(floats(&most)[..2].iter().all(|x| x.is_nan()) && floats(&most)[2..] == [1.0, 2.0]);
}

#[test]
fn threshold_uses_the_sample_deviation_along_any_axis() {
    // The columns' deviations are 2 and 0.
    let input = [array(&[3, 2], &[1f32, 3.0, 3.0, 3.0, 5.0, 3.0])];
    let keys = json!({"rms_nsigma": 1, "nominal": 1, "rms_axis": 0});
    assert_eq!(apply("Threshold", keys, &input), bools(&[3, 2], &[0, 1, 0, 1, 1, 1]));
}

#[test]
fn transform_takes_lower_medians() {
    let operations =
        json!([{"operation": "medsub", "dims": [-1]}, {"operation": "slice", "dims": [0, -3, 99]}]);
    let got = apply("Transform", json!({"operations": operations}), &[array(&[4], &[9, 1, 4, 6])]);
    assert_eq!(got, array(&[3], &[-3, 0, 2]));
}

#[test]
fn convolve_pads_rolls_and_crops_on_every_path() {
    let flat =
        json!({"filters": [{"kind": "flat", "scale": 2}], "ignore_baseline": false, "size": 2});
    let uses = json!([{"type": "FilterKernel", "data": {"axis": [{"size": 2}, flat]}}]);
    let input = [array(&[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])];
    for (across, along) in [(true, true), (false, true), (true, false)] {
        let axis = json!([{"dft": across, "padding": "head"}, {"dft": along, "roll": -1, "crop": 5, "baseline": true}]);
        let got = apply_with(
            "KernelConvolve",
            json!({"kernel": "FilterKernel", "axis": axis}),
            uses.clone(),
            &input,
        );
        let row = [0.0, 2.0, 0.0, -2.0, 0.0];
        assert_eq!(got.shape(), [3, 5]);
        assert!(
            floats(&got)
                .iter()
                .zip([[0.0; 5], row, row].as_flattened())
                .all(|(a, b)| (a - b).abs() < 1e-5)
        );
    }
}

#[test]
fn wrong_keys_and_inputs_are_named() {
    let uses = json!([{"type": "FilterKernel", "data": {"axis": [{}, {}]}}]);
    let convolve = |tick: Value| json!({"kernel": "FilterKernel", "axis": [{}, tick]});
    let input = [array(&[1, 3], &[1f32, f32::NAN, 3.0]), array(&[2], &[0f32; 2])];
    for (kind, data, want) in [
        ("Rebinner", json!({"factor": 0}), "key \"factor\" is 0"),
        (
            "Rebinner",
            json!({"factor": 2, "norm": "maximun"}),
            "\"maximun\" (did you mean \"maximum\"?)",
        ),
        ("Rebinner", json!({"factor": -1e15}), "out of memory"),
        ("Resampler", json!({"norm": "sum"}), "key \"norm\" is \"sum\""),
        ("Resampler", json!({"ratio": -1}), "the ratio is -1"),
        ("Rebaseliner", json!({"dim": 2}), "axis 2 is out of range"),
        ("Rebaseliner", json!({"shrink_size": -1}), "key \"shrink_size\" is -1"),
        ("Reduce", json!({"operation": "mul"}), "[1, 3] and [2] do not broadcast"),
        (
            "Transform",
            json!({"operations": [{"operation": "view", "dims": [2, -1]}]}),
            "3 elements do not fill [2, -1]",
        ),
        (
            "KernelConvolve",
            convolve(json!({"padding": "both"})),
            "key \"axis[1].padding\" is \"both\"",
        ),
        ("KernelConvolve", convolve(json!({})), "the input holds NaN"),
        ("TensorUnpacker", json!({"selections": [{"index": 2}]}), "no tensor fits index 2"),
    ] {
        let (sandbox, words) = prepare(kind, data, uses.clone(), &input);
        sandbox.refuses(&words.each_ref().map(String::as_str), &[&format!("{kind}:x: "), want]);
    }
}
