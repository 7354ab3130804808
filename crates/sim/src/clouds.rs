//! Gaussian clouds of charge on a grid of ticks and wires.

use std::ops::Range;

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;

use crate::depos::Depo;
use crate::lanes::{Floats, LANES, Normal, load, places, splat, store};

/// The bins of one wire across a plane, for an induced signal.
pub(crate) const TENTHS: usize = 10;
/// The impact positions of one wire: the edges of those bins.
pub(crate) const IMPACTS: usize = TENTHS + 1;
/// Further out, float32 cannot hold a Gaussian.
const MAX_SIGMAS: f64 = 10.0;

/// A Gaussian over whole bins of one axis, which hold all of its charge.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    first: u32,
    count: u32,
    /// In bins, from the start of the first.
    centre: f32,
    sigma: f32,
}

/// A number of bins, and how far a Gaussian reaches on them.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    pub len: usize,
    pub nsigma: f64,
}

impl Axis {
    /// Nothing if a Gaussian with this centre and width, in bins, misses the axis.
    pub fn spread(self, centre: f64, sigma: f64) -> Option<Spread> {
        let reach = self.nsigma.min(MAX_SIGMAS) * sigma.abs();
        if !(centre + reach >= 0.0 && centre - reach < self.len as f64) {
            return None;
        }
        let first = (centre - reach) as u32;
        let last = ((centre + reach) as u32).min(self.len as u32 - 1);
        Some(Spread {
            first,
            count: last + 1 - first,
            centre: (centre - f64::from(first)) as f32,
            sigma: (sigma.abs() as f32).clamp(1e-6, 1e5),
        })
    }
}

/// Two widths added in quadrature.
pub(crate) fn widened(sigma: f64, by: f64) -> f64 {
    (sigma * sigma + by * by).sqrt()
}

/// A depo in one plane.
#[derive(Clone, Copy)]
pub(crate) struct Cloud {
    pub along: Spread,
    pub across: Spread,
    pub charge: f32,
    /// The depo's place in its set, which keys its random numbers.
    pub number: u32,
}

/// The clouds of those depos for which `spreads` gives a charge, and its spreads along the ticks and
/// across the wires.
pub(crate) fn clouds_of(
    depos: &[Depo],
    cx: &Context,
    spreads: impl Fn(&Depo) -> Option<(f64, [Spread; 2])> + Sync,
) -> Vec<Vec<Cloud>> {
    const BATCH: usize = 1024;
    cx.collect(depos.chunks(BATCH).enumerate(), |(batch, depos)| {
        let cloud = |(depo, number): (&Depo, u32)| {
            let (charge, [along, across]) = spreads(depo)?;
            Some(Cloud { along, across, charge: charge as f32, number })
        };
        let mut clouds = Vec::with_capacity(depos.len());
        clouds.extend(depos.iter().zip((batch * BATCH) as u32..).filter_map(cloud));
        clouds
    })
}

/// How a [`Spread`] shares its charge among columns. The arrays end in zeros, up to a whole vector.
#[derive(Default)]
pub(crate) struct Profile {
    /// The first column, and how many get charge.
    pub columns: Range<usize>,
    /// The share of the bin that starts at each column.
    pub shares: Vec<f32>,
    /// For impact positions, the part of that which goes to the next column; after one zero.
    pub passed_on: Vec<f32>,
    /// At the edges of the bins.
    cumulative: Vec<f32>,
    densities: Vec<f32>,
}

impl Spread {
    pub fn bins(self) -> Range<usize> {
        self.first as usize..(self.first + self.count) as usize
    }

    /// How far past the centre the edges are, from the column `start` of its own on.
    #[inline(always)]
    fn offsets<S: Simd, const BY_IMPACT: bool>(self, simd: S, start: usize) -> Floats<S> {
        let mut edges = places(simd) + start as i32 as f32;
        if BY_IMPACT {
            let impact = (self.first % TENTHS as u32) as f32;
            edges -= ((edges + (impact + 0.5)) * (1.0 / IMPACTS as f32)).floor();
        }
        edges.min(splat(simd, self.count as f32)) - self.centre
    }

    /// For bins of a tenth of a pitch, the impact positions at their edges, with 11 for each wire.
    pub fn impacts(self) -> Range<usize> {
        let Range { start, end } = self.bins();
        start + start / TENTHS..end + (end - 1) / TENTHS + 1
    }
}

impl Profile {
    /// The number of columns, rounded up to whole vectors.
    #[inline(always)]
    pub fn padded(&self) -> usize {
        self.columns.len().next_multiple_of(LANES)
    }

    /// Sets it to a spread over its bins or, with `BY_IMPACT`, over the impact positions.
    ///
    /// Two impact positions coincide where wires meet, so the bin between those is empty.
    #[inline(always)]
    pub fn set<S: Simd, const BY_IMPACT: bool>(&mut self, simd: S, spread: Spread) {
        self.columns = if BY_IMPACT { spread.impacts() } else { spread.bins() };
        let padded = self.padded();
        if self.shares.len() < padded + LANES {
            for values in
                [&mut self.shares, &mut self.passed_on, &mut self.cumulative, &mut self.densities]
            {
                values.resize(padded + LANES, 0.0);
            }
        }
        let Spread { centre, sigma, .. } = spread;
        // Counting from the nearer end keeps a far tail from being lost beside 1.
        let base = f32::from(centre < 0.0);
        let edges = self.columns.len() + usize::from(!BY_IMPACT);
        let mut done = 0;
        while done < edges {
            let z = spread.offsets::<S, BY_IMPACT>(simd, done) * (1.0 / sigma);
            let Normal { tail, density } = Normal::at(simd, z);
            let is_below = z.simd_lt(splat(simd, 0.0));
            store(
                is_below.select(tail - base, splat(simd, 1.0 - base) - tail),
                &mut self.cumulative,
                done,
            );
            store(density, &mut self.densities, done);
            done += LANES;
        }
        let whole = self.cumulative[edges - 1] - self.cumulative[0];
        let scale = if whole > 0.0 { 1.0 / whole } else { 0.0 };
        let zero = splat(simd, 0.0);
        for start in (0..padded).step_by(LANES) {
            let is_bin = (places(simd) + (start + 1) as f32).simd_lt(splat(simd, edges as f32));
            let share =
                load(simd, &self.cumulative, start + 1) - load(simd, &self.cumulative, start);
            let share = is_bin.select(share.max(zero), zero);
            store(share * scale, &mut self.shares, start);
            if BY_IMPACT {
                // The first moment of the bin about its lower edge.
                let rise =
                    load(simd, &self.densities, start + 1) - load(simd, &self.densities, start);
                let moment =
                    -(spread.offsets::<S, BY_IMPACT>(simd, start).mul_add(share, rise * sigma));
                store(moment.max(zero).min(share) * scale, &mut self.passed_on, start + 1);
            }
        }
    }
}
