//! Drives the kernels: a pass takes some frames, stages a block of channels, and has the threads
//! add it to their tiles of targets. Every size depends on the shapes alone.

use std::ops::Range;

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::{vectorized, with_simd};

use super::across_frames::{self, Entry, LIST};
use super::across_targets::Heard;
use super::geometry::Geometry;
use super::staging::{Records, SCRATCH};
use super::{Algorithm, Das, Problem, across_targets};
use crate::lanes::{self, Arithmetic, Lanes, MOST, Rotation, splat};

/// The most staged rows that float32 counts safely.
pub const MOST_ROWS: usize = 1 << 23;
/// The size of a block of staged channels, which should stay in the last cache.
const STAGE_BYTES: usize = 8 << 20;
/// The most targets, and the most targets times terms, in the tile that a thread takes.
const TILE: [usize; 2] = [1024, 8192];
/// The terms that a vector of targets sums before the next has its turn, across targets and across
/// frames. Their samples should stay in cache meanwhile.
const SWEEP: [usize; 2] = [320, 40];

/// A block of channels, ready for a kernel.
pub struct Stage<'a, T> {
    pub geometry: &'a Geometry<'a, T>,
    /// `(channel, part, row)` for one frame, else `(channel, row, part, frame)`.
    pub data: &'a [T],
    pub channels: Range<usize>,
    /// The staged samples of each event.
    reach: Range<usize>,
    /// Rows per event.
    stride: usize,
    /// Rows per channel.
    pub rows: usize,
    /// Places for frames; 1 for the kernel that works across targets.
    pub width: usize,
}

impl<T: Arithmetic> Stage<'_, T> {
    /// The times between which a term has both its samples.
    #[inline(always)]
    pub fn limits<S: Simd>(&self, simd: S) -> [Lanes<S, T>; 2] {
        [
            splat(simd, T::of(self.reach.start as f64)),
            splat(simd, T::of((self.reach.end - 1) as f64)),
        ]
    }

    /// Adds the block to the sums of a tile of targets from `first` on, whose rows are `line` long.
    #[inline(always)]
    fn add<S: Simd, const P: usize>(&self, simd: S, first: usize, line: usize, sums: &mut [T]) {
        let (lanes, count) = (Lanes::<S, T>::LEN, self.geometry.terms);
        let size = lanes * P * self.width;
        // Down the columns of the tile, since targets above one another share most samples.
        let mut order: Vec<_> = (0..sums.len() / size).collect();
        order.sort_by_key(|group| (first + group * lanes) % line / lanes);
        let (mut places, mut terms) =
            (Vec::with_capacity(order.len()), Vec::with_capacity(order.len() * count));
        for first in (first..).step_by(lanes).take(order.len()) {
            places.push(self.geometry.place(simd, first));
            for j in 0..count {
                terms.push(self.geometry.transmit(simd, first, j, self.reach.start, self.stride));
            }
        }
        let (mut list, step) =
            ([Entry::default(); LIST], (SWEEP[usize::from(self.width > 1)] / count).max(1));
        let mut heard = vec![Heard::new(simd); if self.width == 1 { step } else { 0 }];
        for start in self.channels.clone().step_by(step) {
            for &group in &order {
                let (place, terms) = (&places[group], &terms[group * count..][..count]);
                let (channels, sums) =
                    (start..self.channels.end.min(start + step), &mut sums[group * size..][..size]);
                match self.width {
                    1 => across_targets::add::<S, T, P>(
                        simd, self, channels, place, terms, &mut heard, sums,
                    ),
                    _ => across_frames::add::<S, T, P>(
                        simd, self, channels, place, terms, &mut list, sums,
                    ),
                }
            }
        }
    }
}

struct Job<'a, T> {
    problem: &'a Problem<'a>,
    geometry: Geometry<'a, T>,
    records: Records<'a>,
    lanes: usize,
}

