//! The covariance of the unweighted estimate, a column at a time.
//!
//! With `L` the Laplacian at unit weights and `V` that of the variances, it is `L+ V L+`.

use super::batch::Rows;
use super::elimination::Factors;
use super::lanes::{LANES, Lanes, lanes, with_lane};
use super::network::centre;
use super::{Network, Pattern};

/// Calls `store` with each date and its column, for the pixels of a batch.
#[inline(always)]
pub(super) fn columns(
    network: &Network,
    pattern: &Pattern,
    observed: Rows,
    roots: Rows,
    solvable: [bool; LANES],
    mut store: impl FnMut(usize, &[Lanes]),
) {
    let pairs = network.pairs();
    let dates = network.dates();
    let fixed = pattern.steps[dates - 1].date;
    let mut present = Vec::new();
    let mut variances = Vec::new();
    for m in 0..pairs.len() {
        let y = observed.at(m);
        let s = roots.at(m);
        present.push(observed.present(m));
        variances
            .push(lanes!(l => if y[l].is_nan() { 0.0 } else { 1.0 / f64::from(s[l]).powi(2) }));
    }
    let mut factors = Factors::default();
    factors.compute(pattern, &present);
    let split = (0..LANES).filter(|&l| solvable[l] && factors.roots.0[l] > 1.0);
    let split: Vec<_> = split.map(|l| (l, network.subsets(|m| present[m].0[l] > 0.0))).collect();
    // The pseudo-inverse ignores, and never gives, a constant on a subset that floats.
    let project = |x: &mut [Lanes]| {
        for (lane, subsets) in &split {
            with_lane(x, *lane, |own| centre(subsets, fixed, own));
        }
    };
    let mut x = vec![Lanes::ZERO; dates];
    let mut column = vec![Lanes::ZERO; dates];
    for date in 0..dates {
        x.fill(Lanes::ZERO);
        x[date] = Lanes::all(1.0);
        project(&mut x);
        factors.solve(pattern, &mut x);
        column.fill(Lanes::ZERO);
        for (&[a, b], &variance) in pairs.iter().zip(&variances) {
            let term = variance * (x[b] - x[a]);
            column[a] -= term;
            column[b] += term;
        }
        factors.solve(pattern, &mut column);
        project(&mut column);
        store(date, &column);
    }
}
