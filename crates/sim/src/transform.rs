//! DepoTransform.

use wcflow_array::fft::{ColumnFft, spectrum_of};
use wcflow_core::prelude::*;
use wcflow_core::{OptionalRef, c32};
use wcflow_signal::frame::Frame;
use wcflow_signal::geometry::{Anode, Plane};
use wcflow_signal::{require_positive, usual};

use crate::best_length;
use crate::canvas::Canvas;
use crate::clouds::{Axis, Cloud, TENTHS, clouds_of};
use crate::depos::{Depo, DepoSet};
use crate::impact_response::{ImpactResponse, LongResponse};
use crate::induction::DeviceKernel;
use crate::random::{Key, Seeds, unnamed_random};
use crate::readout::{Window, all_planes, three};
use crate::volume::Volume;

/// Gives the frame of voltages that drifted depos induce, with one trace for each channel.
///
/// A cloud that only touches the window or the plane puts all its charge inside.
#[derive(Deserialize, JsonSchema)]
pub struct DepoTransform {
    /// The wires.
    anode: Ref<Anode>,
    /// A PlaneImpactResponse for each plane.
    pirs: Vec<Ref<ImpactResponse>>,
    /// When the window opens, as a time of arrival at the response plane.
    #[serde(default)]
    start_time: f64,
    /// Its length. It is cut into as many equal bins as it holds whole ticks.
    #[serde(default = "readout_time")]
    readout_time: f64,
    /// The sample period.
    #[serde(default = "crate::readout::tick")]
    #[schemars(extend("x-usual" = usual::tick()))]
    tick: f64,
    /// Turns a cloud's length into a duration.
    #[serde(default = "drift_speed")]
    #[schemars(extend("x-usual" = usual::drift_speed()))]
    drift_speed: f64,
    /// How far a cloud reaches, in standard deviations.
    #[serde(default = "three")]
    nsigma: f64,
    /// Whether the electrons in each bin of a cloud are drawn at random.
    #[serde(default)]
    fluctuate: bool,
    /// The Random whose seeds are used.
    #[serde(default = "unnamed_random")]
    rng: OptionalRef<Seeds>,
    /// The planes that give traces.
    #[serde(default = "all_planes")]
    process_planes: Vec<usize>,
    /// The ident of the first frame; later ones count up.
    #[serde(default)]
    first_frame_number: i32,
    /// Not used: Wire-Cell's jobs misspell `fluctuate` so.
    #[serde(default, rename = "flucutate")]
    _flucutate: bool,
    /// What convolves in place of the host's kernel.
    #[serde(skip)]
    pub on_device: Option<DeviceKernel>,
}

fn readout_time() -> f64 {
    5e6
}

fn drift_speed() -> f64 {
    1e-3
}

impl LongResponse {
    /// Applies it to the rows that have been given something.
    fn apply(&self, canvas: &mut Canvas, cx: &Context) -> Result<()> {
        let ticks = canvas.block.samples.shape()[1];
        let len = best_length(ticks.saturating_add(self.padding));
        let fft = ColumnFft::new(len).context("key \"long_padding\"")?;
        let gains = spectrum_of(self.samples.iter().copied(), len);
        let gains: Vec<_> = gains.iter().map(|x| c32::new(x.re as f32, x.im as f32)).collect();
        let rows = canvas.block.samples.make_mut::<f32>()?.chunks_exact_mut(ticks);
        let mut rows: Vec<_> = rows
            .zip(&canvas.is_used)
            .filter(|(_, is_used)| **is_used)
            .map(|(row, _)| row)
            .collect();
        cx.for_each(rows.chunks_mut(ColumnFft::LANES), |rows| fft.filter(rows, &gains));
        Ok(())
    }
}

impl DepoTransform {
    fn window(&self) -> Result<Window> {
        Window::new(self.readout_time, self.tick).context("key \"readout_time\"")
    }

