use wcflow_core::prelude::*;
use wcflow_insar::mask::{OffsetBlock, Swaths, mask};

use crate::random::{offset_block, rng};

fn inside(image: &Swaths, y: f64, x: f64) -> Option<(usize, usize)> {
    let inside =
        (0.0..image.lines() as f64).contains(&y) && (0.0..image.samples() as f64).contains(&x);
    inside.then_some((y as usize, x as usize))
}

fn sub_swath(image: &Swaths, y: f64, x: f64) -> u32 {
    let holder = inside(image, y, x).and_then(|(y, x)| {
        image.tables().position(|[starts, ends]| (starts[y]..ends[y]).contains(&(x as i32)))
    });
    holder.map_or(0, |index| index as u32 + 1)
}

/// Pixel by pixel, as the mask is defined.
fn plain(block: &OffsetBlock, cx: &Context) -> Vec<u32> {
    let layers = block.layers.clone().map(|l| l.into_host().unwrap().cast(DType::F64, cx).unwrap());
    let value =
        |layer: usize, at: usize| layers[layer].as_slice().unwrap().get(at).copied().unwrap_or(0.0);
    let reference = &block.grid.reference;
    let secondary = &block.grid.secondary;
    let pixel = |(at, (u, v)): (usize, (f64, f64))| {
        inside(reference, u, v)?;
        let i = u.trunc();
        let j = v.trunc();
        let da = value(0, at);
        let dr = value(1, at);
        let digit = sub_swath(secondary, (i + da + 0.5).trunc(), (j + dr + 0.5).trunc());
        let nearest = inside(secondary, (u + da).round_ties_even(), (v + dr).round_ties_even());
        let bits = nearest.and_then(|(y, x)| {
            Some(value(3, block.reached.binary_search(&y).ok()? * secondary.samples() + x) as u32)
        });
        Some(
            (10 * sub_swath(reference, i, j) + digit)
                | bits.unwrap_or(0) << 8
                | (value(2, at) as u32) << 16,
        )
    };
    let pixels = block.rows.iter().flat_map(|&u| block.grid.columns.iter().map(move |&v| (u, v)));
    pixels.enumerate().map(|at| pixel(at).unwrap_or(0)).collect()
}

#[test]
fn the_kernel_agrees_with_the_definition() {
    let mut rng = rng(1);
    Context::standalone(2, |cx| {
        for trial in 0..200 {
            let block = offset_block(&mut rng);
            assert!(
                mask(&block, cx).unwrap().as_slice::<u32>().unwrap() == plain(&block, cx),
                "{trial}"
            );
        }
    });
}

#[test]
fn layers_of_another_shape_are_refused() {
    let mut block = offset_block(&mut rng(2));
    block.rows.push(0.0);
    let error = Context::standalone(1, |cx| mask(&block, cx)).unwrap_err().to_string();
    assert!(error.contains("the azimuth offsets have shape"), "{error}");
}
