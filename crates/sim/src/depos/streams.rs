//! Nodes that route and collect depos.

use std::marker::PhantomData;
use std::sync::Arc;

use serde_json::Value;
use wcflow_core::Data;
use wcflow_core::prelude::*;

use super::{Depo, DepoSet, DepoStream};

/// Gives its input on every output.
#[derive(Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "", rename = "Fanout")]
pub(super) struct Fanout<T> {
    /// The number of outputs.
    multiplicity: usize,
    /// Not used.
    #[serde(rename = "tags")]
    _tags: Option<Value>,
    /// Not used.
    #[serde(rename = "tag_rules")]
    _tag_rules: Option<Value>,
    #[serde(skip)]
    kind: PhantomData<T>,
}

impl<T: Data> Split for Fanout<T> {
    type In = T;
    type Out = T;

    fn outputs(&self) -> usize {
        self.multiplicity
    }

    fn split(&mut self, input: T, _: &Context) -> Result<Vec<T>> {
        Ok(vec![input; self.multiplicity])
    }
}

/// Makes a set of each event of a stream of depos. Sets are numbered from 0.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DepoBagger {
    /// The depos from its first time up to its second are kept; by default, or if both are 0, all.
    #[serde(default)]
    gate: Vec<f64>,
}

impl Map for DepoBagger {
    type In = DepoStream;
    type Out = DepoSet;

    fn check(&self) -> Result<()> {
        let gate = &self.gate;
        ensure!(
            matches!(gate.len(), 0 | 2) && gate.is_sorted(),
            "key \"gate\" is {gate:?}; expected a start and an end"
        );
        Ok(())
    }

    fn map(&mut self, DepoStream(set): DepoStream, _: &Context) -> Result<DepoSet> {
        Ok(match self.gate[..] {
            [start, end] if start != 0.0 || end != 0.0 => {
                set.filtered(|depo| (start..end).contains(&depo.time))
            }
            _ => set,
        }
        .renumbered())
    }
}

/// Merges two streams of depos by time, event by event. Port 0 comes first on a tie.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DepoMerger {}

impl Join for DepoMerger {
    type In = DepoStream;
    type Out = DepoStream;

    fn inputs(&self) -> usize {
        2
    }

    fn join(&mut self, mut inputs: Vec<DepoStream>, _: &Context) -> Result<DepoStream> {
        let DepoStream(mut merged) = inputs.remove(0);
        for DepoStream(other) in inputs {
            let offset = merged.history_len();
            let moved =
                |depo: &Depo| Depo { prior: depo.prior.map(|place| place + offset), ..*depo };
            Arc::make_mut(&mut merged.depos).extend(other.depos.iter().map(moved));
            merged.history.extend(
                other.history.iter().map(|list| Arc::new(list.iter().map(moved).collect())),
            );
        }
        Ok(DepoStream(merged.sorted_by_time()))
    }
}

/// Says how many depos each event of a stream has, and logs each at the level `debug`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DumpDepos {}

impl Sink for DumpDepos {
    type In = DepoStream;

    fn take(&mut self, DepoStream(set): DepoStream, cx: &Context) -> Result<()> {
        for Depo { time, charge, position, .. } in set.depos.iter() {
            tracing::debug!("{}: time {time}, charge {charge}, position {position:?}", cx.label());
        }
        cx.notice(format_args!("event {} has {} depos", set.ident, set.depos.len()));
        Ok(())
    }
}
