//! Drives the kernels: a pass takes some frames, stages a block of channels, and has the threads
//! add it to their tiles of targets. Every size depends on the shapes alone.

use std::ops::Range;

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::{column_bands, vectorized, with_simd};

use super::across_frames::MAX_VECTORS;
use super::geometry::Geometry;
use super::group::Group;
use super::keys::{Algorithm, Das};
use super::problem::Problem;
use super::stage::Stage;
use super::tiles::{Order, TALL};
use super::{across_frames, across_targets};
use crate::demodulate::{Filter, Tuning};
use crate::lanes::{self, Arithmetic, Lanes, MAX_LANES, Rotation, load, store};
use crate::records::{self, Record, Records};

/// The most staged rows that float32 counts safely.
pub const MAX_ROWS: usize = 1 << 23;
/// The bounds on a block of staged channels, which should stay in the last cache.
const MIN_STAGE_BYTES: usize = 8 << 20;
const MAX_STAGE_BYTES: usize = 16 << 20;
/// The most groups in a tile of many frames, whose sums should stay in the second cache.
const MAX_TILE_GROUPS: usize = 4 * TALL;
/// The most groups times terms in such a tile, for the same reason.
const MAX_TILE_TERMS: usize = 1024;
/// The most groups in a tile of one frame, which is summed a column at a time.
const SINGLE_TILE: usize = 8 * TALL;

/// Adds a block of channels to the sums of a tile.
#[inline(always)]
fn add_to_tile<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    stage: &Stage<T>,
    groups: &[Group],
    sums: &mut [T],
) {
    let size = TALL * Lanes::<S, T>::LEN * P * stage.width;
    let mut columns = Vec::new();
    for (groups, sums) in groups.chunks(TALL).zip(sums.chunks_mut(size)) {
        let Some(column) = stage.column(simd, groups) else { continue };
        match stage.width {
            1 => across_targets::add::<S, T, P>(simd, stage, &column, sums),
            _ => columns.push((column, sums)),
        }
    }
    if !columns.is_empty() {
        across_frames::add::<S, T, P>(simd, stage, &mut columns);
    }
}

/// One call's work.
pub struct Request<'a> {
    pub keys: &'a Das,
    pub problem: &'a Problem<'a>,
    /// The samples, which may be flat.
    pub x: &'a Array,
    /// Checked int64.
    pub indices: Option<&'a Array>,
    pub taper: f64,
    /// Set if the samples are yet to be demodulated.
    pub tuning: Option<Tuning>,
}

/// Real samples that are demodulated as they are staged. Both steps want a frame in each lane.
struct Deferred<'a, T> {
    records: Records<'a>,
    filter: Filter<T>,
}

impl<T: Arithmetic> Deferred<'_, T> {
    /// Like [`Records::interleave`], for the samples in `reach` of the baseband.
    #[inline(always)]
    fn interleave<S: Simd>(
        &self,
        simd: S,
        first: Record,
        frames: usize,
        reach: &Range<usize>,
        out: &mut [T],
        scratch: &mut crate::demodulate::Scratch<T>,
    ) {
        let lanes = Lanes::<S, T>::LEN;
        let width = frames.next_multiple_of(lanes);
        for start in (0..frames).step_by(lanes) {
            let record = Record { frame: first.frame + start, ..first };
            let rows = self.filter.demodulate(
                simd,
                &self.records,
                record,
                lanes.min(frames - start),
                scratch,
            );
            let vectors = rows[2 * lanes * reach.start..2 * lanes * reach.end].chunks_exact(lanes);
            for (out, vector) in out.chunks_exact_mut(width).zip(vectors) {
                store::<S, T>(load(simd, vector, 0), out, start);
            }
        }
    }
}

struct Job<'a, T> {
    problem: &'a Problem<'a>,
    geometry: Geometry<'a, T>,
    records: Records<'a>,
    /// In place of `records`, for the frames that are summed together.
    deferred: Option<Deferred<'a, T>>,
    order: Order,
    lanes: usize,
}

