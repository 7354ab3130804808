//! The kinds of node. Each fixes how a node is called; the runtime does all the rest.
//!
//! Every kind has the same optional methods. The runtime calls them in this order: `check`,
//! `fusion` and `fuse`, `open`, the kind's own method for each item, and `finish`. A node is never
//! called twice at once.

use std::path::PathBuf;

use anyhow::Result;

use crate::{Context, Cut, Data, Item, Separability, Shard, ShardRange};

/// One input or output of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// The [`Data::KIND`] that it carries.
    pub kind: &'static str,
    /// Whether an input takes one item, which serves every call.
    pub constant: bool,
}

impl Port {
    /// An input that takes items of any kind.
    pub const ANY: Port = Port { kind: "item", constant: false };

    /// A port that carries one `T` per call.
    pub fn of<T: Data>() -> Self {
        Self { kind: T::KIND, constant: false }
    }

    /// An input that takes a single `T` for the whole stream.
    pub fn constant<T: Data>() -> Self {
        Self { kind: T::KIND, constant: true }
    }
}

/// The ports of a node; inputs and outputs are numbered apart.
#[derive(Clone, Debug, Default)]
pub struct Ports {
    /// None for a source.
    pub inputs: Vec<Port>,
    /// None for a sink.
    pub outputs: Vec<Port>,
}

/// What a source has to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// What its items are, in the plural: `events`, `blocks`.
    pub unit: &'static str,
    /// How many there are, if that is known beforehand.
    pub count: Option<usize>,
}

/// A node's part in passing data in a form that saves work; see [`Graph::fuse`](crate::Graph::fuse).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fusion {
    /// It can give this form in place of its usual output.
    Gives(&'static str),
    /// It works on the form as it does on the usual data.
    Passes(&'static str),
    /// It can take the form on all inputs but constant ones, and gives its usual output.
    Takes(&'static str),
}

impl Fusion {
    /// The form's name, in the plural.
    pub fn form(self) -> &'static str {
        let (Self::Gives(form) | Self::Passes(form) | Self::Takes(form)) = self;
        form
    }
}

/// Collects what one call of a [`Node`] gives.
#[derive(Default)]
pub struct Outbox {
    pub(crate) items: Vec<(usize, Item)>,
    pub(crate) ended: bool,
    /// By port, the inputs that the next call gets again.
    pub(crate) unread: Vec<(usize, Item)>,
}

impl Outbox {
    /// Sends an item from an output port.
    pub fn send(&mut self, port: usize, data: impl Data) {
        self.items.push((port, Item::new(data)));
    }

    /// Tells the runtime that this source has nothing more.
    pub fn end(&mut self) {
        self.ended = true;
    }
}

/// The optional methods of every kind of node.
macro_rules! optional_methods {
    () => {
        /// Refuses bad key values, before any file is opened.
        fn check(&self) -> Result<()> {
            Ok(())
        }

        /// Opens and creates files, before any node is called. Components are not loaded yet.
        fn open(&mut self, _cx: &Context) -> Result<()> {
            Ok(())
        }

        /// What it writes, if anything. A job's shards are kept beside its first output.
        fn output(&self) -> Option<PathBuf> {
            None
        }

        /// The form that it can give, pass or take, if any.
        fn fusion(&self) -> Option<Fusion> {
            None
        }

        /// Its neighbours have agreed to the form of its `fusion`.
        fn fuse(&mut self) {}

        /// Whether it can work on an input block by block, along the axis of `cut`.
        fn separability(&self, _cut: &Cut) -> Separability {
            Separability::Undeclared
        }
    };
}

/// Those, and the `finish` of a kind that has no [`Outbox`].
macro_rules! optional_methods_and_finish {
    () => {
        optional_methods!();

        /// Completes its files, once its stream has ended.
        fn finish(&mut self, _cx: &Context) -> Result<()> {
            Ok(())
        }
    };
}

/// The general node: takes one item on every input and gives any number on any output.
///
/// One without inputs is called until it calls [`Outbox::end`].
///
/// ```
/// # use wcflow_core::prelude::*;
/// use wcflow_core::{Item, Node, Outbox, Port, Ports};
///
/// /// Gives only the last tensor of its stream.
/// struct Last(Option<Tensor>);
///
/// impl Node for Last {
///     fn ports(&self) -> Ports {
///         Ports { inputs: vec![Port::of::<Tensor>()], outputs: vec![Port::of::<Tensor>()] }
///     }
///
///     fn call(&mut self, mut inputs: Vec<Item>, _: &mut Outbox, _: &Context) -> Result<()> {
///         self.0 = Some(inputs.remove(0).take()?);
///         Ok(())
///     }
///
///     fn finish(&mut self, out: &mut Outbox, _: &Context) -> Result<()> {
///         if let Some(last) = self.0.take() {
///             out.send(0, last);
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait Node: Send + 'static {
    /// Its ports, which may depend on its keys.
    fn ports(&self) -> Ports;

    /// Handles one item from each input.
    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()>;

    optional_methods!();

    /// Gives what it still holds, once its inputs have ended.
    fn finish(&mut self, _out: &mut Outbox, _cx: &Context) -> Result<()> {
        Ok(())
    }

    /// For a source, what it has to give; asked after `open`.
    fn extent(&self) -> Option<Extent> {
        None
    }

    /// For a source, keeps only one shard's part of what it has to give; asked after `open`.
    /// The default declares that the job cannot be split.
    fn take_share(&mut self, _shard: Shard, _cx: &Context) -> Result<Option<ShardRange>> {
        Ok(None)
    }
}

