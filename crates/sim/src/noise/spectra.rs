//! Noise by a channel's plane and length.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use wcflow_array::fft::{check_length, spectrum_of};
use wcflow_core::OptionalRef;
use wcflow_core::prelude::*;
use wcflow_signal::geometry::{Anode, unnamed_anode};
use wcflow_signal::response::ColdElecResponse;
use wcflow_signal::{require_positive, usual};

use super::{FileOrList, NoiseModel, bracket, check_spectrum, interpolate};
use crate::best_length;

/// The noise of one plane's wires of one length, as in Wire-Cell's noise files.
#[derive(serde::Serialize, Deserialize)]
pub(super) struct NoiseSpectrum {
    plane: usize,
    wirelen: f64,
    nsamples: f64,
    /// Ascending.
    freqs: Vec<f64>,
    /// The mean magnitude of an unnormalised DFT of `nsamples` ticks.
    amps: Vec<f64>,
    /// White noise, in the same measure.
    #[serde(default, rename = "const")]
    white: f64,
    /// The electronics that it was measured with, or 0.
    #[serde(default)]
    gain: f64,
    #[serde(default)]
    shaping: f64,
}

/// A channel lies between the first of its plane that is at least as long, and the one before.
pub(super) struct NoiseSpectra(Vec<NoiseSpectrum>);

/// What a [`NoiseModel`] is made for.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sampling {
    pub len: usize,
    pub tick: f64,
    /// A channel's length is rounded down to a multiple of this.
    pub length_step: f64,
}

/// What sets a channel's spectrum.
#[derive(Clone, Copy)]
struct Kind {
    plane: usize,
    length: f64,
    amplifier: Option<Amplifier>,
}

impl Sampling {
    /// By bin, how much more of the noise this amplifier passes than the one it was measured with.
    fn ratios(self, own: Amplifier, measured: &NoiseSpectrum) -> Vec<f64> {
        let differs = |own: f64, usual: f64| usual > 0.0 && (own - usual).abs() > 0.01 * own;
        let gain = if differs(own.gain, measured.gain) { own.gain / measured.gain } else { 1.0 };
        if !differs(own.shaping, measured.shaping) {
            return vec![gain; self.len];
        }
        let [new, old] = [own.shaping, measured.shaping].map(|shaping| {
            let electronics = ColdElecResponse::with_shaping(shaping);
            spectrum_of((0..self.len).map(|j| electronics.at(j as f64 * self.tick)), self.len)
        });
        new.iter()
            .zip(old)
            .map(|(new, old)| gain * new.norm() / old.norm().max(f64::MIN_POSITIVE))
            .collect()
    }
}

impl NoiseSpectra {
    fn read(source: &FileOrList, cx: &Context) -> Result<Self> {
        let spectra: Vec<NoiseSpectrum> = source.read("noise-spectra", cx)?;
        for (index, NoiseSpectrum { freqs, amps, nsamples, .. }) in spectra.iter().enumerate() {
            check_spectrum(index, freqs, amps, *nsamples)?;
        }
        Ok(Self(spectra))
    }

    /// `amplitudes` has those of each entry at the bins.
    fn spectrum(
        &self,
        kind: Kind,
        amplitudes: &[OnceLock<Vec<f64>>],
        sampling: Sampling,
    ) -> Result<Vec<f32>> {
        let Sampling { len, tick, .. } = sampling;
        let Kind { plane, length, amplifier } = kind;
        let entries: Vec<_> =
            self.0.iter().zip(amplitudes).filter(|(own, _)| own.plane == plane).collect();
        ensure!(!entries.is_empty(), "there is no noise spectrum for plane {plane}");
        let (low, high, weight) =
            bracket(&Vec::from_iter(entries.iter().map(|(own, _)| own.wirelen)), length);
        let [shorter, longer] = [entries[low], entries[high]].map(|(own, amplitudes)| {
            let at =
                |bin: usize| interpolate(&own.freqs, &own.amps, bin as f64 / (len as f64 * tick));
            amplitudes.get_or_init(|| (0..=len / 2).map(at).collect())
        });
        let blend = |a: f64, b: f64| a + weight * (b - a);
        let white = blend(entries[low].0.white, entries[high].0.white);
        let scale = len as f64 / entries[low].0.nsamples;
        let ratios =
            amplifier.map_or_else(|| vec![1.0; len], |own| sampling.ratios(own, entries[0].0));
        let bins = shorter.iter().zip(longer).zip(ratios);
        Ok(bins
            .map(|((&a, &b), ratio)| {
                (((blend(a, b) * ratio).powi(2) + white * white) * scale).sqrt() as f32
            })
            .collect())
    }

