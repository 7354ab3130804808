//! One pixel's series of least absolute misfit, by the simplex method on its network.
//!
//! Some best series fits the pairs of a spanning forest exactly. Cutting one of those pairs lets the
//! dates beyond it shift together. If that pays, they shift until it stops paying, and the pair that
//! fits there takes the place of the one that was cut.

use super::network::Subsets;

/// One pair of a pixel.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    pub dates: [usize; 2],
    pub value: f64,
    pub weight: f64,
}

/// Scratch space.
#[derive(Default)]
pub(super) struct Simplex {
    in_forest: Vec<bool>,
    /// The pairs of the forest at each date.
    links: Vec<Vec<usize>>,
    /// Every date after its parent, with the pair that joins them. A tree starts at its first date.
    order: Vec<(usize, Option<usize>)>,
    is_marked: Vec<bool>,
    /// What a shift upwards would gain for the dates from each one outwards.
    pull: Vec<f64>,
    /// The shifts at which a pair comes to fit, and that pair.
    crossings: Vec<(f64, usize)>,
}

/// Far below float32's rounding and different for each pair, so that only the forest fits exactly,
/// and every step gains.
fn nudge(pair: usize) -> f64 {
    1e-9 * ((pair as f64 + 1.0).powi(2) * 12.9898).sin()
}

impl Observation {
    fn other(&self, date: usize) -> usize {
        self.dates[usize::from(self.dates[0] == date)]
    }

    fn misfit(&self, series: &[f64]) -> f64 {
        self.value - (series[self.dates[1]] - series[self.dates[0]])
    }
}

impl Simplex {
    /// Starts with the pairs that a series fits best.
    fn plant(&mut self, pairs: &[Observation], series: &[f64]) {
        self.crossings.clear();
        self.crossings.extend(pairs.iter().map(|pair| pair.misfit(series).abs()).zip(0..));
        self.crossings.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut subsets = Subsets::new(series.len());
        self.in_forest.clear();
        self.in_forest.resize(pairs.len(), false);
        for &(_, m) in &self.crossings {
            self.in_forest[m] = subsets.join(pairs[m].dates);
        }
    }

    /// Sets the series that fits the forest, with 0 at the first date of each tree.
    fn fit_forest(&mut self, pairs: &[Observation], nudges: &[f64], series: &mut [f64]) {
        self.links.resize(series.len(), Vec::new());
        self.links.iter_mut().for_each(Vec::clear);
        for (m, pair) in pairs.iter().enumerate().filter(|(m, _)| self.in_forest[*m]) {
            pair.dates.iter().for_each(|&date| self.links[date].push(m));
        }
        self.order.clear();
        self.is_marked.clear();
        self.is_marked.resize(series.len(), false);
        for root in 0..series.len() {
            if std::mem::replace(&mut self.is_marked[root], true) {
                continue;
            }
            series[root] = 0.0;
            let mut next = self.order.len();
            self.order.push((root, None));
            while let Some(&(date, _)) = self.order.get(next) {
                next += 1;
                for &m in &self.links[date] {
                    let child = pairs[m].other(date);
                    if !std::mem::replace(&mut self.is_marked[child], true) {
                        let step = pairs[m].value + nudges.get(m).unwrap_or(&0.0);
                        let is_forward = child == pairs[m].dates[1];
                        series[child] = series[date] + if is_forward { step } else { -step };
                        self.order.push((child, Some(m)));
                    }
                }
            }
        }
    }

    /// Exchanges one pair of the forest; false if none would pay.
    fn improve(&mut self, pairs: &[Observation], nudges: &[f64], series: &[f64]) -> bool {
        let misfit = |m: usize| pairs[m].misfit(series) + nudges[m];
        let outside = || (0..pairs.len()).filter(|&m| !self.in_forest[m]);
        self.pull.clear();
        self.pull.resize(series.len(), 0.0);
        for m in outside() {
            let pull = pairs[m].weight.copysign(misfit(m));
            self.pull[pairs[m].dates[0]] -= pull;
            self.pull[pairs[m].dates[1]] += pull;
        }
        let mut best = None;
        let mut gain = 0.0;
        for &(date, link) in self.order.iter().rev() {
            let Some(m) = link else { continue };
            self.pull[pairs[m].other(date)] += self.pull[date];
            let own_gain = self.pull[date].abs() - pairs[m].weight;
            if own_gain > gain && own_gain > 1e-9 * pairs[m].weight {
                gain = own_gain;
                best = Some((date, m));
            }
        }
        let Some((top, cut)) = best else { return false };

        for &(date, link) in &self.order {
            let is_beyond = link.is_some_and(|m| self.is_marked[pairs[m].other(date)]);
            self.is_marked[date] = date == top || is_beyond;
        }
        self.crossings.clear();
        for m in outside() {
            let [first, second] =
                pairs[m].dates.map(|date| f64::from(u8::from(self.is_marked[date])));
            let shift = misfit(m) * (second - first) * self.pull[top].signum();
            if shift > 0.0 {
                self.crossings.push((shift, m));
            }
        }
        self.crossings.sort_by(|a, b| a.0.total_cmp(&b.0));
        for &(_, m) in &self.crossings {
            gain -= 2.0 * pairs[m].weight;
            if gain <= 0.0 {
                self.in_forest[cut] = false;
                self.in_forest[m] = true;
                return true;
            }
        }
        false
    }

    /// Replaces a series that is near the answer. Each subset of dates starts at 0.
    pub fn solve(&mut self, pairs: &[Observation], nudges: &[f64], series: &mut [f64]) {
        self.plant(pairs, series);
        // It takes about a step for each date. The limit only guards against rounding.
        for _ in 0..100 * pairs.len() {
            self.fit_forest(pairs, nudges, series);
            if !self.improve(pairs, nudges, series) {
                break;
            }
        }
        self.fit_forest(pairs, &[], series);
    }

    /// What [`Simplex::solve`] needs for up to so many pairs.
    pub fn nudges(pairs: usize) -> Vec<f64> {
        (0..pairs).map(nudge).collect()
    }
}
