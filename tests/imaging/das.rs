//! DAS's kernels against its formula.

use serde_json::{Value, json};
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_ultrasound::das::Das;

use crate::random::*;

fn tensors(inputs: &[Array]) -> Vec<Tensor> {
    inputs.iter().cloned().map(Tensor::from).collect()
}

fn beamform(keys: &Value, inputs: &[Array], threads: usize) -> Result<Array> {
    Context::standalone(threads, |cx| Das::deserialize(keys)?.beamform(&tensors(inputs), cx))
}

/// The formula, term by term.
fn plain(keys: &Value, inputs: &[Array]) -> Vec<c64> {
    let keys = Das::deserialize(keys).unwrap();
    let inputs = tensors(inputs);
    let p = keys.plan(&inputs).unwrap();
    let numbers = |tensor: &Tensor| reals(tensor.host().unwrap());
    let mut x = complexes(p.x.host().unwrap());
    if keys.complex_pairs {
        x = x.chunks(2).map(|pair| c64::new(pair[0].re, pair[1].re)).collect();
    }
    if keys.use_fp16 {
        let round = |x: f64| wcflow_core::f16::from_f64(x).to_f64();
        x.iter_mut().for_each(|z| *z = c64::new(round(z.re), round(z.im)));
    }
    let [src, dst, offsets, weights] = [p.srcpos, p.dstpos, p.offsets, p.weights].map(numbers);
    let cones = p.srcdir.map(numbers);
    let sparse = p.sparse_indices.map(numbers);
    let out = p.out.map(numbers);
    let mut image: Vec<_> = (0..p.frames * p.targets)
        .map(|i| p.beta * out.as_ref().map_or(0.0, |out| out[i]))
        .collect();
    for (at, c) in (0..p.terms * p.targets).flat_map(|at| (0..p.channels).map(move |c| (at, c))) {
        let target = at % p.targets;
        let e = sparse.as_ref().map_or(at / p.targets, |sparse| sparse[at] as usize);
        let d = [0, 1, 2].map(|i| dst[3 * target + i] - src[3 * c + i]);
        let dot = |other: &[f64]| d.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
        let r = dot(&d).max(1e-7).sqrt();
        let t = offsets[at] + r;
        let seen = cones.as_ref().is_none_or(|n| dot(&n[4 * c..]) / r > n[4 * c + 3]);
        if seen && t >= 0.0 && t < (p.samples - 1) as f64 {
            let record = if keys.channels_trailing { e * p.channels + c } else { c * p.events + e };
            let gain = c64::from_polar(
                weights[at],
                if p.dtype.is_complex() { keys.wavenum * t } else { 0.0 },
            );
            for b in 0..p.frames {
                let x = &x[(b * p.channels * p.events + record) * p.samples + t as usize..];
                image[b * p.targets + target] +=
                    p.alpha * gain * (x[0] + t.fract() * (x[1] - x[0]));
            }
        }
    }
    image
}

#[test]
fn every_algorithm_agrees_with_the_formula_on_any_number_of_threads() {
    let mut random = Random::new(1);
    for _ in 0..200 {
        let (mut keys, inputs) = random.das();
        let want = plain(&keys, &inputs);
        for algorithm in [json!("DEFAULT"), json!(1), json!("ALG2")] {
            keys["algorithm"] = algorithm;
            let got = beamform(&keys, &inputs, 3).unwrap();
            assert_close(&got, &want, false, (&keys, &inputs));
            assert_eq!(got, beamform(&keys, &inputs, 1).unwrap());
        }
    }
}