    /// For all channels of an anode. Those of one kind share a spectrum.
    pub fn model(
        &self,
        anode: &Anode,
        sampling: Sampling,
        status: Option<&StaticChannelStatus>,
        cx: &Context,
    ) -> Result<NoiseModel> {
        check_length(sampling.len)?;
        let amplifiers = status.map(StaticChannelStatus::amplifiers);
        let mut kinds = Vec::new();
        let mut places = HashMap::new();
        let mut spectrum_of = HashMap::new();
        for (channel, conductor) in anode.conductors() {
            let length = (conductor.length / sampling.length_step).floor() * sampling.length_step;
            let amplifier = amplifiers.as_ref().map(|of_channel| of_channel(channel));
            let bits = amplifier.map(|own| [own.gain, own.shaping].map(f64::to_bits));
            let place =
                *places.entry((conductor.plane, length.to_bits(), bits)).or_insert_with(|| {
                    kinds.push(Kind { plane: conductor.plane, length, amplifier });
                    kinds.len() - 1
                });
            spectrum_of.insert(channel, place);
        }
        let amplitudes = vec![OnceLock::new(); self.0.len()];
        let spectra = cx.collect(kinds, |kind| self.spectrum(kind, &amplitudes, sampling));
        let spectra = spectra.into_iter().collect::<Result<_>>()?;
        Ok(NoiseModel { len: sampling.len, spectra, spectrum_of, is_by_group: false })
    }
}

/// Noise of about ProtoDUNE-HD's level, shaped by a low-pass like the electronics'.
#[derive(Deserialize, JsonSchema)]
pub(super) struct AnalyticNoise {}

impl Component for AnalyticNoise {
    type Loaded = NoiseSpectra;

    fn load(&self, _: &Context) -> Result<NoiseSpectra> {
        let freqs: Vec<_> = (0..=200).map(|step| step as f64 * 5e-6).collect();
        let spectrum = |(plane, peak): (usize, f64)| {
            let amplitude = |&f: &f64| peak * (f / (f + 1e-5)) * (-0.5 * (f / 2e-4).powi(2)).exp();
            let amps = freqs.iter().map(amplitude).collect();
            NoiseSpectrum {
                plane,
                wirelen: 0.0,
                nsamples: 6000.0,
                freqs: freqs.clone(),
                amps,
                white: 1.3e-8,
                gain: 0.0,
                shaping: 0.0,
            }
        };
        Ok(NoiseSpectra(
            [2.25e-7, 2.25e-7, 1.75e-7].into_iter().enumerate().map(spectrum).collect(),
        ))
    }
}

/// Noise spectra from a Wire-Cell noise file.
#[derive(Deserialize, JsonSchema)]
pub(super) struct NoiseFile {
    /// The file, found on the search path.
    filename: PathBuf,
}

impl Component for NoiseFile {
    type Loaded = NoiseSpectra;

    fn load(&self, cx: &Context) -> Result<NoiseSpectra> {
        let mut spectra = NoiseSpectra::read(&FileOrList::File(self.filename.clone()), cx)?;
        spectra.0.sort_by(|a, b| a.wirelen.total_cmp(&b.wirelen));
        Ok(spectra)
    }
}

