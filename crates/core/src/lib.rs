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
mod buffer;
mod claims;
pub mod clock;
mod context;
mod description;
mod destination;
mod device;
mod dtype;
mod exec;
mod graph;
mod item;
mod keys;
mod layout;
mod lone;
mod lookup;
mod node;
mod output;
mod registry;
mod report;
mod search;
mod separability;
mod shard;
pub mod simd;
mod suggest;
mod tensor;
mod usual;

pub use array::{Array, axis_index};
pub use buffer::{Buffer, Memory};
pub use context::{Context, Ref};
pub use description::{Description, Entry, Id};
pub use destination::is_stream;
pub use device::{Backend, Device, DeviceArray, DeviceData, Request};
pub use dtype::{Bool, DType, Element, Real, c32, c64, f16};
pub use exec::{Progress, RunOptions, Tally, catch_panic, run};
pub use graph::{Graph, Placement, Plan};
pub use item::{Data, Item};
pub use lone::Lone;
pub use lookup::{Lookup, beside_target};
pub use node::{
    Component, Extent, Fusion, Join, Map, Node, Outbox, Port, Ports, Sink, Source, Split,
};
pub use output::{OutputFile, Outputs, Part, is_local};
pub use registry::{Keys, Registration, Registry};
pub use report::{EdgeReport, LoadReport, NodeReport, Report, Span, TransferReport};
pub use search::SearchPath;
pub use separability::{Axes, Cut, Separability};
pub use shard::{Shard, Share};
pub use simd::vectorized;
pub use suggest::{did_you_mean, listed, printable};
pub use tensor::{Metadata, Place, Tensor, TensorSet};
pub use usual::Usual;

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
