//! The host's kernel: a matrix product over blocks of grid points.
//!
//! A block is packed as three real planes, the real parts, the imaginary parts and their sums, so
//! that three real products give the complex one in place of four.

use std::ops::Range;

use wcflow_array::fft::Float;
use wcflow_array::matmul::sum_in_rounds;
use wcflow_core::prelude::*;
use wcflow_core::{Buffer, c64, vectorized, with_simd};

use crate::multiply::Product;
use crate::plan::{Plan, Side};

/// Points that are summed in the type of the products before the sum goes to float64.
const FLUSH: usize = 1024;
/// Modes that are packed at once; a cache line of float64.
const LANES: usize = 8;
/// The most modes of a side that are handled at once.
const MAX_TILE_MODES: usize = 128;
/// The most points in a block: a pair of its planes then about fills the first cache.
const MAX_POINTS: usize = 48;
/// The complex products in a piece that a thread takes, which is some milliseconds' work.
const PIECE: usize = 8_000_000;

/// An element of a stored component, and its share in a node's value.
#[derive(Clone, Copy, Default)]
struct Tap {
    index: usize,
    weight: f64,
}

/// Where a node's value comes from: up to four elements with their weights.
#[derive(Clone, Copy, Default)]
struct Point {
    count: usize,
    taps: [Tap; 4],
}

/// The sizes that fit the budget.
#[derive(Clone, Copy)]
struct Blocking {
    /// The modes of each side that are handled at once.
    tile: [usize; 2],
    /// The same, rounded up to cache lines.
    pitch: [usize; 2],
    points: usize,
    /// The bytes left over.
    spare: usize,
}

impl Blocking {
    fn new(plan: &Plan, size: usize, budget: usize) -> Self {
        let mut max_modes = MAX_TILE_MODES;
        loop {
            let tile = plan
                .sides
                .each_ref()
                .map(|side| side.modes.div_ceil(side.modes.div_ceil(max_modes)));
            let pitch = tile.map(|modes| modes.next_multiple_of(64 / size));
            let sums = 3 * pitch[0] * pitch[1] * size;
            if sums <= budget / 2 {
                // A fourth plane allows for the addresses.
                let point = 4 * (pitch[0] + pitch[1]) * size + 2 * size_of::<Point>();
                let room = budget - sums - 4096;
                let points = (room / point).min(MAX_POINTS);
                return Self { tile, pitch, points, spare: room - points * point };
            }
            max_modes /= 2;
        }
    }
}

struct Scratch {
    points: [Vec<Point>; 2],
    /// `(plane, point, mode)` for each side.
    packed: [Buffer; 2],
    /// `(plane, right mode, left mode)`.
    sums: Buffer,
    /// The addresses that the next block will read.
    ahead: Vec<usize>,
}

impl Scratch {
    fn new(Blocking { pitch, points, .. }: Blocking, size: usize) -> Result<Self> {
        let planes = |rows: usize, side: usize| Buffer::new(3 * rows * pitch[side] * size);
        Ok(Self {
            points: [Vec::with_capacity(points), Vec::with_capacity(points)],
            packed: [planes(points, 0)?, planes(points, 1)?],
            sums: planes(pitch[1], 0)?,
            ahead: Vec::new(),
        })
    }
}

