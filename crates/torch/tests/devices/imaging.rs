//! The device kernels of ultrasound and optics against the host's.

#[allow(dead_code)]
#[path = "../../../../tests/imaging/random.rs"]
mod random;

use random::*;
use serde_json::json;
use wcflow_core::prelude::*;
use wcflow_core::{Backend, NodeReport};
use wcflow_optics::field_set::FieldSet;
use wcflow_optics::overlap::Overlap;

use crate::compare::Agreement;
use crate::harness::{CHOICES, Trial, backend, call, target};

/// Compares the device's kernels with the host's, and gives the node's report of each.
fn agree(kind: &'static str, keys: serde_json::Value, inputs: Vec<Array>) -> Vec<NodeReport> {
    let is_half = keys["use_fp16"] == true || inputs[0].dtype() == DType::F16;
    let trial = Trial::new(kind, keys, inputs);
    let want = &trial.run("cpu").unwrap().0[0];
    let check = |outcome: Result<(Vec<Array>, wcflow_core::Report)>| {
        let (got, report) = outcome.unwrap();
        let got = &got[0];
        assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{trial:?}");
        let node = report.nodes.into_iter().find(|node| node.kind == kind).unwrap();
        if is_half && want.dtype().is_complex() && node.kernel.as_deref() == Some("fused") {
            // Tensor cores take the weights in float16 too.
            let limit = 2e-3 * complexes(want).iter().fold(0.0, |most, z| z.norm().max(most));
            let mut pairs = complexes(got).into_iter().zip(complexes(want));
            assert!(pairs.all(|(got, want)| (got - want).norm() <= limit), "{trial:?}");
        } else {
            assert_close(got, &complexes(want), false, (&node.kernel, &trial));
        }
        assert!(node.device != "cpu" && node.host_reads <= 2, "{trial:?}");
        node
    };
    trial.run_each_way().into_iter().map(check).collect()
}

#[test]
fn das_agrees_with_the_host() {
    let mut random = Random::new(5);
    for _ in 0..60 {
        let (keys, inputs) = random.das();
        agree("DAS", keys, inputs);
    }
}

#[test]
fn das_issues_as_many_operations_for_any_targets_within_a_block() {
    let mut random = Random::new(6);
    let [few, many] = [10, 3000].map(|targets| {
        let shapes = [&[2, 130, 1, 16][..], &[130, 3], &[targets, 3], &[1, targets], &[1, targets]];
        agree(
            "DAS",
            json!({}),
            shapes.map(|shape| random.array(DType::F32, shape, 0.0, 5.0)).into(),
        )
        .iter()
        .map(|node| node.device_ops)
        .collect::<Vec<_>>()
    });
    assert!(few[1] > 0 && few[1] < 20 && few == many, "{few:?} and {many:?}");
}

#[test]
fn only_complex_data_limit_the_wavenum() {
    let mut random = Random::new(6);
    let mut inputs = |dtype| {
        let shapes = [&[4, 3][..], &[5, 3], &[1, 5], &[1, 5]];
        let geometry = shapes.map(|shape| random.array(DType::F32, shape, 0.0, 5.0));
        [&[random.array(dtype, &[4, 1, 16], -1.0, 1.0)][..], &geometry].concat()
    };
    let keys = json!({"wavenum": 3e7});
    agree("DAS", keys.clone(), inputs(DType::F32));
    let error = Trial::new("DAS", keys, inputs(DType::C32)).run("cpu").unwrap_err();
    assert!(format!("{error:#}").contains("expected radians per sample"), "{error:#}");
}

#[test]
fn demodulate_and_envelope_agree_with_the_host() {
    let mut random = Random::new(9);
    for dtype in [DType::I16, DType::F16, DType::F32, DType::F64, DType::C64] {
        for shape in [&[3, 43, 19][..], &[2, 1, 2, 700], &[0, 2, 30]] {
            let keys =
                json!({"fs": 2e7, "fc": 5e6, "t0": 1e-5, "bandwidth": random.pick(&[3, 70])});
            let data = random.array(dtype, shape, -900.0, 900.0);
            let trial = Trial::new("Demodulate", keys, vec![data.clone()]);
            assert!(Agreement::within(1e-5).check_trial(&trial, "Demodulate"));
            for mode in ["bmode", "power"] {
                let keys = json!({"mode": mode, "dynamic_range": 12});
                let trial = Trial::new("Envelope", keys, vec![data.clone()]);
                assert!(Agreement::within(1e-5).check_trial(&trial, mode));
            }
        }
    }
}

