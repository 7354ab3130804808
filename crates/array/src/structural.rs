//! Nodes that pass tensors on without looking at their elements.

use std::marker::PhantomData;

use wcflow_core::prelude::*;
use wcflow_core::{Data, Fusion, listed};

use crate::metadata::{self, Pattern};

pub(crate) fn two() -> usize {
    2
}

/// Gives its input on every output, sharing the elements.
#[derive(Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(bound = "", rename = "Fanout")]
pub struct Fanout<T> {
    /// The number of outputs.
    #[serde(default = "two")]
    multiplicity: usize,
    #[serde(skip)]
    kind: PhantomData<T>,
}

impl<T: Data> Split for Fanout<T> {
    type In = T;
    type Out = T;

    fn outputs(&self) -> usize {
        self.multiplicity
    }

    fn fusion(&self) -> Option<Fusion> {
        Some(Fusion::Passes(crate::fft::SPECTRA))
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn split(&mut self, input: T, _: &Context) -> Result<Vec<T>> {
        Ok(vec![input; self.multiplicity])
    }
}

/// Gives the slices of a tensor along one axis, one on each output, without that axis.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Expand {
    /// Only `unbind`.
    #[serde(rename = "operation")]
    _operation: Unbind,
    /// The axis; 0 by default. A string, which Wire-Cell's training jobs give, counts as 0.
    dim: Option<Dim>,
    /// The number of outputs, which must be the axis's length.
    #[serde(default = "two")]
    multiplicity: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unbind {
    Unbind,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number")]
enum Dim {
    Axis(i64),
    Mistaken(String),
}

impl Split for Expand {
    type In = Tensor;
    type Out = Tensor;

    fn outputs(&self) -> usize {
        self.multiplicity
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        if let Some(Dim::Mistaken(text)) = &self.dim {
            cx.warn(format_args!("key \"dim\" is {text:?}; expected a number, so using 0"));
        }
        Ok(())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn split(&mut self, input: Tensor, cx: &Context) -> Result<Vec<Tensor>> {
        let dim = if let Some(Dim::Axis(dim)) = self.dim { dim } else { 0 };
        let axis = wcflow_core::axis_index(dim, input.shape().len()).context("key \"dim\"")?;
        let mut shape = input.shape().to_vec();
        let count = self.multiplicity;
        ensure!(
            shape.remove(axis) == count,
            "key \"multiplicity\" is {count}, but axis {axis} of the shape {:?} is not so long",
            input.shape()
        );
        let slice = |at: usize| {
            input.clone().map_host(|array| array.slice(axis, at..at + 1, cx)?.reshape(&shape))
        };
        (0..count).map(slice).collect()
    }
}

/// Joins sets in port order. The ident is port 0's; in the metadata later ports win.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Fanin {
    /// The number of inputs.
    #[serde(default = "two")]
    multiplicity: usize,
}

impl Join for Fanin {
    type In = TensorSet;
    type Out = TensorSet;

    fn inputs(&self) -> usize {
        self.multiplicity
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn join(&mut self, sets: Vec<TensorSet>, _: &Context) -> Result<TensorSet> {
        let mut joined = TensorSet { ident: sets[0].ident, ..TensorSet::default() };
        for set in sets {
            metadata::merge(&mut joined.metadata, &set.metadata);
            joined.tensors.extend(set.tensors);
        }
        Ok(joined)
    }
}

/// Makes a set of its inputs, in port order. The ident counts the earlier sets.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Packer {
    /// The number of inputs.
    #[serde(default = "two")]
    multiplicity: usize,
    #[serde(skip)]
    calls: i64,
}

impl Join for Packer {
    type In = Tensor;
    type Out = TensorSet;

    fn inputs(&self) -> usize {
        self.multiplicity
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn join(&mut self, tensors: Vec<Tensor>, _: &Context) -> Result<TensorSet> {
        self.calls += 1;
        Ok(TensorSet { ident: self.calls - 1, metadata: Metadata::new(), tensors })
    }
}

#[derive(Deserialize, JsonSchema)]
struct Selection {
    /// The tensor at this place in the set.
    index: Option<i64>,
    /// Otherwise, the first tensor whose `datapath` matches this pattern.
    datapath: Option<Pattern>,
}

impl Selection {
    fn index(&self) -> Option<usize> {
        self.index.and_then(|index| index.try_into().ok())
    }

    fn pick(&self, tensors: &[Tensor]) -> Result<Tensor> {
        let paths = || tensors.iter().map(|tensor| tensor.text("datapath").unwrap_or("(no path)"));
        let (found, wanted) = match (self.index(), &self.datapath) {
            (None, Some(pattern)) => {
                (paths().position(|path| pattern.matches(path)), pattern.as_str().into())
            }
            (index, _) => (index, format!("index {}", index.unwrap_or_default())),
        };
        let found = found.and_then(|index| tensors.get(index)).cloned();
        found.with_context(|| format!("no tensor fits {wanted}; the set holds {}", listed(paths())))
    }
}

/// Gives chosen tensors of a set, one on each output.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Unpacker {
    /// One per output.
    selections: Vec<Selection>,
}

impl Split for Unpacker {
    type In = TensorSet;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        ensure!(!self.selections.is_empty(), "key \"selections\" is []; expected at least one");
        let vague =
            self.selections.iter().position(|s| s.index().is_none() && s.datapath.is_none());
        if let Some(at) = vague {
            bail!(
                "key \"selections[{at}]\" has neither an \"index\" of 0 or more nor a \"datapath\""
            );
        }
        Ok(())
    }

    fn outputs(&self) -> usize {
        self.selections.len()
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn split(&mut self, set: TensorSet, _: &Context) -> Result<Vec<Tensor>> {
        self.selections.iter().map(|selection| selection.pick(&set.tensors)).collect()
    }
}
