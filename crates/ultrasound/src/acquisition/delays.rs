//! From an acquisition and a grid to the geometry that DAS takes.

use std::num::NonZeroUsize;

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Port, Ports, column_bands, vectorized};

use super::arrival::{Arrivals, Scratch};
use super::grid::{Grid, Pixels};
use super::source::Setup;
use super::vector::{dot, length, minus};
use crate::das::cone_cosine;
use crate::tags;

/// The pixels that a thread takes at once.
const PIECE: usize = 1024;

fn one() -> NonZeroUsize {
    NonZeroUsize::MIN
}

/// Gives DAS's `srcpos`, `dstpos`, `offsets`, `weights`, `srcdir` and `sparse_indices` for an
/// acquisition, and then the set of the grid's axes. Units are SI and radians.
#[derive(Deserialize, JsonSchema)]
pub struct AcquisitionDelays {
    /// The pixels; by default all that the records reach under the probe, at half a wavelength.
    grid: Option<Grid>,
    /// Depth over the width of the receiving aperture; 0 is the full aperture.
    #[serde(default)]
    f_number: f64,
    /// The focused transmits that a pixel sums: those whose axes are nearest to it.
    #[serde(default = "one")]
    beams: NonZeroUsize,
}

fn floats<const N: usize>(rows: impl Iterator<Item = [f64; N]>) -> Result<Tensor> {
    let values: Vec<_> = rows.flatten().map(|value| value as f32).collect();
    Ok(Array::from_slice(&[values.len() / N, N], &values)?.into())
}

/// The arrays that have a value for each pixel.
struct Tables {
    dstpos: Array,
    offsets: Array,
    indices: Option<Array>,
}

impl Tables {
    fn new(setup: &Setup, arrivals: &Arrivals, pixels: &Pixels, cx: &Context) -> Result<Self> {
        let shape = pixels.shape();
        let count = shape.iter().product();
        let per_term = [&[arrivals.terms()], &shape[..]].concat();
        let mut dstpos = Array::blank(DType::F32, &[&shape[..], &[3]].concat())?;
        let mut offsets = Array::blank(DType::F32, &per_term)?;
        let mut indices =
            arrivals.is_sparse().then(|| Array::blank(DType::I64, &per_term)).transpose()?;
        let events = indices.as_mut().map(Array::make_mut::<i64>).transpose()?.unwrap_or_default();
        let places = dstpos.make_mut::<f32>()?.as_chunks_mut::<3>().0.chunks_mut(PIECE);
        let times = column_bands(offsets.make_mut::<f32>()?, count, PIECE);
        let pieces = places.enumerate().zip(times.zip(column_bands(events, count, PIECE)));
        let scale = setup.fs / setup.sound_speed;
        cx.for_each_init(
            pieces,
            Scratch::default,
            |scratch, ((piece, places), (mut offsets, mut events))| {
                vectorized(
                    #[inline(always)]
                    || {
                        for (at, place) in places.iter_mut().enumerate() {
                            let pixel = pixels.at(piece * PIECE + at);
                            *place = pixel.map(|x| (x * scale) as f32);
                            arrivals.at(pixel, scratch);
                            offsets
                                .iter_mut()
                                .zip(&scratch.terms)
                                .for_each(|(out, term)| out[at] = term.1 as f32);
                            events
                                .iter_mut()
                                .zip(&scratch.terms)
                                .for_each(|(out, term)| out[at] = term.0 as i64);
                        }
                    },
                )
            },
        );
        Ok(Self { dstpos, offsets, indices })
    }
}

fn axes(pixels: &Pixels) -> Result<TensorSet> {
    let named = |name: &str, shape: &[usize], values: &[f64]| {
        let mut tensor = Tensor::from(Array::from_slice(shape, values)?);
        tensor.metadata.insert(tags::NAME.into(), name.into());
        Ok(tensor)
    };
    let axes = pixels.axes.iter().map(|(name, values)| named(name, &[values.len()], values));
    let apex = pixels.apex.map(|apex| named("apex", &[], &[apex]));
    Ok(TensorSet { tensors: axes.chain(apex).collect::<Result<_>>()?, ..TensorSet::default() })
}