#[derive(Clone, Copy)]
struct Amplifier {
    gain: f64,
    shaping: f64,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Deviant {
    /// The channel.
    chid: i32,
    /// Its gain, if that is not the nominal one.
    gain: Option<f64>,
    /// Likewise its shaping time.
    shaping: Option<f64>,
}

/// The gain and the shaping time of each channel, for EmpiricalNoiseModel.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct StaticChannelStatus {
    /// The gain of most channels; the default is 14 mV/fC.
    #[schemars(extend("x-usual" = usual::gain()))]
    nominal_gain: f64,
    /// Their shaping time.
    #[schemars(extend("x-usual" = usual::shaping()))]
    nominal_shaping: f64,
    /// The other channels.
    deviants: Vec<Deviant>,
}

impl Default for StaticChannelStatus {
    fn default() -> Self {
        Self { nominal_gain: 2.243_047_081_8e-12, nominal_shaping: 2000.0, deviants: Vec::new() }
    }
}

impl StaticChannelStatus {
    fn amplifiers(&self) -> impl Fn(i32) -> Amplifier {
        let deviants: HashMap<_, _> = self.deviants.iter().map(|own| (own.chid, own)).collect();
        move |channel| Amplifier {
            gain: deviants.get(&channel).and_then(|own| own.gain).unwrap_or(self.nominal_gain),
            shaping: deviants
                .get(&channel)
                .and_then(|own| own.shaping)
                .unwrap_or(self.nominal_shaping),
        }
    }
}

impl Component for StaticChannelStatus {
    type Loaded = Self;

    fn check(&self) -> Result<()> {
        require_positive("nominal_shaping", self.nominal_shaping)?;
        self.deviants
            .iter()
            .filter_map(|own| own.shaping)
            .try_for_each(|own| require_positive("deviants[].shaping", own))
    }

    fn load(&self, _: &Context) -> Result<Self> {
        Ok(self.clone())
    }
}

/// Gives each channel of an anode the measured noise of its plane and length.
///
/// As in Wire-Cell, a plane's spectra are taken to ascend in length.
#[derive(Deserialize, JsonSchema)]
pub(super) struct EmpiricalNoiseModel {
    /// A noise file, found on the search path, or its list.
    spectra_file: FileOrList,
    /// Whose channels they are.
    #[serde(default = "unnamed_anode")]
    anode: Ref<Anode>,
    /// The most ticks of a trace that gets noise; it is rounded up to one of Wire-Cell's lengths.
    #[serde(default = "nsamples")]
    nsamples: usize,
    /// The sample period.
    #[serde(default = "crate::readout::tick")]
    #[schemars(extend("x-usual" = usual::tick()))]
    period: f64,
    /// A channel's length is rounded down to a multiple of this.
    #[serde(default = "length_step")]
    wire_length_scale: f64,
    /// A StaticChannelStatus, by whose gains and shaping times the noise is scaled, or `""`.
    #[serde(default = "unnamed_status")]
    chanstat: OptionalRef<StaticChannelStatus>,
}

fn nsamples() -> usize {
    10_000
}

pub(super) fn length_step() -> f64 {
    10.0
}

fn unnamed_status() -> OptionalRef<StaticChannelStatus> {
    OptionalRef::to("StaticChannelStatus")
}

impl Component for EmpiricalNoiseModel {
    type Loaded = NoiseModel;

    fn check(&self) -> Result<()> {
        require_positive("period", self.period)?;
        require_positive("wire_length_scale", self.wire_length_scale)
    }

    fn load(&self, cx: &Context) -> Result<NoiseModel> {
        let sampling = Sampling {
            len: best_length(self.nsamples),
            tick: self.period,
            length_step: self.wire_length_scale,
        };
        let status = cx.get_if_named(&self.chanstat)?;
        NoiseSpectra::read(&self.spectra_file, cx)?.model(
            &*cx.get(&self.anode)?,
            sampling,
            status.as_deref(),
            cx,
        )
    }
}
