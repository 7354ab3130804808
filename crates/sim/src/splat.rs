//! DepoFluxSplat.

use std::collections::BTreeSet;

use wcflow_core::OptionalRef;
use wcflow_core::prelude::*;
use wcflow_signal::frame::Frame;
use wcflow_signal::geometry::{Anode, Plane};
use wcflow_signal::response::{Approach, Field};
use wcflow_signal::{require_positive, usual};

use crate::canvas::{Canvas, charge_patches};
use crate::clouds::{Axis, Cloud, clouds_of, widened};
use crate::depos::{Depo, DepoSet};
use crate::readout::{Window, all_planes, three, tick};
use crate::volume::Volume;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number, or one for each of 3 planes")]
enum ByPlane {
    All(f64),
    Each([f64; 3]),
}

fn of_plane(values: &Option<ByPlane>, plane: usize) -> f64 {
    match values {
        None => 0.0,
        Some(ByPlane::All(value)) => *value,
        Some(ByPlane::Each(values)) => values[plane.min(2)],
    }
}

/// Gives the frame of true electrons in drifted depos, as they reach the wires. It has the channels
/// and ticks that clouds reach.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DepoFluxSplat {
    /// The wires.
    anode: Ref<Anode>,
    /// Gives the next two keys, unless they are set.
    #[serde(default)]
    field_response: OptionalRef<Field>,
    /// The speed from the response plane to the wires.
    #[schemars(extend("x-usual" = usual::drift_speed()))]
    drift_speed: Option<f64>,
    /// That distance.
    response_plane: Option<f64>,
    /// When the window opens.
    #[serde(default)]
    window_start: f64,
    /// Its length.
    #[serde(default = "window_duration")]
    window_duration: f64,
    /// The sample period.
    #[serde(default = "tick")]
    #[schemars(extend("x-usual" = usual::tick()))]
    tick: f64,
    /// How far a cloud reaches, in standard deviations.
    #[serde(default = "three")]
    nsigma: f64,
    /// The width that is added in time, in ticks: one number, or one for each plane.
    smear_long: Option<ByPlane>,
    /// Likewise across the wires, in pitches.
    smear_tran: Option<ByPlane>,
    /// None, or for each plane a time that it is moved by, in whole ticks.
    #[serde(default)]
    time_offsets: Vec<f64>,
    /// What the frame's time counts from.
    #[serde(default)]
    reference_time: f64,
    /// The planes that give traces.
    #[serde(default = "all_planes")]
    process_planes: Vec<usize>,
    /// Not used: the sums are the same.
    #[serde(default, rename = "sparse")]
    _sparse: bool,
    #[serde(skip)]
    approach: Option<Approach>,
}

fn window_duration() -> f64 {
    4_048_000.0
}

impl DepoFluxSplat {
    fn window(&self) -> Result<Window> {
        Window::new(self.window_duration, self.tick).context("key \"window_duration\"")
    }

    fn approach(&self, cx: &Context) -> Result<Approach> {
        if let (Some(speed), Some(distance)) = (self.drift_speed, self.response_plane) {
            return Ok(Approach { distance, speed });
        }
        let is_named = cx.get_if_named(&self.field_response)?.is_some();
        ensure!(
            is_named,
            "key \"field_response\" is required, or both \"drift_speed\" and \"response_plane\""
        );
        let own = Approach::of(self.field_response.inner(), cx)?;
        let speed = self.drift_speed.unwrap_or(own.speed);
        ensure!(
            speed > 0.0,
            "{} has the speed {speed}; set the key \"drift_speed\"",
            self.field_response
        );
        Ok(Approach { distance: self.response_plane.unwrap_or(own.distance), speed })
    }