/// Packs `modes` modes, `step` apart in `field`, into rows of `pitch`.
#[inline(always)]
fn pack<A: Real, T: Float>(
    field: &[[A; 2]],
    points: &[Point],
    step: usize,
    modes: usize,
    pitch: usize,
    conjugate: bool,
    out: &mut [T],
) {
    let (re, rest) = out.split_at_mut(points.len() * pitch);
    let (im, sum) = rest.split_at_mut(points.len() * pitch);
    let flip = T::of(if conjugate { -1.0 } else { 1.0 });
    let whole = modes.next_multiple_of(LANES);
    let rows =
        re.chunks_exact_mut(pitch).zip(im.chunks_exact_mut(pitch)).zip(sum.chunks_exact_mut(pitch));
    for (point, ((re, im), sum)) in points.iter().zip(rows) {
        let at = point.taps[0].index;
        let weight = T::of(point.taps[0].weight);
        // Reading on to a whole vector fills only columns that are never used.
        if point.count == 1
            && step == 1
            && let Some(line) = field.get(at..at + whole)
        {
            let re = re.as_chunks_mut::<LANES>().0;
            let im = im.as_chunks_mut::<LANES>().0;
            let sum = sum.as_chunks_mut::<LANES>().0;
            for (((z, re), im), sum) in line.as_chunks::<LANES>().0.iter().zip(re).zip(im).zip(sum)
            {
                let mut a = [weight; LANES];
                let mut b = [weight * flip; LANES];
                let mut c = [weight; LANES];
                for i in 0..LANES {
                    a[i] *= z[i][0].cast::<T>();
                    b[i] *= z[i][1].cast::<T>();
                    c[i] = a[i] + b[i];
                }
                *re = a;
                *im = b;
                *sum = c;
            }
            continue;
        }
        let re = &mut re[..modes];
        let im = &mut im[..modes];
        let sum = &mut sum[..modes];
        for (tap, &Tap { index, weight }) in point.taps[..point.count].iter().enumerate() {
            let weight = T::of(weight);
            let line = &field[index..];
            let mut add = |mode: usize, z: &[A; 2]| {
                let old = if tap == 0 { [T::of(0.0); 2] } else { [re[mode], im[mode]] };
                re[mode] = old[0] + weight * z[0].cast::<T>();
                im[mode] = old[1] + weight * flip * z[1].cast::<T>();
            };
            match step {
                0 | 1 => line[..modes].iter().enumerate().for_each(|(mode, z)| add(mode, z)),
                _ => (0..modes).for_each(|mode| add(mode, &line[mode * step])),
            }
        }
        (0..modes).for_each(|mode| sum[mode] = re[mode] + im[mode]);
    }
}

/// One component of one side, within a slice and a tile of modes.
struct Operand<'a> {
    side: &'a Side<'a>,
    component: usize,
    field: &'a Array,
    u_stride: usize,
    v_stride: usize,
    mode_stride: usize,
    start: usize,
    modes: usize,
}

impl<'a> Operand<'a> {
    fn new(side: &'a Side<'a>, component: usize, slice: usize, modes: &Range<usize>) -> Self {
        let [u_stride, v_stride, mode_stride] = side.axes(component).map(|(_, stride)| stride);
        Self {
            side,
            component,
            field: side.fields[component].host().expect("checked to be on the host"),
            u_stride,
            v_stride,
            mode_stride,
            start: side.start(component, slice) + modes.start * mode_stride,
            modes: modes.len(),
        }
    }

    #[inline(always)]
    fn point(&self, node: [usize; 2]) -> Point {
        let [along_u, along_v] = &self.side.tables[self.component];
        let mut point = Point::default();
        for (u, a) in along_u[node[0]].into_iter().filter(|&(_, weight)| weight != 0.0) {
            for (v, b) in along_v[node[1]].into_iter().filter(|&(_, weight)| weight != 0.0) {
                let index = self.start + u * self.u_stride + v * self.v_stride;
                point.taps[point.count] = Tap { index, weight: a * b };
                point.count += 1;
            }
        }
        point
    }

    /// Lists the cache lines of the block that should follow these points.
    fn following(&self, points: &[Point], lines: &mut Vec<usize>) {
        let at = |index: usize| points.get(index).map_or(0, |point| point.taps[0].index);
        let step = at(1).saturating_sub(at(0));
        let last = at(points.len() - 1);
        let (count, stride, run) = match self.mode_stride {
            0 | 1 if step == self.modes => (1, 0, points.len() * step),
            0 | 1 => (points.len(), step, self.modes),
            stride => (if step == 1 { self.modes } else { 0 }, stride, points.len()),
        };
        let base = self.field.bytes().as_ptr().addr();
        let size = self.field.dtype().size();
        for start in (0..count).map(|index| base + (last + step + index * stride) * size) {
            lines.extend((start / 64..(start + run * size).div_ceil(64)).map(|line| 64 * line));
        }
    }

