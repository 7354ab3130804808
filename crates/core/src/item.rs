//! What edges carry.

use std::any::Any;

use anyhow::{Result, anyhow};

use crate::{Array, Tensor, TensorSet};

/// A type that an edge can carry. Cloning should share bulk data, not copy it.
pub trait Data: Any + Clone + Send {
    /// Its name in messages. The two ends of an edge must agree on it.
    const KIND: &'static str;

    /// The tensors that the runtime moves to the device of the receiving node.
    fn tensors_mut(&mut self) -> &mut [Tensor] {
        &mut []
    }

    /// Whatever it holds besides tensors, as named arrays, for `--tap`.
    fn arrays(&self) -> Result<Vec<(String, Array)>> {
        Ok(Vec::new())
    }

    /// The size of its bulk data, for reports.
    fn bytes(&self) -> usize;
}

impl Data for Tensor {
    const KIND: &str = "tensor";

    fn tensors_mut(&mut self) -> &mut [Tensor] {
        std::slice::from_mut(self)
    }

    fn bytes(&self) -> usize {
        self.size()
    }
}

impl Data for TensorSet {
    const KIND: &str = "tensor set";

    fn tensors_mut(&mut self) -> &mut [Tensor] {
        &mut self.tensors
    }

    fn bytes(&self) -> usize {
        self.tensors.iter().map(Tensor::size).sum()
    }
}

trait AnyData: Any + Send {
    fn kind(&self) -> &'static str;
    fn share(&self) -> Item;
    fn arrays(&self) -> Result<Vec<(String, Array)>>;
    fn tensors_mut(&mut self) -> &mut [Tensor];
    fn bytes(&self) -> usize;
}

impl<T: Data> AnyData for T {
    fn kind(&self) -> &'static str {
        T::KIND
    }

    fn arrays(&self) -> Result<Vec<(String, Array)>> {
        Data::arrays(self)
    }

    fn share(&self) -> Item {
        Item::new(self.clone())
    }

    fn tensors_mut(&mut self) -> &mut [Tensor] {
        Data::tensors_mut(self)
    }

    fn bytes(&self) -> usize {
        Data::bytes(self)
    }
}

/// One value of any [`Data`] type.
pub struct Item {
    data: Box<dyn AnyData>,
    /// Made from a block by a node that does not declare its separability.
    pub(crate) may_be_block: bool,
}

impl Item {
    /// Wraps a value.
    pub fn new(data: impl Data) -> Self {
        Self { data: Box::new(data), may_be_block: false }
    }

    /// Unwraps the value.
    pub fn take<T: Data>(self) -> Result<T> {
        let kind = self.kind();
        let data = (self.data as Box<dyn Any>).downcast();
        data.map(|data| *data).map_err(|_| anyhow!("got a {kind}; expected a {}", T::KIND))
    }

    pub(crate) fn kind(&self) -> &'static str {
        self.data.kind()
    }

    /// See [`Data::arrays`].
    pub fn arrays(&self) -> Result<Vec<(String, Array)>> {
        self.data.arrays()
    }

    /// See [`Data::tensors_mut`].
    pub fn tensors_mut(&mut self) -> &mut [Tensor] {
        self.data.tensors_mut()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.data.bytes()
    }
}

impl Clone for Item {
    fn clone(&self) -> Self {
        Self { may_be_block: self.may_be_block, ..self.data.share() }
    }
}
