//! Generated ionisation.

use std::f64::consts::TAU;

use rand::{Rng, RngExt};
use rand_distr::Exp1;
use wcflow_core::prelude::*;
use wcflow_core::{Extent, Shard, ShardRange};
use wcflow_signal::geometry::Anode;
use wcflow_signal::{require_positive, usual};

use super::{Depo, DepoSet};
use crate::random::track_generator;
use crate::volume::Volume;

/// The distance between a track's depos.
const STEP: f64 = 0.5;
/// Longer than any detector.
const LONGEST: f64 = 1e5;

/// Gives events of straight tracks, showers and isolated blips in an anode's drift volumes.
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
    /// Showers per event.
    #[serde(default)]
    showers: u16,
    /// Blips per event: points of 10,000 to 60,000 electrons.
    #[serde(default)]
    blips: u16,
    /// The tracks' angle to the wire planes, in radians. Without it they come as cosmic rays do.
    angle: Option<f64>,
    /// The range of times at which tracks, showers and blips happen.
    #[serde(default)]
    times: [f64; 2],
    /// Electrons per mm of track.
    #[serde(default = "minimum_ionising")]
    #[schemars(extend("x-usual" = usual::ionisation()))]
    ionisation: f64,
    /// The same seed gives the same events.
    #[serde(default)]
    seed: u64,
    /// Sources with one seed give other events if this differs, as those of several anodes should.
    #[serde(default)]
    stream: u64,
    #[serde(skip)]
    given: u16,
}

fn number<const N: u16>() -> u16 {
    N
}

fn minimum_ionising() -> f64 {
    5200.0
}

impl Volume {
    fn random_point(&self, rng: &mut impl Rng) -> [f64; 3] {
        self.0.map(|[low, high]| low + (high - low) * rng.random::<f64>())
    }
}

/// A direction whose cosine from the vertical has density cos², as cosmic muons' does.
fn cosmic_direction(rng: &mut impl Rng) -> [f64; 3] {
    let down = rng.random::<f64>().cbrt();
    let (sin, cos) = (TAU * rng.random::<f64>()).sin_cos();
    let sideways = (1.0 - down * down).sqrt();
    [sideways * cos, -down, sideways * sin]
}

/// A direction at this angle to the wire planes, and at any angle within them.
fn inclined_direction(angle: f64, rng: &mut impl Rng) -> [f64; 3] {
    let (sin, cos) = (TAU * rng.random::<f64>()).sin_cos();
    [angle.sin(), angle.cos() * sin, angle.cos() * cos]
}

fn any_direction(rng: &mut impl Rng) -> [f64; 3] {
    inclined_direction(rng.random_range(-1.0..1.0f64).asin(), rng)
}

fn moved(point: [f64; 3], distance: f64, direction: [f64; 3]) -> [f64; 3] {
    [0, 1, 2].map(|axis| point[axis] + distance * direction[axis])
}

/// One track, shower or blip in the making.
struct Ionisation<'a> {
    volume: &'a Volume,
    time: f64,
    per_mm: f64,
    depos: &'a mut Vec<Depo>,
}

impl Ionisation<'_> {
    fn deposit(&mut self, position: [f64; 3], electrons: f64) {
        self.depos.push(Depo { time: self.time, charge: -electrons, position, ..Depo::default() });
    }

    /// It ends early where it leaves the volume.
    fn segment(&mut self, start: [f64; 3], direction: [f64; 3], length: f64) {
        let volume = self.volume;
        let steps = 0..(length / STEP).ceil() as usize;
        let points = steps.map(|step| moved(start, (step as f64 + 0.5) * STEP, direction));
        points
            .take_while(|&point| volume.holds(point))
            .for_each(|point| self.deposit(point, self.per_mm * STEP));
    }

    /// Short tracks in a widening cone, with liquid argon's radiation length, 140 mm, as the scale.
    fn shower(&mut self, start: [f64; 3], rng: &mut impl Rng) {
        let axis = any_direction(rng);
        for _ in 0..200 {
            let [a, b, c, aside, length]: [f64; 5] = std::array::from_fn(|_| rng.sample(Exp1));
            let depth = 140.0 * (a + b + c);
            let origin = moved(moved(start, depth, axis), 0.08 * depth * aside, any_direction(rng));
            let heading = moved(axis, 0.6, any_direction(rng));
            let norm = heading.iter().map(|x| x * x).sum::<f64>().sqrt();
            self.segment(origin, heading.map(|x| x / norm), 25.0 * length);
        }
    }
}

impl Source for TrackSource {
    type Out = DepoSet;

    fn check(&self) -> Result<()> {
        require_positive("ionisation", self.ionisation)
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let Self { events, tracks, seed, .. } = self;
        // The sources of one run would all say the same.
        if self.stream == 0 {
            cx.notice(format_args!(
                "simulating, not reading data: {events} event(s) of {tracks} tracks, seed {seed}"
            ));
        }
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        Some(Extent { unit: "events", count: Some((self.events - self.given).into()) })
    }

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let share = shard.share(self.events.into());
        self.given = share.range.start as u16;
        self.events = share.range.end as u16;
        Ok(Some(share))
    }

    fn next(&mut self, cx: &Context) -> Result<Option<DepoSet>> {
        if self.given == self.events {
            return Ok(None);
        }
        let ident = self.given.into();
        let anode = cx.get(&self.anode)?;
        self.given += 1;
        let volumes: Vec<_> = anode.faces.iter().filter_map(Volume::of).collect();
        ensure!(!volumes.is_empty(), "{} has no drift volume", self.anode);
        let mut rng = track_generator(self.seed, ident, self.stream);
        let mut depos = Vec::new();
        let [tracks, showers, blips] = [self.tracks, self.showers, self.blips].map(usize::from);
        for index in 0..tracks + showers + blips {
            let volume = &volumes[rng.random_range(0..volumes.len())];
            let time = self.times[0] + (self.times[1] - self.times[0]) * rng.random::<f64>();
            let point = volume.random_point(&mut rng);
            let mut ionisation =
                Ionisation { volume, time, per_mm: self.ionisation, depos: &mut depos };
            if index < tracks {
                let direction = match self.angle {
                    Some(angle) => inclined_direction(angle, &mut rng),
                    None => cosmic_direction(&mut rng),
                };
                ionisation.segment(point, direction, LONGEST);
                ionisation.segment(point, direction.map(|x| -x), LONGEST);
            } else if index < tracks + showers {
                ionisation.shower(point, &mut rng);
            } else {
                ionisation.deposit(point, rng.random_range(1e4..6e4));
            }
        }
        Ok(Some(DepoSet::new(ident, depos)))
    }
}
