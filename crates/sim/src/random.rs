//! Random numbers from counters. Each is a function of a [`Key`] and its place, so no result depends
//! on threads or shards.

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;
use wcflow_core::OptionalRef;
use wcflow_core::prelude::*;

/// The factors of the two rounds of a 32-bit hash.
pub const HASH_FACTORS: [u32; 2] = [0x7feb_352d, 0x846c_a68b];

/// Names one stream of random numbers.
#[derive(Clone, Copy, Default)]
pub struct Key(u64);

/// Keeps apart the numbers of wcflow's own nodes that are given the same seed.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Tracks,
    Drift,
    Noise,
    CoherentNoise,
}

impl Key {
    pub(crate) fn of(purpose: Purpose, seed: u64, ident: i32) -> Self {
        Self(purpose as u64).and(seed).and(ident as u64)
    }

    /// That of one of Wire-Cell's nodes, whose name keeps it apart from others with the same seeds.
    pub(crate) fn of_node(rng: &OptionalRef<Seeds>, cx: &Context) -> Result<Self> {
        let seeds = cx.get_if_named(rng)?.map_or_else(Self::default, |seeds| seeds.0);
        Ok(seeds.and(xxhash_rust::xxh3::xxh3_64(cx.label().as_bytes())))
    }

    /// An independent stream for each event, channel or depo.
    pub(crate) fn and(self, part: u64) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64_with_seed(&part.to_le_bytes(), self.0))
    }

    /// What the two rounds of the hash add to a counter.
    pub fn words(self) -> [u32; 2] {
        [self.0 as u32, (self.0 >> 32) as u32]
    }

    /// For one of the distributions of `rand`.
    pub(crate) fn generator(self) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(self.0)
    }
}

/// The generator of one event's tracks. Its form is fixed, so that a seed keeps its events.
pub(crate) fn track_generator(seed: u64, ident: i32, stream: u64) -> Xoshiro256PlusPlus {
    let mix =
        |state: u64, word: u64| (state.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let words = [Purpose::Tracks as u64, seed, ident as u64, stream];
    Xoshiro256PlusPlus::seed_from_u64(words.into_iter().fold(1, mix))
}

/// What a [`Random`] loads to.
pub(crate) struct Seeds(Key);

/// The default of Wire-Cell's keys named `rng`.
pub(crate) fn unnamed_random() -> OptionalRef<Seeds> {
    OptionalRef::to("Random")
}

/// The seeds of the nodes that name it. Each node and event has numbers of its own.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Random {
    /// The same seeds give the same results.
    seeds: Vec<i64>,
    /// Not used.
    generator: String,
}

impl Component for Random {
    type Loaded = Seeds;

    fn load(&self, _: &Context) -> Result<Seeds> {
        Ok(Seeds(self.seeds.iter().fold(Key::default(), |key, &seed| key.and(seed as u64))))
    }
}