impl<T: Arithmetic> Job<'_, T> {
    /// Stages channels from `first` on, as many as fill `data`.
    fn stage(
        &self,
        frames: &Range<usize>,
        first: usize,
        stride: usize,
        width: usize,
        data: &mut [T],
        cx: &Context,
    ) {
        let events = self.problem.events;
        let parts = self.records.parts;
        let records = &self.records;
        let scratch = || records::scratch(width);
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
                                Record { frame: frames.start, channel, event },
                                &mut re[event * stride..],
                                im,
                                scratch,
                            );
                        }
                    },
                )
            });
        }
        let record = |i: usize| Record {
            frame: frames.start,
            channel: first + i / events,
            event: i % events,
        };
        let pieces = data.chunks_mut(stride * parts * width).enumerate();
        match &self.deferred {
            Some(own) => cx.for_each_init(pieces, || own.filter.scratch(), |scratch, (i, out)| {
                with_simd!(simd => own.interleave(simd, record(i), frames.len(), &records.reach, out, scratch))
            }),
            None => cx.for_each_init(pieces, scratch, |scratch, (i, out)| {
                with_simd!(simd => records.interleave(simd, record(i), frames.len(), width, out, scratch))
            }),
        }
    }

    /// The sums of some frames, which take `width` lanes. A sample has `P` parts.
    fn pass<const P: usize>(
        &self,
        frames: Range<usize>,
        width: usize,
        cx: &Context,
    ) -> Result<Array> {
        let &Problem { channels, events, terms, .. } = self.problem;
        let groups = &self.order.groups;
        let lanes = self.lanes;
        let reach = &self.records.reach;
        let row = P * width;
        // A window may start at the last sample. An odd count of lines spreads over the cache.
        let stride = if width == 1 {
            ((reach.len().div_ceil(MAX_LANES) + 1) | 1) * MAX_LANES
        } else {
            reach.len() | 1
        };
        let rows = events * stride;
        // Each block takes a pass over the sums, so large sums get large blocks.
        let min_rows = MIN_STAGE_BYTES / (row * size_of::<T>());
        let max_rows = MAX_STAGE_BYTES / (row * size_of::<T>());
        let fitting = ((groups.len() * lanes).clamp(min_rows, max_rows) / rows).max(16 / terms);
        let block = channels.div_ceil(channels.div_ceil(fitting.min(MAX_ROWS / rows).max(1)));
        let mut all_sums = Array::blank(T::DTYPE, &[groups.len() * lanes, row])?;
        let mut data = Array::blank(T::DTYPE, &[block * rows + 2, row])?;
        let sums = all_sums.make_mut::<T>()?;
        let data = data.make_mut::<T>()?;
        // Many tiles, for the threads' sake, that do not cut across columns.
        let max_groups =
            if width == 1 { SINGLE_TILE } else { MAX_TILE_GROUPS.min(MAX_TILE_TERMS / terms) };
        let tile = 1 << max_groups.min(groups.len() / 32).max(1).ilog2();
        for first in (0..channels).step_by(block) {
            let channels = first..channels.min(first + block);
            let (staged, blank) = data.split_at_mut(channels.len() * rows * row);
            self.stage(&frames, first, stride, width, staged, cx);
            blank[..2 * row].fill(T::of(0.0));
            let geometry = &self.geometry;
            let reach = reach.clone();
            let stage = Stage { geometry, data, channels, reach, stride, rows, width };
            let tiles = groups.chunks(tile).zip(sums.chunks_mut(tile * lanes * row));
            cx.for_each(tiles, |(groups, sums)| {
                if first == 0 {
                    sums.fill(T::of(0.0));
                }
                with_simd!(simd => add_to_tile::<_, T, P>(simd, &stage, groups, sums));
            });
        }
        Ok(all_sums)
    }

    /// All frames: so many `together` in the lanes of vectors, and then the others one by one.
    fn image<const P: usize>(&self, dtype: DType, together: usize, cx: &Context) -> Result<Array> {
        let &Problem { frames, targets, ref shape, .. } = self.problem;
        let mut image = None;
        let mut first = 0;
        while first < frames {
            let (width, end) = match together.saturating_sub(first).min(MAX_VECTORS * self.lanes) {
                0 => (1, first + 1),
                count => (count.next_multiple_of(self.lanes), first + count),
            };
            let sums = self.pass::<P>(first..end, width, cx)?;
            // Made only now, it takes the memory that the staged channels had.
            let image = match &mut image {
                Some(image) => image,
                None => image.insert(Array::blank(dtype, shape)?),
            };
            let numbers = bytemuck::cast_slice_mut::<u8, T>(image.bytes_mut()?);
            let numbers = &mut numbers[first * targets * P..end * targets * P];
            self.unstage::<P>(sums.as_slice()?, width, numbers, cx);
            first = end;
        }
        image.context("there is no frame")
    }

    /// Moves the sums into the image's order.
    fn unstage<const P: usize>(&self, sums: &[T], width: usize, image: &mut [T], cx: &Context) {
        let Order { ref groups, band_targets, band_groups } = self.order;
        let size = self.lanes * P * width;
        // From one target, and from one part, to the next within a group's sums.
        let lane_step = if width == 1 { 1 } else { P * width };
        let part_step = if width == 1 { self.lanes } else { width };
        let pieces = column_bands(image.as_chunks_mut::<P>().0, self.problem.targets, band_targets);
        let bands = groups.chunks(band_groups).zip(sums.chunks(band_groups * size)).zip(pieces);
        cx.for_each(bands, |((groups, sums), mut frames)| {
            for (group, sums) in groups.iter().zip(sums.chunks(size)) {
                let first = group.first - groups[0].first;
                let step = group.step;
                for (frame, out) in frames.iter_mut().enumerate() {
                    for lane in 0..group.count {
                        let at = frame + lane * lane_step;
                        out[first + lane * step] =
                            std::array::from_fn(|p| sums[at + p * part_step]);
                    }
                }
            }
        });
    }
}

