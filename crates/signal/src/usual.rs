//! The values that real detectors have, by which keys in the wrong unit are noticed.

#![allow(missing_docs)]

use wcflow_core::Usual;

const MICROSECOND: f64 = 1e3;
const MILLIVOLT: f64 = 1e-9;
const FEMTOCOULOMB: f64 = 1e-15 / 1.602176487e-19;

pub fn gain() -> Usual {
    Usual::new(0.5, 500.0, "mV/fC", MILLIVOLT / FEMTOCOULOMB)
}

pub fn postgain() -> Usual {
    Usual::new(0.02, 50.0, "times", 1.0)
}

pub fn shaping() -> Usual {
    Usual::new(0.1, 20.0, "µs", MICROSECOND)
}

pub fn tick() -> Usual {
    Usual::new(0.01, 20.0, "µs", MICROSECOND)
}

/// A stretch of a waveform.
pub fn duration() -> Usual {
    Usual::new(0.1, 1e5, "µs", MICROSECOND)
}

/// A time constant that is long beside any pulse.
pub fn decay_time() -> Usual {
    Usual::new(0.01, 1e6, "ms", 1e3 * MICROSECOND)
}

pub fn drift_speed() -> Usual {
    Usual::new(0.05, 20.0, "mm/µs", 1.0 / MICROSECOND)
}

pub fn diffusion() -> Usual {
    Usual::new(0.1, 500.0, "cm²/s", 1e-7).or_zero()
}

pub fn voltage() -> Usual {
    Usual::new(1.0, 20_000.0, "mV", MILLIVOLT).or_zero()
}

pub fn ionisation() -> Usual {
    Usual::new(50.0, 5e6, "electrons/mm", 1.0)
}