    fn pack<T: Float>(&self, points: &[Point], pitch: usize, out: &mut [u8]) {
        let step = self.mode_stride;
        let modes = self.modes;
        let conjugate = self.side.conjugate;
        let bytes = self.field.bytes();
        let out = bytemuck::cast_slice_mut(out);
        vectorized(
            #[inline(always)]
            || match self.field.dtype() {
                DType::C32 => pack::<f32, T>(
                    bytemuck::cast_slice(bytes),
                    points,
                    step,
                    modes,
                    pitch,
                    conjugate,
                    out,
                ),
                _ => pack::<f64, T>(
                    bytemuck::cast_slice(bytes),
                    points,
                    step,
                    modes,
                    pitch,
                    conjugate,
                    out,
                ),
            },
        )
    }
}

/// Cuts `len` into nearly equal parts of at most `max_len`.
fn parts(len: usize, max_len: usize) -> impl Iterator<Item = Range<usize>> {
    let part = len.div_ceil(len.div_ceil(max_len));
    (0..len).step_by(part).map(move |start| start..len.min(start + part))
}

struct Kernel<'a> {
    plan: &'a Plan<'a>,
    blocking: Blocking,
}

impl Kernel<'_> {
    /// Adds the three products of the packed block to the sums.
    fn multiply<T: Float>(&self, pair: &[Operand; 2], scratch: &mut Scratch) {
        let pitch @ [m, n] = self.blocking.pitch;
        let k = scratch.points[0].len();
        let [left, right] = scratch.packed.each_ref().map(|bytes| bytemuck::cast_slice(bytes));
        scratch.ahead.clear();
        (0..2).for_each(|i| pair[i].following(&scratch.points[i], &mut scratch.ahead));
        let mut next = &scratch.ahead[..];
        let modes = [pair[0].modes, pair[1].modes];
        let sums = bytemuck::cast_slice_mut::<u8, T>(&mut scratch.sums).chunks_mut(m * n);
        for ((sums, left), right) in sums.zip(left.chunks(k * m)).zip(right.chunks(k * n)) {
            with_simd!(simd => Product { left, right, sums, pitch, modes }.add(simd, &mut next));
        }
    }

    /// Adds the sums of the products to the slice's matrix, with the corrections.
    fn flush<T: Float>(
        &self,
        sums: &[u8],
        slice: usize,
        half: usize,
        modes: &[Range<usize>; 2],
        out: &mut [c64],
    ) {
        let [m, n] = self.blocking.pitch;
        let [left, right] = &self.plan.sides;
        let sums = bytemuck::cast_slice::<u8, T>(sums);
        let mut rows = [c64::default(); MAX_TILE_MODES];
        rows.iter_mut()
            .zip(modes[0].clone())
            .for_each(|(row, i)| *row = left.factor(half, slice, i));
        for (column, j) in modes[1].clone().enumerate() {
            let factor = right.factor(1 - half, slice, j) * self.plan.scale;
            for (row, i) in modes[0].clone().enumerate() {
                let [re, im, both] =
                    [0, 1, 2].map(|plane| sums[(plane * n + column) * m + row].cast::<f64>());
                out[i * right.modes + j] += c64::new(re - im, both - re - im) * rows[row] * factor;
            }
        }
    }

    /// Adds one half of the integral over some points, for one tile of modes.
    fn add_tile<T: Float>(
        &self,
        slice: usize,
        half: usize,
        points: &Range<usize>,
        modes: [Range<usize>; 2],
        scratch: &mut Scratch,
        out: &mut [c64],
    ) {
        let Self { plan, blocking } = self;
        let mut pending = 0;
        for component in 2 * half..2 * half + 2 {
            let pair = [(0, component), (1, 3 - component)]
                .map(|(i, c)| Operand::new(&plan.sides[i], c, slice, &modes[i]));
            // Points are counted in the order of the left set's memory.
            let inner = usize::from(pair[0].v_stride <= pair[0].u_stride);
            let line = plan.nodes()[inner];
            let mut node = [0; 2];
            node[inner] = points.start % line;
            node[1 - inner] = points.start / line;
            let mut remaining = points.len();
            while remaining > 0 {
                scratch.points.iter_mut().for_each(Vec::clear);
                while remaining > 0 && scratch.points[0].len() < blocking.points {
                    let a = pair[0].point(node);
                    let b = pair[1].point(node);
                    if a.count > 0 && b.count > 0 {
                        scratch.points[0].push(a);
                        scratch.points[1].push(b);
                    }
                    node[inner] += 1;
                    remaining -= 1;
                    if node[inner] == line {
                        node[inner] = 0;
                        node[1 - inner] += 1;
                    }
                }
                if scratch.points[0].is_empty() {
                    break;
                }
                for (i, operand) in pair.iter().enumerate() {
                    operand.pack::<T>(
                        &scratch.points[i],
                        blocking.pitch[i],
                        &mut scratch.packed[i],
                    );
                }
                if pending == 0 {
                    scratch.sums.fill(0);
                }
                self.multiply::<T>(&pair, scratch);
                pending += scratch.points[0].len();
                if pending >= FLUSH && plan.single {
                    self.flush::<T>(&scratch.sums, slice, half, &modes, out);
                    pending = 0;
                }
            }
        }
        if pending > 0 {
            self.flush::<T>(&scratch.sums, slice, half, &modes, out);
        }
    }

    /// Adds the integral over some points to a slice's matrix.
    fn add(&self, slice: usize, points: Range<usize>, scratch: &mut Scratch, out: &mut [c64]) {
        let add_tile = if self.plan.single { Self::add_tile::<f32> } else { Self::add_tile::<f64> };
        let tiles = |i: usize| parts(self.plan.sides[i].modes, self.blocking.tile[i]);
        for half in 0..self.plan.halves {
            for modes in tiles(0).flat_map(|i| tiles(1).map(move |j| [i.clone(), j])) {
                add_tile(self, slice, half, &points, modes, scratch, out);
            }
        }
    }
}

