//! Transfers, late checks and shared spectra on a device.

use serde_json::{Value, json};
use wcflow_core::prelude::*;
use wcflow_core::{Backend, Device, DeviceArray, Report};
use wcflow_torch::fused::Choice;

use crate::compare::{Agreement, Dice};
use crate::harness::{
    CHOICES, Trial, backend, device, on, registry, run, session, session_of, target, values,
};

#[test]
fn an_array_of_many_pinned_pieces_comes_back_whole() {
    let values: Vec<u32> = (0..3_300_001).map(|i: u32| i.wrapping_mul(2_654_435_761)).collect();
    let array = Array::from_slice(&[values.len()], &values).unwrap();
    let torch = backend(Choice::Chain);
    for threads in [1, 3] {
        Context::standalone(threads, |cx| {
            let there = torch.upload_with(&array, target(), cx).unwrap();
            assert!(torch.download_with(&there, cx).unwrap() == array);
        });
    }
}

#[test]
fn unsigned_data_are_held_in_their_own_width() {
    for dtype in [DType::U16, DType::U32] {
        let array = Array::zeros(dtype, &[3]).unwrap();
        let there = backend(Choice::Chain).upload(&array, target()).unwrap();
        let managed = wcflow_torch::dlpack::export(&there).unwrap();
        // SAFETY: it has just been made, and is used once.
        let again = unsafe { wcflow_torch::dlpack::import(managed, target()) }.unwrap();
        assert_eq!(again.dtype, dtype);
    }
}

fn convolve(name: &str, kernel: &str, axis: Value) -> Value {
    json!({"type": "KernelConvolve", "name": name, "data": {"kernel": kernel, "axis": axis}})
}

/// A filter of both axes, and then one of ticks that can take its spectra.
fn two_filters(input: Array, ticks: Value) -> Trial {
    let filter = json!({"filters": [{"kind": "lowpass", "scale": 0.3}], "period": 1, "size": 6});
    let first = convolve("", "FilterKernel", json!([{"roll": 2, "crop": -2}, {}]));
    Trial {
        uses: json!([{"type": "FilterKernel", "data": {"axis": [filter, filter]}}]),
        next: vec![convolve("second", "FilterKernel", json!([{"dft": false}, ticks]))],
        ..Trial::new("KernelConvolve", first["data"].clone(), vec![input])
    }
}

#[test]
fn filters_share_their_spectra_on_a_device() {
    for (dtype, len) in [(DType::F32, 40), (DType::I16, 41), (DType::F64, 41), (DType::F32, 1)] {
        let input = Dice::new(0).array(&[dtype], &[2, 7, len], 1.0);
        let trial = two_filters(input, json!({"padding": "none", "roll": 5, "crop": 30}));
        assert!(Agreement::within(2e-5).check_trial(&trial, "two filters"));
        for outcome in trial.run_each_way() {
            let shares = outcome.unwrap().1.nodes.iter().filter(|n| n.fused.is_some()).count();
            assert_eq!(shares, 2);
        }
    }
}

#[test]
fn a_late_check_waits_for_nothing_and_blames_its_own_node() {
    let trial = |sample: f32| {
        let image = Array::from_slice(&[2, 3], &[1.0, 2.0, sample, 4.0, 5.0, 6.0]).unwrap();
        two_filters(image, json!({}))
    };
    for outcome in trial(3.0).run_each_way() {
        assert!(outcome.unwrap().1.nodes.iter().all(|node| node.host_reads == 0));
    }
    for outcome in trial(f32::NAN).run_each_way() {
        assert_eq!(format!("{:#}", outcome.unwrap_err()), "KernelConvolve: the input holds NaN");
    }
}

#[test]
fn das_refuses_a_wild_index_and_a_huge_sample_as_the_host_does() {
    let trial = |algorithm, index: i64, sample: f32| {
        let keys = json!({"algorithm": algorithm, "use_fp16": true, "extra": ["sparse_indices"]});
        let zeros = |shape: &[usize]| Array::zeros(DType::F32, shape).unwrap();
        let x = Array::from_slice(&[1, 1, 3], &[1.0, sample, 1.0]).unwrap();
        let indices = Array::from_slice(&[1, 1], &[index]).unwrap();
        let inputs =
            vec![x, zeros(&[1, 3]), zeros(&[1, 3]), zeros(&[1, 1]), zeros(&[1, 1]), indices];
        Trial::new("DAS", keys, inputs)
    };
    let agreement = Agreement::EXACT.or_refusing(&["sparse_indices has", "magnitude 70000"]);
    for algorithm in [1, 2] {
        assert!(agreement.check_trial(&trial(algorithm, 0, 1.0), "sound"));
        assert!(!agreement.check_trial(&trial(algorithm, 1 << 40, 1.0), "index"));
        assert!(!agreement.check_trial(&trial(algorithm, 0, -7e4), "sample"));
    }
}

