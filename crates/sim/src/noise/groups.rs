//! Noise by groups of channels.

use std::collections::HashMap;

use serde::Serialize;
use wcflow_array::fft::check_length;
use wcflow_core::prelude::*;
use wcflow_signal::{require_positive, usual};

use super::{FileOrList, NoiseModel, check_spectrum, interpolate};

#[derive(Serialize, Deserialize)]
struct Group {
    #[serde(alias = "groupID")]
    group: Option<i64>,
    channels: Vec<i32>,
}

#[derive(Serialize, Deserialize)]
struct GroupSpectrum {
    #[serde(alias = "groupID")]
    group: Option<i64>,
    nsamples: f64,
    period: f64,
    freqs: Vec<f64>,
    amps: Vec<f64>,
}

impl GroupSpectrum {
    /// The mean magnitudes of a DFT of `len` samples that are `tick` apart.
    fn resampled(&self, len: usize, tick: f64, scale: f64) -> Vec<f32> {
        let nyquist = 0.5 / self.period;
        // As in Wire-Cell, which compares in float32.
        let count = self.freqs.partition_point(|&own| f64::from(own as f32) <= nyquist).max(1);
        let power =
            |frequency: f64| interpolate(&self.freqs[..count], &self.amps, frequency).powi(2);
        let folds = (nyquist * tick).ceil() as i32;
        let magnitude = |bin: usize| {
            let aliases = (-folds..=folds)
                .map(|fold| ((bin as f64 / len as f64 + f64::from(fold)) / tick).abs());
            let is_own =
                |frequency: &f64| *frequency < nyquist || 2 * bin == len && *frequency == nyquist;
            let total: f64 = aliases.filter(is_own).map(power).sum();
            // The Nyquist bin is its own alias.
            let total = if 2 * bin == len { total / 2.0 } else { total };
            (scale * (total * len as f64 / self.nsamples * self.period / tick).sqrt()) as f32
        };
        (0..=len / 2).map(magnitude).collect()
    }
}

/// Gives each group of channels a spectrum. Other channels get no noise.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GroupNoiseModel {
    /// A file or a list of `{group, nsamples, period, freqs, amps}`; `group` is by default the place.
    spectra: FileOrList,
    /// A file or a list of `{group, channels}`.
    groups: FileOrList,
    /// A factor on the amplitudes; by default 1.
    scale: Option<f64>,
    /// The most ticks of a trace that gets noise.
    #[serde(default = "nsamples")]
    nsamples: usize,
    /// The sample period.
    #[serde(default = "crate::readout::tick")]
    #[schemars(extend("x-usual" = usual::tick()))]
    tick: f64,
}

fn nsamples() -> usize {
    1024
}

impl Component for GroupNoiseModel {
    type Loaded = NoiseModel;

    fn check(&self) -> Result<()> {
        require_positive("tick", self.tick)?;
        require_positive("nsamples", self.nsamples as f64)?;
        check_length(self.nsamples).context("key \"nsamples\"")
    }

    fn load(&self, cx: &Context) -> Result<NoiseModel> {
        let given: Vec<GroupSpectrum> =
            self.spectra.read("group-spectra", cx).context("key \"spectra\"")?;
        let groups: Vec<Group> = self.groups.read("groups", cx).context("key \"groups\"")?;
        let mut places = HashMap::new();
        for (index, own) in given.iter().enumerate() {
            check_spectrum(index, &own.freqs, &own.amps, own.nsamples)?;
            let ratio = own.period / self.tick;
            ensure!(
                (0.01..100.0).contains(&ratio),
                "spectrum {index} has the period {}, far from the tick",
                own.period
            );
            places.insert(own.group.unwrap_or(index as i64), index);
        }
        let mut spectrum_of = HashMap::new();
        for (Group { group, channels }, index) in groups.iter().zip(0..) {
            if let Some(&place) = places.get(&group.unwrap_or(index)) {
                spectrum_of.extend(channels.iter().map(|&channel| (channel, place)));
            }
        }
        let spectra = cx.collect(&given, |own| {
            own.resampled(self.nsamples, self.tick, self.scale.unwrap_or(1.0))
        });
        Ok(NoiseModel { len: self.nsamples, spectra, spectrum_of, is_by_group: true })
    }
}
