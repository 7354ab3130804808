//! A convolution of any size, term by term.

use fearless_simd::prelude::*;

use crate::convolution::{Convolution, Kernel};
use crate::product::{GROUP, add_products, load, rectify, store};
use crate::rows::Rows;

/// The most channels in a panel.
const MAX_PANEL: usize = 32;

/// Fills one panel of one row.
#[inline(always)]
pub fn convolve<S: Simd>(
    simd: S,
    (layer, kernel): (&Convolution, &Kernel),
    input: &Rows,
    [row, output_panel]: [usize; 2],
    out: &mut [f32],
) {
    let panel = 2 * S::f32s::LEN;
    let [rows, columns] = layer.size;
    let width = input.shape.width;
    let per_place = layer.inputs * panel;
    let weights = &kernel.weights[output_panel * rows * columns * per_place..];
    let bias = load(simd, &kernel.bias, output_panel);
    // Each input line that counts, with its weights for the window's first column.
    let mut lines = Vec::new();
    for down in 0..rows {
        let Some(own) = input.get((row + down) as isize - layer.padding[0] as isize) else {
            continue;
        };
        for (index, line) in own.chunks_exact(width * panel).enumerate() {
            let count = panel.min(layer.inputs - index * panel);
            lines.push((
                line,
                &weights[down * columns * per_place + index * panel * panel..],
                count,
            ));
        }
    }
    let mut edge = [0.0; GROUP * MAX_PANEL];
    for (group, out) in out.chunks_mut(GROUP * panel).enumerate() {
        let mut sums = [bias; GROUP];
        let left = (group * GROUP) as isize - layer.padding[1] as isize;
        let is_inside = left >= 0 && left as usize + columns - 1 + GROUP <= width;
        for &(line, weights, count) in &lines {
            for across in 0..columns {
                let first = left + across as isize;
                let pixels = match is_inside {
                    true => &line[first as usize * panel..],
                    false => padded(line, first, panel, &mut edge),
                };
                add_products(
                    simd,
                    &mut sums,
                    pixels,
                    &weights[across * per_place..][..count * panel],
                );
            }
        }
        for (pixel, sum) in sums.into_iter().enumerate() {
            if pixel * panel < out.len() {
                store::<S>(
                    [rectify(simd, sum[0], kernel.slope), rectify(simd, sum[1], kernel.slope)],
                    out,
                    pixel,
                );
            }
        }
    }
}

/// A group of pixels from column `first`, with zeros beyond the line.
#[inline(always)]
fn padded<'a>(line: &[f32], first: isize, panel: usize, edge: &'a mut [f32]) -> &'a [f32] {
    for (column, out) in (first..).zip(edge.chunks_exact_mut(panel).take(GROUP)) {
        let own =
            usize::try_from(column).ok().and_then(|at| line.get(at * panel..(at + 1) * panel));
        out.copy_from_slice(own.unwrap_or(&[0.0; MAX_PANEL][..panel]));
    }
    edge
}
