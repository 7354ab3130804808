//! One number for each of several pixels, in loops that compile to a few vector instructions.

use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

/// Pixels solved together: two AVX-512 vectors, so that one hides the other's latency.
pub const LANES: usize = 16;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Lanes(pub [f64; LANES]);

/// Builds [`Lanes`] from an expression of the lane's number. A closure might not be inlined, and
/// would then lose the vector instructions of its caller.
macro_rules! lanes {
    ($lane:pat => $value:expr) => {{
        let mut out = $crate::inversion::lanes::Lanes::ZERO;
        for index in 0..$crate::inversion::lanes::LANES {
            let $lane = index;
            out.0[index] = $value;
        }
        out
    }};
}
pub(super) use lanes;

impl Lanes {
    pub const ZERO: Self = Self::all(0.0);

    #[inline(always)]
    pub const fn all(value: f64) -> Self {
        Self([value; LANES])
    }
}

impl From<f64> for Lanes {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self::all(value)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $sign:tt $(, $assign:ident $assign_method:ident)?;)*) => {$(
        impl $name for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                lanes!(l => self.0[l] $sign other.0[l])
            }
        }

        $(impl $assign for Lanes {
            #[inline(always)]
            fn $assign_method(&mut self, other: Self) {
                *self = (*self).$method(other);
            }
        })?
    )*};
}

operators! {
    Add add +, AddAssign add_assign;
    Sub sub -, SubAssign sub_assign;
    Mul mul *;
}

/// Lets `change` see one lane of a series as a plain list.
pub fn with_lane(series: &mut [Lanes], lane: usize, change: impl FnOnce(&mut [f64])) {
    let mut own: Vec<_> = series.iter().map(|all| all.0[lane]).collect();
    change(&mut own);
    series.iter_mut().zip(own).for_each(|(all, value)| all.0[lane] = value);
}
