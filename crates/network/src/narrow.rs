//! A chain of convolutions with few channels, which would leave most of a panel empty.
//!
//! The lanes take neighbouring columns instead. A thread takes a band of the output through all
//! layers while it is in cache, and works the rows round the band out again.

use std::ops::Range;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::simd::exp;
use wcflow_core::{column_bands, with_simd};

use crate::convolution::Convolution;
use crate::layer::{Layer, Shape};
use crate::network::Step;
use crate::product::rectify;

/// The most channels that a convolution of such a chain gives.
const MAX_CHANNELS: usize = 8;
/// The output rows that a thread takes at once.
const BAND: usize = 32;
/// The most output channels that share each load.
const TOGETHER: usize = 3;
/// The most columns that are summed together: eight of the widest vectors.
const MAX_RUN: usize = 8 * 16;

/// A convolution, with the rectifier after it.
struct Link {
    layer: Convolution,
    slope: Option<f32>,
    input: Shape,
    output: Shape,
}

pub struct Chain {
    links: Vec<Link>,
    ends_in_sigmoid: bool,
}

/// Some rows of an image, as `(row, channel, column)`, with zeros before and after each line.
#[derive(Default)]
struct Strip {
    values: Vec<f32>,
    rows: Range<usize>,
    channels: usize,
    pitch: usize,
    /// The places of a line's own values.
    columns: Range<usize>,
}

impl Strip {
    fn reset(&mut self, shape: Shape, rows: Range<usize>, margin: usize) {
        self.pitch = shape.width + 2 * margin + MAX_RUN;
        self.values.resize(rows.len() * shape.channels * self.pitch, 0.0);
        self.rows = rows;
        self.channels = shape.channels;
        self.columns = margin..margin + shape.width;
    }

    /// With its margins.
    #[inline(always)]
    fn line(&self, row: usize, channel: usize) -> &[f32] {
        let index = (row - self.rows.start) * self.channels + channel;
        &self.values[index * self.pitch..][..self.pitch]
    }

    /// Each line's row, channel and own values.
    fn lines_mut(&mut self) -> impl Iterator<Item = (usize, usize, &mut [f32])> {
        let Self { values, rows, channels, pitch, columns } = self;
        values.chunks_exact_mut(*pitch).enumerate().map(|(index, line)| {
            (rows.start + index / *channels, index % *channels, &mut line[columns.clone()])
        })
    }
}

impl Link {
    /// Fills the lines of `C` channels of an output row, `V` vectors of columns at a time.
    #[inline(always)]
    fn convolve<S: Simd, const C: usize, const V: usize>(
        &self,
        simd: S,
        input: &Strip,
        [row, channel]: [usize; 2],
        lines: &mut [&mut [f32]],
    ) {
        let lanes = S::f32s::LEN;
        let Convolution { weights, bias, inputs, size: [height, width], padding } = &self.layer;
        let per_channel = inputs * height * width;
        // The values that each weight meets, from the first column on.
        let mut terms = Vec::with_capacity(per_channel);
        for place in 0..per_channel {
            let own = (row + place / width % height).wrapping_sub(padding[0]);
            if input.rows.contains(&own) {
                let values = &input.line(own, place / (width * height))[place % width..];
                let weight = |index: usize| weights[(channel + index) * per_channel + place];
                terms.push((values, std::array::from_fn::<_, C, _>(weight)));
            }
        }
        let zero = S::f32s::splat(simd, 0.0);
        let mut run = [0.0; MAX_RUN];
        for first in (0..self.output.width).step_by(V * lanes) {
            let mut sums = [[zero; V]; C];
            for (values, weights) in &terms {
                let values = values[first..first + V * lanes].chunks_exact(lanes);
                for (vector, values) in values.enumerate() {
                    let values = S::f32s::from_slice(simd, values);
                    for (sums, &weight) in sums.iter_mut().zip(weights) {
                        sums[vector] = values.mul_add(weight, sums[vector]);
                    }
                }
            }
            let count = (V * lanes).min(self.output.width - first);
            for index in 0..C {
                for (sum, place) in sums[index].into_iter().zip(run.chunks_exact_mut(lanes)) {
                    rectify(simd, sum + bias[channel + index], self.slope).store_slice(place);
                }
                lines[index][first..first + count].copy_from_slice(&run[..count]);
            }
        }
    }

