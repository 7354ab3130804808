//! The time window that is read out.

use wcflow_core::prelude::*;
use wcflow_signal::frame::Frame;
use wcflow_signal::geometry::{Anode, Plane};
use wcflow_signal::{require_positive, usual};

use crate::canvas::{Canvas, Patch};
use crate::clouds::Axis;
use crate::drift_speed;

const MAX_TICKS: usize = 1 << 24;
/// A cloud keeps its charge on its axis, so that is longer than the readout at both ends.
const MARGIN: usize = 64;

pub(crate) fn tick() -> f64 {
    500.0
}

pub(crate) fn three() -> f64 {
    3.0
}

pub(crate) fn all_planes() -> Vec<usize> {
    vec![0, 1, 2]
}

/// The window of one of Wire-Cell's nodes.
pub(crate) struct Window {
    pub ticks: usize,
}

impl Window {
    pub fn new(duration: f64, tick: f64) -> Result<Self> {
        let ticks = (duration / tick) as usize;
        ensure!(
            (1..MAX_TICKS).contains(&ticks),
            "{duration} is {ticks} ticks; expected 1 to 16 million"
        );
        Ok(Self { ticks })
    }
}

/// The window of wcflow's own nodes.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Readout {
    /// When tick 0 starts.
    pub start: f64,
    /// The sample period.
    #[schemars(extend("x-usual" = usual::tick()))]
    pub tick: f64,
    /// The number of ticks.
    pub nticks: usize,
    /// The drift speed, which turns a cloud's length into a duration.
    #[schemars(extend("x-usual" = usual::drift_speed()))]
    pub speed: f64,
}

impl Default for Readout {
    fn default() -> Self {
        Self {
            start: -250e3 - 100.0 / drift_speed(),
            tick: tick(),
            nticks: 6000,
            speed: drift_speed(),
        }
    }
}

/// One plane that charge drifts to.
pub(crate) struct LivePlane<'a> {
    /// 0 for U, 1 for V, 2 for W.
    pub index: usize,
    pub plane: &'a Plane,
    /// The x of the depos that have drifted to its face.
    pub response: f64,
    /// The ticks that its patches count in.
    pub axis: Axis,
    /// When the first of those starts.
    pub start: f64,
}

impl Readout {
    pub fn check(&self) -> Result<()> {
        let Self { nticks, tick, .. } = *self;
        ensure!(
            (1..MAX_TICKS).contains(&nticks),
            "key \"nticks\" is {nticks}; expected 1 to 16 million"
        );
        ensure!(tick >= 1.0, "key \"tick\" is {tick}; expected at least 1 ns");
        require_positive("speed", self.speed)
    }

    /// The frame of all channels. Charge that comes up to `early` ticks before it may show in it.
    pub fn frame(
        &self,
        ident: i32,
        anode: &Anode,
        early: usize,
        cx: &Context,
        patches: impl Fn(LivePlane) -> Result<Vec<Patch>>,
    ) -> Result<Frame> {
        let lead = early + MARGIN;
        let axis = Axis { len: lead + self.nticks + MARGIN, nsigma: three() };
        let start = self.start - lead as f64 * self.tick;
        let mut canvas = Canvas::of_planes(anode, |_| true, 0..self.nticks as i64)?;
        for (face, bounds) in anode.faces.iter().filter_map(|face| Some((face, face.bounds?))) {
            for (index, plane) in face.planes.iter().enumerate() {
                let live = LivePlane { index, plane, response: bounds.response, axis, start };
                canvas.add(plane, &patches(live)?, -(lead as i64), cx)?;
            }
        }
        Ok(Frame {
            ident,
            time: self.start,
            tick: self.tick,
            blocks: vec![canvas.block],
            ..Frame::default()
        })
    }
}