fn kernel_of<'a>(report: &'a Report, kind: &str) -> Option<&'a str> {
    report.nodes.iter().find(|node| node.kind == kind).unwrap().kernel.as_deref()
}

#[test]
fn rf_to_image_has_one_upload_and_one_download_for_each_result() {
    let folder = tempfile::tempdir().unwrap();
    let input = folder.path().join("rf.npy");
    let rf = Dice::new(0).array(&[DType::I16], &[2, 8, 1, 200], 1.0);
    let header = wcflow_io::npy::header(rf.dtype(), rf.shape());
    std::fs::write(&input, [&header, rf.bytes()].concat()).unwrap();
    let arguments = json!({
        "input": input, "fs": 2e7, "fc": 5e6, "pitch": 3e-4,
        "x": [-1e-3, 1e-3, 9], "z": [1e-3, 6e-3, 11],
    });
    let image =
        |session, device: &str| run(&session, "plane-wave.jsonnet", arguments.clone(), &on(device));
    let want = image(session(), "cpu");
    for (choice, kernel) in CHOICES.into_iter().zip(["chain", "fused"]) {
        let got = image(session_of(choice), &device());
        assert!(Agreement::within(1e-3).check(&got, &want, kernel));
        let report = got.unwrap().1;
        let copies = report.transfers.iter().map(|own| (own.from == "cpu", own.count));
        let mut copies = Vec::from_iter(copies);
        copies.sort();
        assert_eq!(copies, [(false, 1), (false, 1), (true, 1)]);
        assert_eq!(["Demodulate", "DAS"].map(|kind| kernel_of(&report, kind)), [Some(kernel); 2]);
    }
}

#[test]
fn a_short_adaptive_event_is_the_same_fused() {
    let arguments = json!({"nticks": 800, "roi": "adaptive"});
    let charge = |session, device: &str| {
        let (arrays, report) =
            run(&session, "adc-to-spng.jsonnet", arguments.clone(), &on(device))?;
        anyhow::Ok((values(arrays.iter().max_by_key(|array| array.len()).unwrap()), report))
    };
    let (want, _) = charge(session(), "cpu").unwrap();
    let (got, report) = charge(session_of(Choice::Fused), &device()).unwrap();
    for kind in ["KernelConvolve", "RoiFinder", "CellViews", "RoiBaseline"] {
        assert_eq!(kernel_of(&report, kind), Some("fused"), "{kind}");
    }
    // Rounding may move the edge of a region.
    let total: f64 = want.iter().map(|x| x.abs()).sum();
    let error: f64 = got.iter().zip(&want).map(|(got, want)| (got - want).abs()).sum();
    assert!(total > 1e5 && error < 1e-3 * total, "{error} of {total}");
}

/// Has Apple's GPU, and fails if anything is sent there.
struct Apple;

impl Backend for Apple {
    fn devices(&self, _: bool) -> Vec<(Device, String)> {
        vec![(Device::Mps, String::new())]
    }

    fn upload(&self, _: &Array, _: Device) -> Result<DeviceArray> {
        bail!("an upload")
    }

    fn download(&self, _: &DeviceArray) -> Result<Array> {
        bail!("a download")
    }

    fn call(&self, _: &Context, call: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        call()
    }
}

#[test]
fn a_node_that_needs_float64_stays_on_the_host_of_an_apple_gpu() {
    let mut registry = registry();
    registry.set_backend(Apple);
    let session = wcflow::session_with(registry);
    let input = vec![Dice::new(0).array(&[DType::F32], &[4, 9], 1.0)];
    let run = |kind, keys| Trial::new(kind, keys, input.clone()).run_with(&session, "mps");
    let node = &run("TruncateRank", json!({"start": 1})).unwrap().1.nodes[1];
    assert_eq!((&*node.device, node.requested_device.as_deref()), ("cpu", Some("mps")));
    assert!(format!("{:#}", run("Rebaseliner", json!({})).unwrap_err()).contains("an upload"));
}
