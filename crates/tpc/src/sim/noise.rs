//! Electronics noise.

use std::collections::BTreeMap;
use std::f64::consts::PI;
use std::path::PathBuf;

use rand::RngExt;
use rand_distr::StandardNormal;
use wcflow_array::fft::{Form, Framing, check_length, filter_lines};
use wcflow_core::prelude::*;

use super::{Purpose, random};
use crate::frame::{Block, Frame, Groups, group_numbers};
use crate::geometry::Anode;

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
    #[serde(rename = "const")]
    white: f64,
}

/// By ascending length.
pub(super) struct NoiseSpectra(Vec<NoiseSpectrum>);

/// The two neighbours of `x` among ascending `keys`, and the weight of the second.
fn bracket(keys: &[f64], x: f64) -> (usize, usize, f64) {
    let above = keys.partition_point(|&key| key < x);
    if above == 0 || above == keys.len() {
        return (above.min(keys.len() - 1), above.min(keys.len() - 1), 0.0);
    }
    (above - 1, above, (x - keys[above - 1]) / (keys[above] - keys[above - 1]))
}

impl NoiseSpectrum {
    fn amplitude(&self, frequency: f64) -> f64 {
        let (low, high, weight) = bracket(&self.freqs, frequency);
        self.amps[low] + weight * (self.amps[high] - self.amps[low])
    }
}

impl NoiseSpectra {
    /// The gains that turn white noise of variance 1 into a conductor's, for bins 0 to `len/2`.
    fn gains(&self, plane: usize, length: f64, len: usize, tick: f64) -> Result<Vec<f64>> {
        let spectra: Vec<_> = self.0.iter().filter(|spectrum| spectrum.plane == plane).collect();
        ensure!(!spectra.is_empty(), "there is no noise spectrum for plane {plane}");
        let (low, high, weight) =
            bracket(&spectra.iter().map(|s| s.wirelen).collect::<Vec<_>>(), length);
        let blend = |of: &dyn Fn(&NoiseSpectrum) -> f64| {
            of(spectra[low]) * (1.0 - weight) + of(spectra[high]) * weight
        };
        let white = blend(&|s| s.white);
        let scale = (4.0 / (PI * spectra[low].nsamples)).sqrt();
        let gain = |bin: usize| {
            blend(&|s| s.amplitude(bin as f64 / (len as f64 * tick))).hypot(white) * scale
        };
        Ok((0..=len / 2).map(gain).collect())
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
        let path = crate::find_data(&self.filename, cx)?;
        let mut spectra: Vec<NoiseSpectrum> = crate::cache::read_json(&path, "noise", cx)?;
        for (index, NoiseSpectrum { freqs, amps, nsamples, .. }) in spectra.iter().enumerate() {
            let sound = !freqs.is_empty()
                && freqs.len() == amps.len()
                && freqs.is_sorted()
                && *nsamples > 0.0;
            ensure!(
                sound,
                "{path:?}: spectrum {index} needs ascending freqs, as many amps, and nsamples above 0"
            );
        }
        spectra.sort_by(|a, b| a.wirelen.total_cmp(&b.wirelen));
        Ok(NoiseSpectra(spectra))
    }
}

/// Adds noise to every trace of a frame of voltages.
#[derive(Deserialize, JsonSchema)]
pub(super) struct WireNoise {
    /// Gives each channel's plane and length.
    anode: Ref<Anode>,
    /// The spectra.
    spectra: Ref<NoiseSpectra>,
    /// The same seed gives the same noise.
    #[serde(default)]
    seed: u64,
    /// Groups of channels that also share some noise: each entry is a list of channels, or
    /// `{first, count, size}`.
    #[serde(default)]
    groups: Vec<Groups>,
    /// The amplitude of that shared noise over a channel's own; its spectrum is the same.
    #[serde(default)]
    coherent: f32,
}

impl WireNoise {
    fn add(&self, block: &mut Block, ident: i32, tick: f64, cx: &Context) -> Result<()> {
        let len = block.samples.shape()[1];
        let spectra = cx.get(&self.spectra)?;
        check_length(len)?;
        let conductors = cx.get(&self.anode)?.conductors_of(&block.channels)?;
        let group_of = group_numbers(&self.groups, &block.channels);
        let traces = block.samples.make_mut::<f32>()?.chunks_exact_mut(len).zip(&block.channels);
        // Conductors of one plane and, to 10 mm, one length share a spectrum.
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (trace, conductor) in traces.zip(conductors) {
            groups
                .entry((conductor.plane, (conductor.length / 10.0) as u64))
                .or_default()
                .push(trace);
        }
        for ((plane, length), traces) in groups {
            let gains = spectra.gains(plane, length as f64 * 10.0, len, tick)?;
            let mut white = Array::blank(DType::F32, &[traces.len(), len])?;
            cx.for_each(
                white.make_mut::<f32>()?.chunks_exact_mut(len).zip(&traces),
                |(row, (_, channel))| {
                    let mut rng = random(Purpose::Noise, self.seed, ident, **channel as u64);
                    row.fill_with(|| rng.sample(StandardNormal));
                    if let Some(&group) = group_of.get(channel).filter(|_| self.coherent != 0.0) {
                        let mut rng =
                            random(Purpose::CoherentNoise, self.seed, ident, group as u64);
                        row.iter_mut().for_each(|x| {
                            *x += self.coherent * rng.sample::<f32, _>(StandardNormal)
                        });
                    }
                },
            );
            let noise = filter_lines(
                &white,
                Form::Samples,
                Framing::plain(len, len, len),
                [&[1.0], &gains],
                cx,
            )?;
            cx.for_each(
                traces.into_iter().zip(noise.as_slice::<f32>()?.chunks_exact(len)),
                |((trace, _), noise)| {
                    trace.iter_mut().zip(noise).for_each(|(y, x)| *y += x);
                },
            );
        }
        Ok(())
    }
}

impl Map for WireNoise {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        for block in frame.blocks.iter_mut().filter(|block| !block.samples.is_empty()) {
            self.add(block, frame.ident, frame.tick, cx)?;
        }
        Ok(frame)
    }
}
