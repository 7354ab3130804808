//! Values at and beyond the ends of each type give the host's results on a device.

use serde_json::{Value, json};
use wcflow_core::prelude::*;

use crate::compare::Agreement;
use crate::harness::{Trial, cast, device, values};

const REAL_ONLY: Agreement = Agreement::EXACT.or_refusing(&["expected a real type"]);

/// Each side of every type's ends, as far as `dtype` holds them.
fn edge_values(dtype: DType) -> Array {
    let powers = [0, 1, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64].map(|bits| 1i128 << bits);
    let near = powers.into_iter().flat_map(|n| [n - 1, n, n + 1, n + n / 2]);
    // These lie just over a tie when rounded to float32 and float64.
    let ties = [(1 << 63) + (1 << 39) + 1, (1 << 63) + (1 << 10) + 1];
    let whole = near.chain(ties).flat_map(|n| [n, -n]);
    let array = if dtype.is_float() || dtype.is_complex() {
        let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.9, -0.9, 255.5, 3e38, -1e300];
        let values: Vec<_> = whole.map(|n| n as f64).chain(odd).collect();
        Array::from_slice(&[values.len()], &values)
    } else {
        let values: Vec<_> = whole.map(|n| n as i64).collect();
        Array::from_slice(&[values.len()], &values)
    };
    cast(array.unwrap(), dtype)
}

fn transform(operations: Value, input: Array) -> Trial {
    Trial::new("Transform", json!({"operations": operations}), vec![input])
}

fn to(dtype: DType) -> Value {
    json!({"operation": "to", "dtype": dtype.name()})
}

#[test]
fn floats_saturate_and_integers_wrap() {
    let floats = Array::from_slice(&[4], &[70_000.0, -1.5, f32::NAN, f32::INFINITY]).unwrap();
    let integers = Array::from_slice(&[3], &[70_000, -1, 3]).unwrap();
    for (input, dtype, want) in [
        (&floats, DType::U8, &[255.0, 0.0, 0.0, 255.0][..]),
        (&floats, DType::I16, &[32767.0, -1.0, 0.0, 32767.0]),
        (&integers, DType::U16, &[4464.0, 65535.0, 3.0]),
        (&integers, DType::U64, &[70_000.0, u64::MAX as f64, 3.0]),
    ] {
        for device in ["cpu", &device()] {
            let trial = transform(json!([to(dtype), to(DType::F64)]), input.clone());
            assert_eq!(values(&trial.run(device).unwrap().0[0]), want, "{dtype} on {device}");
        }
    }
}

#[test]
fn every_conversion_agrees() {
    for &from in DType::ALL {
        for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_complex()) {
            // A download would wrap what the device holds out of range; the second step shows it.
            for operations in [json!([to(dtype)]), json!([to(dtype), to(DType::F64)])] {
                let ran = REAL_ONLY.check_trial(&transform(operations, edge_values(from)), "");
                assert_eq!(ran, !from.is_complex());
            }
        }
    }
}

#[test]
fn nodes_of_one_input_agree_at_the_ends_of_every_type() {
    let step = |name| json!({"operations": [{"operation": name, "scalar": 2, "dims": [0]}]});
    let nodes = [
        ("Transform", step("scale")),
        ("Transform", step("threshold")),
        ("Transform", step("medsub")),
        ("Transform", step("lowmedsub")),
        ("Threshold", json!({"nominal": 3, "binary": false})),
        ("Threshold", json!({"nominal": -1e300})),
        ("Rebinner", json!({"factor": 2})),
        ("Rebinner", json!({"factor": -2})),
        ("Rebinner", json!({"factor": 3, "norm": "maximum", "pad": true})),
    ];
    for &dtype in DType::ALL {
        for (kind, keys) in &nodes {
            let trial = Trial::new(kind, keys.clone(), vec![edge_values(dtype)]);
            assert_eq!(REAL_ONLY.check_trial(&trial, ""), !dtype.is_complex());
        }
    }
}

#[test]
fn reductions_agree_and_wrap_before_the_next_node() {
    let part = |dtype, start| edge_values(dtype).rows(start..start + 90).unwrap();
    for (index, &dtype) in DType::ALL.iter().enumerate() {
        for other in [dtype, DType::U64, DType::ALL[(index + 1) % DType::ALL.len()]] {
            for operation in ["mul", "max", "min", "sum", "mean", "cat"] {
                let inputs = vec![part(dtype, 0), part(other, 7)];
                let trial = Trial::new("Reduce", json!({"operation": operation}), inputs);
                let next = json!({"type": "Transform", "data": {"operations": [to(DType::F64)]}});
                let ran = REAL_ONLY.check_trial(&Trial { next: vec![next], ..trial }, "");
                assert_eq!(ran, !dtype.is_complex() && !other.is_complex());
            }
        }
    }
}
