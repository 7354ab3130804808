//! From radio-frequency samples to complex baseband.

mod band;
mod filter;
mod node;

use std::f64::consts::TAU;

pub(crate) use band::{Band, Decimation};
pub(crate) use filter::{Filter, Scratch};
pub(crate) use node::{DEFERRED, RADIO_FREQUENCIES};
#[doc(hidden)]
pub use node::{DemodulateNode, Tuning};
use serde::Serialize;
use wcflow_core::c64;
use wcflow_core::prelude::*;

use crate::checks::require_positive;
use crate::records::Records;

/// Samples added at each end, for the filter to settle in.
const PAD: usize = 18;
/// The cutoffs at which float32 keeps five digits. Nearer to 0 or 1, the poles crowd together.
const SINGLE_CUTOFFS: std::ops::RangeInclusive<f64> = 0.05..=0.9;

/// Mixes real channel data down by the carrier and low-passes them, with no phase shift.
///
/// The output is complex64 and always has a frame axis. Complex data pass unchanged.
#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
pub struct Demodulate {
    /// The sampling rate, in Hz.
    pub fs: f64,
    /// The carrier frequency, in Hz.
    pub fc: f64,
    /// The time of sample 0, in seconds.
    #[serde(default)]
    pub t0: f64,
    /// The width of the band that is kept, in per cent of `fc`.
    pub bandwidth: Option<f64>,
}

/// What is done to each record.
#[doc(hidden)]
pub struct Mixer {
    /// The factor of each sample.
    pub carrier: Vec<c64>,
    /// The low-pass, as three sections of `[b0, b1, b2, a1, a2]`.
    pub sections: [[f64; 5]; 3],
    /// The distance between the samples that are kept.
    pub step: usize,
    /// Whether float32 is exact enough.
    pub(crate) is_single: bool,
}

impl Mixer {
    /// Samples added at each end of a record, as its odd reflection.
    pub const PAD: usize = PAD;

    /// The low-pass's response to one sample.
    pub fn impulse_response(&self, len: usize) -> Vec<f64> {
        let mut values = vec![0.0; len];
        values[0] = 1.0;
        for [b0, b1, b2, a1, a2] in self.sections {
            let mut inner = [0.0; 2];
            for value in &mut values {
                let next = *value - a1 * inner[0] - a2 * inner[1];
                *value = b0 * next + b1 * inner[0] + b2 * inner[1];
                inner = [next, inner[0]];
            }
        }
        values
    }
}

impl Demodulate {
    fn cutoff(&self) -> Result<f64> {
        Band { fs: self.fs, fc: self.fc, bandwidth: self.bandwidth }.cutoff()
    }

    /// Checks the input, and gives the output's shape.
    #[doc(hidden)]
    pub fn output_shape(shape: &[usize], dtype: DType) -> Result<[usize; 4]> {
        let shape = match *shape {
            [a, b, samples] => [1, a, b, samples],
            [frames, a, b, samples] => [frames, a, b, samples],
            _ => bail!("rf has shape {shape:?}; expected ([frames,] channels, angles, samples)"),
        };
        ensure!(
            dtype != DType::Bool,
            "rf is bool; expected int16, floating-point or complex numbers"
        );
        Ok(shape)
    }

    /// The baseband signal of records along the last of three or four axes.
    pub fn baseband(&self, rf: Array, cx: &Context) -> Result<Array> {
        Tuning { keys: *self, step: 1 }.baseband(rf, cx)
    }
}

impl Tuning {
    /// The mixer for records of `len` samples.
    pub fn mixer(&self, len: usize) -> Result<Mixer> {
        let Demodulate { fs, fc, t0, .. } = self.keys;
        let cutoff = self.keys.cutoff()?;
        ensure!(len > PAD, "rf has {len} samples per record; expected at least {}", PAD + 1);
        let turn = |n| c64::from_polar(2.0, -TAU * fc * (t0 + n as f64 / fs));
        Ok(Mixer {
            carrier: (0..len).map(turn).collect(),
            sections: band::butterworth(cutoff),
            step: self.step,
            is_single: SINGLE_CUTOFFS.contains(&cutoff),
        })
    }

    pub(crate) fn baseband(&self, rf: Array, cx: &Context) -> Result<Array> {
        let [frames, a, b, len] = Demodulate::output_shape(rf.shape(), rf.dtype())?;
        if rf.dtype().is_complex() {
            return rf.cast(DType::C32, cx)?.reshape(&[frames, a, b, len]);
        }
        // An empty array may claim any length.
        let mixer = self.mixer(if rf.is_empty() { len.min(PAD + 1) } else { len })?;
        let mut out = Array::blank(DType::C32, &[frames, a, b, len.div_ceil(self.step)])?;
        let rf = Records::readable(rf, cx)?;
        match mixer.is_single {
            true => Filter::<f32>::new(&mixer).all(&rf, out.make_mut()?, cx),
            false => Filter::<f64>::new(&mixer).all(&rf, out.make_mut()?, cx),
        }
        Ok(out)
    }
}

fn separability(cut: &Cut) -> Separability {
    match (cut.rank(), cut.axis) {
        (3, 0 | 1) => cut.moves_axis(cut.axis + 1, 1),
        (4, 0..=2) => cut.keeps_axis(),
        _ => Separability::NeedsWhole,
    }
}

impl Map for Demodulate {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        require_positive("fs", self.fs).and(require_positive("fc", self.fc))
    }

    fn separability(&self, cut: &Cut) -> Separability {
        separability(cut)
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        input.map_host(|rf| self.baseband(rf, cx))
    }
}
