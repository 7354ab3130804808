//! The node that graphs name.

use serde::Serialize;
use wcflow_core::Fusion;
use wcflow_core::prelude::*;
use wcflow_io::NotFinite;

use super::{Decimation, Demodulate};
use crate::checks::require_positive;
use crate::tags;

/// The form in which DAS takes real samples, and demodulates them as it reorders them.
pub(crate) const RADIO_FREQUENCIES: &str = "real samples, which DAS demodulates";
/// The metadata of that form, which hold a [`Tuning`].
pub(crate) const DEFERRED: &str = "demodulation";

/// What is done to one input.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Tuning {
    pub(super) keys: Demodulate,
    /// The distance between the samples that are kept.
    pub step: usize,
}

/// Mixes real channel data down by the carrier and low-passes them, with no phase shift.
///
/// The output is complex64 and always has a frame axis. Complex data pass unchanged. Without `fs`,
/// keys that are left out are taken from the input's metadata.
#[derive(Deserialize, JsonSchema)]
pub struct DemodulateNode {
    /// The sampling rate, in Hz.
    fs: Option<f64>,
    /// The carrier frequency, in Hz.
    fc: Option<f64>,
    /// The time of sample 0, in seconds. Without `fs`, it is added to the metadata's.
    #[serde(default)]
    t0: f64,
    /// The width of the band that is kept, in per cent of `fc`.
    bandwidth: Option<f64>,
    /// Keeps one sample in so many, by default 1. `auto` leaves four in a period of the cutoff.
    decimate: Option<Decimation>,
    /// Whether a sample that is NaN or infinite is an error.
    #[serde(default)]
    pub finite: bool,
    #[serde(skip)]
    is_fused: bool,
}

impl DemodulateNode {
    /// The settings for an input.
    pub fn tuning(&self, rf: &Tensor) -> Result<Tuning> {
        let tag = |name| tags::number(rf, name).filter(|_| self.fs.is_none());
        let keys = Demodulate {
            fs: tags::key_or_tag(self.fs, rf, tags::FS)?,
            fc: tags::key_or_tag(self.fc, rf, tags::FC)?,
            t0: self.t0 + tag(tags::T0).unwrap_or(0.0),
            bandwidth: self.bandwidth.or(tag(tags::BANDWIDTH)),
        };
        let tagged = tag(tags::DECIMATE).map(|step| Decimation::Step((step as usize).max(1)));
        let step = match rf.dtype().is_complex() {
            true => 1,
            false => self.decimate.or(tagged).unwrap_or_default().step(keys.cutoff()?)?,
        };
        Ok(Tuning { keys, step })
    }

    /// Refuses NaN and infinity. `rf` is where the samples are from.
    pub fn require_finite(samples: &Array, rf: &Tensor, cx: &Context) -> Result<()> {
        let Some(NotFinite { mut index, value }) = NotFinite::find(samples, cx) else {
            return Ok(());
        };
        if let Some(place) = rf.place {
            index[place.axis] += place.start;
        }
        bail!("the sample rf{index:?} is {value}; if it was lost, replace it by 0")
    }
}

impl Tuning {
    /// Puts the output's rate in its metadata.
    pub fn label(&self, mut iq: Tensor) -> Tensor {
        if self.step > 1 {
            iq.metadata.insert(tags::FS.into(), (self.keys.fs / self.step as f64).into());
            iq.metadata.remove(tags::DECIMATE);
        }
        iq
    }
}

impl Map for DemodulateNode {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        ensure!(self.fs.is_none() || self.fc.is_some(), "key \"fc\" is required");
        require_positive("fs", self.fs.unwrap_or(1.0))
            .and(require_positive("fc", self.fc.unwrap_or(1.0)))
    }

    fn fusion(&self) -> Option<Fusion> {
        Some(Fusion::Gives(RADIO_FREQUENCIES))
    }

    fn fuse(&mut self) {
        self.is_fused = true;
    }

    fn separability(&self, cut: &Cut) -> Separability {
        super::separability(cut)
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let shape = Demodulate::output_shape(input.shape(), input.dtype())?;
        let tuning = self.tuning(&input)?;
        if self.finite {
            Self::require_finite(input.host()?, &input, cx)?;
        }
        let is_real = !input.dtype().is_complex() && input.size() > 0;
        if !(self.is_fused && is_real && tuning.mixer(shape[3])?.is_single) {
            return Ok(tuning.label(input.map_host(|rf| tuning.baseband(rf, cx))?));
        }
        let mut deferred = input.map_host(|rf| rf.reshape(&shape))?;
        deferred.metadata.insert(DEFERRED.into(), serde_json::to_value(tuning)?);
        Ok(tuning.label(deferred))
    }
}
