//! TorchScript.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use wcflow_core::prelude::*;

use crate::harness::{Trial, device, on, run, session, values};

/// libtorch refuses to save under a name that has no stem.
fn model_file() -> tempfile::NamedTempFile {
    tempfile::Builder::new().prefix("model").suffix(".ts").tempfile().unwrap()
}

/// Saves the trace of `forward` on an input of this shape.
fn trace(path: &Path, shape: &[i64], forward: impl Fn(&tch::Tensor) -> tch::Tensor) {
    drop(session());
    let example = [tch::Tensor::zeros(shape, tch::kind::FLOAT_CPU)];
    let module = tch::CModule::create_by_tracing("Model", "forward", &example, &mut |x| {
        vec![forward(&x[0])]
    });
    module.unwrap().save(path).unwrap();
}

/// Has the interface of the ROI model: three images in, one out.
fn roi_model(path: &Path) {
    trace(path, &[1, 3, 8, 8], |x| (x.sum_dim_intlist(1, true, None) - 0.2).sigmoid());
}

fn forward(model: &Path, threaded: bool, nbatch: usize, input: Array) -> Trial {
    let uses =
        json!([{"type": "TensorForwardTS", "data": {"ts_filename": model, "threaded": threaded}}]);
    Trial {
        uses,
        ..Trial::new(
            "TensorForward",
            json!({"forward": "TensorForwardTS", "nbatch": nbatch}),
            vec![input],
        )
    }
}

#[test]
fn nbatch_is_the_number_of_pieces() {
    let file = model_file();
    trace(file.path(), &[1, 1, 1, 1], |x| x.cumsum(0, None));
    let ones = Array::from_slice(&[5, 1, 1, 1], &[1f32; 5]).unwrap();
    for (device, threaded) in [("cpu", false), ("cpu", true), (&device(), false)] {
        for (nbatch, want) in [(1, [1., 2., 3., 4., 5.]), (2, [1., 2., 3., 1., 2.]), (9, [1.; 5])] {
            let (out, _) =
                forward(file.path(), threaded, nbatch, ones.clone()).run(device).unwrap();
            assert_eq!(values(&out[0]), want);
        }
    }
}

#[test]
fn a_failing_or_missing_model_gives_one_line() {
    let file = model_file();
    let error = || {
        let trial = forward(file.path(), false, 1, Array::zeros(DType::F32, &[1, 2, 3]).unwrap());
        format!("{:#}", trial.run("cpu").unwrap_err())
    };
    assert!(
        error().contains("is not a TorchScript model") && !error().contains('\n'),
        "{}",
        error()
    );
    trace(file.path(), &[7], |x| x.view([7]));
    assert!(
        error().starts_with("TensorForward: ") && error().ends_with("invalid for input of size 6"),
        "{}",
        error()
    );
}

#[test]
fn adc_to_spng_stays_on_the_device_from_source_to_sink() {
    let file = model_file();
    roi_model(file.path());
    let arguments = json!({"model": file.path(), "nticks": 1001, "events": 2});
    let (want, report) =
        run(&session(), "adc-to-spng.jsonnet", arguments.clone(), &on("cpu")).unwrap();
    assert!(report.nodes.iter().any(|node| node.fused.is_some()));
    let (got, report) = run(&session(), "adc-to-spng.jsonnet", arguments, &on(&device())).unwrap();

    let copies = |up: bool| {
        report.transfers.iter().filter(|t| (t.from == "cpu") == up).map(|t| t.count).sum::<u64>()
    };
    assert_eq!((copies(true), copies(false)), (2 * 4, 2 * 3));
    assert!(report.nodes.iter().map(|node| node.host_reads).sum::<u64>() <= 2 * 30);
    let silent = report
        .nodes
        .iter()
        .filter(|node| ["Rebaseliner", "CellViews"].contains(&node.kind.as_str()));
    assert_eq!(
        silent.map(|node| (node.host_reads, node.device != "cpu")).collect::<Vec<_>>(),
        [(0, true); 4]
    );

    let got = values(&got[0]);
    let want = values(&want[0]);
    let peak = want.iter().copied().fold(0.0, f64::max);
    let outliers = got.iter().zip(&want).filter(|(a, b)| (*a - *b).abs() > 3e-4 * peak).count();
    assert!(peak > 1000.0 && outliers * 10_000 <= want.len(), "{outliers} outliers");
}

#[test]
fn a_model_gives_the_same_bits_on_any_number_of_threads() {
    let folder = tempfile::tempdir().unwrap();
    roi_model(&folder.path().join("roi.ts"));
    let output = |threads| {
        // A bundle has the program elsewhere.
        let program = std::env::var("WCFLOW_TEST_PROGRAM");
        let mut command =
            Command::new(program.as_deref().unwrap_or(env!("CARGO_BIN_EXE_wcflow-torch")));
        command.args([
            "run",
            "adc-to-spng.jsonnet",
            "-Amodel=roi.ts",
            "-Anticks=1000",
            "-t",
            threads,
        ]);
        assert!(command.current_dir(folder.path()).output().unwrap().status.success());
        std::fs::read(folder.path().join("spng.npz")).unwrap()
    };
    let one = output("1");
    assert!(one == output("2") && one == output("8"));
}
