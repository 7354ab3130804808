//! Users' nodes and sources, which may declare nothing, or the wrong thing.

use std::sync::Mutex;

use serde_json::json;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use wcflow::prelude::*;

use crate::chain::Chain;
use crate::source::TOTAL;

/// Gives its input, with its place or without.
#[derive(Deserialize, JsonSchema)]
struct Undeclared {
    keeps_place: bool,
}

impl Map for Undeclared {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        Ok(if self.keeps_place { input } else { input.into_host()?.into() })
    }
}

/// Says that it keeps the axis, but transposes.
#[derive(Deserialize, JsonSchema)]
struct Mistaken {}

impl Map for Mistaken {
    type In = Tensor;
    type Out = Tensor;

    fn separability(&self, cut: &Cut) -> Separability {
        cut.keeps_axis()
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        input.map_host(|array| array.swap_axes(0, 1, cx))
    }
}

pub fn register(registry: &mut Registry) {
    registry.map::<Undeclared>("Undeclared");
    registry.map::<Mistaken>("Mistaken");
}

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct KeepWarnings;

impl<S: Subscriber> Layer<S> for KeepWarnings {
    fn on_event(&self, event: &Event, _: layer::Context<S>) {
        if *event.metadata().level() == Level::WARN {
            event.record(&mut |_: &Field, text: &dyn std::fmt::Debug| {
                WARNINGS.lock().unwrap().push(format!("{text:?}"));
            });
        }
    }
}

/// Takes the warnings so far about a missing declaration, from any test.
fn take_warnings() -> Vec<String> {
    let mut all = std::mem::take(&mut *WARNINGS.lock().unwrap());
    all.retain(|warning| warning.contains("does not declare its separability"));
    all
}

fn matrix() -> Chain {
    Chain::new(&[TOTAL, 3], DType::F32, 0)
}

fn error(chain: &Chain) -> String {
    format!("{:#}", chain.run(4, 1).err().unwrap())
}

#[test]
fn a_node_that_declares_nothing_is_called_on_each_block_with_one_warning() {
    let subscriber = tracing_subscriber::registry().with(KeepWarnings);
    tracing::subscriber::set_global_default(subscriber).unwrap();
    for keeps_place in [true, false] {
        let mut chain = matrix();
        let source = chain.tail.clone();
        chain.map("Undeclared", json!({"keeps_place": keeps_place}), true);
        chain.transform("scale", &[]);
        chain.join("Reduce", json!({"operation": "sum"}), &[source, chain.tail.clone()], true);
        chain.settle().unwrap();
        chain.run(TOTAL, 1).unwrap();
        assert_eq!(take_warnings(), Vec::<String>::new());

        let run = chain.run(4, 2).unwrap();
        assert!(matches!(&take_warnings()[..], [only] if only.starts_with("Undeclared:1: ")));
        assert_eq!(run.array, chain.result);
        assert!(run.report.nodes.iter().all(|node| node.calls == 4));
        if keeps_place {
            assert_eq!(chain.run_in_shards(2, 3).unwrap(), chain.result);
            assert_eq!(take_warnings().len(), 3);
        }
    }
}

#[test]
fn an_output_that_is_not_the_declared_block_is_refused() {
    let mut chain = matrix();
    chain.map("Mistaken", json!({}), true);
    assert_eq!(
        error(&chain),
        "Mistaken:1: output 0 has shape [3, 4]; as a block, expected 4 on axis 0"
    );
}

#[test]
fn a_stream_that_ends_within_an_array_is_refused() {
    let mut chain = matrix();
    chain.source_keys()["stop"] = 8.into();
    chain.transform("normalize", &[]);
    assert_eq!(error(&chain), "Transform:1: the stream ended before the last block of an array");
}
