//! Solves as many pixels as there are lanes. No lane affects another's answer.

use std::f64::consts::TAU;

use super::elimination::Factors;
use super::l1::{Observation, Simplex};
use super::lanes::{LANES, Lanes, lanes, with_lane};
use super::network::centre;
use super::{CUTOFF, Problem, Weighting, coherence, exact};

/// A value of each pair for the pixels of a batch.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub values: &'a [[f32; LANES]],
    pub stride: usize,
}

impl Rows<'_> {
    #[inline(always)]
    pub fn at(&self, pair: usize) -> [f32; LANES] {
        self.values[pair * self.stride]
    }

    /// 1 where the pair's value is not NaN, else 0.
    #[inline(always)]
    pub fn present(&self, pair: usize) -> Lanes {
        let y = self.at(pair);
        lanes!(l => if y[l].is_nan() { 0.0 } else { 1.0 })
    }
}

/// Scratch space, and the answers.
pub(super) struct Batch<'a> {
    problem: &'a Problem,
    /// For the pairs, and then the links of the norm.
    weights: Vec<Lanes>,
    factors: Factors,
    shifted: Factors,
    /// Each date's observations.
    degrees: Vec<Lanes>,
    /// Those of a pixel without a gap.
    full_degrees: Vec<Lanes>,
    complete: bool,
    /// Each pair's misfit, less whole turns.
    turns: Vec<[f32; LANES]>,
    simplex: Simplex,
    /// Empty unless the norm is L1.
    nudges: Vec<f64>,
    pub count: Lanes,
    pub series: Vec<Lanes>,
    pub quality: Lanes,
}

/// What the series leaves of a pair's observation; NaN in a gap.
#[inline(always)]
fn misfit(series: &[Lanes], y: [f32; LANES], [a, b]: [usize; 2]) -> Lanes {
    lanes!(l => f64::from(y[l])) - (series[b] - series[a])
}

