//! The voltage that drifted charge induces.
//!
//! Charge fills a tiny share of the wires and ticks, so it is convolved directly, run by run.

use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::binning::{Cloud, Readout, Spread, by_wire};
use super::{Depo, DepoSet};
use crate::frame::Frame;
use crate::geometry::{Anode, Plane};
use crate::response::{ColdElecResponse, Field, FieldPlane};

/// Impact positions per wire, a tenth of a pitch apart; the outer two are half as wide.
const IMPACTS: usize = 11;
/// Output ticks summed in registers.
const WINDOW: usize = 64;

/// Gives the frame of voltages that a set of drifted depos induces on an anode's channels.
#[derive(Deserialize, JsonSchema)]
pub(super) struct WireSignal {
    /// The wires.
    anode: Ref<Anode>,
    /// The field response.
    field_response: Ref<Field>,
    /// The electronics.
    elec_response: Ref<ColdElecResponse>,
    #[serde(flatten)]
    readout: Readout,
    #[serde(skip)]
    responses: Vec<PlaneResponse>,
}

/// The voltage per charge, tick by tick, for each path of a plane.
struct PlaneResponse {
    /// Wires on each side that charge acts on.
    reach: usize,
    /// The length of a waveform.
    ticks: usize,
    /// By tenths of a pitch from `-reach - 0.5`, with [`WINDOW`] zeros before and after each.
    waveforms: Vec<Vec<f32>>,
}

impl PlaneResponse {
    fn new(
        plane: &FieldPlane,
        period: f64,
        electronics: &ColdElecResponse,
        tick: f64,
        cx: &Context,
    ) -> Self {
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
        let waveforms = cx.collect(0..20 * reach + 6, |tenth| {
            let wanted = (tenth as f64 / 10.0 - reach as f64 - 0.5) * plane.pitch;
            let paths = plane.paths.iter();
            let nearest = paths
                .min_by(|a, b| (a.pitchpos - wanted).abs().total_cmp(&(b.pitchpos - wanted).abs()));
            let current = nearest.map_or(&[][..], |path| &path.current);
            let voltage = |(first, gains): &(usize, Vec<f64>)| {
                gains.iter().zip(&current[*first..]).map(|(gain, &i)| gain * i as f64).sum::<f64>()
                    as f32
            };
            [0.0; WINDOW]
                .into_iter()
                .chain(impulses.iter().map(voltage))
                .chain([0.0; WINDOW])
                .collect()
        });
        Self { reach, ticks, waveforms }
    }

    /// For charge at an impact of the wire that is `offset` wires past the one read. The file has
    /// paths on one side of each wire, and the other side mirrors them.
    fn waveform(&self, offset: isize, impact: usize) -> &[f32] {
        let tenths = 10 * offset + impact as isize - 5;
        &self.waveforms
            [(10 * self.reach as isize + 5 + if impact <= 5 { tenths } else { -tenths }) as usize]
    }
}

/// Charge in consecutive ticks at one impact position.
struct Run {
    impact: usize,
    first_tick: usize,
    charges: Vec<f32>,
}

fn runs(wire: usize, clouds: &[&Cloud], ticks: usize) -> Vec<Run> {
    let start = clouds.iter().map(|cloud| cloud.first_tick).min().unwrap_or(0);
    let mut rows = vec![0.0; if clouds.is_empty() { 0 } else { IMPACTS * ticks }];
    for cloud in clouds {
        let edges =
            (0..=IMPACTS).map(|edge| wire as f64 + ((edge as f64 - 0.5) / 10.0).clamp(0.0, 1.0));
        for (row, share) in rows.chunks_exact_mut(ticks).zip(cloud.across.shares(edges)) {
            cloud.add_to(row, share);
        }
    }
    let mut runs = Vec::new();
    for (impact, row) in rows.chunks_exact(ticks).enumerate() {
        let mut first_tick = start;
        for charges in row[start..].split(|&charge| charge == 0.0) {
            if !charges.is_empty() {
                runs.push(Run { impact, first_tick, charges: charges.to_vec() });
            }
            first_tick += charges.len() + 1;
        }
    }
    runs
}

/// Adds the convolution of `charges` with a padded waveform of `len` ticks to `out`.
#[inline(always)]
fn convolve(charges: &[f32], waveform: &[f32], len: usize, out: &mut [f32]) {
    let windows = out.as_chunks_mut::<WINDOW>().0.iter_mut();
    for (window, start) in windows.zip((0..charges.len() + len).step_by(WINDOW)) {
        let mut sums = *window;
        for tick in start.saturating_sub(len)..charges.len().min(start + WINDOW) {
            let part = &waveform[WINDOW + start - tick..][..WINDOW];
            (0..WINDOW).for_each(|i| sums[i] += charges[tick] * part[i]);
        }
        *window = sums;
    }
}

impl WireSignal {
    fn waveforms(
        &self,
        response: &PlaneResponse,
        plane: &Plane,
        depos: &[Depo],
        cx: &Context,
    ) -> Result<Array> {
        let Readout { start, tick, nticks, speed } = &self.readout;
        let wires = plane.wires.len();
        // Charge that arrives before the readout still shows in it.
        let early = response.ticks;
        let ticks = response.ticks + nticks;
        let cloud = |&Depo { time, charge, position: [_, y, z], sigma }: &Depo| {
            let across = Spread { centre: plane.coordinate([z, y]), sigma: sigma[1] / plane.pitch };
            let along = Spread {
                centre: (time - start) / tick + early as f64,
                sigma: sigma[0] / speed / tick,
            };
            Cloud::new(charge, across, along, ticks)
        };
        let clouds: Vec<_> = depos.iter().map(cloud).collect();
        let runs = cx.collect(by_wire(&clouds, wires).iter().enumerate(), |(wire, clouds)| {
            runs(wire, clouds, ticks)
        });

        let mut image = Array::blank(DType::F32, &[wires, *nticks])?;
        let rows = image.make_mut::<f32>()?.chunks_exact_mut(*nticks).enumerate();
        cx.for_each_init(
            rows,
            || vec![0.0; ticks + WINDOW],
            |sums, (wire, row)| {
                sums.fill(0.0);
                let near = runs.iter().enumerate().take(wire + response.reach + 1);
                for (source, runs) in near.skip(wire.saturating_sub(response.reach)) {
                    for run in runs {
                        let waveform =
                            response.waveform(source as isize - wire as isize, run.impact);
                        vectorized(
                            #[inline(always)]
                            || {
                                convolve(
                                    &run.charges,
                                    waveform,
                                    response.ticks,
                                    &mut sums[run.first_tick..],
                                )
                            },
                        );
                    }
                }
                row.copy_from_slice(&sums[early..ticks]);
            },
        );
        Ok(image)
    }
}

impl Map for WireSignal {
    type In = DepoSet;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        self.readout.check()
    }

    fn map(&mut self, set: DepoSet, cx: &Context) -> Result<Frame> {
        let anode = cx.get(&self.anode)?;
        let field = cx.get(&self.field_response)?;
        let electronics = cx.get(&self.elec_response)?;
        let planes = anode.faces.iter().map(|face| face.planes.len()).max().unwrap_or(0);
        for id in self.responses.len()..planes {
            let plane = field.plane(id as i64)?;
            self.responses.push(PlaneResponse::new(
                plane,
                field.period,
                &electronics,
                self.readout.tick,
                cx,
            ));
        }
        let waveforms = |index: usize, plane: &Plane, depos: &[Depo]| {
            self.waveforms(&self.responses[index], plane, depos, cx)
        };
        self.readout.frame(set.ident, &anode, &set.depos, waveforms)
    }
}
