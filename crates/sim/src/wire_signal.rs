//! WireSignal.

use wcflow_core::prelude::*;
use wcflow_signal::frame::Frame;
use wcflow_signal::geometry::Anode;
use wcflow_signal::response::{ColdElecResponse, Field, FieldPlane};

use crate::clouds::{Axis, TENTHS, clouds_of};
use crate::depos::{Depo, DepoSet};
use crate::induction::{DeviceKernel, Induction};
use crate::readout::{LivePlane, Readout};

/// Gives the frame of voltages that a set of drifted depos induces on an anode's channels.
#[derive(Deserialize, JsonSchema)]
pub struct WireSignal {
    /// The wires.
    anode: Ref<Anode>,
    /// The field response.
    field_response: Ref<Field>,
    /// The electronics.
    elec_response: Ref<ColdElecResponse>,
    #[serde(flatten)]
    readout: Readout,
    #[serde(skip)]
    responses: Vec<Induction>,
    /// What convolves in place of the host's kernel.
    #[serde(skip)]
    pub on_device: Option<DeviceKernel>,
}

/// The voltage per charge at the middle of each tick, on the paths that [`Induction::new`] takes.
/// The nearest of the plane's own serves for each.
fn paths(
    plane: &FieldPlane,
    period: f64,
    electronics: &ColdElecResponse,
    tick: f64,
    cx: &Context,
) -> Vec<Vec<f32>> {
    let samples = plane.paths[0].current.len();
    let ticks = ((samples as f64 * period + ColdElecResponse::DURATION) / tick).ceil() as usize;
    let impulse = |tick_index: usize| {
        let time = (tick_index as f64 + 0.5) * tick;
        let first = ((time - ColdElecResponse::DURATION) / period) as usize;
        let samples = first.min(samples)..samples.min((time / period) as usize + 1);
        (
            samples.start,
            samples.map(|k| period * electronics.at(time - k as f64 * period)).collect(),
        )
    };
    let impulses: Vec<(usize, Vec<f64>)> = (0..ticks).map(impulse).collect();
    let farthest = plane.paths.iter().map(|path| path.pitchpos.abs()).fold(0.0, f64::max);
    let reach = (farthest / plane.pitch - 0.01).round() as usize;
    cx.collect(0..6 * (2 * reach + 1), |index| {
        let wanted =
            ((index / 6) as f64 - reach as f64 - 0.5 + (index % 6) as f64 / 10.0) * plane.pitch;
        let paths = plane.paths.iter();
        let nearest = paths
            .min_by(|a, b| (a.pitchpos - wanted).abs().total_cmp(&(b.pitchpos - wanted).abs()));
        let current = nearest.map_or(&[][..], |path| &path.current);
        let voltage = |(first, gains): &(usize, Vec<f64>)| {
            gains.iter().zip(&current[*first..]).map(|(gain, &i)| gain * i as f64).sum::<f64>()
                as f32
        };
        impulses.iter().map(voltage).collect()
    })
}

impl Map for WireSignal {
    type In = DepoSet;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        self.readout.check()
    }

    fn map(&mut self, set: DepoSet, cx: &Context) -> Result<Frame> {
        let Readout { tick, speed, .. } = self.readout;
        let anode = cx.get(&self.anode)?;
        let field = cx.get(&self.field_response)?;
        let electronics = cx.get(&self.elec_response)?;
        electronics.require_amplifier()?;
        let planes = anode.faces.iter().map(|face| face.planes.len()).max().unwrap_or(0);
        for id in self.responses.len()..planes {
            let paths = paths(field.plane(id as i64)?, field.period, &electronics, tick, cx);
            self.responses.push(Induction::new(&paths)?);
        }
        let early = self.responses.iter().map(|own| own.duration).max().unwrap_or(0);
        self.readout.frame(
            set.ident,
            &anode,
            early,
            cx,
            |LivePlane { index, plane, response, axis, start }| {
                let wires = Axis { len: TENTHS * plane.wires.len(), ..axis };
                let per_mm = [1.0 / (speed * tick), TENTHS as f64 / plane.pitch];
                let clouds = clouds_of(
                    &set.depos,
                    cx,
                    |&Depo { time, charge, position: [x, y, z], sigma, .. }| {
                        (x == response).then_some(())?;
                        let along = axis.spread((time - start) / tick, sigma[0] * per_mm[0])?;
                        let across = wires.spread(
                            TENTHS as f64 * plane.coordinate([z, y]),
                            sigma[1] * per_mm[1],
                        )?;
                        Some((charge, [along, across]))
                    },
                );
                self.responses[index].patches(&clouds, None, self.on_device, cx)
            },
        )
    }
}