impl<T: Arithmetic> Job<'_, T> {
    /// Stages channels from `first` on, as many as fill `data`.
    fn stage(
        &self,
        frames: &Range<usize>,
        first: usize,
        [stride, width]: [usize; 2],
        data: &mut [T],
        cx: &Context,
    ) {
        let (events, parts, records) = (self.problem.events, self.records.parts, &self.records);
        let scratch = || vec![T::of(0.0); SCRATCH];
        if width == 1 {
            let channels = (first..).zip(data.chunks_mut(events * stride * parts));
            return cx.for_each_init(channels, scratch, |scratch, (channel, data)| {
                let (re, im) = data.split_at_mut(events * stride);
                vectorized(
                    #[inline(always)]
                    || {
                        for event in 0..events {
                            let im = im.get_mut(event * stride..).unwrap_or_default();
                            records.split(
                                [frames.start, channel, event],
                                &mut re[event * stride..],
                                im,
                                scratch,
                            );
                        }
                    },
                )
            });
        }
        cx.for_each_init(data.chunks_mut(stride * parts * width).enumerate(), scratch, |scratch, (i, out)| {
            let record = [first + i / events, i % events];
            with_simd!(simd => records.interleave(simd, frames.clone(), record, width, out, scratch));
        });
    }

    /// Fills `image` with some frames, which take `width` lanes.
    fn pass(
        &self,
        frames: Range<usize>,
        width: usize,
        image: &mut [T],
        cx: &Context,
    ) -> Result<()> {
        let Problem { channels, events, targets, terms, .. } = *self.problem;
        let (lanes, reach, row) = (self.lanes, &self.records.reach, self.records.parts * width);
        // A window may start at the last sample. An odd count of lines spreads over the cache.
        let stride = if width == 1 {
            ((reach.len().div_ceil(MOST) + 1) | 1) * MOST
        } else {
            reach.len() | 1
        };
        let rows = events * stride;
        let fitting = (STAGE_BYTES / (rows * row * size_of::<T>())).max(16 / terms);
        let block = channels.div_ceil(channels.div_ceil(fitting.min(MOST_ROWS / rows).max(1)));
        let mut data = Array::blank(T::DTYPE, &[block * rows + 2, row])?;
        let mut sums = Array::blank(T::DTYPE, &[targets.next_multiple_of(lanes), row])?;
        let (data, sums) = (data.make_mut::<T>()?, sums.make_mut::<T>()?);
        let tile = (TILE[1] / terms).min(targets / 16).clamp(1, TILE[0]).next_multiple_of(lanes);
        let line = self.problem.shape.last().copied().unwrap_or(1);
        for first in (0..channels).step_by(block) {
            let channels = first..channels.min(first + block);
            let (staged, blank) = data.split_at_mut(channels.len() * rows * row);
            blank[..2 * row].fill(T::of(0.0));
            self.stage(&frames, first, [stride, width], staged, cx);
            let (geometry, reach) = (&self.geometry, reach.clone());
            let stage = Stage { geometry, data, channels, reach, stride, rows, width };
            cx.for_each(sums.chunks_mut(tile * row).enumerate(), |(index, sums)| {
                if first == 0 {
                    sums.fill(T::of(0.0));
                }
                match self.records.parts {
                    1 => with_simd!(simd => stage.add::<_, 1>(simd, index * tile, line, sums)),
                    _ => with_simd!(simd => stage.add::<_, 2>(simd, index * tile, line, sums)),
                }
            });
        }
        self.unstage(sums, width, image, cx);
        Ok(())
    }

    /// Moves the sums into the image's order.
    fn unstage(&self, sums: &[T], width: usize, image: &mut [T], cx: &Context) {
        const PIECE: usize = 2048;
        let (lanes, parts) = (self.lanes, self.records.parts);
        let mut frames: Vec<_> =
            image.chunks_mut(self.problem.targets * parts).map(|f| f.chunks_mut(PIECE)).collect();
        let pieces = sums.chunks(PIECE * width).map(move |sums| {
            (sums, frames.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>())
        });
        cx.for_each(pieces, |(sums, mut frames)| {
            for (frame, out) in frames.iter_mut().enumerate() {
                if width == 1 && parts == 2 {
                    for (out, sums) in out.chunks_mut(2 * lanes).zip(sums.chunks(2 * lanes)) {
                        out.iter_mut()
                            .enumerate()
                            .for_each(|(i, y)| *y = sums[i % 2 * lanes + i / 2]);
                    }
                } else {
                    out.iter_mut()
                        .zip(sums.chunks_exact(width))
                        .for_each(|(y, row)| *y = row[frame]);
                }
            }
        });
    }
}

/// The sum of the terms, before `alpha` and `beta`. `x` may be flat; `indices` are checked int64.
pub fn sum<T: Arithmetic>(
    keys: &Das,
    problem: &Problem,
    x: &Array,
    indices: Option<&Array>,
    cx: &Context,
) -> Result<Array> {
    let Problem { frames, channels, events, samples, targets, terms, .. } = *problem;
    let complex = problem.dtype.is_complex();
    let dtype = if complex { T::DTYPE.promote(DType::C32) } else { T::DTYPE };
    if x.is_empty() || targets * terms == 0 {
        return Array::zeros(dtype, &problem.shape);
    }
    let cast = |array: &Tensor| array.host()?.clone().cast(T::DTYPE, cx);
    let (srcpos, dstpos) = (cast(problem.srcpos)?, cast(problem.dstpos)?);
    let (offsets, weights) = (cast(problem.offsets)?, cast(problem.weights)?);
    let srcdir = problem.srcdir.map(cast).transpose()?;
    let geometry = Geometry {
        srcpos: srcpos.as_slice::<T>()?.as_chunks().0,
        srcdir: srcdir.as_ref().map(Array::as_slice).transpose()?.map(|all| all.as_chunks().0),
        dstpos: dstpos.as_slice()?.as_chunks().0,
        offsets: offsets.as_slice()?,
        weights: weights.as_slice()?,
        indices: indices.map(Array::as_slice).transpose()?,
        terms,
        rotation: Rotation::new(if complex { keys.wavenum } else { 0.0 }),
    };
    let [channel, event] = if keys.channels_trailing { [1, channels] } else { [events, 1] };
    let (steps, parts) = ([channels * events, channel, event], 1 + usize::from(complex));
    let records = Records { x, steps, samples, parts, reach: geometry.reach(samples) };
    let job = Job { problem, geometry, records, lanes: lanes::width::<T>() };

    let mut image = Array::blank(dtype, &problem.shape)?;
    let (numbers, mut first) = (bytemuck::cast_slice_mut::<u8, T>(image.bytes_mut()?), 0);
    // A frame gets the kernel that it would in the whole batch, so that shards round alike.
    let (start, total) = problem.x.place.map_or((0, frames), |place| (place.start, place.total));
    let singles = match (keys.algorithm, total % (2 * job.lanes)) {
        (Algorithm::AcrossTargets, _) => total,
        (Algorithm::Default, rest) if rest <= (job.lanes / 4).max(1) => rest,
        _ => 0,
    };
    let together = (total - singles).saturating_sub(start).min(frames);
    while first < frames {
        let (width, end) = match together.saturating_sub(first) {
            0 => (1, first + 1),
            left if left <= job.lanes => (job.lanes, together),
            _ => (2 * job.lanes, together.min(first + 2 * job.lanes)),
        };
        job.pass(
            first..end,
            width,
            &mut numbers[first * targets * parts..end * targets * parts],
            cx,
        )?;
        first = end;
    }
    Ok(image)
}