/// Gives one item per call.
///
/// ```
/// # use wcflow_core::prelude::*;
/// /// Gives the numbers below `from`, downwards.
/// #[derive(Deserialize, JsonSchema)]
/// struct Countdown {
///     from: u32,
/// }
///
/// impl Source for Countdown {
///     type Out = Tensor;
///
///     fn next(&mut self, _: &Context) -> Result<Option<Tensor>> {
///         if self.from == 0 {
///             return Ok(None);
///         }
///         self.from -= 1;
///         Ok(Some(Array::from_slice(&[1], &[self.from])?.into()))
///     }
/// }
///
/// Registry::default().source::<Countdown>("Countdown");
/// ```
pub trait Source: Send + 'static {
    /// What it gives.
    type Out: Data;

    /// The next item, or `None` at the end.
    fn next(&mut self, cx: &Context) -> Result<Option<Self::Out>>;

    optional_methods_and_finish!();

    /// What it has to give; asked after `open`.
    fn extent(&self) -> Option<Extent> {
        None
    }

    /// Keeps only one shard's part of what it has to give; asked after `open`. The default
    /// declares that the job cannot be split.
    fn take_share(&mut self, _shard: Shard, _cx: &Context) -> Result<Option<ShardRange>> {
        Ok(None)
    }
}

/// Takes one item per call.
pub trait Sink: Send + 'static {
    /// What it takes.
    type In: Data;

    /// Handles one item.
    fn take(&mut self, input: Self::In, cx: &Context) -> Result<()>;

    optional_methods_and_finish!();
}

/// Takes one item and gives one. The [crate's front page](crate) has an example.
pub trait Map: Send + 'static {
    /// What it takes.
    type In: Data;
    /// What it gives.
    type Out: Data;

    /// Handles one item.
    fn map(&mut self, input: Self::In, cx: &Context) -> Result<Self::Out>;

    optional_methods_and_finish!();
}

/// Takes one item on each of several inputs and gives one.
pub trait Join: Send + 'static {
    /// What it takes.
    type In: Data;
    /// What it gives.
    type Out: Data;

    /// The number of inputs.
    fn inputs(&self) -> usize;

    /// Handles one item from each input, in port order.
    fn join(&mut self, inputs: Vec<Self::In>, cx: &Context) -> Result<Self::Out>;

    optional_methods_and_finish!();

    /// Whether an input is [constant](Port::constant).
    fn is_constant(&self, _port: usize) -> bool {
        false
    }
}

/// Takes one item and gives one on each of several outputs.
pub trait Split: Send + 'static {
    /// What it takes.
    type In: Data;
    /// What it gives.
    type Out: Data;

    /// The number of outputs.
    fn outputs(&self) -> usize;

    /// Gives one item per output, in port order.
    fn split(&mut self, input: Self::In, cx: &Context) -> Result<Vec<Self::Out>>;

    optional_methods_and_finish!();
}

/// Something that nodes share and name with a [`Ref`](crate::Ref): a geometry, a kernel, a model.
pub trait Component: Send + 'static {
    /// What loading it gives. Several component types may give the same.
    type Loaded: Send + Sync + 'static;

    /// Refuses bad key values.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Called once, after the components that it names and before those that name it.
    fn load(&self, cx: &Context) -> Result<Self::Loaded>;
}