#[test]
fn the_companions_agree_with_the_host() {
    let mut random = Random::new(7);
    for dtype in SCALARS {
        let mut data = |shape: &[usize]| random.array(dtype, shape, -1.0, 1.0);
        agree("TruncateRank", json!({"start": 2}), vec![data(&[37, 9, 11])]);
        agree("TruncateRank", json!({"start": 1, "stop": 4}), vec![data(&[90, 13])]);
        for subscripts in ["bij,bjk->kbi", "bij,bjk", "bij,bjk->"] {
            agree(
                "Einsum",
                json!({"subscripts": subscripts}),
                vec![data(&[2, 9, 7]), data(&[2, 7, 5])],
            );
        }
        let indices = Array::from_slice(&[4], &[3u16, 0, 3, 1]).unwrap();
        agree("Gather", json!({"axis": 1}), vec![data(&[2, 5, 3]), indices.clone()]);
        agree("Scatter", json!({"axis": -1, "size": 6}), vec![data(&[2, 4]), indices]);
        let grid = table(&[2, 3, 4, 3], |i| [i / 3 % 4, i / 12 % 3, i / 36][i % 3] as f64);
        let inputs =
            vec![grid, data(&[3, 2, 3, 4]), random.array(DType::F32, &[9, 8, 3], -0.2, 1.5)];
        for mode in ["linear", "nearest"] {
            agree("Interpolate", json!({"mode": mode, "fill": -2}), inputs.clone());
        }
    }
    let shapes = [
        (DType::F32, &[1030, 3][..]),
        (DType::F32, &[70]),
        (DType::C32, &[2, 1030, 70]),
        (DType::F64, &[7, 11, 3]),
    ];
    agree(
        "Greens",
        json!({}),
        shapes.map(|(dtype, shape)| random.array(dtype, shape, 0.0, 4.0)).into(),
    );
}

#[test]
fn overlap_agrees_with_the_host() {
    let mut random = Random::new(8);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("set.npz");
    for trial in 0..24 {
        let dtype = random.pick(&[DType::C32, DType::C64]);
        let keys = json!({"conjugate": random.flip(), "bidirectional": random.flip(), "block_bytes": random.pick(&[1 << 16, 1 << 23])});
        Context::standalone(1, |cx| {
            let mut sets =
                [(random.pick(&[70, 17, 1]), [6, 21]), (3, [9, 8])].map(|(modes, cells)| {
                    let staggered = random.flip();
                    let order = random.pick(&[[0, 1, 2, 3], [3, 2, 0, 1]]);
                    random.fields(dtype, modes, cells, staggered).save(&path, order);
                    FieldSet::read(&path, cx).unwrap()
                });
            if trial % 3 == 0 {
                sets[1] = sets[0].clone();
            }
            let node = Overlap::deserialize(&keys)?;
            let want = node.integrate(&sets[0], &sets[1], cx)?.values.into_host()?;
            for field in sets.iter_mut().flat_map(wcflow_core::Data::tensors_mut) {
                *field = backend(CHOICES[0]).upload(field.host()?, target())?.into();
            }
            for choice in CHOICES {
                let (got, (_, reads)) = call(&backend(choice), |cx| {
                    let mut node = wcflow_torch::kernels::overlap::Overlap::deserialize(&keys)?;
                    Ok(node.join(sets.to_vec(), cx)?.values)
                });
                assert_eq!((got.shape(), reads), (want.shape(), 0));
                let got = backend(choice).download(got.on_device()?)?;
                assert_close(&got, &complexes(&want), dtype == DType::C32, (trial, choice, &keys));
            }
            anyhow::Ok(())
        })
        .unwrap();
    }
}
