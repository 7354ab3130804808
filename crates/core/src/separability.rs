//! What a node says about working on one block of an array at a time.
//!
//! An array that is too large for memory flows as blocks, and a shard has only its own part of one.
//! Scaling each block gives the scaled array, but normalising each block does not give the
//! normalised array. Only the node knows which it is, so the runtime asks.

/// The question: can the node work on its input in blocks along this axis?
///
/// Tensors are counted over all inputs in port order, so a set counts as its members.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Cut<'a> {
    /// The tensor that comes in blocks.
    pub input: usize,
    /// The axis that it is cut along.
    pub axis: usize,
    /// The shape of every input tensor, as it would be if nothing were cut.
    pub shapes: &'a [Vec<usize>],
}

/// A node's answer to a [`Cut`].
///
/// ```
/// # use wcflow_core::{Cut, Separability};
/// // For a node that filters along the last axis, and treats every line alone.
/// fn separability(cut: &Cut) -> Separability {
///     if cut.axis + 1 == cut.rank() { Separability::NeedsWhole } else { cut.keeps_axis() }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Separability {
    /// The node has not said. It is called on each block, with one warning.
    Undeclared,
    /// The runtime joins the blocks and calls the node once. It refuses a shard.
    NeedsWhole,
    /// Each block of the input gives that block of the output.
    Separable(Axes),
    /// The node reads each [`Place`](crate::Place) itself, or passes tensors on untouched.
    HandlesBlocks,
}

/// Where an axis that a node treats index by index lies in its inputs and outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axes {
    /// The axis in each input tensor; `None` for one that every block needs whole.
    pub inputs: Vec<Option<usize>>,
    /// The axis in every output tensor.
    pub output: usize,
    /// The indices of the output that come from one of the input.
    pub factor: usize,
}

impl Cut<'_> {
    /// The whole shape of the tensor that is cut.
    pub fn shape(&self) -> &[usize] {
        &self.shapes[self.input]
    }

    /// Its number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The whole length of the axis that is cut.
    pub fn total(&self) -> usize {
        self.shape()[self.axis]
    }

    /// Separable, with the axis in the same place in the output. Other inputs are needed whole.
    pub fn keeps_axis(&self) -> Separability {
        self.moves_axis(self.axis, 1)
    }

    /// Like [`Cut::keeps_axis`], but the axis becomes axis `output`, and `factor` times as long.
    pub fn moves_axis(&self, output: usize, factor: usize) -> Separability {
        let mut inputs = vec![None; self.shapes.len()];
        inputs[self.input] = Some(self.axis);
        Separability::Separable(Axes { inputs, output, factor })
    }

    /// Separable, with the axis in the same place in every input and in the output.
    pub fn keeps_axis_of_all(&self) -> Separability {
        let inputs = vec![Some(self.axis); self.shapes.len()];
        Separability::Separable(Axes { inputs, output: self.axis, factor: 1 })
    }

    /// For a node that works along the axis `dim`, and treats each line alone. A negative `dim`
    /// counts from the end.
    pub fn lines_along(&self, dim: i64) -> Separability {
        match crate::axis_index(dim, self.rank()) {
            Ok(axis) if axis != self.axis => self.keeps_axis(),
            _ => Separability::NeedsWhole,
        }
    }
}
