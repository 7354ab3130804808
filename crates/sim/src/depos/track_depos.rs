//! TrackDepos.

use std::collections::VecDeque;

use wcflow_core::prelude::*;
use wcflow_core::{Extent, Shard, ShardRange};
use wcflow_signal::require_positive;

use super::{Depo, DepoSet, DepoStream};

/// In mm/ns.
const LIGHT: f64 = 299.792458;
/// More would take several GiB.
const MAX_DEPOS: f64 = 5e7;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Point {
    /// In mm.
    x: f64,
    /// Likewise.
    y: f64,
    /// Likewise.
    z: f64,
}

#[derive(Deserialize, JsonSchema)]
struct Ray {
    /// Where it starts.
    tail: Point,
    /// Where it ends.
    head: Point,
}

#[derive(Deserialize, JsonSchema)]
struct Track {
    /// When the particle is at the tail.
    #[serde(default)]
    time: f64,
    /// Each depo's charge; or if positive, the electrons of the whole track. By default -1.
    charge: Option<f64>,
    /// Its ends.
    ray: Ray,
}

impl Track {
    /// Its tail, the way from there to its head, and its length.
    fn line(&self) -> ([f64; 3], [f64; 3], f64) {
        let [tail, head] = [self.ray.tail, self.ray.head].map(|Point { x, y, z }| [x, y, z]);
        let way = [0, 1, 2].map(|axis| head[axis] - tail[axis]);
        (tail, way, way.iter().map(|x| x * x).sum::<f64>().sqrt())
    }
}

/// Gives a stream of depos along straight tracks, in the order of time.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct TrackDepos {
    /// The tracks.
    tracks: Vec<Track>,
    /// The distance between depos.
    step_size: f64,
    /// The particles' speed over that of light.
    clight: f64,
    /// If positive, an event ends before the first depo that is so much later than its own first.
    group_time: f64,
    #[serde(skip)]
    events: VecDeque<DepoSet>,
}

impl Default for TrackDepos {
    fn default() -> Self {
        Self {
            tracks: Vec::new(),
            step_size: 1.0,
            clight: 1.0,
            group_time: -1.0,
            events: VecDeque::new(),
        }
    }
}

impl TrackDepos {
    fn depos(&self, track: &Track) -> impl Iterator<Item = Depo> {
        let (tail, way, length) = track.line();
        let step = self.step_size;
        let charge = track.charge.unwrap_or(-1.0);
        let charge = if charge > 0.0 { -charge * step / length } else { charge };
        // As in Wire-Cell, a running sum decides whether a last depo falls short of the head.
        let distances = std::iter::successors(Some(0.0), move |distance| Some(distance + step));
        distances.take_while(move |&distance| distance < length).map(move |distance| Depo {
            time: track.time + distance / (self.clight * LIGHT),
            charge,
            position: [0, 1, 2].map(|axis| tail[axis] + distance * (way[axis] / length)),
            ..Depo::default()
        })
    }
}

impl Source for TrackDepos {
    type Out = DepoStream;

    fn check(&self) -> Result<()> {
        require_positive("step_size", self.step_size)?;
        require_positive("clight", self.clight)?;
        let count = self.tracks.iter().map(|track| track.line().2).sum::<f64>() / self.step_size;
        ensure!(
            count <= MAX_DEPOS,
            "key \"step_size\" is {}, which makes {count:.1e} depos; the limit is {MAX_DEPOS:e}",
            self.step_size
        );
        Ok(())
    }

    fn open(&mut self, _: &Context) -> Result<()> {
        let all = DepoSet::new(0, self.tracks.iter().flat_map(|track| self.depos(track)).collect())
            .sorted_by_time();
        if self.group_time <= 0.0 || all.depos.is_empty() {
            self.events.push_back(all);
            return Ok(());
        }
        let mut rest = all.depos.as_slice();
        while let Some(first) = rest.first() {
            let count =
                rest.partition_point(|depo| depo.time < first.time + self.group_time).max(1);
            self.events.push_back(DepoSet::new(self.events.len() as i32, rest[..count].into()));
            rest = &rest[count..];
        }
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        Some(Extent { unit: "events", count: Some(self.events.len()) })
    }

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let share = shard.share(self.events.len());
        self.events = self.events.drain(share.range.clone()).collect();
        Ok(Some(share))
    }

    fn next(&mut self, _: &Context) -> Result<Option<DepoStream>> {
        Ok(self.events.pop_front().map(DepoStream))
    }
}
