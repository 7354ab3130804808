//! Adds clouds up, one slice of time after another, and only on the wires that they reach.

use std::ops::Range;

use fearless_simd::prelude::*;
use wcflow_array::fft::ColumnFft;
use wcflow_core::with_simd;

use crate::clouds::{Cloud, IMPACTS, Profile, TENTHS};
use crate::fluctuation::Electrons;
use crate::lanes::{LANES, load, splat, store};
use crate::random::Key;

/// What the columns of a raster are.
#[derive(Clone, Copy)]
pub(crate) enum Columns {
    /// One for each wire. Clouds spread across whole pitches.
    Wires,
    /// [`IMPACTS`] for each wire. Clouds spread across tenths of a pitch, and with a key their
    /// charge fluctuates.
    Impacts(Option<Key>),
}

/// The clouds that reach some ticks.
pub(crate) struct Slice<'a> {
    pub ticks: Range<usize>,
    clouds: Vec<&'a Cloud>,
}

/// The slices of `len` ticks that have charge, in order.
pub(crate) fn slices(clouds: &[Vec<Cloud>], len: usize) -> Vec<Slice<'_>> {
    let mut slices = Vec::<Slice>::new();
    for cloud in clouds.iter().flatten() {
        let Range { start, end } = cloud.along.bins();
        for index in slices.len()..end.div_ceil(len) {
            slices.push(Slice { ticks: index * len..(index + 1) * len, clouds: Vec::new() });
        }
        slices[start / len..end.div_ceil(len)].iter_mut().for_each(|own| own.clouds.push(cloud));
    }
    slices.retain(|slice| !slice.clouds.is_empty());
    slices
}

/// The charge of one slice of time.
#[derive(Default)]
pub struct Raster {
    /// The first tick.
    pub start: usize,
    /// The wires that have charge, ascending.
    pub wires: Vec<usize>,
    /// A row for each tick, with those wires' columns side by side, and then zeros.
    pub charges: Vec<f32>,
    /// The length of a row.
    pub stride: usize,
    /// By wire, its place among `wires`.
    places: Vec<usize>,
    along: Profile,
    across: Profile,
    electrons: Electrons,
}

impl Raster {
    /// The columns of a wire, for an induced signal.
    pub const IMPACTS: usize = IMPACTS;

    fn lay_out(&mut self, slice: &Slice, columns: Columns) {
        let (bins, width) = if let Columns::Wires = columns { (1, 1) } else { (TENTHS, IMPACTS) };
        self.places.clear();
        for cloud in &slice.clouds {
            let Range { start, end } = cloud.across.bins();
            let wires = if bins == 1 { start..end } else { start / TENTHS..end.div_ceil(TENTHS) };
            self.places.resize(self.places.len().max(wires.end), 0);
            self.places[wires].fill(1);
        }
        self.wires.clear();
        for (wire, place) in
            self.places.iter_mut().enumerate().filter(|(_, is_used)| **is_used == 1)
        {
            *place = self.wires.len();
            self.wires.push(wire);
        }
        self.start = slice.ticks.start;
        self.stride =
            (self.wires.len() * width).next_multiple_of(ColumnFft::LANES) + ColumnFft::LANES;
        self.charges.clear();
        self.charges.resize(slice.ticks.len() * self.stride, 0.0);
    }

    /// Makes it the raster of this slice.
    pub(crate) fn fill(&mut self, slice: &Slice, columns: Columns) {
        self.lay_out(slice, columns);
        with_simd!(simd => {
            for cloud in &slice.clouds {
                self.along.set::<_, false>(simd, cloud.along);
                let bins = &self.along.columns;
                let ticks = bins.start.max(slice.ticks.start)..bins.end.min(slice.ticks.end);
                match columns {
                    Columns::Wires => self.add::<_, false>(simd, cloud, ticks),
                    Columns::Impacts(None) => self.add::<_, true>(simd, cloud, ticks),
                    Columns::Impacts(Some(key)) => self.add_electrons(simd, cloud, ticks, key),
                }
            }
        })
    }

    /// Where the first column of `across` is in a row.
    #[inline(always)]
    fn first_column(&self, width: usize) -> usize {
        let column = self.across.columns.start;
        self.places[column / width] * width + column % width
    }

    #[inline(always)]
    fn add<S: Simd, const BY_IMPACT: bool>(&mut self, simd: S, cloud: &Cloud, ticks: Range<usize>) {
        self.across.set::<S, BY_IMPACT>(simd, cloud.across);
        let first = (ticks.start - self.start) * self.stride
            + self.first_column(if BY_IMPACT { IMPACTS } else { 1 });
        let Self { charges, stride, along, across, .. } = self;
        let by_tick = &along.shares[ticks.start - along.columns.start..][..ticks.len()];
        for start in (0..across.padded()).step_by(LANES) {
            let mut charge = load(simd, &across.shares, start);
            if BY_IMPACT {
                charge +=
                    load(simd, &across.passed_on, start) - load(simd, &across.passed_on, start + 1);
            }
            charge *= cloud.charge;
            let mut at = first + start;
            for &share in by_tick {
                store(charge.mul_add(splat(simd, share), load(simd, charges, at)), charges, at);
                at += *stride;
            }
        }
    }

    #[inline(always)]
    fn add_electrons<S: Simd>(&mut self, simd: S, cloud: &Cloud, ticks: Range<usize>, key: Key) {
        self.across.set::<S, true>(simd, cloud.across);
        let first = (ticks.start - self.start) * self.stride + self.first_column(IMPACTS);
        let Self { charges, stride, along, across, electrons, .. } = self;
        electrons.draw(simd, cloud.charge, [along, across], key.and(cloud.number.into()));
        if electrons.total == 0.0 {
            return;
        }
        let scale = cloud.charge / electrons.total;
        let width = across.padded();
        for start in (0..width).step_by(LANES) {
            let shares = load(simd, &across.shares, start).max(splat(simd, f32::MIN_POSITIVE));
            store(
                load(simd, &across.passed_on, start + 1) / shares,
                &mut across.passed_on,
                start + 1,
            );
        }
        for start in (0..width).step_by(LANES) {
            let received = load(simd, &across.passed_on, start) * scale;
            let kept = (splat(simd, 1.0) - load(simd, &across.passed_on, start + 1)) * scale;
            let mut at = first + start;
            for tick in ticks.clone() {
                let before = (tick - along.columns.start) * width + start;
                let sum = load(simd, &electrons.counts, before)
                    .mul_add(received, load(simd, charges, at));
                store(load(simd, &electrons.counts, before + 1).mul_add(kept, sum), charges, at);
                at += *stride;
            }
        }
    }
}
