//! Shares a waveform's charge among ticks of another length.
//!
//! The charge collected up to each tick's edge is interpolated by a cubic that never falls, and
//! read at the new edges. So the total is kept, no sample is negative, and a pulse keeps its width,
//! which sharing each tick by its overlap would not.

/// The charge collected since the start of a waveform, as a function of time in its ticks.
struct Collected {
    /// At each edge.
    totals: Vec<f64>,
    /// The charge per tick at each edge.
    rates: Vec<f64>,
}

impl Collected {
    fn of(samples: &[f32]) -> Self {
        let last = samples.len() as isize - 1;
        let charge = |tick: isize| f64::from(samples[tick.clamp(0, last) as usize].abs());
        let mut totals = vec![0.0];
        for tick in 0..=last {
            totals.push(totals[tick as usize] + charge(tick));
        }
        let rate = |edge: isize| {
            let near = charge(edge - 1) + charge(edge);
            let far = charge(edge - 2) + charge(edge + 1);
            // Within this limit the cubic on neither side can fall.
            let limit = 3.0 * charge(edge - 1).min(charge(edge));
            ((7.0 * near - far) / 12.0).clamp(0.0, limit)
        };
        Self { totals, rates: (0..=last + 1).map(rate).collect() }
    }

    fn at(&self, time: f64) -> f64 {
        let len = self.totals.len() - 1;
        let time = time.clamp(0.0, len as f64);
        let tick = (time as usize).min(len - 1);
        let x = time - tick as f64;
        let charge = self.totals[tick + 1] - self.totals[tick];
        let bend = self.rates[tick] * (1.0 - x) - self.rates[tick + 1] * x;
        self.totals[tick] + charge * x * x * (3.0 - 2.0 * x) + bend * x * (1.0 - x)
    }
}

/// Adds the magnitudes of `samples` to `out`. Tick `k` of `out` starts at `start + k × step`, in
/// ticks of `samples`.
pub(super) fn add_rebinned(samples: &[f32], start: f64, step: f64, out: &mut [f32]) {
    if samples.iter().all(|&x| x == 0.0) {
        return;
    }
    let collected = Collected::of(samples);
    let mut before = collected.at(start);
    for (tick, out) in out.iter_mut().enumerate() {
        let after = collected.at(start + (tick + 1) as f64 * step);
        *out += (after - before).max(0.0) as f32;
        before = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Gaussian as narrow as true charge is, integrated over ticks of this many ns.
    fn pulse(tick: f64, len: usize) -> Vec<f32> {
        let collected = |edge: usize| 5e3 * libm::erf((edge as f64 * tick - 60.3e3) / 1900.0);
        (0..len).map(|k| (collected(k + 1) - collected(k)) as f32).collect()
    }

    #[test]
    fn a_pulse_keeps_its_charge_and_its_shape() {
        for [from, to] in [[512.0, 500.0], [500.0, 512.0], [250.0, 500.0]] {
            let mut got = vec![0.0; 300];
            add_rebinned(&pulse(from, 300), 0.0, to / from, &mut got);
            let error: f32 = got.iter().zip(pulse(to, 300)).map(|(a, b)| (a - b).abs()).sum();
            assert!((got.iter().sum::<f32>() - 1e4).abs() < 0.01);
            assert!(error < 10.0, "{error} of 10000 electrons moved from {from} to {to} ns");
        }
    }

    #[test]
    fn a_spike_does_not_ring() {
        let mut got = [0.0; 5];
        add_rebinned(&[0.0, 0.0, -8.0, 0.0, 0.0], 0.5, 1.0, &mut got);
        assert_eq!(got, [0.0, 4.0, 4.0, 0.0, 0.0]);
    }
}
