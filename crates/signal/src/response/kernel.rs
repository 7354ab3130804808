//! Convolution kernels, and their spectra at any shape. Spectra are built in float64, since a
//! response falls by seven orders of magnitude and is then divided by.

use std::sync::Arc;

use wcflow_array::fft::{Fft, FftPlanner};
use wcflow_array::resampler::{Norm, resample};
use wcflow_core::c64;
use wcflow_core::prelude::*;

use super::filter::FilterAxis;
use super::{ColdElecResponse, Field, FieldPlane};
use crate::require_positive;

/// A kernel over channels and ticks.
#[derive(Clone)]
pub enum Kernel {
    /// A product of filters, one per axis.
    Filter(Vec<FilterAxis>),
    /// A float64 image, with the centre wire in row 0 and those before it in the last rows.
    Response(Array),
    /// The first divided by the second.
    Decon(Arc<Kernel>, Arc<Kernel>),
    /// A kernel that is kept from coming near zero, so that it can be divided by.
    Floored(Arc<Kernel>, Floor),
}

/// The magnitude under which a response is taken to be lost in the noise.
///
/// Dividing by a floored response `R` multiplies by `conj(R) / (|R|² + floor²)`, as a Wiener filter
/// does.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Floor {
    /// That magnitude, in the response's own units.
    level: f64,
    /// The frequency, in cycles per tick, below which the floor sinks to zero. An induction
    /// response is small there too, but its slow signals are wanted.
    corner: f64,
}

impl Floor {
    pub(crate) fn new(level: f64, corner: f64) -> Self {
        Self { level, corner }
    }

    fn at(self, frequency: f64) -> f64 {
        self.level * frequency / frequency.hypot(self.corner)
    }
}

/// A kernel's spectrum at one shape, computed a column at a time.
pub enum Spectrum {
    /// The outer product of real gains over channels and over ticks.
    Separable([Vec<f64>; 2]),
    /// The rows that are not zero, each with its place and transformed along ticks.
    Response(Vec<(usize, Vec<c64>)>, Arc<dyn Fft<f64>>),
    /// The first divided by the second; 0 where that is 0.
    Ratio(Box<[Spectrum; 2]>),
    /// A spectrum, and its [`Floor`] at each bin along ticks.
    Floored(Box<Spectrum>, Vec<f64>),
}

impl Kernel {
    /// The shape that sets a convolution's padding.
    pub fn natural_shape(&self) -> Result<[usize; 2]> {
        match self {
            Kernel::Filter(axes) => match &axes[..] {
                [channels, ticks] => Ok([channels.size, ticks.size]),
                _ => bail!("the filter has {} axes; expected 2", axes.len()),
            },
            Kernel::Response(image) => Ok([image.shape()[0], image.shape()[1]]),
            Kernel::Decon(filter, response) => filter.natural_shape().and(response.natural_shape()),
            Kernel::Floored(response, _) => response.natural_shape(),
        }
    }

    /// Its spectrum over this many channels and ticks.
    pub fn spectrum(&self, shape: [usize; 2]) -> Result<Spectrum> {
        let [height, len] = shape;
        let [wires, ticks] = self.natural_shape()?;
        Ok(match self {
            Kernel::Filter(axes) => {
                Spectrum::Separable([axes[0].gains(height), axes[1].gains(len)])
            }
            Kernel::Decon(a, b) => {
                Spectrum::Ratio(Box::new([a.spectrum(shape)?, b.spectrum(shape)?]))
            }
            Kernel::Floored(response, floor) => {
                let at_bin = |bin: usize| floor.at(bin.min(len - bin) as f64 / len as f64);
                let floors = (0..len).map(at_bin).collect();
                Spectrum::Floored(Box::new(response.spectrum(shape)?), floors)
            }
            Kernel::Response(image) => {
                ensure!(
                    height >= wires,
                    "the response spans {wires} wires, but there are {height} channels"
                );
                let mut planner = FftPlanner::new();
                let along = planner.plan_fft_forward(len);
                let row = |(row, samples): (usize, &[f64])| {
                    let mut bins: Vec<_> = samples.iter().map(c64::from).collect();
                    bins.resize(len, c64::ZERO);
                    along.process(&mut bins);
                    (if row < wires.div_ceil(2) { row } else { height - wires + row }, bins)
                };
                let rows =
                    image.as_slice::<f64>()?.chunks_exact(ticks).enumerate().map(row).collect();
                Spectrum::Response(rows, planner.plan_fft_forward(height))
            }
        })
    }
}

