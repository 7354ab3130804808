//! Whole electrons in place of a cloud's smooth charge.

use fearless_simd::prelude::*;

use crate::clouds::Profile;
use crate::lanes::{
    Floats, LANES, NormalPair, Streams, Words, exp, ln_of_ratio, load, splat, store,
};
use crate::random::Key;

/// From this mean on, a binomial number comes from a normal one with its mean, variance and skew.
const LARGE: f32 = 10.0;
/// Below that mean, a greater count is less likely than any uniform number can show.
const MAX_COUNT: usize = 34;

/// The number of `trials` that succeed, each with the `chance` of its lane. It uses the places
/// `counter` and the next of each stream.
#[inline(always)]
fn binomial<S: Simd>(
    simd: S,
    trials: f32,
    chance: Floats<S>,
    streams: Streams<S>,
    counter: Words<S>,
) -> Floats<S> {
    let zero = splat(simd, 0.0);
    let one = splat(simd, 1.0);
    let all = splat(simd, trials);
    let p = chance.min(one - chance).max(zero);
    let mean = p * trials;
    let is_small = mean.simd_lt(splat(simd, LARGE));
    let uniform = streams.uniform(counter);

    let mut count = zero;
    if is_small.any_true() {
        let exponent = ln_of_ratio(simd, p / (p - 2.0)) * trials;
        let mut term = exp(simd, exponent.max(splat(simd, -80.0)));
        let mut left = is_small.select(uniform - term, zero);
        let odds = p / (one - p);
        let mut taken = 0;
        // Looking only every other step halves the branches.
        while taken < MAX_COUNT && left.simd_gt(zero).any_true() {
            for _ in 0..2 {
                count += left.simd_gt(zero).select(one, zero);
                term *= odds * ((trials - taken as f32) / (taken + 1) as f32);
                left -= term;
                taken += 1;
            }
        }
    }
    if is_small.any_false() {
        let pair = NormalPair::new(simd, uniform, streams.uniform(counter + 1));
        let z = pair.radius * pair.cos;
        let skew = (one - p * 2.0) * (1.0 / 6.0);
        // Rounding and the term for the skew add variance of their own.
        let variance = mean * (one - p) - skew * skew * 2.0 - 1.0 / 12.0;
        let value = mean + variance.max(zero).sqrt() * z + skew * (z * z - 1.0);
        count = is_small.select(count, (value + 0.5).floor().max(zero));
    }
    chance.simd_gt(splat(simd, 0.5)).select(all - count.min(all), count.min(all))
}

/// The electrons of one cloud, by tick and by bin across the wires.
#[derive(Default)]
pub(crate) struct Electrons {
    /// A zero, and then a row for each tick.
    pub counts: Vec<f32>,
    pub total: f32,
}

impl Electrons {
    /// Draws each bin alone.
    #[inline(always)]
    pub fn draw<S: Simd>(
        &mut self,
        simd: S,
        charge: f32,
        [along, across]: [&Profile; 2],
        key: Key,
    ) {
        let width = across.padded();
        let ticks = along.columns.len();
        self.counts.resize(self.counts.len().max(1 + ticks * width), 0.0);
        let streams = Streams::new(simd, [key; LANES]);
        let mut counter = Words::from_slice(simd, &[0, 2, 4, 6, 8, 10, 12, 14]);
        let mut total = splat(simd, 0.0);
        for (tick, &share) in along.shares[..ticks].iter().enumerate() {
            for start in (0..width).step_by(LANES) {
                let chance = load(simd, &across.shares, start) * share;
                let count = binomial(simd, charge.abs().trunc(), chance, streams, counter);
                store(count, &mut self.counts, 1 + tick * width + start);
                total += count;
                counter += 2 * LANES as u32;
            }
        }
        self.total = total.reduce_sum();
    }
}

#[cfg(test)]
mod tests {
    use wcflow_core::with_simd;

    use super::*;

    #[test]
    fn binomial_numbers_have_the_right_mean_variance_and_skew() {
        const DRAWS: u32 = 40_000;
        for (trials, chance) in
            [(3.0, 0.9), (1e3, 2e-4), (2e3, 0.004), (2e3, 0.006), (50.0, 0.4), (1e6, 0.01)]
        {
            let mut counts = Vec::<f64>::new();
            with_simd!(simd => {
                let streams = Streams::new(simd, std::array::from_fn(|lane| Key::default().and(lane as u64)));
                for draw in 0..DRAWS {
                    let count = binomial(simd, trials, splat(simd, chance), streams, Words::splat(simd, 2 * draw));
                    counts.extend(count.as_slice().iter().map(|&x| f64::from(x)));
                }
            });
            let [n, p] = [trials, chance].map(f64::from);
            let sigma = (n * p * (1.0 - p)).sqrt();
            let moment = |power| {
                counts.iter().map(|x| ((x - n * p) / sigma).powi(power)).sum::<f64>()
                    / counts.len() as f64
            };
            assert!(moment(1).abs() < 0.008, "{trials} {chance}: {}", moment(1));
            assert!((moment(2) - 1.0).abs() < 0.02, "{trials} {chance}: {}", moment(2));
            assert!(
                (moment(3) - (1.0 - 2.0 * p) / sigma).abs() < 0.08,
                "{trials} {chance}: {}",
                moment(3)
            );
        }
    }
}
