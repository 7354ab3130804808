//! OmnibusSigProc's deconvolution of one plane.

use std::f64::consts::TAU;
use std::path::PathBuf;
use std::sync::Arc;

use wcflow_array::fft::{Form, Framing, PlaneFilter, faster_size, filter_lines};
use wcflow_core::c64;
use wcflow_core::prelude::*;

use super::keys::Keys;
use super::layout::Group;
use super::recipe;
use crate::response::{Floor, Kernel, response_image};

/// The span over which the electronics are sampled.
const ELECTRONICS: f64 = 50_000.0;

/// Factors on the samples of a response, by wire from the lowest.
pub(super) struct ResponseWeights(Vec<(usize, Vec<f64>)>);

/// Factors on the samples of one plane's response, from a file, for OmnibusSigProc.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FilterResponse {
    /// The file, found on the search path.
    filename: PathBuf,
    /// The plane.
    #[serde(default)]
    planeid: usize,
}

#[derive(Deserialize, serde::Serialize)]
struct WeightsFile {
    filters: Vec<WireWeights>,
}

#[derive(Deserialize, serde::Serialize)]
struct WireWeights {
    plane: usize,
    wire: usize,
    values: Vec<f64>,
}

impl Component for FilterResponse {
    type Loaded = ResponseWeights;

    fn load(&self, cx: &Context) -> Result<ResponseWeights> {
        let file: WeightsFile =
            crate::cache::read_json(&crate::find_data(&self.filename, cx)?, "weights", cx)?;
        let own = file.filters.into_iter().filter(|own| own.plane == self.planeid);
        Ok(ResponseWeights(own.map(|own| (own.wire, own.values)).collect()))
    }
}

impl ResponseWeights {
    fn apply(&self, response: &mut Array) -> Result<()> {
        let [wires, len] = [0, 1].map(|axis| response.shape()[axis]);
        let samples = response.make_mut::<f64>()?;
        for (wire, weights) in self.0.iter().filter(|(wire, _)| *wire < wires) {
            // The image has the centre wire first.
            let row = (wire + wires.div_ceil(2)) % wires;
            samples[row * len..][..len]
                .iter_mut()
                .zip(weights)
                .for_each(|(x, weight)| *x *= weight);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Smoothing {
    /// No filter across channels.
    None,
    /// The job's filter, as in Wire-Cell.
    Exact,
    /// The adaptive recipe's: somewhat wider, and with a floor under the response.
    Adaptive,
}

/// One way to deconvolve.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub smoothing: Smoothing,
    /// Whether `filter_responses_tn` applies.
    pub is_weighted: bool,
}

/// What is needed to deconvolve one plane at one tick and length.
pub(super) struct Setup<'a> {
    pub keys: &'a Keys,
    pub plane: usize,
    pub groups: &'a [Group],
    pub tick: f64,
    pub len: usize,
}

pub(super) struct Deconvolver {
    /// For each group, its rows and its filter.
    filters: Vec<(usize, Arc<PlaneFilter>)>,
    /// From the spectra to the output's ticks.
    framing: Framing,
}

/// A deconvolved plane, before any filter in time.
#[derive(Clone)]
pub(super) struct Spectra {
    lines: Array,
    framing: Framing,
}

impl Spectra {
    /// The number of bins.
    pub fn len(&self) -> usize {
        self.framing.padded
    }

    pub fn image(&self, gains: &[f64], cx: &Context) -> Result<Array> {
        filter_lines(&self.lines, Form::Spectra, self.framing, [&[1.0], gains], cx)
    }
}

impl Setup<'_> {
    fn response(&self, variant: Variant, cx: &Context) -> Result<Kernel> {
        let Self { keys, plane, tick, .. } = *self;
        let field = cx.get(&keys.field_response)?;
        let electronics = cx.get(&keys.elecresponse)?;
        let scale = keys.counts_per_volt * keys.postgain;
        let paths = field.plane(plane as i64)?;
        let mut image = response_image(&field, paths, &electronics, ELECTRONICS, -scale, tick, cx)?;
        if variant.is_weighted {
            cx.get(&keys.filter_responses_tn[keys.plane2layer[plane]])?.apply(&mut image)?;
        }
        if variant.smoothing != Smoothing::Adaptive {
            return Ok(Kernel::Response(image));
        }
        let samples =
            (0..(ELECTRONICS / tick) as usize).map(|j| electronics.at((j as f64 + 0.5) * tick));
        let counts_per_electron = scale * samples.sum::<f64>();
        let floor =
            Floor::new(recipe::FLOOR_SHARE * counts_per_electron, recipe::FLOOR_CORNER * tick);
        Ok(Kernel::Floored(Arc::new(Kernel::Response(image)), floor))
    }

