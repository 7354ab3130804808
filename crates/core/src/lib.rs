//! The wcflow runtime: tensors, nodes, graph checks, the executor and timers. It knows no science.
//!
//! A node is a `serde` struct whose fields are its configuration keys, with one trait
//! implementation and one registration:
//!
//! ```
//! use wcflow_core::prelude::*;
//!
//! /// Adds a constant to every sample.
//! #[derive(Default, Deserialize, JsonSchema)]
//! #[serde(default)]
//! struct AddConstant {
//!     /// The number to add.
//!     value: f32,
//! }
//!
//! impl Map for AddConstant {
//!     type In = Tensor;
//!     type Out = Tensor;
//!
//!     fn separability(&self, cut: &Cut) -> Separability {
//!         cut.keeps_axis()
//!     }
//!
//!     fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
//!         input.map_host(|mut array| {
//!             array.make_mut::<f32>()?.iter_mut().for_each(|x| *x += self.value);
//!             Ok(array)
//!         })
//!     }
//! }
//!
//! let mut registry = Registry::default();
//! registry.map::<AddConstant>("AddConstant");
//! ```

mod adapters;
mod array;
mod backend;
mod backlog;
mod bands;
mod buffer;
mod claims;
pub mod clock;
mod component_cache;
mod context;
mod derived;
mod description;
mod destination;
mod device;
mod dtype;
mod exec;
mod graph;
mod item;
mod keys;
mod layout;
mod lookup;
mod metadata;
mod node;
mod once;
mod output;
mod panic;
mod place;
mod pool;
mod reference;
mod registry;
mod report;
mod resources;
mod search;
mod separability;
mod shard;
pub mod simd;
mod single_node;
mod suggest;
mod tensor;
mod threads;
mod usual;

pub use array::{Array, axis_index};
pub use backend::{Backend, DeviceArray, DeviceData, KernelCheck};
#[doc(hidden)]
pub use bands::column_bands;
pub use buffer::{Buffer, Memory};
pub use context::{Context, Wait};
pub use description::{Description, Entry, Id};
pub use destination::is_stream;
pub use device::{Device, Request};
pub use dtype::{Bool, DType, Element, Real, c32, c64, f16};
pub use exec::{LiveTimers, Progress, RunOptions, run, run_with};
pub use graph::{Graph, Placement, Plan};
pub use item::{Data, Item};
pub use lookup::{Lookup, beside_target};
pub use metadata::Metadata;
pub use node::{
    Component, Extent, Fusion, Join, Map, Node, Outbox, Port, Ports, Sink, Source, Split,
};
#[doc(hidden)]
pub use once::once;
pub use output::{OutputFile, Outputs, Part, is_local};
pub use panic::catch_panic;
pub use place::Place;
pub use reference::{NameRef, OneType, OptionalRef, Ref};
pub use registry::{Keys, Registration, Registry};
pub use report::{EdgeReport, LoadReport, NodeReport, Report, Span, TransferReport};
pub use resources::Resources;
pub use search::SearchPath;
pub use separability::{Axes, Cut, Separability};
pub use shard::{Shard, ShardRange};
pub use simd::vectorized;
pub use single_node::SingleNode;
pub use suggest::{did_you_mean, listed, printable};
pub use tensor::{Tensor, TensorSet};
pub use usual::Usual;

// The names that the first release gave these.
#[doc(hidden)]
pub use {LiveTimers as Tally, ShardRange as Share, SingleNode as Lone};

/// What a file that defines a node needs.
pub mod prelude {
    pub use anyhow::{Context as _, Result, anyhow, bail, ensure};
    pub use schemars::JsonSchema;
    pub use serde::Deserialize;

    pub use crate::{
        Array, Bool, Component, Context, Cut, DType, Element, Join, Map, Metadata, Real, Ref,
        Registry, Separability, Sink, Source, Split, Tensor, TensorSet,
    };
}
