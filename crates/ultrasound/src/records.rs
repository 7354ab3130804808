//! Copies a few channels at a time into the type and the order that a kernel reads.
//!
//! So narrow samples stay narrow in memory, and the reordered copy stays in cache.

use std::ops::Range;

use bytemuck::cast_slice;
use fearless_simd::prelude::*;
use half::slice::HalfFloatSliceExt;
use wcflow_core::prelude::Result;
use wcflow_core::simd::transpose;
use wcflow_core::{Array, Context, DType, Real, f16};

use crate::lanes::{Arithmetic, Lanes, MAX_LANES, load, splat, store};

/// Numbers of one record that are converted at once.
const RUN: usize = 1024;
/// Their distance in the scratch; not a power of two, which would crowd one set of the cache.
const PITCH: usize = RUN + MAX_LANES;

/// The scratch for staging `width` places for frames, or the two parts of one frame.
pub fn scratch<T: Arithmetic>(width: usize) -> Vec<T> {
    vec![T::of(0.0); width.max(2) * PITCH]
}

/// Names the samples of one channel in one event of one frame.
#[derive(Clone, Copy)]
pub struct Record {
    pub frame: usize,
    pub channel: usize,
    pub event: usize,
}

/// The channel data.
#[derive(Clone)]
pub struct Records<'a> {
    pub x: &'a Array,
    /// The frame that `x` starts with.
    pub first_frame: usize,
    /// The records from one frame to the next.
    pub frame_step: usize,
    pub channel_step: usize,
    pub event_step: usize,
    pub samples: usize,
    /// Numbers per sample: 2 for complex data.
    pub parts: usize,
    /// The samples that are staged.
    pub reach: Range<usize>,
}

#[inline(always)]
fn convert<A: Real, T: Real>(from: &[A], to: &mut [T]) {
    to.iter_mut().zip(from).for_each(|(y, x)| *y = x.cast());
}

impl<'a> Records<'a> {
    /// Real samples in a type that can be read.
    pub fn readable(x: Array, cx: &Context) -> Result<Array> {
        if x.dtype() == DType::I16 || x.dtype().kind() == 'f' {
            Ok(x)
        } else {
            x.cast(DType::F32, cx)
        }
    }

    /// Real records of so many samples, each of which counts as a frame.
    pub fn in_order(x: &'a Array, samples: usize) -> Self {
        Self {
            x,
            first_frame: 0,
            frame_step: 1,
            channel_step: 0,
            event_step: 0,
            samples,
            parts: 1,
            reach: 0..samples,
        }
    }

    /// Fills `out` with the numbers of a record, from `skip` after the first staged one.
    #[inline(always)]
    fn read<T: Arithmetic>(&self, record: Record, skip: usize, out: &mut [T]) {
        let record = (record.frame - self.first_frame) * self.frame_step
            + record.channel * self.channel_step
            + record.event * self.event_step;
        let at = (record * self.samples + self.reach.start) * self.parts + skip;
        let bytes = self.x.bytes();
        match self.x.dtype() {
            DType::I16 => convert(&cast_slice::<u8, i16>(bytes)[at..], out),
            DType::F32 | DType::C32 => convert(&cast_slice::<u8, f32>(bytes)[at..], out),
            DType::F16 if T::DTYPE == DType::F32 => cast_slice::<u8, f16>(bytes)[at..][..out.len()]
                .convert_to_f32_slice(bytemuck::cast_slice_mut(out)),
            DType::F16 => convert(&cast_slice::<u8, f16>(bytes)[at..], out),
            _ => convert(&cast_slice::<u8, f64>(bytes)[at..], out),
        }
    }

    /// Stages one record with its real and its imaginary parts apart.
    #[inline(always)]
    pub fn split<T: Arithmetic>(
        &self,
        record: Record,
        re: &mut [T],
        im: &mut [T],
        scratch: &mut [T],
    ) {
        let re = &mut re[..self.reach.len()];
        if self.parts == 1 {
            return self.read(record, 0, re);
        }
        for (index, (re, im)) in re.chunks_mut(RUN).zip(im.chunks_mut(RUN)).enumerate() {
            self.read(record, 2 * index * RUN, &mut scratch[..2 * re.len()]);
            for ((re, im), pair) in re.iter_mut().zip(im).zip(scratch.as_chunks::<2>().0) {
                *re = pair[0];
                *im = pair[1];
            }
        }
    }

    /// Stages the record `first` and its like in the next frames, `frames` in all, as
    /// `(sample, part, frame)` with `width` places for frames.
    #[inline(always)]
    pub fn interleave<S: Simd, T: Arithmetic>(
        &self,
        simd: S,
        first: Record,
        frames: usize,
        width: usize,
        out: &mut [T],
        scratch: &mut [T],
    ) {
        let lanes = Lanes::<S, T>::LEN;
        let out = &mut out[..self.reach.len() * self.parts * width];
        for (index, out) in out.chunks_mut(RUN * width).enumerate() {
            let len = out.len() / width;
            for (frame, line) in (first.frame..first.frame + frames).zip(scratch.chunks_mut(PITCH))
            {
                self.read(Record { frame, ..first }, index * RUN, &mut line[..len]);
            }
            // Spare lanes hold stale numbers, which no frame's sum ever meets.
            for (block, out) in out.chunks_mut(lanes * width).enumerate() {
                for first in (0..width).step_by(lanes) {
                    let mut square = [splat(simd, T::of(0.0)); MAX_LANES];
                    for (lane, vector) in square[..lanes].iter_mut().enumerate() {
                        *vector = load(simd, scratch, (first + lane) * PITCH + block * lanes);
                    }
                    transpose(&mut square);
                    for (lane, &vector) in square[..lanes].iter().enumerate() {
                        if lane * width < out.len() {
                            store::<S, T>(vector, out, lane * width + first);
                        }
                    }
                }
            }
        }
    }
}
