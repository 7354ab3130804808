//! From beamformed frames to a picture.

use wcflow_core::c32;
use wcflow_core::prelude::*;

use crate::checks::require_positive;

/// What is shown.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Each frame's magnitude, in dB below the peak of all frames.
    Bmode,
    /// The mean over frames of the squared magnitude.
    Power,
}

/// Makes a float32 B-mode or power Doppler image of complex frames along the first axis.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Envelope {
    /// `bmode` or `power`.
    pub mode: Mode,
    /// How far below the peak B-mode is cut off, in dB.
    pub dynamic_range: f64,
}

impl Default for Envelope {
    fn default() -> Self {
        Self { mode: Mode::Bmode, dynamic_range: 40.0 }
    }
}

/// In float64, where the square of no float32 overflows.
#[inline(always)]
fn power(z: c32) -> f64 {
    f64::from(z.re).powi(2) + f64::from(z.im).powi(2)
}

impl Envelope {
    /// The frames of an input of this shape.
    #[doc(hidden)]
    pub fn frames(shape: &[usize]) -> Result<usize> {
        shape.first().copied().context("the input has no frame axis")
    }

    /// The image.
    pub fn image(&self, iq: Array, cx: &Context) -> Result<Array> {
        let iq = iq.cast(DType::C32, cx)?;
        let values = iq.as_slice::<c32>()?;
        let floor = -self.dynamic_range as f32;
        let frames = Self::frames(iq.shape())?;
        if let Mode::Power = self.mode {
            let mut out = Array::blank(DType::F32, &iq.shape()[1..])?;
            let pixels = out.len();
            cx.for_chunks(out.make_mut::<f32>()?, 1, |first, out| {
                let mut sums = vec![0.0; out.len()];
                for frame in values.chunks(pixels) {
                    sums.iter_mut().zip(&frame[first..]).for_each(|(sum, &z)| *sum += power(z));
                }
                out.iter_mut().zip(sums).for_each(|(y, sum)| *y = (sum / frames as f64) as f32);
            });
            return Ok(out);
        }
        let greatest = |piece: &[c32]| piece.iter().map(|&z| power(z)).fold(0.0, f64::max);
        let peak = cx.collect(values.chunks(1 << 15), greatest).into_iter().fold(0.0, f64::max);
        let peak = peak.max(f64::MIN_POSITIVE);
        iq.map(cx, |z: c32| {
            let level = 10.0 * ((power(z) / peak) as f32).log10();
            if level < floor { floor } else { level }
        })
    }
}

impl Map for Envelope {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        require_positive("dynamic_range", self.dynamic_range)
    }

    fn separability(&self, cut: &Cut) -> Separability {
        match self.mode {
            Mode::Power if cut.axis > 0 => cut.moves_axis(cut.axis - 1, 1),
            _ => Separability::NeedsWhole,
        }
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        input.map_host(|iq| self.image(iq, cx))
    }
}