impl<'a> Batch<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let network = problem.network();
        let by_date = vec![Lanes::ZERO; network.dates()];
        let mut full_degrees = by_date.clone();
        network.pairs().as_flattened().iter().for_each(|&k| full_degrees[k] += Lanes::all(1.0));
        Self {
            problem,
            weights: vec![Lanes::ZERO; problem.shifted_pattern.entries.len()],
            factors: Factors::default(),
            shifted: Factors::default(),
            degrees: by_date.clone(),
            full_degrees,
            complete: false,
            turns: vec![[0.0; LANES]; network.pairs().len()],
            simplex: Simplex::default(),
            nudges: Simplex::nudges(if problem.is_l1() { network.pairs().len() } else { 0 }),
            count: Lanes::ZERO,
            series: by_date,
            quality: Lanes::ZERO,
        }
    }

    /// Counts the observations, in all and by date.
    #[inline(always)]
    pub fn survey(&mut self, observed: Rows) {
        let pairs = self.problem.network().pairs();
        let mut count = [0u32; LANES];
        for m in 0..pairs.len() {
            let y = observed.at(m);
            for l in 0..LANES {
                count[l] += u32::from(!y[l].is_nan());
            }
        }
        self.count = lanes!(l => f64::from(count[l]));
        self.complete = count == [pairs.len() as u32; LANES];
        if !self.complete {
            self.degrees.fill(Lanes::ZERO);
            for (m, &[a, b]) in pairs.iter().enumerate() {
                let present = observed.present(m);
                self.degrees[a] += present;
                self.degrees[b] += present;
            }
        }
    }

    /// Which of the `wanted` pixels have enough observations at every date but `exempt`.
    #[inline(always)]
    pub fn solvable(&self, wanted: [bool; LANES], exempt: usize) -> [bool; LANES] {
        let degrees = if self.complete { &self.full_degrees } else { &self.degrees };
        let mut least = Lanes::all(f64::INFINITY);
        for (date, own) in degrees.iter().enumerate() {
            if date != exempt {
                least = lanes!(l => if own.0[l] < least.0[l] { own.0[l] } else { least.0[l] });
            }
        }
        let needed = self.problem.rules().min_redundancy;
        std::array::from_fn(|l| wanted[l] && self.count.0[l] > 0.0 && least.0[l] >= needed)
    }

    /// Finds the series and the quality of the `solvable` pixels; the rest are unspecified.
    #[inline(always)]
    pub fn solve(&mut self, observed: Rows, roots: Rows, solvable: [bool; LANES]) {
        let problem = self.problem;
        let network = problem.network();
        let rules = problem.rules();
        let pairs = network.pairs();
        let weighted = rules.weighting != Weighting::None;
        let shared = self.complete && !weighted && problem.never_cut;
        let series = &mut self.series[..];
        let weights = &mut self.weights[..];
        series.fill(Lanes::ZERO);
        for (m, &[a, b]) in pairs.iter().enumerate() {
            let y = observed.at(m);
            let mut term = lanes!(l => f64::from(if y[l].is_nan() { 0.0 } else { y[l] }));
            if weighted {
                let s = roots.at(m);
                let root = lanes!(l => f64::from(if y[l].is_nan() { 0.0 } else { s[l] }));
                weights[m] = root * root;
                term = term * (root * root);
            } else if !shared {
                weights[m] = observed.present(m);
            }
            series[a] -= term;
            series[b] += term;
        }
        let subsets = if shared {
            problem.complete.solve(&problem.pattern, series);
            problem.complete.roots
        } else {
            self.factors.compute(&problem.pattern, weights);
            self.factors.solve(&problem.pattern, series);
            self.factors.roots
        };
        let never_cut = problem.never_cut || problem.is_l1();
        let cut = if never_cut { [false; LANES] } else { self.may_be_cut(solvable) };
        let mut full_rank = [true; LANES];
        for lane in 0..LANES {
            if solvable[lane] && problem.is_l1() {
                self.least_absolute(lane, observed, weighted.then_some(roots));
            }
            if solvable[lane] && (cut[lane] || subsets.0[lane] > 1.0) {
                full_rank[lane] = self.repair(lane, cut[lane], observed, weighted.then_some(roots));
            }
        }
        if rules.is_phase {
            self.quality = self.temporal_coherence(observed);
        } else {
            let residual = self.residual(observed);
            let unknowns = (network.dates() - 1) as f64;
            let known = |l: usize| weighted || (full_rank[l] && self.count.0[l] > unknowns);
            self.quality = lanes!(l => if known(l) { residual.0[l] } else { f64::NAN });
        }
    }

    /// Turns a pixel's series of least squares into that of least absolute misfit.
    fn least_absolute(&mut self, lane: usize, observed: Rows, roots: Option<Rows>) {
        let observation = |(m, &dates): (usize, &[usize; 2])| Observation {
            dates,
            value: observed.at(m)[lane].into(),
            weight: roots.map_or(1.0, |roots| roots.at(m)[lane].into()),
        };
        let all = self.problem.network().pairs().iter().enumerate().map(observation);
        let used: Vec<_> = all.filter(|pair| !pair.value.is_nan() && pair.weight > 0.0).collect();
        with_lane(&mut self.series, lane, |series| self.simplex.solve(&used, &self.nudges, series));
    }

    /// Which pixels fail both tests of [`Problem`].
    #[inline(always)]
    fn may_be_cut(&mut self, solvable: [bool; LANES]) -> [bool; LANES] {
        let problem = self.problem;
        let mut bound = Lanes::ZERO;
        let mut least = Lanes::all(f64::INFINITY);
        for (&w, &square) in self.weights.iter().zip(&problem.row_squares) {
            bound += w * Lanes::all(square);
            let w = lanes!(l => if w.0[l] > 0.0 { w.0[l] } else { f64::INFINITY });
            least = lanes!(l => if w.0[l] < least.0[l] { w.0[l] } else { least.0[l] });
        }
        let doubtful: [bool; LANES] =
            std::array::from_fn(|l| solvable[l] && bound.0[l] * problem.margin >= least.0[l]);
        if !doubtful.contains(&true) {
            return doubtful;
        }
        let links = &mut self.weights[problem.row_squares.len()..];
        for (link, norm) in links.iter_mut().zip(&problem.norm) {
            *link = bound * Lanes::all(-CUTOFF * CUTOFF * norm);
        }
        self.shifted.compute(&problem.shifted_pattern, &self.weights);
        std::array::from_fn(|l| doubtful[l] && self.shifted.roots.0[l] != self.factors.roots.0[l])
    }

    /// Lines up a pixel's subsets, or solves it afresh if it may be `cut`. Gives whether its rank
    /// is full.
    fn repair(&mut self, lane: usize, cut: bool, observed: Rows, roots: Option<Rows>) -> bool {
        let network = self.problem.network();
        let velocity = self.problem.rules().min_norm_velocity;
        let value = |rows: Rows, m: usize| rows.values[m * rows.stride][lane];
        let root = |m| roots.map_or(1.0, |roots| f64::from(value(roots, m)));
        let used = |m| !value(observed, m).is_nan() && root(m) > 0.0;
        let mut rank = 0;
        with_lane(&mut self.series, lane, |series| {
            if cut {
                let observation = |m| (m, value(observed, m).into(), root(m));
                let all = (0..network.pairs().len()).filter(|&m| used(m)).map(observation);
                let solution;
                (solution, rank) = exact(network, velocity, &all.collect::<Vec<_>>());
                series.copy_from_slice(&solution);
            } else if velocity {
                network.join(&network.subsets(used), series);
            } else {
                centre(&network.subsets(used), 0, series);
            }
        });
        rank == network.dates() - 1
    }

    #[inline(always)]
    fn temporal_coherence(&mut self, observed: Rows) -> Lanes {
        let pairs = self.problem.network().pairs();
        let series = &self.series[..];
        for (m, (&pair, rest)) in pairs.iter().zip(&mut self.turns).enumerate() {
            let turns = misfit(series, observed.at(m), pair) * Lanes::all(1.0 / TAU);
            for (rest, turns) in rest.iter_mut().zip(turns.0) {
                *rest = (turns - turns.round_ties_even()) as f32;
            }
        }
        let [re, im] = coherence::sums(&self.turns);
        let re = self.count + lanes!(l => re[l].into());
        let im = lanes!(l => im[l].into());
        let square = re * re + im * im;
        lanes!(l => square.0[l].sqrt() / self.count.0[l])
    }

    #[inline(always)]
    fn residual(&self, observed: Rows) -> Lanes {
        let mut sum = Lanes::ZERO;
        for (m, &pair) in self.problem.network().pairs().iter().enumerate() {
            let y = observed.at(m);
            let e = misfit(&self.series, y, pair);
            sum += lanes!(l => if y[l].is_nan() { 0.0 } else { e.0[l] * e.0[l] });
        }
        lanes!(l => sum.0[l].sqrt())
    }
}