impl AcquisitionDelays {
    /// Refuses a grid whose image would be blank. It ends at the first term that reads a sample.
    fn require_echo(
        &self,
        setup: &Setup,
        arrivals: &Arrivals,
        pixels: &Pixels,
        cx: &Context,
    ) -> Result<()> {
        let own = &setup.acquisition;
        let cosine = cone_cosine(self.f_number);
        let last = (setup.samples - 1) as f64;
        let mut scratch = Scratch::default();
        let mut earliest = f64::INFINITY;
        let mut latest = f64::NEG_INFINITY;
        for pixel in (0..pixels.shape().iter().product()).map(|index| pixels.at(index)) {
            ensure!(!cx.is_cancelled(), "the run is cancelled");
            arrivals.at(pixel, &mut scratch);
            for (&element, &normal) in own.elements.iter().zip(&own.normals) {
                let away = minus(pixel, element);
                if dot(away, normal) < cosine * length(away) {
                    continue;
                }
                let back = length(away) * setup.fs / setup.sound_speed;
                for time in scratch.terms.iter().map(|term| term.1 + back) {
                    if (0.0..last).contains(&time) {
                        return Ok(());
                    }
                    earliest = earliest.min(time);
                    latest = latest.max(time);
                }
            }
        }
        ensure!(
            earliest <= latest,
            "no echo reaches the grid, which is outside every element's cone; is it in metres and \
             before the probe, and is f_number {} meant?",
            self.f_number
        );
        bail!(
            "no echo reaches the grid: its pixels would read samples {earliest:.0} to {latest:.0}, and \
             the records have {}; is the grid in metres, sound_speed in m/s and delay in seconds?",
            setup.samples
        )
    }
}

impl Node for AcquisitionDelays {
    fn ports(&self) -> Ports {
        let mut outputs = vec![Port::of::<Tensor>(); 6];
        outputs.push(Port::of::<TensorSet>());
        Ports { inputs: vec![Port::of::<Setup>()], outputs }
    }

    fn check(&self) -> Result<()> {
        ensure!(self.f_number >= 0.0, "key \"f_number\" is {}; expected 0 or more", self.f_number);
        self.grid.as_ref().map_or(Ok(()), Grid::check)
    }

    fn call(&mut self, mut inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let setup: Setup = inputs.pop().context("the call has no input")?.take()?;
        let own = &setup.acquisition;
        let pixels = self.grid.unwrap_or_else(|| Grid::of_recording(&setup)).pixels()?;
        let arrivals = Arrivals::new(&setup, self.beams.get());
        let tables = Tables::new(&setup, &arrivals, &pixels, cx).context("key \"grid\"")?;
        self.require_echo(&setup, &arrivals, &pixels, cx)?;

        let mut weights = Array::blank(DType::F32, tables.offsets.shape())?;
        weights.make_mut::<f32>()?.fill(1.0);
        let scale = setup.fs / setup.sound_speed;
        let cosine = cone_cosine(self.f_number);
        let srcdir = (self.f_number > 0.0)
            .then(|| floats(own.normals.iter().map(|&[x, y, z]| [x, y, z, cosine])));
        let geometry = [
            floats(own.elements.iter().map(|element| element.map(|x| x * scale)))?,
            tables.dstpos.into(),
            tables.offsets.into(),
            weights.into(),
            srcdir.unwrap_or_else(wcflow_io::absent)?,
            tables.indices.map_or_else(wcflow_io::absent, |indices| Ok(indices.into()))?,
        ];
        let last = geometry.len();
        geometry.into_iter().enumerate().for_each(|(port, tensor)| out.send(port, tensor));
        out.send(last, axes(&pixels)?);
        Ok(())
    }
}
