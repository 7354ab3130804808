//! The inner loop of every convolution.

use fearless_simd::prelude::*;

/// The pixels, or tiles, that are multiplied together. Their sums fill twelve registers.
pub const GROUP: usize = 6;

/// One panel of channels.
pub type Panel<S> = [<S as Simd>::f32s; 2];

#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], index: usize) -> Panel<S> {
    let lanes = S::f32s::LEN;
    let own = &values[2 * lanes * index..][..2 * lanes];
    [S::f32s::from_slice(simd, &own[..lanes]), S::f32s::from_slice(simd, &own[lanes..])]
}

#[inline(always)]
pub fn store<S: Simd>(panel: Panel<S>, values: &mut [f32], index: usize) {
    let lanes = S::f32s::LEN;
    let own = &mut values[2 * lanes * index..][..2 * lanes];
    panel[0].store_slice(&mut own[..lanes]);
    panel[1].store_slice(&mut own[lanes..]);
}

/// Multiplies what is negative by a slope, if there is one.
#[inline(always)]
pub fn rectify<S: Simd>(simd: S, x: S::f32s, slope: Option<f32>) -> S::f32s {
    match slope {
        Some(slope) => x.simd_lt(S::f32s::splat(simd, 0.0)).select(x * slope, x),
        None => x,
    }
}

/// Adds to a panel of outputs for each of a group of pixels. `inputs` starts with a panel for each
/// pixel, and `weights` has a panel for each of its channels that count.
#[inline(always)]
pub fn add_products<S: Simd>(
    simd: S,
    sums: &mut [Panel<S>; GROUP],
    inputs: &[f32],
    weights: &[f32],
) {
    let panel = 2 * S::f32s::LEN;
    let inputs = &inputs[..GROUP * panel];
    for (channel, weights) in (0..panel).zip(weights.chunks_exact(panel)) {
        let weights = load(simd, weights, 0);
        for (pixel, sum) in sums.iter_mut().enumerate() {
            let x = S::f32s::splat(simd, inputs[pixel * panel + channel]);
            *sum = [x.mul_add(weights[0], sum[0]), x.mul_add(weights[1], sum[1])];
        }
    }
}