impl Spectrum {
    /// The values over channels at one bin along ticks.
    pub fn column(&self, bin: usize, out: &mut [c64]) {
        match self {
            Spectrum::Separable([channels, ticks]) => {
                out.iter_mut().zip(channels).for_each(|(y, gain)| *y = (gain * ticks[bin]).into());
            }
            Spectrum::Response(rows, across) => {
                out.fill(c64::ZERO);
                rows.iter().for_each(|(place, bins)| out[*place] = bins[bin]);
                across.process(out);
            }
            Spectrum::Floored(response, floors) => {
                response.column(bin, out);
                for y in out.iter_mut().filter(|y| **y != c64::ZERO) {
                    *y *= 1.0 + floors[bin].powi(2) / y.norm_sqr();
                }
            }
            Spectrum::Ratio(parts) => {
                let mut divisor = out.to_vec();
                parts[0].column(bin, out);
                parts[1].column(bin, &mut divisor);
                for (y, x) in out.iter_mut().zip(divisor) {
                    *y = if x == c64::ZERO { x } else { *y * x.conj() * x.norm_sqr().recip() };
                }
            }
        }
    }
}

/// One plane's field response, averaged over each wire's region, seen through the electronics.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ResponseKernel {
    /// The field response.
    field_response: Ref<Field>,
    /// The electronics.
    elec_response: Ref<ColdElecResponse>,
    /// 0 for U, 1 for V, 2 for W.
    plane_index: i64,
    /// The span over which the electronics response is sampled.
    #[serde(default = "number::<20_000>")]
    #[schemars(extend("x-usual" = crate::usual::duration()))]
    elec_duration: f64,
    /// The output's sample period.
    #[serde(default = "number::<500>")]
    #[schemars(extend("x-usual" = crate::usual::tick()))]
    period: f64,
    /// A factor, not 0. Negative ADC counts per volt give deconvolved samples in electrons.
    #[serde(default = "number::<1>")]
    scale: f64,
    /// Whether the graph takes the plane to collect charge. If the response says otherwise, there
    /// is a warning.
    collects: Option<bool>,
    #[serde(flatten)]
    _unused: super::Unused,
}

/// The image of a [`Kernel::Response`], with the electronics sampled over `duration`.
pub(crate) fn response_image(
    field: &Field,
    plane: &FieldPlane,
    electronics: &ColdElecResponse,
    duration: f64,
    scale: f64,
    period: f64,
    cx: &Context,
) -> Result<Array> {
    electronics.require_amplifier()?;
    let mut currents = plane.wire_average();
    let wires = currents.len();
    currents.rotate_right(wires.div_ceil(2) % wires);

    let count = (duration / field.period) as usize;
    ensure!(
        (1..1 << 20).contains(&count),
        "key \"elec_duration\" is {duration}, which is {count} samples"
    );
    let len = currents[0].len() + count - 1;
    let mut fine = Array::zeros(DType::F64, &[wires, len])?;
    for (out, current) in fine.make_mut::<f64>()?.chunks_exact_mut(len).zip(&currents) {
        for delay in 0..count {
            let gain = electronics.at((delay as f64 + 0.5) * duration / count as f64)
                * field.period
                * scale;
            out[delay..]
                .iter_mut()
                .zip(current)
                .filter(|_| gain != 0.0)
                .for_each(|(y, x)| *y += gain * x);
        }
    }
    let image = resample(fine, field.period / period, Norm::Interpolation, cx);
    image.context("key \"period\"")
}

fn number<const N: u32>() -> f64 {
    N.into()
}

impl Component for ResponseKernel {
    type Loaded = Kernel;

    fn check(&self) -> Result<()> {
        ensure!(self.scale != 0.0, "key \"scale\" is 0; expected a factor");
        require_positive("elec_duration", self.elec_duration)?;
        require_positive("period", self.period)
    }

    fn load(&self, cx: &Context) -> Result<Kernel> {
        let field = cx.get(&self.field_response)?;
        let electronics = cx.get(&self.elec_response)?;
        let plane = field.plane(self.plane_index).context("key \"plane_index\"")?;
        if let Some(assumed) = self.collects.filter(|&assumed| assumed != plane.collects()) {
            cx.warn(format_args!(
                "key \"collects\" is {assumed}, but not so for plane {} of {}: this recipe will \
                 give wrong charge there, where roi=adaptive follows the response",
                self.plane_index, self.field_response
            ));
        }
        let image = response_image(
            &field,
            plane,
            &electronics,
            self.elec_duration,
            self.scale,
            self.period,
            cx,
        );
        image.map(Kernel::Response)
    }
}

/// A filter divided by a response, bin by bin.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DeconKernel {
    /// The numerator.
    filter: Ref<Kernel>,
    /// The denominator, which also gives the natural shape.
    response: Ref<Kernel>,
    /// Holds the ratio down where the response is nearly zero. By default nothing does.
    floor: Option<Floor>,
    #[serde(flatten)]
    _unused: super::Unused,
}

impl Component for DeconKernel {
    type Loaded = Kernel;

    fn check(&self) -> Result<()> {
        if let Some(floor) = self.floor {
            require_positive("floor.corner", floor.corner)?;
        }
        Ok(())
    }

    fn load(&self, cx: &Context) -> Result<Kernel> {
        let mut response = cx.get(&self.response)?;
        if let Some(floor) = self.floor {
            response = Arc::new(Kernel::Floored(response, floor));
        }
        Ok(Kernel::Decon(cx.get(&self.filter)?, response))
    }
}