/// The first frames, which take a lane each. A frame gets the kernel that it would in the whole
/// batch, so that shards round alike.
fn frames_together(keys: &Das, problem: &Problem, lanes: usize) -> usize {
    let (start, total) =
        problem.x.place.map_or((0, problem.frames), |place| (place.start, place.total));
    let singles = match (keys.algorithm, total % lanes) {
        (Algorithm::AcrossTargets, _) => total,
        (Algorithm::Default, rest) if rest <= (lanes / 4).max(1) => rest,
        _ => 0,
    };
    (total - singles).saturating_sub(start).min(problem.frames)
}

/// The sum of the terms, before `alpha` and `beta`.
pub fn sum<T: Arithmetic>(request: Request, cx: &Context) -> Result<Array> {
    let Request { keys, problem, x, indices, taper, tuning } = request;
    let Problem { frames, channels, events, samples, targets, terms, .. } = *problem;
    let complex = problem.dtype.is_complex();
    let dtype = if complex { T::DTYPE.promote(DType::C32) } else { T::DTYPE };
    if x.is_empty() || targets * terms == 0 {
        return Array::zeros(dtype, &problem.shape);
    }
    let cast = |array: &Tensor| array.host()?.clone().cast(T::DTYPE, cx);
    let srcpos = cast(problem.srcpos)?;
    let dstpos = cast(problem.dstpos)?;
    let offsets = cast(problem.offsets)?;
    let weights = cast(problem.weights)?;
    let srcdir = problem.srcdir.map(cast).transpose()?;
    let geometry = Geometry {
        srcpos: srcpos.as_slice::<T>()?.as_chunks().0,
        srcdir: srcdir.as_ref().map(Array::as_slice).transpose()?.map(|all| all.as_chunks().0),
        dstpos: dstpos.as_slice()?.as_chunks().0,
        offsets: offsets.as_slice()?,
        weights: weights.as_slice()?,
        indices: indices.map(Array::as_slice).transpose()?,
        terms,
        taper,
        rotation: Rotation::new(if complex { keys.wavenum } else { 0.0 }),
    };

    let parts = 1 + usize::from(complex);
    let mut records = Records {
        x,
        first_frame: 0,
        frame_step: channels * events,
        channel_step: if keys.channels_trailing { 1 } else { events },
        event_step: if keys.channels_trailing { channels } else { 1 },
        samples,
        parts,
        reach: geometry.reach(samples),
    };
    let line = problem.offsets.shape()[1..].last().copied().unwrap_or(1);
    let lanes = lanes::width::<T>();
    let together = frames_together(keys, problem, lanes);
    let mut deferred = None;
    let singles;
    if let Some(tuning) = tuning {
        let len = x.shape()[3];
        deferred = Some(Deferred {
            records: Records { samples: len, parts: 1, reach: 0..len, ..records.clone() },
            filter: Filter::new(&tuning.mixer(len)?),
        });
        singles = tuning.baseband(x.rows(together..frames)?, cx)?;
        records = Records { x: &singles, first_frame: together, ..records };
    }
    let order = Order::new(&geometry, line, lanes);
    let job = Job { problem, order, geometry, records, deferred, lanes };
    if complex { job.image::<2>(dtype, together, cx) } else { job.image::<1>(dtype, together, cx) }
}
