//! PDHDCoherentNoiseSub.

use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;
use wcflow_array::fft::{ColumnFft, spectrum_of};
use wcflow_core::prelude::*;
use wcflow_core::{NameRef, c32, c64};

use super::database::{NoiseDatabase, Settings, Values, unnamed_database};
use super::statistics::{Moments, bridge, quantiles, runs, with_sides};
use super::{Flagged, GroupFilter, Line, OnGroups};
use crate::response::{HfFilter, LfFilter};

/// A smaller sample has been zeroed, and stays so.
const ZERO: f32 = 0.001;

/// Subtracts the median wave of a group of channels, except where that holds signal.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Keys {
    /// Gives the settings, which are those of a group's lowest channel.
    #[serde(default = "unnamed_database")]
    noisedb: Ref<NoiseDatabase>,
    /// By plane, the name of the HfFilter through which signal is looked for.
    time_filters: Vec<NameRef<HfFilter>>,
    /// The name of the LfFilter for the common wave.
    lf_tighter_filter: NameRef<LfFilter>,
    /// The name of the LfFilter for each channel.
    lf_loose_filter: NameRef<LfFilter>,
    /// Must be 0.
    #[serde(default)]
    rms_threshold: f64,
    /// Not used: the database has it.
    #[serde(rename = "anode")]
    _anode: Option<String>,
    /// Not used.
    #[serde(rename = "debug_dump_path")]
    _debug_dump_path: Option<Value>,
    /// Not used.
    #[serde(rename = "debug_dump_groups")]
    _debug_dump_groups: Option<Value>,
}

impl Component for Keys {
    type Loaded = OnGroups;

    fn check(&self) -> Result<()> {
        let threshold = self.rms_threshold;
        ensure!(threshold == 0.0, "key \"rms_threshold\" is {threshold}; only 0 is implemented");
        Ok(())
    }

    fn load(&self, cx: &Context) -> Result<OnGroups> {
        Ok(OnGroups(Box::new(Coherent {
            database: cx.get(&self.noisedb)?,
            time_filters: self.time_filters.iter().map(|own| cx.get(own)).collect::<Result<_>>()?,
            tighter: cx.get(&self.lf_tighter_filter)?,
            loose: cx.get(&self.lf_loose_filter)?,
        })))
    }
}

struct Coherent {
    database: Arc<NoiseDatabase>,
    time_filters: Vec<Arc<HfFilter>>,
    tighter: Arc<LfFilter>,
    loose: Arc<LfFilter>,
}

/// A group's two deconvolutions.
struct Deconvolution {
    fft: ColumnFft,
    tighter: Vec<c32>,
    loose: Vec<c32>,
}

impl Coherent {
    fn deconvolution(&self, settings: &Settings, len: usize) -> Result<Option<Deconvolution>> {
        let roll = settings.values.response_offset.trunc();
        let Some(response) = settings.response.as_ref().filter(|_| roll != 0.0) else {
            return Ok(None);
        };
        let plane = settings.plane;
        let filter = self.time_filters.get(plane);
        let lowpass = filter
            .with_context(|| format!("key \"time_filters\" has none for plane {plane}"))?
            .gains(len);
        let response = spectrum_of(response.iter().copied(), len);
        let gains = |highpass: &LfFilter| {
            let gain = |(bin, (filter, response)): (usize, (f64, &c64))| {
                let gain =
                    c64::from_polar(filter, -TAU * roll * bin as f64 / len as f64) / response;
                if gain.is_finite() { c32::new(gain.re as f32, gain.im as f32) } else { c32::ZERO }
            };
            highpass.after(&lowpass).into_iter().zip(&response).enumerate().map(gain).collect()
        };
        Ok(Some(Deconvolution {
            fft: ColumnFft::new(len)?,
            tighter: gains(&self.tighter),
            loose: gains(&self.loose),
        }))
    }
}

