//! Generated ionisation.

use std::f64::consts::TAU;
use std::sync::Arc;

use rand::{Rng, RngExt};
use wcflow_core::Extent;
use wcflow_core::prelude::*;

use super::{Depo, DepoSet, Purpose, random};
use crate::geometry::{Anode, Face};

/// The distance between a track's depos.
const STEP: f64 = 0.5;

/// Gives events of straight cosmic-ray tracks through an anode's drift volumes, all at time 0.
#[derive(Deserialize, JsonSchema)]
pub(super) struct TrackSource {
    /// Whose volumes they cross.
    anode: Ref<Anode>,
    /// The number of events.
    #[serde(default = "number::<1>")]
    events: u16,
    /// Tracks per event.
    #[serde(default = "number::<14>")]
    tracks: u16,
    /// Electrons per mm of track.
    #[serde(default = "minimum_ionising")]
    ionisation: f64,
    /// The same seed gives the same events.
    #[serde(default)]
    seed: u64,
    #[serde(skip)]
    given: u16,
}

fn number<const N: u16>() -> u16 {
    N
}

fn minimum_ionising() -> f64 {
    5200.0
}

/// A box: the least and the greatest x, y and z.
pub(super) struct Volume([[f64; 2]; 3]);

impl Volume {
    /// What a face drifts charge from, if anything.
    pub fn of(face: &Face) -> Option<Self> {
        let (bounds, wires) = (face.bounds?, &face.planes.last()?.wires);
        let extent = |axis: usize| {
            let values = wires.iter().flat_map(|wire| wire.ends.map(|end| end[axis]));
            values.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], x| {
                [low.min(x), high.max(x)]
            })
        };
        Some(Self([
            [bounds.anode.min(bounds.cathode), bounds.anode.max(bounds.cathode)],
            extent(1),
            extent(0),
        ]))
    }

    pub fn holds(&self, point: [f64; 3]) -> bool {
        self.0.iter().zip(point).all(|(&[low, high], x)| (low..=high).contains(&x))
    }

    fn random_point(&self, rng: &mut impl Rng) -> [f64; 3] {
        self.0.map(|[low, high]| low + (high - low) * rng.random::<f64>())
    }
}

/// A direction whose cosine from the vertical has density cos², as cosmic muons' does.
fn cosmic_direction(rng: &mut impl Rng) -> [f64; 3] {
    let (down, (sin, cos)) = (rng.random::<f64>().cbrt(), (TAU * rng.random::<f64>()).sin_cos());
    let sideways = (1.0 - down * down).sqrt();
    [sideways * cos, -down, sideways * sin]
}

impl Source for TrackSource {
    type Out = DepoSet;

    fn check(&self) -> Result<()> {
        crate::require_positive("ionisation", self.ionisation)
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let Self { events, tracks, seed, .. } = self;
        cx.notice(format_args!(
            "simulating, not reading data: {events} event(s) of {tracks} cosmic tracks, seed {seed}"
        ));
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        Some(Extent { unit: "events", count: Some(self.events.into()) })
    }

    fn next(&mut self, cx: &Context) -> Result<Option<DepoSet>> {
        if self.given == self.events {
            return Ok(None);
        }
        let (ident, anode) = (self.given.into(), cx.get(&self.anode)?);
        self.given += 1;
        let volumes: Vec<_> = anode.faces.iter().filter_map(Volume::of).collect();
        ensure!(!volumes.is_empty(), "{} has no drift volume", self.anode);
        let (mut rng, mut depos) = (random(Purpose::Tracks, self.seed, ident, 0), Vec::new());
        for _ in 0..self.tracks {
            let volume = &volumes[rng.random_range(0..volumes.len())];
            let (through, direction) = (volume.random_point(&mut rng), cosmic_direction(&mut rng));
            for way in [STEP, -STEP] {
                let at = |step: i32| {
                    [0, 1, 2].map(|i| through[i] + (step as f64 + 0.5) * way * direction[i])
                };
                let inside = (0..1 << 17).map(at).take_while(|&point| volume.holds(point));
                depos.extend(inside.map(|position| Depo {
                    position,
                    charge: -self.ionisation * STEP,
                    ..Depo::default()
                }));
            }
        }
        Ok(Some(DepoSet { ident, depos: Arc::new(depos) }))
    }
}
