//! Travel times, a vector of neighbouring targets at a time.
//!
//! A time is a transmit part, which serves every channel, plus a receive part, which serves every
//! event. The phase rotation splits in the same way.

use std::f64::consts::PI;
use std::ops::Range;

use fearless_simd::prelude::*;
use wcflow_core::simd::prefetch;
use wcflow_core::vectorized;

use super::group::Group;
use super::tiles::TALL;
use crate::lanes::{Arithmetic, Lanes, MAX_LANES, Rotation, load, splat};

pub type Mask<S, T> = <Lanes<S, T> as SimdBase<S>>::Mask;

pub struct Geometry<'a, T> {
    pub srcpos: &'a [[T; 3]],
    pub srcdir: Option<&'a [[T; 4]]>,
    pub dstpos: &'a [[T; 3]],
    pub offsets: &'a [T],
    pub weights: &'a [T],
    pub indices: Option<&'a [i64]>,
    pub terms: usize,
    /// The share of each cone that is tapered.
    pub taper: f64,
    pub rotation: Rotation<T>,
}

/// The transmit part of one term.
pub struct Transmit<S: Simd, T: Arithmetic> {
    pub offset: Lanes<S, T>,
    /// The staged row of sample 0 of the event, within a channel.
    pub row: Lanes<S, T>,
    /// The weight times the rotation.
    pub gain: [Lanes<S, T>; 2],
}

/// The terms of a column's groups.
pub struct Terms<S: Simd, T: Arithmetic> {
    pub all: Vec<Transmit<S, T>>,
    /// Where each group's start, and where the last one's end.
    bounds: [usize; TALL + 1],
}

impl<S: Simd, T: Arithmetic> Terms<S, T> {
    /// Where a group's are.
    #[inline(always)]
    pub fn of(&self, group: usize) -> Range<usize> {
        self.bounds[group]..self.bounds[group + 1]
    }
}

/// One sparse term of one lane, and its place in the arrays.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Wanted {
    event: i64,
    lane: usize,
    at: usize,
}

/// The receive part for one channel.
#[derive(Clone, Copy)]
pub struct Receive<S: Simd, T: Arithmetic> {
    pub distance: Lanes<S, T>,
    /// The targets in the channel's cone.
    pub seen: Mask<S, T>,
    /// The taper's weight times the rotation.
    pub rotation: [Lanes<S, T>; 2],
}

impl<S: Simd, T: Arithmetic> Receive<S, T> {
    #[inline(always)]
    pub fn blank(simd: S) -> Self {
        let one = splat(simd, T::of(1.0));
        Self { distance: one, seen: one.simd_eq(one), rotation: [one; 2] }
    }
}

/// How far into its taper a direction is: `slope · tangent - start`, from 0 to 1.
#[derive(Clone, Copy)]
struct Window<T> {
    slope: T,
    start: T,
}

impl<T: Arithmetic> Window<T> {
    /// A cone of half of space or more has no edge to taper towards.
    #[inline(always)]
    fn new(cosine: f64, taper: f64) -> Self {
        let slope =
            if cosine > 0.0 { cosine / (1.0 - cosine * cosine).sqrt() / taper } else { 0.0 };
        Self { slope: T::of(slope), start: T::of((1.0 - taper) / taper) }
    }
}

/// Where a channel is, and its cone.
#[derive(Clone, Copy)]
pub struct Element<T> {
    position: [T; 3],
    cone: Option<[T; 4]>,
}

impl<T: Arithmetic> Element<T> {
    /// The distances to a group, and who is in the cone.
    #[inline(always)]
    pub fn distance<S: Simd>(
        &self,
        simd: S,
        place: &[Lanes<S, T>; 3],
    ) -> (Lanes<S, T>, Mask<S, T>) {
        let from = self.position;
        let dx = place[0] - from[0];
        let dy = place[1] - from[1];
        let dz = place[2] - from[2];
        let square = dx * dx + dy * dy + dz * dz;
        let min_square = splat(simd, T::of(1e-7));
        // If it is NaN, the distance may be anything, but the target is not seen.
        let distance = square.max(min_square).sqrt();
        let seen = match self.cone {
            // Unfused, so that every processor and device decides alike on the cone's edge.
            Some([x, y, z, cosine]) => (dx * x + dy * y + dz * z).simd_gt(distance * cosine),
            None => square.simd_eq(square),
        };
        (distance, seen)
    }