fn mean_of_nonzero(values: impl Iterator<Item = f64>) -> f64 {
    let values: Vec<_> = values.filter(|&x| x != 0.0).collect();
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

fn common_wave(lines: &[Line]) -> Vec<f32> {
    let limit =
        5.0 * mean_of_nonzero(lines.iter().map(|line| Moments::of(line.samples).deviation)) as f32;
    let mut column = Vec::new();
    let median = |tick: usize| {
        column.clear();
        column.extend(
            lines
                .iter()
                .map(|line| line.samples[tick])
                .filter(|x| ZERO < x.abs() && x.abs() < limit),
        );
        quantiles(&mut column, [0.5])[0]
    };
    (0..lines[0].samples.len()).map(median).collect()
}

/// Where the common wave holds signal.
fn regions(
    wave: &[f32],
    values: &Values,
    deconvolution: Option<&Deconvolution>,
) -> Vec<Range<usize>> {
    let Moments { mean, deviation } = Moments::clipped(wave);
    let limit =
        (values.protection_factor * deviation).max(values.adc_limit).min(values.min_adc_limit);
    let mut marks: Vec<_> = wave.iter().map(|&x| (f64::from(x) - mean).abs() > limit).collect();
    if let Some(Deconvolution { fft, tighter, .. }) = deconvolution {
        let mut charge = wave.to_vec();
        fft.filter(&mut [&mut charge], tighter);
        let Moments { mean, deviation } = Moments::clipped(&charge);
        let limit = (values.protection_factor * deviation).max(values.decon_limit);
        marks.iter_mut().zip(charge).for_each(|(mark, x)| *mark |= f64::from(x) - mean > limit);
    }
    for run in runs(&marks) {
        let start = run.start.saturating_sub(values.pad_window_front as usize);
        let end = run.end.saturating_add(values.pad_window_back as usize).min(wave.len());
        marks[start..end].fill(true);
    }
    runs(&marks)
}

/// How much of the wave a channel has, beside its signals.
fn share(samples: &[f32], wave: &[f32]) -> f64 {
    let limit = 4.0 * Moments::clipped(samples).deviation as f32;
    let mut overlap = 0.0;
    let mut norm = 0.0;
    for (&x, &m) in samples.iter().zip(wave).filter(|(x, _)| x.abs() < limit) {
        overlap += f64::from(x * m);
        norm += f64::from(m * m);
    }
    if norm == 0.0 { 0.0 } else { overlap / norm }
}

impl Deconvolution {
    /// For each line, those of the regions in which it has a signal of its own.
    fn signals(
        &self,
        lines: &[Line],
        regions: &[Range<usize>],
        values: &Values,
    ) -> Vec<Vec<Range<usize>>> {
        let above_bridges = |line: &Line| {
            let mut bridged = line.samples.to_vec();
            regions.iter().for_each(|run| bridge(&mut bridged, run));
            Vec::from_iter(line.samples.iter().zip(bridged).map(|(x, level)| x - level))
        };
        let mut charges: Vec<_> = lines.iter().map(above_bridges).collect();
        for batch in charges.chunks_mut(ColumnFft::LANES).filter(|_| !regions.is_empty()) {
            self.fft
                .filter(&mut Vec::from_iter(batch.iter_mut().map(Vec::as_mut_slice)), &self.loose);
        }
        let of_line = |charge: &Vec<f32>| {
            let is_signal = |run: &&Range<usize>| {
                let samples = charge[with_sides(run, charge.len())].iter().map(|&x| f64::from(x));
                let greatest = samples.clone().fold(f64::NEG_INFINITY, f64::max);
                let least = samples.fold(f64::INFINITY, f64::min);
                greatest > values.decon_limit1 && least.abs() < values.roi_min_max_ratio * greatest
            };
            regions.iter().filter(is_signal).cloned().collect()
        };
        charges.iter().map(of_line).collect()
    }
}

impl GroupFilter for Coherent {
    fn apply(&self, lines: &mut [Line]) -> Result<Option<Flagged>> {
        let settings = self.database.of(lines[0].channel)?;
        let mut wave = common_wave(lines);
        let deconvolution = self.deconvolution(settings, wave.len())?;
        let regions = regions(&wave, &settings.values, deconvolution.as_ref());
        let signals = match &deconvolution {
            Some(own) => own.signals(lines, &regions, &settings.values),
            None => {
                regions.iter().for_each(|run| bridge(&mut wave, run));
                vec![Vec::new(); lines.len()]
            }
        };
        let shares: Vec<_> = lines.iter().map(|line| share(line.samples, &wave)).collect();
        let usual = mean_of_nonzero(shares.iter().copied());
        for ((line, share), signals) in lines.iter_mut().zip(shares).zip(signals) {
            let scale = if usual == 0.0 { 0.0 } else { (share / usual).clamp(0.0, 1.5) as f32 };
            let mut own = wave.clone();
            signals.iter().for_each(|run| bridge(&mut own, run));
            for (x, m) in line.samples.iter_mut().zip(own) {
                *x -= if x.abs() > ZERO { scale * m } else { 0.0 };
            }
        }
        Ok(None)
    }
}
