//! Seeded random trials, and what it means for two runs of one to agree.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use wcflow_core::Report;
use wcflow_core::prelude::*;

use crate::harness::{CHOICES, Trial, cast, values};

pub struct Dice {
    rng: Xoshiro256PlusPlus,
    /// Whether arrays hold NaN and infinities, or the ends of their integer type.
    extreme: bool,
}

impl Dice {
    /// Every third seed gives extreme values.
    pub fn new(seed: u64) -> Self {
        Self { rng: SeedableRng::seed_from_u64(seed), extreme: seed % 3 == 2 }
    }

    /// Halves the share of extreme trials, for a node that refuses them all.
    pub fn temper(&mut self) {
        self.extreme &= self.rng.random_bool(0.5);
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    pub fn shape(&mut self) -> Vec<usize> {
        (0..self.pick(&[1, 2, 2, 3]))
            .map(|_| self.pick(&[0, 1, 2, 3, 4, 6, 12, 12, 25, 36]))
            .collect()
    }

    pub fn axis(&mut self, shape: &[usize]) -> i64 {
        self.rng.random_range(-(shape.len() as i64)..shape.len() as i64)
    }

    /// A share `live` of the samples is not zero.
    pub fn array(&mut self, types: &[DType], shape: &[usize], live: f64) -> Array {
        let dtype = self.pick(types);
        let len = shape.iter().product();
        let mut values: Vec<f64> = (0..len)
            .map(|_| self.rng.random_range(-9.0..9.0) * f64::from(self.rng.random_bool(live)))
            .collect();
        if self.extreme && len > 0 {
            for _ in 0..self.pick(&[1, 2, 5]) {
                let at = self.rng.random_range(0..len);
                // The conversion to an integer type saturates.
                values[at] = self.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
            }
        }
        cast(Array::from_slice(shape, &values).unwrap(), dtype)
    }
}

pub type Outcome = Result<(Vec<Array>, Report)>;

/// What counts as the same outcome.
#[derive(Clone, Copy)]
pub struct Agreement {
    /// A share of the largest finite value. Integers must be equal.
    pub tolerance: f64,
    /// Parts of the only errors that are expected. Both runs must give one in the same words.
    pub refusals: &'static [&'static str],
    /// Whether NaN may stand for an infinity, as the order of a transform's sums decides.
    pub any_non_finite: bool,
}

impl Agreement {
    pub const EXACT: Self = Self::within(0.0);

    pub const fn within(tolerance: f64) -> Self {
        Self { tolerance, refusals: &[], any_non_finite: false }
    }

    pub const fn or_refusing(self, refusals: &'static [&'static str]) -> Self {
        Self { refusals, ..self }
    }

    /// Gives whether the runs gave arrays.
    pub fn check(self, got: &Outcome, want: &Outcome, what: &str) -> bool {
        let ((got, _), (want, _)) = match (got, want) {
            (Ok(got), Ok(want)) => (got, want),
            (Err(got), Err(want)) => {
                let error = format!("{want:#}");
                assert_eq!(format!("{got:#}"), error, "{what}");
                let is_expected = self.refusals.iter().any(|cause| error.contains(cause));
                assert!(is_expected && !error.contains("panic"), "{what}: both gave {error}");
                return false;
            }
            (Err(error), Ok(_)) => panic!("{what}: expected arrays, but got {error:#}"),
            (Ok(_), Err(error)) => panic!("{what}: got arrays, but expected {error:#}"),
        };
        assert_eq!(got.len(), want.len(), "{what}");
        got.iter().zip(want).for_each(|(got, want)| self.check_array(got, want, what));
        true
    }

    fn check_array(self, got: &Array, want: &Array, what: &str) {
        let dtype = want.dtype();
        assert_eq!((got.dtype(), got.shape()), (dtype, want.shape()), "{what}");
        if dtype == DType::C32 {
            let parts = |z: &Array| {
                let parts: &[f32] = bytemuck::cast_slice(z.bytes());
                Array::from_slice(&[parts.len()], parts).unwrap()
            };
            return self.check_array(&parts(got), &parts(want), what);
        }
        let is_rounded = dtype == DType::F16 && self.tolerance > 0.0;
        let tolerance = if is_rounded { 2e-3 } else { self.tolerance };
        let finite = values(want).into_iter().filter(|x| x.is_finite());
        let limit = tolerance * finite.fold(1.0, |most, x| x.abs().max(most));
        let close = |&(a, b): &(f64, f64)| match (a.is_finite(), b.is_finite()) {
            (true, true) => (a - b).abs() <= limit,
            (false, false) => self.any_non_finite || a == b || a.is_nan() && b.is_nan(),
            _ => false,
        };
        let wrong = values(got).into_iter().zip(values(want)).find(|pair| !close(pair));
        assert_eq!(wrong, None, "{what}");
        assert!(matches!(dtype.kind(), 'f' | 'c') || got == want, "{what}: the integers differ");
    }

    /// Runs a trial on the device and on the host. Gives whether they gave arrays.
    pub fn check_trial(self, trial: &Trial, what: &str) -> bool {
        let want = trial.run("cpu");
        for (got, choice) in trial.run_each_way().iter().zip(CHOICES) {
            if let Ok((_, report)) = got {
                assert_ne!(report.nodes[1].device, "cpu");
            }
            self.check(got, &want, &format!("{what}, {choice:?}: {trial:?}"));
        }
        want.is_ok()
    }
}

/// Compares the device with the host. Three quarters of the trials at least must give arrays.
pub fn compare(rounds: u64, agreement: Agreement, make: impl Fn(&mut Dice) -> Trial) {
    let ran =
        |&seed: &u64| agreement.check_trial(&make(&mut Dice::new(seed)), &format!("seed {seed}"));
    let count = (0..rounds).filter(ran).count() as u64;
    assert!(4 * count >= 3 * rounds, "only {count} of {rounds} trials gave arrays");
}
