//! Pulls an image through a network. A step makes rows only when a later one needs them, and drops
//! them when all have moved on.

use std::collections::HashMap;
use std::ops::Range;

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::with_simd;

use crate::layer::{Layer, Shape};
use crate::network::Step;
use crate::rows::{Floats, Rows, panel};
use crate::winograd::{self, Band, TILE};
use crate::{direct, simple};

/// The most rows that a step other than Winograd's makes at once.
const BAND: usize = 8;

struct Run<'a> {
    steps: &'a [Step],
    /// `(channel, row, column)`.
    input: &'a [f32],
    images: Vec<Rows>,
    /// The steps that use each image.
    users: Vec<Vec<usize>>,
    /// Rows to use again, by their length.
    spare: HashMap<usize, Vec<Floats>>,
    scratch: winograd::Scratch,
    cx: &'a Context<'a>,
}

/// Fills one panel of one row of any step but a convolution of Winograd's.
#[inline(always)]
fn fill_line<S: Simd>(
    simd: S,
    step: &Step,
    layer: &Layer,
    inputs: &[&Rows],
    at: [usize; 2],
    out: &mut [f32],
) {
    match (layer, &step.kernel) {
        (Layer::Convolve(own), Some(kernel)) => {
            direct::convolve(simd, (own, kernel), inputs[0], at, out)
        }
        _ => simple::fill(layer, inputs, step.shape, at, out, 2 * S::f32s::LEN),
    }
}

impl Run<'_> {
    /// The rows that a step makes next, if those before `end` are wanted.
    fn next_band(&self, index: usize, end: usize) -> Range<usize> {
        let Step { shape, kernel, .. } = &self.steps[index];
        let start = self.images[index].end();
        let count = match kernel {
            Some(kernel) if kernel.is_winograd => {
                let least = winograd::band_rows(*shape);
                // The first band ends within a tile, so that later ones end where they are wanted.
                // Whole tiles would put each convolution four rows ahead of the next, not one.
                let short_by = if start == 0 { end.next_multiple_of(TILE) - end } else { 0 };
                (end - start).next_multiple_of(TILE).clamp(least, least + TILE) - short_by
            }
            _ => (end - start).min(BAND),
        };
        start..shape.height.min(start + count)
    }

    fn read_input(&self, [row, index]: [usize; 2], out: &mut [f32]) {
        let Shape { height, width, .. } = self.steps[0].shape;
        let panel = panel();
        for (channel, plane) in
            self.input.chunks(height * width).skip(index * panel).take(panel).enumerate()
        {
            out[channel..]
                .iter_mut()
                .step_by(panel)
                .zip(&plane[row * width..])
                .for_each(|(y, &x)| *y = x);
        }
    }

    fn compute(&mut self, index: usize, rows: Range<usize>, out: &mut [Floats]) -> Result<()> {
        let step = &self.steps[index];
        let inputs: Vec<_> = step.inputs.iter().map(|&input| &self.images[input]).collect();
        if let (Some(Layer::Convolve(layer)), Some(kernel)) = (&step.layer, &step.kernel)
            && kernel.is_winograd
        {
            let band = Band { layer, kernel, input: inputs[0], output: step.shape, rows };
            return band.convolve(out, &mut self.scratch, self.cx);
        }
        let len = step.shape.line_len();
        let lines = rows.zip(out).flat_map(|(row, own)| {
            own.chunks_exact_mut(len).enumerate().map(move |(panel, line)| ([row, panel], line))
        });
        self.cx.for_each(lines, |(at, out)| match &step.layer {
            Some(layer) => with_simd!(simd => fill_line(simd, step, layer, &inputs, at, out)),
            None => self.read_input(at, out),
        });
        Ok(())
    }

    /// The first row of an image that a step has yet to use.
    fn first_needed(&self, user: usize, height: usize) -> usize {
        let next = self.images[user].end();
        match &self.steps[user].layer {
            Some(layer) if next < self.steps[user].shape.height => {
                layer.reach(next..next + 1, height).start
            }
            _ => height,
        }
    }

    fn drop_before(&mut self, index: usize, end: usize) {
        let image = &mut self.images[index];
        let count = end.min(image.end()).saturating_sub(image.first);
        image.first += count;
        for row in image.held.drain(..count) {
            self.spare.entry(row.len()).or_default().push(row);
        }
    }

    /// Makes a step's rows up to `end`.
    fn pull(&mut self, index: usize, end: usize) -> Result<()> {
        let step = &self.steps[index];
        while self.images[index].end() < end {
            let rows = self.next_band(index, end);
            for (&input, layer) in step.inputs.iter().zip(step.layer.iter().cycle()) {
                self.pull(input, layer.reach(rows.clone(), self.steps[input].shape.height).end)?;
            }
            let len = step.shape.panels() * step.shape.line_len();
            let spare = self.spare.entry(len).or_default();
            while spare.len() < rows.len() {
                spare.splice(..0, Floats::rows(len, step.shape.height)?);
            }
            let mut out = spare.split_off(spare.len() - rows.len());
            self.compute(index, rows, &mut out)?;
            self.images[index].held.extend(out);
            for &input in &step.inputs {
                let height = self.steps[input].shape.height;
                let needed = self.users[input].iter().map(|&user| self.first_needed(user, height));
                self.drop_before(input, needed.min().unwrap_or(height));
            }
        }
        Ok(())
    }
}

/// A network whose kernels have a channel in each lane.
pub struct Wide {
    /// Each comes after its inputs.
    pub(crate) steps: Vec<Step>,
    pub(crate) output: usize,
}

impl Wide {
    pub fn output_shape(&self) -> Shape {
        self.steps[self.output].shape
    }

    /// Both images are `(channel, row, column)`.
    pub fn run(&self, input: &[f32], out: &mut [f32], cx: &Context) -> Result<()> {
        let steps = &self.steps[..];
        let mut users = vec![Vec::new(); steps.len()];
        for (index, step) in steps.iter().enumerate() {
            step.inputs.iter().for_each(|&input| users[input].push(index));
        }
        let image = |step: &Step| Rows { shape: step.shape, first: 0, held: Default::default() };
        let mut run = Run {
            steps,
            input,
            images: steps.iter().map(image).collect(),
            users,
            spare: HashMap::new(),
            scratch: winograd::Scratch::new(cx.threads())?,
            cx,
        };
        let Shape { height, width, .. } = self.output_shape();
        let panel = panel();
        for start in (0..height).step_by(BAND) {
            ensure!(!cx.is_cancelled(), "the run is cancelled");
            let end = height.min(start + BAND);
            run.pull(self.output, end)?;
            for (channel, plane) in out.chunks_exact_mut(height * width).enumerate() {
                for row in start..end {
                    let own =
                        &run.images[self.output].line(row, channel / panel)[channel % panel..];
                    plane[row * width..]
                        .iter_mut()
                        .zip(own.iter().step_by(panel))
                        .for_each(|(y, &x)| *y = x);
                }
            }
            run.drop_before(self.output, end);
        }
        Ok(())
    }
}