    /// The weights of a Tukey window over the tangent of the angle from the normal.
    #[inline(always)]
    fn taper<S: Simd>(&self, simd: S, place: &[Lanes<S, T>; 3], window: Window<T>) -> Lanes<S, T> {
        let zero = splat(simd, T::of(0.0));
        let [x, y, z, _] = self.cone.unwrap_or([T::of(0.0); 4]);
        let dx = place[0] - self.position[0];
        let dy = place[1] - self.position[1];
        let dz = place[2] - self.position[2];
        let along = dx * x + dy * y + dz * z;
        let across = (dx * dx + dy * dy + dz * dz - along * along).max(zero).sqrt();
        let share = (across / along * window.slope - window.start).max_precise(zero);
        Rotation::<T>::new(PI).at(simd, share)[0].mul_add(T::of(0.5), T::of(0.5))
    }
}

/// A box round some targets.
#[derive(Clone, Copy)]
pub struct Bounds {
    centre: [f64; 3],
    half: [f64; 3],
}

impl Bounds {
    /// Leaves out coordinates that are NaN.
    #[inline(always)]
    pub fn of<S: Simd, T: Arithmetic>(simd: S, places: &[[Lanes<S, T>; 3]]) -> Self {
        let mut bounds = Self { centre: [0.0; 3], half: [0.0; 3] };
        for axis in 0..3 {
            let mut low = splat(simd, T::of(f64::INFINITY));
            let mut high = -low;
            for place in places {
                low = low.min_precise(place[axis]);
                high = high.max_precise(place[axis]);
            }
            let low: f64 = low.reduce_min().cast();
            let high: f64 = high.reduce_max().cast();
            bounds.centre[axis] = (low + high) / 2.0;
            bounds.half[axis] = (high - low) / 2.0;
        }
        bounds
    }

    /// True only if the box lies wholly outside a cone.
    #[inline(always)]
    fn is_outside(&self, apex: [f64; 3], [normal @ .., cosine]: [f64; 4]) -> bool {
        let d = [0, 1, 2].map(|i| self.centre[i] - apex[i]);
        let half = self.half;
        let distance = (d[0] * d[0] + d[1] * d[1] + d[2] * d[2]).sqrt();
        // `d·normal - cosine·|d|` is concave, so it stays under its tangent plane at the centre.
        let mut bound = 0.0;
        let shrink = cosine / distance;
        for i in 0..3 {
            let slope = normal[i] - shrink * d[i];
            let rounding = 1e-5 * (normal[i].abs() + cosine) * (d[i].abs() + half[i]);
            bound += slope * d[i] + slope.abs() * half[i] + rounding;
        }
        (cosine >= 0.0) & (bound < 0.0)
    }
}

/// The times at which a term has both its samples: from `start` to below `end`.
#[derive(Clone, Copy)]
pub struct TimeLimits<S: Simd, T: Arithmetic> {
    pub start: Lanes<S, T>,
    pub end: Lanes<S, T>,
}

/// Where the terms of a vector of targets fall.
pub struct Tap<S: Simd, T: Arithmetic> {
    pub valid: Mask<S, T>,
    /// The staged row of the earlier sample, within a channel.
    pub row: Lanes<S, T>,
    /// The share of the later sample.
    pub fraction: Lanes<S, T>,
}

impl<S: Simd, T: Arithmetic> Transmit<S, T> {
    /// A term is valid within the limits, which NaN never is.
    #[inline(always)]
    pub fn tap(&self, receive: &Receive<S, T>, limits: TimeLimits<S, T>) -> Tap<S, T> {
        let time = self.offset + receive.distance;
        let valid = receive.seen & time.simd_ge(limits.start) & time.simd_lt(limits.end);
        let whole = time.floor();
        Tap { valid, row: whole + self.row, fraction: time - whole }
    }
}

