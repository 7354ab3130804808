//! PlaneImpactResponse.

use wcflow_array::fft::{FftPlanner, check_length, samples_of, spectrum_of};
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_signal::response::{ColdElecResponse, Field, FieldPath, FieldPlane, unnamed_field};
use wcflow_signal::{require_positive, usual};

use crate::best_length;
use crate::induction::Induction;

/// The voltage on a wire from a unit charge on each drift path of one plane, for DepoTransform.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PlaneImpactResponse {
    /// The currents.
    field_response: Ref<Field>,
    /// The plane's id there.
    plane: i64,
    /// The sample period.
    #[schemars(extend("x-usual" = usual::tick()))]
    tick: f64,
    /// The most ticks of either response.
    nticks: usize,
    /// The waveforms that are folded into every path, such as the electronics.
    short_responses: Vec<Ref<ColdElecResponse>>,
    /// The duration that is kept of a path.
    #[schemars(extend("x-usual" = usual::duration()))]
    overall_short_padding: f64,
    /// The waveforms that are applied to whole wires afterwards, such as an RCResponse.
    long_responses: Vec<Ref<ColdElecResponse>>,
    /// How long a wire is padded for those. A longer tail wraps onto its first ticks.
    long_padding: f64,
    /// Not used.
    start: f64,
}

impl Default for PlaneImpactResponse {
    fn default() -> Self {
        Self {
            field_response: unnamed_field(),
            plane: 0,
            tick: 500.0,
            nticks: 10_000,
            short_responses: Vec::new(),
            overall_short_padding: 1e5,
            long_responses: Vec::new(),
            long_padding: 1.5e6,
            start: 0.0,
        }
    }
}

pub(crate) struct ImpactResponse {
    pub tick: f64,
    pub induction: Induction,
    pub long: Option<LongResponse>,
}

pub(crate) struct LongResponse {
    pub samples: Vec<f64>,
    /// In ticks.
    pub padding: usize,
}

/// The cyclic convolution of these waveforms at a length; nothing if there are none.
fn chain(
    waveforms: &[Ref<ColdElecResponse>],
    tick: f64,
    len: usize,
    cx: &Context,
) -> Result<Option<Vec<f64>>> {
    let mut product = vec![c64::ONE; len];
    for waveform in waveforms {
        let samples = cx.get(waveform)?.samples(tick).with_context(|| waveform.to_string())?;
        product.iter_mut().zip(spectrum_of(samples, len)).for_each(|(y, x)| *y *= x);
    }
    Ok((!waveforms.is_empty()).then(|| samples_of(product)))
}

fn check_paths(plane: &FieldPlane) -> Result<()> {
    let count = plane.paths.len();
    ensure!(count % 12 == 6, "it has {count} paths; expected 6 for each of an odd number of wires");
    for (index, path) in plane.paths.iter().enumerate() {
        let wanted = (index / 6) as f64 - (count / 12) as f64 - 0.5 + (index % 6) as f64 / 10.0;
        let own = path.pitchpos / plane.pitch;
        ensure!(
            (own - wanted).abs() < 0.5,
            "its path {index} is {own:.2} pitches from the wire; expected {wanted:.1}"
        );
    }
    Ok(())
}

impl PlaneImpactResponse {
    fn paths(&self, plane: &FieldPlane, period: f64, cx: &Context) -> Result<Vec<Vec<f32>>> {
        let kept = best_length((self.overall_short_padding / self.tick) as usize);
        let coarse = kept
            .saturating_add((plane.paths[0].current.len() as f64 * period / self.tick) as usize);
        let fine = ((coarse as f64 * self.tick / period) as usize).max(1);
        check_length(coarse.max(fine)).context("key \"overall_short_padding\"")?;
        let shaper = chain(&self.short_responses, self.tick, kept, cx)?;
        let shaper = spectrum_of(shaper.unwrap_or(vec![1.0]), coarse);

        let mut planner = FftPlanner::new();
        let forward = planner.plan_fft_forward(fine);
        let inverse = planner.plan_fft_inverse(coarse);
        Ok(cx.collect(&plane.paths, |FieldPath { current, .. }| {
            let mut bins: Vec<_> = current.iter().map(|&x| c64::from(f64::from(x))).collect();
            bins.resize(fine, c64::ZERO);
            forward.process(&mut bins);
            bins.truncate(coarse.min(fine) / 2 + 1);
            for (bin, (y, gain)) in bins.iter_mut().zip(&shaper).enumerate() {
                // The other bins stand for their negative frequencies too.
                let count = if bin == 0 || 2 * bin == coarse { 1.0 } else { 2.0 };
                *y *= gain * (count * period / coarse as f64);
            }
            bins.resize(coarse, c64::ZERO);
            inverse.process(&mut bins);
            bins.iter().take(kept.min(self.nticks)).map(|x| x.re as f32).collect()
        }))
    }
}

impl Component for PlaneImpactResponse {
    type Loaded = ImpactResponse;

    fn check(&self) -> Result<()> {
        require_positive("tick", self.tick)?;
        require_positive("nticks", self.nticks as f64)?;
        check_length(self.nticks).context("key \"nticks\"")?;
        require_positive("overall_short_padding", self.overall_short_padding)
    }

    fn load(&self, cx: &Context) -> Result<ImpactResponse> {
        let field = cx.get(&self.field_response)?;
        let plane = field.plane(self.plane).context("key \"plane\"")?;
        check_paths(plane)
            .with_context(|| format!("plane {} of {}", self.plane, self.field_response))?;
        let induction = Induction::new(&self.paths(plane, field.period, cx)?)?;
        let padding = (self.long_padding / self.tick) as usize;
        let long = chain(&self.long_responses, self.tick, best_length(self.nticks), cx)?;
        Ok(ImpactResponse {
            tick: self.tick,
            induction,
            long: long.map(|samples| LongResponse { samples, padding }),
        })
    }
}