    fn clouds(
        &self,
        depos: &[Depo],
        volume: &Volume,
        plane: &Plane,
        ticks: usize,
        cx: &Context,
    ) -> Vec<Vec<Cloud>> {
        let nsigma = self.nsigma;
        let along = Axis { len: ticks, nsigma };
        let across = Axis { len: TENTHS * plane.wires.len(), nsigma };
        let per_ns = ticks as f64 / self.readout_time;
        let per_mm = [per_ns / self.drift_speed, TENTHS as f64 / plane.pitch];
        clouds_of(
            depos,
            cx,
            |&Depo { time, charge, position: position @ [_, y, z], sigma, .. }| {
                volume.holds(position).then_some(())?;
                let along =
                    along.spread((time - self.start_time) * per_ns, sigma[0] * per_mm[0])?;
                let across = across
                    .spread(TENTHS as f64 * plane.coordinate([z, y]), sigma[1] * per_mm[1])?;
                Some((charge, [along, across]))
            },
        )
    }

    fn check_components(&self, anode: &Anode, cx: &Context) -> Result<()> {
        let planes = anode.faces.iter().map(|face| face.planes.len()).max().unwrap_or(0);
        let count = self.pirs.len();
        ensure!(
            count >= planes,
            "key \"pirs\" has {count} entries; expected one for each of {planes} planes"
        );
        let impacts = cx.keys_of(&self.anode)["nimpacts"].as_u64().unwrap_or(TENTHS as u64);
        ensure!(
            impacts == TENTHS as u64,
            "{} has \"nimpacts\" {impacts}; only 10 is implemented",
            self.anode
        );
        for name in &self.pirs {
            let own = cx.get(name)?.tick;
            ensure!(
                (own - self.tick).abs() <= 1.0,
                "key \"tick\" is {}, but that of {name} is {own}",
                self.tick
            );
        }
        Ok(())
    }
}

impl Map for DepoTransform {
    type In = DepoSet;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        require_positive("tick", self.tick)?;
        require_positive("drift_speed", self.drift_speed)?;
        require_positive("nsigma", self.nsigma)?;
        self.window().map(drop)
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let ticks = self.window()?.ticks as f64;
        let excess = self.readout_time / self.tick - ticks;
        if excess > 1e-3 {
            cx.warn(format_args!(
                "key \"readout_time\" is {:.2} ticks, so as in Wire-Cell the last pulses come {excess:.2} tick early",
                ticks + excess
            ));
        }
        Ok(())
    }

    fn map(&mut self, set: DepoSet, cx: &Context) -> Result<Frame> {
        let anode = cx.get(&self.anode)?;
        self.check_components(&anode, cx)?;
        let ident = self
            .first_frame_number
            .checked_add(set.number)
            .context("there are no more event numbers")?;
        let frame = Frame { ident, time: self.start_time, tick: self.tick, ..Frame::default() };
        if set.depos.is_empty() {
            return Ok(frame);
        }
        let ticks = self.window()?.ticks;
        let key = Key::of_node(&self.rng, cx)?.and(set.number as u64);
        let is_wanted = |index: usize| self.process_planes.contains(&index);
        let mut canvas = Canvas::of_planes(&anode, is_wanted, 0..ticks as i64)?;
        for (index, response) in self.pirs.iter().enumerate().filter(|(index, _)| is_wanted(*index))
        {
            let response = cx.get(response)?;
            canvas.is_used.fill(false);
            for (face, side) in anode.faces.iter().zip(0..) {
                let Some((volume, plane)) = Volume::sensitive(face).zip(face.planes.get(index))
                else {
                    continue;
                };
                let clouds = self.clouds(&set.depos, &volume, plane, ticks, cx);
                let key = self.fluctuate.then(|| key.and(side).and(index as u64));
                canvas.add(
                    plane,
                    &response.induction.patches(&clouds, key, self.on_device, cx)?,
                    0,
                    cx,
                )?;
            }
            if let Some(long) = &response.long {
                long.apply(&mut canvas, cx)?;
            }
        }
        Ok(Frame { blocks: vec![canvas.block], ..frame })
    }
}