/// Real geometry, which takes the fast paths: windows, either order of axes and culled channels.
#[test]
fn images_of_any_pitch_and_orientation_agree_with_the_formula() {
    let mut random = Random::new(5);
    for _ in 0..120 {
        let dtype = random.pick(&[DType::F32, DType::C32, DType::C64]);
        let frames = random.pick(&[1, 9]);
        let samples = random.pick(&[60, 300]);
        let shape = [random.pick(&[2, 17, 35]), random.pick(&[5, 32, 45])];
        let pitch = random.pick(&[0.21, 0.97, 1.9, 4.3]);
        let depth_last = random.flip();
        let place = |target: usize| {
            let [a, b] = [target / shape[1], target % shape[1]].map(|i| pitch * i as f64);
            if depth_last { [a, 0.0, 1.3 + b] } else { [b, 0.0, 1.3 + a] }
        };
        let targets = shape[0] * shape[1];
        let start = random.pick(&[-9.13, 4.57]);
        // An offset that is no time in the record drops its own term alone.
        let dropped = random.pick(&[f64::NAN, f64::NAN, f64::INFINITY, -1e30, 5e9]);
        let apart = random.pick(&[7, 53, usize::MAX]);
        let offset = |i: usize| {
            if i % apart == 6 {
                return dropped;
            }
            let [x, _, z] = place(i % targets);
            let angle = [-0.2, 0.03, 0.3][i / targets];
            start + x * f64::sin(angle) + z * f64::cos(angle)
        };
        let cone = [random.pick(&[0.0, 0.4]), 0.0, 0.9, random.pick(&[-0.3, 0.41, 0.83])];
        let geometry = [
            table(&[12, 3], |i| [5.17 * (i / 3) as f64 - 7.0, 0.0, 0.0][i % 3]),
            table(&[shape[0], shape[1], 3], |i| place(i / 3)[i % 3]),
            table(&[3, shape[0], shape[1]], offset),
            random.array(DType::F64, &[3, shape[0], shape[1]], 0.5, 1.0),
            table(&[12, 4], |i| cone[i % 4]),
        ];
        let mut inputs = vec![random.array(dtype, &[frames, 12, 3, samples], -1.0, 1.0)];
        inputs.extend(geometry.map(|array| cast(array, DType::F32)));
        let keys = json!({"wavenum": 0.9, "extra": ["srcdir"]});
        let got = beamform(&keys, &inputs, 2).unwrap();
        assert_close(&got, &plain(&keys, &inputs), false, (shape, pitch, depth_last, cone));
        assert_eq!(got, beamform(&keys, &inputs, 1).unwrap());
    }
}

fn simple(random: &mut Random, [frames, channels, samples]: [usize; 3]) -> Vec<Array> {
    vec![
        random.array(DType::C64, &[frames, channels, 1, samples], -1.0, 1.0),
        random.array(DType::F64, &[channels, 3], 0.0, 1.0),
        random.array(DType::F64, &[40, 3], 0.0, 1.0),
        random.array(DType::F64, &[1, 40], 0.0, samples as f64),
        random.array(DType::F64, &[1, 40], 0.5, 1.0),
    ]
}

#[test]
fn long_records_are_staged_in_several_blocks() {
    let inputs = simple(&mut Random::new(2), [2, 37, 20_000]);
    for algorithm in [1, 4] {
        let keys = json!({"algorithm": algorithm, "wavenum": 0.2});
        assert_close(&beamform(&keys, &inputs, 2).unwrap(), &plain(&keys, &inputs), false, keys);
    }
}

#[test]
fn a_frame_rounds_alike_among_few_frames_and_many() {
    // The first has several passes over frames; the second, several blocks of channels in a pass.
    for shape @ [total, ..] in [[70, 23, 1500], [17, 90, 1500]] {
        let mut inputs = simple(&mut Random::new(6), shape);
        let many_frames = cast(inputs[0].clone(), DType::C32);
        inputs[0] = many_frames.clone();
        let keys = json!({"algorithm": 2, "wavenum": 0.2});
        let many = beamform(&keys, &inputs, 2).unwrap();
        assert_close(&many, &plain(&keys, &inputs), true, &keys);
        // Every number of vectors of frames, at every width of a vector.
        for frames in [3, 7, 11, 15, 23, 31, 47, 63].into_iter().filter(|&frames| frames < total) {
            inputs[0] = many_frames.rows(0..frames).unwrap();
            let few = beamform(&keys, &inputs, 2).unwrap();
            assert_eq!(few, many.rows(0..frames).unwrap(), "{frames} of {total}");
        }
    }
}

