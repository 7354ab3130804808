//! Colour Doppler.

use std::f64::consts::PI;

use wcflow_core::prelude::*;
use wcflow_core::{c32, c64, vectorized};

use crate::envelope::Envelope;
use crate::tags;

/// The velocity towards the probe, in m/s, from the turn of the phase between complex frames along
/// the first axis. It is float32. A key that is left out is taken from the input's metadata.
#[derive(Deserialize, JsonSchema)]
pub struct ColourDoppler {
    /// The carrier frequency, in Hz.
    fc: Option<f64>,
    /// The speed of sound, in m/s.
    sound_speed: Option<f64>,
    /// Frames a second.
    frame_rate: Option<f64>,
}

impl ColourDoppler {
    /// Checks the input, and gives the velocity of one radian a frame.
    #[doc(hidden)]
    pub fn scale(&self, iq: &Tensor) -> Result<f64> {
        let frames = Envelope::frames(iq.shape())?;
        ensure!(frames > 1, "the input has {frames} frames; expected 2 or more");
        let fc = tags::key_or_tag(self.fc, iq, tags::FC)?;
        let sound_speed = tags::key_or_tag(self.sound_speed, iq, tags::SOUND_SPEED)?;
        let frame_rate = tags::key_or_tag(self.frame_rate, iq, tags::FRAME_RATE)?;
        Ok(sound_speed * frame_rate / (4.0 * PI * fc))
    }
}

impl Map for ColourDoppler {
    type In = Tensor;
    type Out = Tensor;

    fn separability(&self, cut: &Cut) -> Separability {
        if cut.axis > 0 { cut.moves_axis(cut.axis - 1, 1) } else { Separability::NeedsWhole }
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let scale = self.scale(&input)?;
        input.map_host(|iq| {
            let iq = iq.cast(DType::C32, cx)?;
            let values = iq.as_slice::<c32>()?;
            let mut out = Array::blank(DType::F32, &iq.shape()[1..])?;
            let pixels = out.len();
            let wide = |z: &c32| c64::new(z.re.into(), z.im.into());
            cx.for_chunks(out.make_mut::<f32>()?, 1, |first, out| {
                let mut sums = vec![c64::default(); out.len()];
                for (early, late) in values.chunks(pixels).zip(values.chunks(pixels).skip(1)) {
                    let terms = sums.iter_mut().zip(early[first..].iter().zip(&late[first..]));
                    vectorized(
                        #[inline(always)]
                        || {
                            terms.for_each(|(sum, (early, late))| {
                                *sum += wide(early).conj() * wide(late)
                            })
                        },
                    );
                }
                out.iter_mut().zip(sums).for_each(|(y, sum)| *y = (scale * sum.arg()) as f32);
            });
            Ok(out)
        })
    }
}