    fn fill(&self, input: &Strip, output: &mut Strip) {
        let rows = output.rows.clone();
        let mut lines: Vec<_> = output.lines_mut().map(|(.., line)| line).collect();
        for (row, lines) in rows.zip(lines.chunks_mut(self.output.channels)) {
            for (channel, lines) in (0..).step_by(TOGETHER).zip(lines.chunks_mut(TOGETHER)) {
                let at = [row, channel];
                with_simd!(simd => match lines.len() {
                    1 => self.convolve::<_, 1, 8>(simd, input, at, lines),
                    2 => self.convolve::<_, 2, 4>(simd, input, at, lines),
                    _ => self.convolve::<_, TOGETHER, 3>(simd, input, at, lines),
                });
            }
        }
    }
}

/// The logistic function, of whole vectors of eight.
#[inline(always)]
fn sigmoid<S: Simd>(simd: S, values: &mut [f32]) {
    let one = f32x8::splat(simd, 1.0);
    let least = f32x8::splat(simd, -80.0);
    for values in values.chunks_exact_mut(8) {
        let x = f32x8::from_slice(simd, values);
        let exponent = -x.abs();
        let is_tiny = exponent.simd_lt(least);
        let power = is_tiny.select(f32x8::splat(simd, 0.0), exp(simd, exponent));
        (x.simd_eq(exponent).select(power, one) / (one + power)).store_slice(values);
    }
}

impl Chain {
    /// Takes the layers out of the steps, if those that lead to the output are such a chain.
    pub(crate) fn take(steps: &mut [Step], slopes: &[Option<f32>], output: usize) -> Option<Self> {
        let ends_in_sigmoid = matches!(steps[output].layer, Some(Layer::Sigmoid));
        let mut index = if ends_in_sigmoid { steps[output].inputs[0] } else { output };
        let mut order = Vec::new();
        while index > 0 {
            let Step { layer, inputs, shape, .. } = &steps[index];
            if !matches!(layer, Some(Layer::Convolve(_))) || shape.channels > MAX_CHANNELS {
                return None;
            }
            order.push(index);
            index = inputs[0];
        }
        let links = order.into_iter().rev().filter_map(|index| {
            let Some(Layer::Convolve(layer)) = steps[index].layer.take() else { return None };
            let input = steps[steps[index].inputs[0]].shape;
            Some(Link { layer, slope: slopes[index], input, output: steps[index].shape })
        });
        let links: Vec<_> = links.collect();
        (!links.is_empty()).then_some(Self { links, ends_in_sigmoid })
    }

    /// Works out some rows of the output, into the last strip. There is one for each image.
    fn fill(&self, input: &[f32], rows: Range<usize>, strips: &mut [Strip]) {
        let last = self.links.len();
        strips[last].reset(self.links[last - 1].output, rows, 0);
        for (index, link) in self.links.iter().enumerate().rev() {
            let rows = link.layer.reach(&strips[index + 1].rows, link.input.height);
            strips[index].reset(link.input, rows, link.layer.padding[1]);
        }
        let Shape { height, width, .. } = self.links[0].input;
        for (row, channel, line) in strips[0].lines_mut() {
            line.copy_from_slice(&input[(channel * height + row) * width..][..width]);
        }
        for (index, link) in self.links.iter().enumerate() {
            let (before, after) = strips.split_at_mut(index + 1);
            link.fill(&before[index], &mut after[0]);
        }
        if self.ends_in_sigmoid {
            with_simd!(simd => sigmoid(simd, &mut strips[last].values));
        }
    }

    pub fn output_shape(&self) -> Shape {
        self.links[self.links.len() - 1].output
    }

    /// Both images are `(channel, row, column)`.
    pub fn run(&self, input: &[f32], out: &mut [f32], cx: &Context) {
        let Shape { height, width, .. } = self.output_shape();
        let rows = (0..height).step_by(BAND).map(|start| start..height.min(start + BAND));
        let bands = rows.zip(column_bands(out, height * width, BAND * width));
        let strips = || Vec::from_iter((0..=self.links.len()).map(|_| Strip::default()));
        cx.for_each_init(bands, strips, |strips, (rows, mut planes)| {
            self.fill(input, rows.clone(), strips);
            for (row, channel, line) in strips[self.links.len()].lines_mut() {
                planes[channel][(row - rows.start) * width..][..width].copy_from_slice(line);
            }
        });
    }
}
