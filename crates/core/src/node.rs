//! The kinds of node. Each fixes how a node is called; the runtime does all the rest.
//!
//! Every kind has `check`, which refuses bad key values before any file is opened. A node is never
//! called twice at once.

use std::path::PathBuf;

use anyhow::Result;

use crate::{Context, Cut, Data, Item, Separability, Shard, Share};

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
    /// It can take the form, and gives its usual output.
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

/// The general node: takes one item on every input and gives any number on any output.
///
/// One without inputs is called until it calls [`Outbox::end`].
pub trait Node: Send + 'static {
    /// Its ports, which may depend on its keys.
    fn ports(&self) -> Ports;

    /// Refuses bad key values.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Opens files, before any node is called. Components are not loaded yet.
    fn open(&mut self, _cx: &Context) -> Result<()> {
        Ok(())
    }

    /// For a source, what it has to give; asked after `open`.
    fn extent(&self) -> Option<Extent> {
        None
    }

    /// For a source, keeps only one shard's part of what it has to give; asked after `open`.
    /// The default declares that the job cannot be split.
    fn take_share(&mut self, _shard: Shard, _cx: &Context) -> Result<Option<Share>> {
        Ok(None)
    }

    /// What it writes, if anything. A job's shards are kept beside its first output.
    fn output(&self) -> Option<PathBuf> {
        None
    }

    /// The form that it can give, pass or take on the host, if any.
    fn fusion(&self) -> Option<Fusion> {
        None
    }

    /// Its neighbours have agreed to the form of its `fusion`.
    fn fuse(&mut self) {}

    /// Whether it can work on an array block by block, along the axis of `cut`.
    fn separability(&self, _cut: &Cut) -> Separability {
        Separability::Undeclared
    }

    /// Handles one item from each input.
    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()>;

    /// Gives what it still holds, once its inputs have ended.
    fn finish(&mut self, _out: &mut Outbox, _cx: &Context) -> Result<()> {
        Ok(())
    }
}

/// Gives one item per call.
pub trait Source: Send + 'static {
    /// What it gives.
    type Out: Data;

    /// Refuses bad key values.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Opens files, before any node is called. Components are not loaded yet.
    fn open(&mut self, _cx: &Context) -> Result<()> {
        Ok(())
    }

    /// What it has to give; asked after `open`.
    fn extent(&self) -> Option<Extent> {
        None
    }

    /// Keeps only one shard's part of what it has to give; asked after `open`. The default
    /// declares that the job cannot be split.
    fn take_share(&mut self, _shard: Shard, _cx: &Context) -> Result<Option<Share>> {
        Ok(None)
    }

    /// The next item, or `None` at the end.
    fn next(&mut self, cx: &Context) -> Result<Option<Self::Out>>;
}

/// Takes one item per call.
pub trait Sink: Send + 'static {
    /// What it takes.
    type In: Data;

    /// Refuses bad key values.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Creates files, with [`Context::create`], before any node is called.
    fn open(&mut self, _cx: &Context) -> Result<()> {
        Ok(())
    }

    /// What it writes, if anything. A job's shards are kept beside its first output.
    fn output(&self) -> Option<PathBuf> {
        None
    }

    /// Whether it can work on an array block by block, along the axis of `cut`.
    fn separability(&self, _cut: &Cut) -> Separability {
        Separability::Undeclared
    }

    /// Handles one item.
    fn take(&mut self, input: Self::In, cx: &Context) -> Result<()>;

    /// Completes its files, once its input has ended.
    fn finish(&mut self, _cx: &Context) -> Result<()> {
        Ok(())
    }
}

/// Takes one item and gives one.
pub trait Map: Send + 'static {
    /// What it takes.
    type In: Data;
    /// What it gives.
    type Out: Data;

    /// Refuses bad key values.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The form that it can give, pass or take on the host, if any.
    fn fusion(&self) -> Option<Fusion> {
        None
    }

    /// Its neighbours have agreed to the form of its `fusion`.
    fn fuse(&mut self) {}

    /// Whether it can work on an array block by block, along the axis of `cut`.
    fn separability(&self, _cut: &Cut) -> Separability {
        Separability::Undeclared
    }

    /// Handles one item.
    fn map(&mut self, input: Self::In, cx: &Context) -> Result<Self::Out>;
}

/// Takes one item on each of several inputs and gives one.
pub trait Join: Send + 'static {
    /// What it takes.
    type In: Data;
    /// What it gives.
    type Out: Data;

    /// Refuses bad key values.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The number of inputs.
    fn inputs(&self) -> usize;

    /// Whether an input is [constant](Port::constant).
    fn is_constant(&self, _port: usize) -> bool {
        false
    }

    /// The form that it can give, pass or take on the host, if any.
    fn fusion(&self) -> Option<Fusion> {
        None
    }

    /// Whether it can work on an array block by block, along the axis of `cut`.
    fn separability(&self, _cut: &Cut) -> Separability {
        Separability::Undeclared
    }

    /// Handles one item from each input, in port order.
    fn join(&mut self, inputs: Vec<Self::In>, cx: &Context) -> Result<Self::Out>;
}

/// Takes one item and gives one on each of several outputs.
pub trait Split: Send + 'static {
    /// What it takes.
    type In: Data;
    /// What it gives.
    type Out: Data;

    /// Refuses bad key values.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The number of outputs.
    fn outputs(&self) -> usize;

    /// The form that it can give, pass or take on the host, if any.
    fn fusion(&self) -> Option<Fusion> {
        None
    }

    /// Whether it can work on an array block by block, along the axis of `cut`.
    fn separability(&self, _cut: &Cut) -> Separability {
        Separability::Undeclared
    }

    /// Gives one item per output, in port order.
    fn split(&mut self, input: Self::In, cx: &Context) -> Result<Vec<Self::Out>>;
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
