//! Depos, which are clouds of ionisation: their sources, files, streams and drift.

mod bee;
mod drift;
mod drifter;
mod filters;
mod sink;
mod source;
mod streams;
mod track_depos;
mod tracks;

use std::sync::Arc;

pub use source::is_transposed;
use wcflow_core::Data;
use wcflow_core::prelude::*;

pub(crate) fn register(registry: &mut Registry) {
    registry.source::<source::DepoSource>("DepoSource").alias("DepoFileSource");
    registry.source::<source::NumpyDepoSetLoader>("NumpyDepoSetLoader");
    registry.source::<source::NumpyDepoLoader>("NumpyDepoLoader");
    registry.source::<bee::BeeDepoSource>("BeeDepoSource");
    registry.source::<track_depos::TrackDepos>("TrackDepos");
    registry.source::<tracks::TrackSource>("TrackSource");
    registry.sink::<sink::DepoFileSink>("DepoFileSink").shardable(true);
    registry.map::<sink::NumpyDepoSaver>("NumpyDepoSaver");
    registry.map::<drift::DepoDrift>("DepoDrift");
    registry.map::<drifter::Drifter>("Drifter").or_component::<drifter::Drifter>();
    registry.map::<drifter::DepoSetDrifter>("DepoSetDrifter");
    registry.map::<filters::DepoSetFilter>("DepoSetFilter");
    registry.map::<filters::DepoSetRotate>("DepoSetRotate");
    registry.map::<filters::WireBoundedDepos>("WireBoundedDepos");
    registry.map::<streams::DepoBagger>("DepoBagger");
    registry.join::<streams::DepoMerger>("DepoMerger");
    registry.split::<streams::Fanout<DepoStream>>("DepoFanout");
    registry.split::<streams::Fanout<DepoSet>>("DepoSetFanout");
    registry.sink::<streams::DumpDepos>("DumpDepos").shardable(true);
}

/// A Gaussian cloud of ionisation.
#[derive(Clone, Copy, Default)]
pub(crate) struct Depo {
    pub time: f64,
    /// Negative for electrons.
    pub charge: f64,
    /// x, y and z.
    pub position: [f64; 3],
    /// Its extent along the drift, and across it.
    pub sigma: [f64; 2],
    pub id: i32,
    /// The particle's PDG code.
    pub pdg: i32,
    /// The place of its earlier state in its set's history, if it has one.
    pub prior: Option<u32>,
}

/// The depos of one event.
#[derive(Clone, Default)]
pub struct DepoSet {
    pub(crate) ident: i32,
    /// Its place in its source's whole stream. Nodes that number their events use this, so that
    /// shards agree.
    pub(crate) number: i32,
    pub(crate) depos: Arc<Vec<Depo>>,
    /// Earlier states. The lists count as one, and are shared with the sets that they were.
    history: Vec<Arc<Vec<Depo>>>,
}

impl DepoSet {
    fn new(number: i32, depos: Vec<Depo>) -> Self {
        Self { ident: number, number, depos: Arc::new(depos), history: Vec::new() }
    }

    fn history_len(&self) -> u32 {
        self.history.iter().map(|list| list.len() as u32).sum()
    }

    fn prior_of(&self, depo: &Depo) -> Option<&Depo> {
        let mut place = depo.prior? as usize;
        self.history.iter().find_map(|list| {
            let found = list.get(place);
            place = place.wrapping_sub(list.len());
            found
        })
    }

    /// The set of the later states that `change` gives for each depo and its place.
    fn changed(mut self, cx: &Context, change: impl Fn(u64, &Depo) -> Option<Depo> + Sync) -> Self {
        const BATCH: usize = 2048;
        let first_prior = self.history_len();
        let mut later = Vec::clone(&self.depos);
        cx.for_each(later.chunks_mut(BATCH).enumerate(), |(batch, depos)| {
            for (depo, place) in depos.iter_mut().zip((batch * BATCH) as u32..) {
                let changed = change(place.into(), depo);
                *depo = Depo {
                    prior: changed.map(|_| first_prior + place),
                    ..changed.unwrap_or_default()
                };
            }
        });
        later.retain(|depo| depo.prior.is_some());
        self.history.push(std::mem::replace(&mut self.depos, Arc::new(later)));
        self
    }

    fn filtered(mut self, is_kept: impl Fn(&Depo) -> bool) -> Self {
        Arc::make_mut(&mut self.depos).retain(is_kept);
        self
    }

    /// Depos of one time keep their order.
    fn sorted_by_time(mut self) -> Self {
        if !self.depos.is_sorted_by(|a, b| a.time <= b.time) {
            let mut order: Vec<_> = self.depos.iter().map(|depo| depo.time).zip(0..).collect();
            order.sort_by(|a, b| a.0.total_cmp(&b.0));
            self.depos = Arc::new(
                order.iter().map(|&(_, place): &(f64, u32)| self.depos[place as usize]).collect(),
            );
        }
        self
    }

    fn renumbered(self) -> Self {
        Self { ident: self.number, ..self }
    }
}

impl Data for DepoSet {
    const KIND: &str = "depo set";

    /// The members of a depo file, without the earlier states.
    fn arrays(&self) -> Result<Vec<(String, Array)>> {
        Self { history: Vec::new(), ..self.clone() }.members()
    }

    fn bytes(&self) -> usize {
        size_of_val(self.depos.as_slice())
    }
}

/// One event of Wire-Cell's stream of single depos, which moves as one batch.
#[derive(Clone)]
pub(crate) struct DepoStream(DepoSet);

impl Data for DepoStream {
    const KIND: &str = "depo stream";

    fn arrays(&self) -> Result<Vec<(String, Array)>> {
        self.0.arrays()
    }

    fn bytes(&self) -> usize {
        self.0.bytes()
    }
}