/// The overlaps, with at most `budget` bytes of scratch per thread.
pub(crate) fn integrate(plan: &Plan, budget: usize, cx: &Context) -> Result<Array> {
    plan.sides.iter().flat_map(|side| side.fields).try_for_each(|field| field.host().map(drop))?;
    let size = if plan.single { 4 } else { 8 };
    let kernel = Kernel { plan, blocking: Blocking::new(plan, size, budget) };
    let [m, n] = plan.sides.each_ref().map(|side| side.modes);
    let points = plan.nodes().iter().product::<usize>();
    let mut result = Array::zeros(DType::C64, &plan.shape)?;
    let matrices = result.make_mut::<c64>()?.chunks_mut(m * n).enumerate();

    // Threads take whole slices if there are many, and else pieces of a few milliseconds.
    let piece = (PIECE / ((m + 8) * (n + 8))).max(256);
    let pieces = if plan.slices >= 64 || points <= piece {
        1
    } else {
        points.div_ceil(piece).next_multiple_of(2)
    };
    let workers = cx.threads().min(if pieces == 1 { plan.slices } else { pieces });
    let mut scratch =
        (0..workers).map(|_| Scratch::new(kernel.blocking, size)).collect::<Result<Vec<_>>>()?;
    if pieces == 1 {
        cx.for_each_with(&mut scratch, matrices, |scratch, (slice, out)| {
            kernel.add(slice, 0..points, scratch, out)
        });
    } else {
        // What the blocks leave of the budget holds more pieces' sums.
        let round = workers * (1 + kernel.blocking.spare / (m * n * size_of::<c64>())).min(16);
        for (slice, out) in matrices {
            sum_in_rounds(out, [pieces, round], &mut scratch, cx, |piece, scratch, out| {
                kernel.add(
                    slice,
                    piece * points / pieces..(piece + 1) * points / pieces,
                    scratch,
                    out,
                )
            });
        }
    }
    if plan.mirrored {
        let flip = |z: c64| if plan.sides[0].conjugate { z.conj() } else { z };
        for out in result.make_mut::<c64>()?.chunks_mut(m * n) {
            for (i, j) in (0..m).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                let sum = out[i * n + j] + flip(out[j * n + i]);
                out[j * n + i] = flip(sum);
                out[i * n + j] = sum;
            }
        }
    }
    Ok(result)
}