/// The least and the greatest value that is not NaN.
fn extremes<T: Arithmetic, const N: usize>(values: &[T]) -> [[f64; N]; 2] {
    let mut low = [T::of(f64::INFINITY); 48];
    let mut high = [T::of(f64::NEG_INFINITY); 48];
    vectorized(
        #[inline(always)]
        || {
            for chunk in values.chunks(48) {
                for ((low, high), &x) in low.iter_mut().zip(&mut high).zip(chunk) {
                    *low = if x < *low { x } else { *low };
                    *high = if x > *high { x } else { *high };
                }
            }
        },
    );
    let over = |values: [T; 48], pick: fn(f64, f64) -> f64| {
        std::array::from_fn(|i| {
            values[i..].iter().step_by(N).map(|x| x.cast()).fold(f64::NAN, pick)
        })
    };
    [over(low, f64::min), over(high, f64::max)]
}

impl<T: Arithmetic> Geometry<'_, T> {
    /// At least two samples, among which are all that any term uses.
    pub fn reach(&self, samples: usize) -> Range<usize> {
        let [[earliest], [latest]] = extremes(self.offsets);
        let [source_low, source_high] = extremes::<T, 3>(self.srcpos.as_flattened());
        let [target_low, target_high] = extremes::<T, 3>(self.dstpos.as_flattened());
        let side = |i: usize| (source_high[i] - target_low[i]).max(target_high[i] - source_low[i]);
        let far = side(0).hypot(side(1)).hypot(side(2));
        let end = latest + far + 1e-5 * (latest.abs() + far) + 4.0;
        let first = (earliest as usize).min(samples - 2);
        first..if end.is_nan() { samples } else { (end as usize).clamp(first + 2, samples) }
    }

    /// Roughly how much the delays of two targets differ.
    pub fn slope(&self, a: usize, b: usize) -> f64 {
        let apart = |a: T, b: T| (a - b).cast::<f64>().abs();
        let [x, y, z] = [0, 1, 2].map(|axis| apart(self.dstpos[a][axis], self.dstpos[b][axis]));
        apart(self.offsets[a], self.offsets[b]) + x.hypot(y).hypot(z) / 2.0
    }

    /// Those of some channels that may see a box.
    #[inline(always)]
    pub fn seeing(&self, bounds: &Bounds, channels: Range<usize>) -> Vec<usize> {
        let Some(cones) = self.srcdir else { return channels.collect() };
        // A loop of its own, which the compiler vectorises.
        let mut misses = vec![false; channels.len()];
        let elements = self.srcpos[channels.clone()].iter().zip(&cones[channels.clone()]);
        for (miss, (position, cone)) in misses.iter_mut().zip(elements) {
            *miss = bounds.is_outside(position.map(T::cast), cone.map(T::cast));
        }
        let mut kept = Vec::with_capacity(channels.len());
        kept.extend(channels.zip(misses).filter(|(_, miss)| !miss).map(|(channel, _)| channel));
        kept
    }

    /// The coordinates of a group.
    #[inline(always)]
    pub fn place<S: Simd>(&self, simd: S, group: &Group) -> [Lanes<S, T>; 3] {
        let [mut x, mut y, mut z] = [[T::of(0.0); MAX_LANES]; 3];
        for lane in 0..Lanes::<S, T>::LEN {
            [x[lane], y[lane], z[lane]] = self.dstpos[group.target(lane)];
        }
        [load(simd, &x, 0), load(simd, &y, 0), load(simd, &z, 0)]
    }

    /// A group's sparse terms, rearranged so that all lanes of each have one event, and so one
    /// window of samples. A lane whose target lacks the event gets a weight of 0.
    #[inline(always)]
    fn by_event<S: Simd>(
        &self,
        simd: S,
        group: &Group,
        events: &[i64],
        row_of: impl Fn(i64) -> T,
        terms: &mut Vec<Transmit<S, T>>,
    ) {
        let mut wanted = Vec::with_capacity(self.terms * Lanes::<S, T>::LEN);
        for lane in 0..Lanes::<S, T>::LEN {
            let places = (group.target(lane)..events.len()).step_by(self.dstpos.len());
            wanted.extend(places.map(|at| Wanted { event: events[at], lane, at }));
        }
        wanted.sort_unstable();
        for of_event in wanted.chunk_by(|a, b| a.event == b.event) {
            let first = terms.len();
            for of_lane in of_event.chunk_by(|a, b| a.lane == b.lane) {
                // A target may have one event several times.
                for (index, &Wanted { event, lane, at }) in (first..).zip(of_lane) {
                    if index == terms.len() {
                        let offset = splat(simd, self.offsets[at]);
                        let gain = [splat(simd, T::of(0.0)); 2];
                        terms.push(Transmit { offset, row: splat(simd, row_of(event)), gain });
                    }
                    terms[index].offset[lane] = self.offsets[at];
                    terms[index].gain[0][lane] = self.weights[at];
                }
            }
        }
    }

    /// All terms of some groups, for events of `stride` rows from sample `start`.
    #[inline(always)]
    pub fn transmit<S: Simd>(
        &self,
        simd: S,
        groups: &[Group],
        start: usize,
        stride: usize,
        by_event: bool,
    ) -> Terms<S, T> {
        let row_of = |event: i64| T::of((event * stride as i64 - start as i64) as f64);
        let mut terms = Vec::with_capacity(groups.len() * self.terms);
        let mut bounds = [0; TALL + 1];
        // No processor foresees these strides.
        for at in (0..self.terms).map(|j| j * self.dstpos.len()) {
            for group in groups {
                let last = at + group.target(MAX_LANES);
                [self.offsets, self.weights].iter().for_each(|values| prefetch(values, last));
            }
        }
        for (group, end) in groups.iter().zip(&mut bounds[1..]) {
            if let Some(events) = self.indices.filter(|_| by_event) {
                self.by_event(simd, group, events, row_of, &mut terms);
            } else {
                for j in 0..self.terms {
                    let at = j * self.dstpos.len();
                    let offset = group.load(simd, &self.offsets[at..]);
                    let weight = group.load(simd, &self.weights[at..]);
                    let row = match self.indices.map(|events| &events[at..]) {
                        Some(events) => {
                            load(simd, &group.gather(|target| row_of(events[target])), 0)
                        }
                        None => splat(simd, row_of(j as i64)),
                    };
                    terms.push(Transmit { offset, row, gain: [weight; 2] });
                }
            }
            *end = terms.len();
        }
        for Transmit { offset, gain, .. } in &mut terms {
            let [cos, sin] = self.rotation.at(simd, *offset);
            *gain = [gain[0] * cos, gain[0] * sin];
        }
        Terms { all: terms, bounds }
    }

    #[inline(always)]
    pub fn element(&self, channel: usize) -> Element<T> {
        Element { position: self.srcpos[channel], cone: self.srcdir.map(|cones| cones[channel]) }
    }

    /// Fills the start of `out` for some groups; for real data, all but the rotation. In two short
    /// loops, the long chains of roots and series overlap. A branch for unseen groups is slower.
    #[inline(always)]
    pub fn receive<S: Simd, const P: usize>(
        &self,
        simd: S,
        places: &[[Lanes<S, T>; 3]],
        element: Element<T>,
        out: &mut [Receive<S, T>],
    ) {
        let rotation = self.rotation;
        let out = &mut out[..places.len()];
        for (out, place) in out.iter_mut().zip(places) {
            (out.distance, out.seen) = element.distance(simd, place);
        }
        for out in out.iter_mut().filter(|_| P == 2) {
            out.rotation = rotation.at(simd, out.distance);
        }
        if let Some([.., cosine]) = element.cone.filter(|_| self.taper > 0.0) {
            let window = Window::new(cosine.cast(), self.taper);
            for (out, place) in out.iter_mut().zip(places) {
                let weight = element.taper(simd, place, window);
                let [cos, sin] = out.rotation;
                out.rotation = if P == 2 { [cos * weight, sin * weight] } else { [weight; 2] };
            }
        }
    }
}