    /// Those of the depos that `belongs` to the plane's face.
    fn clouds(
        &self,
        depos: &[Depo],
        belongs: impl Fn([f64; 3]) -> bool + Sync,
        (index, plane): (usize, &Plane),
        cx: &Context,
    ) -> Result<Vec<Vec<Cloud>>> {
        let Self { nsigma, tick, window_start, .. } = *self;
        let Approach { distance, speed } = *self.approach.as_ref().context("not prepared")?;
        let along = Axis { len: self.window()?.ticks, nsigma };
        let across = Axis { len: plane.wires.len(), nsigma };
        let smear = [&self.smear_long, &self.smear_tran].map(|own| of_plane(own, index));
        // As in Wire-Cell, the smear does not bring a point onto the axis.
        let spread = |axis: Axis, centre: f64, sigma: f64, smear: f64| {
            (sigma != 0.0 || (0.0..=axis.len as f64).contains(&centre)).then_some(())?;
            axis.spread(centre, widened(sigma, smear))
        };
        Ok(clouds_of(
            depos,
            cx,
            |&Depo { time, charge, position: position @ [_, y, z], sigma, .. }| {
                belongs(position).then_some(())?;
                let arrival = (time + distance / speed - window_start) / tick;
                let along = spread(along, arrival, sigma[0] / (speed * tick), smear[0])?;
                let across =
                    spread(across, plane.coordinate([z, y]), sigma[1] / plane.pitch, smear[1])?;
                Some((charge.abs(), [along, across]))
            },
        ))
    }
}

impl Map for DepoFluxSplat {
    type In = DepoSet;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        require_positive("tick", self.tick)?;
        require_positive("nsigma", self.nsigma)?;
        self.drift_speed.map_or(Ok(()), |speed| require_positive("drift_speed", speed))?;
        let offsets = &self.time_offsets;
        ensure!(
            matches!(offsets.len(), 0 | 3)
                && offsets.iter().all(|own| (own / self.tick).abs() < 1e7),
            "key \"time_offsets\" is {offsets:?}; expected one for each of 3 planes, under 1e7 ticks"
        );
        self.window().map(drop)
    }

    fn map(&mut self, set: DepoSet, cx: &Context) -> Result<Frame> {
        if self.approach.is_none() {
            self.approach = Some(self.approach(cx)?);
        }
        let anode = cx.get(&self.anode)?;
        let faces: Vec<_> =
            anode.faces.iter().filter_map(|face| Volume::sensitive(face).zip(Some(face))).collect();
        let mut planes = Vec::new();
        let mut channels = BTreeSet::new();
        let [mut start, mut end] = [i64::MAX, i64::MIN];
        for (side, (_, face)) in faces.iter().enumerate() {
            let belongs =
                |point| faces.iter().position(|(volume, _)| volume.holds(point)) == Some(side);
            for (index, plane) in
                face.planes.iter().enumerate().filter(|(own, _)| self.process_planes.contains(own))
            {
                let clouds = self.clouds(&set.depos, belongs, (index, plane), cx)?;
                let shift =
                    self.time_offsets.get(index).map_or(0, |offset| (offset / self.tick) as i64);
                for ticks in clouds.iter().flatten().map(|cloud| cloud.along.bins()) {
                    start = start.min(ticks.start as i64 + shift);
                    end = end.max(ticks.end as i64 + shift);
                }
                let patches = charge_patches(&clouds, cx)?;
                channels.extend(
                    patches
                        .iter()
                        .flat_map(|own| &own.wires)
                        .map(|&wire| plane.wires[wire as usize].channel),
                );
                planes.push((plane, patches, shift));
            }
        }
        let time = self.window_start - self.reference_time;
        let frame = Frame { ident: set.ident, time, tick: self.tick, ..Frame::default() };
        if channels.is_empty() {
            return Ok(frame);
        }
        let mut canvas = Canvas::new(channels.into_iter().collect(), start..end)?;
        planes
            .iter()
            .try_for_each(|(plane, patches, shift)| canvas.add(plane, patches, *shift, cx))?;
        Ok(Frame { blocks: vec![canvas.block], ..frame })
    }
}
