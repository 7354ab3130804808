//! The device kernels of ultrasound and optics against the host's.

#[allow(dead_code)]
#[path = "../../../../tests/imaging/random.rs"]
mod random;

use random::*;
use serde_json::json;
use wcflow_core::prelude::*;
use wcflow_core::{NodeReport, Request};
use wcflow_optics::field_set::FieldSet;
use wcflow_optics::overlap::Overlap;

use crate::harness::{Trial, device, registry};

/// Compares the two kernels, and gives the device's report.
fn agree(kind: &'static str, keys: serde_json::Value, inputs: Vec<Array>) -> NodeReport {
    let trial = Trial::new(kind, keys, inputs);
    let want = trial.run("cpu").unwrap().0;
    let (got, report) = trial.run(&device()).unwrap();
    assert_eq!((got[0].dtype(), got[0].shape()), (want[0].dtype(), want[0].shape()), "{trial:?}");
    assert_close(&got[0], &complexes(&want[0]), false, &trial);
    let node = report.nodes.into_iter().find(|node| node.kind == kind).unwrap();
    assert!(node.device != "cpu" && node.host_reads <= 2, "{trial:?}");
    node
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
        .device_ops
    });
    assert!(few > 0 && few == many, "{few} and {many}");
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
    let registry = registry();
    let Ok(Request::Exactly(device)) = device().parse() else { panic!("name one device") };
    let backend = registry.backend().unwrap();
    let path = folder.path().join("set.npz");
    for trial in 0..24 {
        let dtype = random.pick(&[DType::C32, DType::C64]);
        let keys = json!({"conjugate": random.flip(), "bidirectional": random.flip(), "block_bytes": random.pick(&[1 << 16, 1 << 23])});
        Context::standalone(1, |cx| {
            let mut sets = [(70, [6, 21]), (3, [9, 8])].map(|(modes, cells)| {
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
                *field = backend.upload(field.host()?, device)?.into();
            }
            let cx = &cx.on(device);
            let got = wcflow_torch::kernels::overlap::Overlap(node).join(sets.into(), cx)?.values;
            assert_eq!((got.shape(), cx.device_work().1), (want.shape(), 0));
            assert_close(
                &backend.download(got.on_device()?)?,
                &complexes(&want),
                dtype == DType::C32,
                (trial, &keys),
            );
            anyhow::Ok(())
        })
        .unwrap();
    }
}
