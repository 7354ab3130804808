//! The charge that signal processing should find.

use wcflow_core::prelude::*;
use wcflow_signal::frame::Frame;
use wcflow_signal::geometry::Anode;
use wcflow_signal::response::{Delay, Field};

use crate::canvas::charge_patches;
use crate::clouds::{Axis, clouds_of, widened};
use crate::depos::{Depo, DepoSet};
use crate::readout::{LivePlane, Readout};

/// Gives the frame of electrons per channel and tick in a set of drifted depos, as they reach the
/// collection wires, smeared to the resolution of signal processing. Every view holds all of them.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct TrueCharge {
    /// The wires.
    anode: Ref<Anode>,
    /// Gives the time from the response plane to the wires.
    field_response: Ref<Field>,
    /// By plane, the sigma added in time, in ticks.
    #[serde(default = "smear_long")]
    smear_long: [f64; 3],
    /// By plane, the sigma added across wires, in pitches.
    #[serde(default = "smear_tran")]
    smear_tran: [f64; 3],
    /// Whether the third of those sigmas are for whichever plane collects, by the field response.
    /// A third plane that does not collect then takes the second.
    #[serde(default)]
    collection_last: bool,
    /// A DriftDelay. The charge is moved by whole ticks, to within one tick of where processing
    /// with that delay puts it.
    delay: Option<Ref<Delay>>,
    #[serde(flatten)]
    readout: Readout,
}

fn smear_long() -> [f64; 3] {
    [2.692, 2.675, 2.714]
}

fn smear_tran() -> [f64; 3] {
    [0.7377, 0.7158, 0.1398]
}

impl TrueCharge {
    /// The time from the response plane to where the charge is shown.
    fn transit(&self, field: &Field, cx: &Context) -> Result<f64> {
        ensure!(field.transit.is_finite(), "{} has no origin and speed", self.field_response);
        let Some(delay) = &self.delay else { return Ok(field.transit) };
        let Delay { ticks, period } = *cx.get(delay)?;
        // A roll by n ticks shows charge n - 0.5 ticks after it crossed the response plane.
        let gap = ticks as f64 - 0.5 - field.transit / period;
        Ok(field.transit + gap.trunc() * period)
    }

    /// The place of a plane's sigmas in `smear_long` and `smear_tran`.
    fn sigma_index(&self, field: &Field, plane: usize) -> Result<usize> {
        if !self.collection_last {
            return Ok(plane.min(2));
        }
        Ok(if field.plane(plane as i64)?.collects() { 2 } else { plane.min(1) })
    }
}

impl Map for TrueCharge {
    type In = DepoSet;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        self.readout.check()
    }

    fn map(&mut self, set: DepoSet, cx: &Context) -> Result<Frame> {
        let Readout { tick, speed, .. } = self.readout;
        let field = cx.get(&self.field_response)?;
        let transit = self.transit(&field, cx)?;
        let anode = cx.get(&self.anode)?;
        self.readout.frame(
            set.ident,
            &anode,
            0,
            cx,
            |LivePlane { index, plane, response, axis, start }| {
                let index = self.sigma_index(&field, index)?;
                let long = self.smear_long[index];
                let tran = self.smear_tran[index];
                let wires = Axis { len: plane.wires.len(), ..axis };
                let clouds = clouds_of(
                    &set.depos,
                    cx,
                    |&Depo { time, charge, position: [x, y, z], sigma, .. }| {
                        (x == response).then_some(())?;
                        let along = axis.spread(
                            (time + transit - start) / tick,
                            widened(sigma[0] / (speed * tick), long),
                        )?;
                        let across = wires.spread(
                            plane.coordinate([z, y]),
                            widened(sigma[1] / plane.pitch, tran),
                        )?;
                        Some((-charge, [along, across]))
                    },
                );
                charge_patches(&clouds, cx)
            },
        )
    }
}