#[test]
fn huge_and_tiny_samples_are_interpolated_just_before_a_sample() {
    let mut random = Random::new(7);
    let mut inputs = simple(&mut random, [9, 1, 30]);
    // Each target is 1 from the channel, and reads a millionth before sample 3.
    inputs[1] = table(&[1, 3], |_| 0.0);
    inputs[2] = table(&[40, 3], |i| [0.0, 0.0, 1.0][i % 3]);
    inputs[3] = table(&[1, 40], |_| 2.0 - 1e-6);
    for scale in [1e36, 1e-36] {
        inputs[0] = random.array(DType::F32, &[9, 1, 1, 30], 0.5 * scale, scale);
        for algorithm in [1, 2] {
            let keys = json!({"algorithm": algorithm});
            let got = beamform(&keys, &inputs, 2).unwrap();
            assert_close(&got, &plain(&keys, &inputs), false, (scale, keys));
        }
    }
}

#[test]
fn a_nan_sample_stays_in_its_frame() {
    let mut inputs = simple(&mut Random::new(3), [35, 3, 30]);
    inputs[0].make_mut::<c64>().unwrap()[20 * 90..21 * 90].fill(f64::NAN.into());
    for algorithm in [0, 1, 2] {
        let image = complexes(&beamform(&json!({"algorithm": algorithm}), &inputs, 2).unwrap());
        let spoilt: Vec<_> =
            (0..35).filter(|b| image[40 * b..][..40].iter().any(|z| z.is_nan())).collect();
        assert_eq!(spoilt, [20]);
    }
}

#[test]
fn wrong_inputs_are_named_with_what_was_expected() {
    let zeros = |dtype, shape: &[usize]| Array::zeros(dtype, shape).unwrap();
    let sparse = json!({"extra": ["sparse_indices"]});
    for (keys, port, array, message) in [
        (json!({}), 0, zeros(DType::I32, &[3, 1, 30]), "x is int32; expected int16"),
        (json!({}), 0, zeros(DType::F32, &[3, 1, 1]), "at least 2 samples"),
        (json!({}), 1, zeros(DType::F32, &[4, 3]), "srcpos has shape [4, 3]; expected [3, 3]"),
        (json!({}), 2, zeros(DType::F32, &[40, 2]), "dstpos has shape [40, 2]; expected (..., 3)"),
        (json!({}), 3, zeros(DType::F32, &[2, 40]), "offsets has shape [2, 40]; expected [1, 40]"),
        (json!({}), 4, zeros(DType::C32, &[1, 40]), "weights is complex64; expected float32"),
        (
            sparse.clone(),
            5,
            zeros(DType::F32, &[1, 40]),
            "sparse_indices is float32; expected an integer",
        ),
        (sparse, 5, cast(table(&[1, 40], |_| -1.0), DType::I8), "sparse_indices has -1"),
        (json!({"beta": 1}), 0, zeros(DType::F32, &[3, 1, 30]), "out is required"),
        (json!({"alpha": [1, 2]}), 0, zeros(DType::F32, &[3, 1, 30]), "expected a real number"),
        (
            json!({"use_fp16": true}),
            0,
            zeros(DType::F64, &[3, 1, 30]),
            "x is float64; with use_fp16",
        ),
        (json!({"use_fp16": true}), 0, cast(table(&[3, 1, 30], |_| 7e4), DType::F32), "70000"),
    ] {
        let mut inputs = simple(&mut Random::new(4), [1, 3, 30]);
        inputs.resize(inputs.len().max(port + 1), array.clone());
        inputs[port] = array;
        let error = format!("{:#}", beamform(&keys, &inputs, 1).unwrap_err());
        assert!(error.contains(message), "{error}");
    }
}