    /// The gains across so many rows.
    fn across(&self, smoothing: Smoothing, height: usize, cx: &Context) -> Result<Vec<f64>> {
        let Self { keys, plane, .. } = *self;
        let gains = cx.get(&keys.wire_filters[keys.plane2layer[plane]])?.gains(height);
        let collects = cx.get(&keys.field_response)?.plane(plane as i64)?.collects();
        let blur = match smoothing {
            Smoothing::None => return Ok(vec![1.0; height]),
            Smoothing::Exact => return Ok(gains),
            Smoothing::Adaptive => recipe::blur(collects),
        };
        let phase = |bin: usize| TAU * blur * bin.min(height - bin) as f64 / height as f64;
        Ok(gains
            .iter()
            .enumerate()
            .map(|(bin, gain)| gain * (-0.5 * phase(bin).powi(2)).exp())
            .collect())
    }

    pub fn deconvolver(&self, variant: Variant, cx: &Context) -> Result<Deconvolver> {
        let Self { keys, tick, len, .. } = *self;
        let field = cx.get(&keys.field_response)?;
        let response = self.response(variant, cx)?;
        let [wires, ticks] = response.natural_shape()?;
        let padded = faster_size(len + ticks - 1);
        let advance = (keys.ftoffset.max(0.0) / field.period).floor() * field.period / tick;

        let mut filters: Vec<(usize, Arc<PlaneFilter>)> = Vec::new();
        for (index, Group { channels, cyclic }) in self.groups.iter().enumerate() {
            let rows = channels.len();
            let is_alike = |other: &Group| other.channels.len() == rows && other.cyclic == *cyclic;
            if let Some(earlier) = self.groups[..index].iter().position(is_alike) {
                filters.push(filters[earlier].clone());
                continue;
            }
            let height = if *cyclic { rows } else { faster_size(rows + wires - 1) };
            let across = self.across(variant.smoothing, height, cx)?;
            let spectrum = response.spectrum([height, padded])?;
            let column = |bin: usize, out: &mut [c64]| {
                spectrum.column(bin, out);
                let shift = c64::cis(TAU * advance * bin as f64 / padded as f64);
                for (y, gain) in out.iter_mut().zip(&across).filter(|(y, _)| **y != c64::ZERO) {
                    *y = y.conj() * shift * (gain / y.norm_sqr());
                }
            };
            let framing = [Framing::plain(rows, height, rows), Framing::plain(len, padded, padded)];
            filters
                .push((rows, Arc::new(PlaneFilter::new(DType::F32, framing, true, &column, cx)?)));
        }
        let roll = field.delay(keys.ctoffset, tick) as usize % padded;
        Ok(Deconvolver {
            filters,
            framing: Framing { roll, ..Framing::plain(padded, padded, len) },
        })
    }
}

impl Deconvolver {
    /// `counts` has the rows of all groups.
    pub fn apply(&self, counts: &Array, cx: &Context) -> Result<Spectra> {
        let mut parts = Vec::new();
        let mut start = 0;
        for (rows, filter) in &self.filters {
            parts.push(filter.apply(
                &counts.rows(start..start + rows)?,
                [Form::Samples, Form::Spectra],
                cx,
            )?);
            start += rows;
        }
        let lines =
            if parts.len() == 1 { parts.remove(0) } else { Array::concatenate(&parts, 0, cx)? };
        Ok(Spectra { lines, framing: self.framing })
    }
}
