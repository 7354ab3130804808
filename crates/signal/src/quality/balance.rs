//! Finds and checks views by the true charge: at any time, each view of an anode holds a third.

use std::collections::BTreeMap;
use std::ops::Range;

use super::reader::traces;
use crate::frame::Frame;
use crate::views::{Layout, Sizes};

/// Ticks are summed in bins much wider than the smearing, which differs between views.
const BIN_TICKS: i64 = 32;
/// Later bins wrap round, which keeps the balance and bounds the memory.
const BINS: usize = 256;
/// Views with more imbalance than this do not hold the same charge.
pub(super) const MAX_IMBALANCE: f64 = 0.05;
/// Imbalance that rounding alone can give.
const ROUNDING: f64 = 1e-4;
/// Smaller anodes are not looked for.
const MIN_ANODE_CHANNELS: usize = 12;

/// Charge by bin of time.
type Profile = [f64; BINS];

/// Each channel's true charge against time, summed over events.
#[derive(Default)]
pub(super) struct Profiles(BTreeMap<i32, Box<Profile>>);

/// Views that the charge gave.
pub(super) struct Inferred {
    pub layout: Layout,
    /// Channels by a boundary that have too little charge to tell their view. Ascending.
    pub uncertain: Vec<i32>,
    pub imbalance: f64,
}

fn add(sum: &mut Profile, profile: &Profile) {
    sum.iter_mut().zip(profile).for_each(|(y, x)| *y += x);
}

/// How far `part` is from this share of `whole`.
fn distance(part: &Profile, share: f64, whole: &Profile) -> f64 {
    part.iter().zip(whole).map(|(part, whole)| (part - share * whole).abs()).sum()
}

/// Whether an imbalance is as good as the least one, for all that the data can tell.
pub(super) fn ties(imbalance: f64, least: f64) -> bool {
    imbalance <= 2.0 * least + ROUNDING
}

/// The places where a boundary could be, and the best of them.
struct Boundary {
    best: usize,
    possible: Range<usize>,
}

impl Boundary {
    /// From the imbalance that each place would give.
    fn of(imbalances: &[f64]) -> Option<Self> {
        let places = 0..imbalances.len();
        let best = places.clone().min_by(|&a, &b| imbalances[a].total_cmp(&imbalances[b]))?;
        let mut tied = places.filter(|&place| ties(imbalances[place], imbalances[best]));
        let first = tied.next()?;
        Some(Self { best, possible: first..tied.next_back().unwrap_or(first) + 1 })
    }

    /// The rows that are on one side for some possible places, and on the other for the rest.
    fn uncertain_rows(&self) -> Range<usize> {
        self.possible.start..self.possible.end - 1
    }
}

impl Profiles {
    pub fn add(&mut self, truth: &Frame) {
        for trace in traces(truth) {
            let profile = self.0.entry(trace.channel).or_insert_with(|| Box::new([0.0; BINS]));
            for (tick, &x) in (trace.start..).zip(trace.samples).filter(|(_, x)| **x != 0.0) {
                let bin = tick.div_euclid(BIN_TICKS).rem_euclid(BINS as i64);
                profile[bin as usize] += f64::from(x.abs());
            }
        }
    }

    /// Ascending.
    pub fn channels(&self) -> Vec<i32> {
        self.0.keys().copied().collect()
    }

    /// The mean true charge of a view, over all anodes.
    pub fn view_charge(&self) -> f64 {
        self.0.values().map(|profile| profile.iter().sum::<f64>()).sum::<f64>() / 3.0
    }

    fn sum<'a>(&self, channels: impl IntoIterator<Item = &'a i32>) -> Profile {
        let mut sum = [0.0; BINS];
        let profiles = channels.into_iter().filter_map(|channel| self.0.get(channel));
        profiles.for_each(|profile| add(&mut sum, profile));
        sum
    }

    /// The share of its charge by which the worst view differs from a third of its anode's. It is
    /// NaN if there is no charge.
    pub fn imbalance(&self, layout: &Layout) -> f64 {
        let mut distances = [0.0; 3];
        for views in layout.anodes() {
            let whole = self.sum(views.iter().flat_map(|view| &view.channels));
            for view in views {
                distances[view.index] += distance(&self.sum(&view.channels), 1.0 / 3.0, &whole);
            }
        }
        distances.into_iter().fold(0.0, f64::max) / self.view_charge()
    }

    /// The views that balance, if they can be told.
    pub fn infer(&self) -> Option<Inferred> {
        let channels = self.channels();
        let sizes = (MIN_ANODE_CHANNELS.min(channels.len()).max(3)..=channels.len())
            .filter(|&size| channels.len().is_multiple_of(size));
        let mut fits: Vec<_> = sizes.filter_map(|size| self.fit(&channels, size)).collect();
        let least = fits.iter().map(|fit| fit.imbalance).fold(f64::INFINITY, f64::min);
        fits.retain(|fit| fit.imbalance <= MAX_IMBALANCE && ties(fit.imbalance, least));
        // An empty anode balances as part of its neighbour too, so the smallest anodes win. But if
        // all channels have their charge at the same times, any size of anode may balance.
        if fits.len() > 1 && !self.channels_differ_in_time() {
            return None;
        }
        fits.into_iter().next()
    }

    fn channels_differ_in_time(&self) -> bool {
        let whole = self.sum(self.0.keys());
        let total: f64 = whole.iter().sum();
        let own =
            |profile: &Profile| distance(profile, profile.iter().sum::<f64>() / total, &whole);
        self.0.values().map(|profile| own(profile)).sum::<f64>() > 0.5 * total
    }

    /// The best views for anodes of this many channels.
    fn fit(&self, channels: &[i32], per_anode: usize) -> Option<Inferred> {
        let view_charge = self.view_charge();
        // By the number of rows before it, the imbalance of a boundary after U, and of one after V.
        let mut after_u = vec![0.0; per_anode];
        let mut after_v = vec![0.0; per_anode];
        for anode in channels.chunks_exact(per_anode) {
            let whole = self.sum(anode);
            let mut before = [0.0; BINS];
            for (row, channel) in anode.iter().enumerate() {
                after_u[row] += distance(&before, 1.0 / 3.0, &whole) / view_charge;
                after_v[row] += distance(&before, 2.0 / 3.0, &whole) / view_charge;
                add(&mut before, &self.0[channel]);
            }
        }
        let after_u = Boundary::of(&after_u)?;
        let after_v = Boundary::of(&after_v)?;
        let layout = Layout::cut(channels, sizes(&after_u, &after_v, per_anode)?)?;
        let uncertain = channels.chunks_exact(per_anode).flat_map(|anode| {
            [&after_u, &after_v].into_iter().flat_map(|boundary| &anode[boundary.uncertain_rows()])
        });
        let mut uncertain: Vec<_> = uncertain.copied().collect();
        uncertain.sort_unstable();
        uncertain.dedup();
        Some(Inferred { imbalance: self.imbalance(&layout), layout, uncertain })
    }
}

/// Where the charge leaves a choice, U and V get one size, as they have in most detectors.
fn sizes(after_u: &Boundary, after_v: &Boundary, per_anode: usize) -> Option<Sizes> {
    let equal = after_u.possible.clone().filter(|size| after_v.possible.contains(&(2 * size)));
    match equal.min_by_key(|size| size.abs_diff(after_u.best)) {
        Some(size) => Some([size, size, per_anode - 2 * size]),
        None => {
            Some([after_u.best, after_v.best.checked_sub(after_u.best)?, per_anode - after_v.best])
        }
    }
}
