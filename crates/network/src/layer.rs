//! The kinds of layer, and the rows that each needs.

use std::ops::Range;

use wcflow_core::prelude::*;

use crate::convolution::Convolution;

/// The size of one image.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Shape {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
}

/// What one output row, or column, takes from the input.
#[derive(Clone, Copy)]
pub struct Sampling {
    /// The two that it lies between.
    pub between: [usize; 2],
    /// The share of the second.
    pub share: f32,
}

/// One step of a network. Pairs are for rows and then for columns.
pub enum Layer {
    /// With a stride of 1.
    Convolve(Convolution),
    /// Each channel's factor and offset.
    Affine(Vec<[f32; 2]>),
    /// Negative values are multiplied by this.
    Rectify(f32),
    /// The logistic function.
    Sigmoid,
    /// The greatest of each block of this size. What does not fill a block is dropped.
    Pool([usize; 2]),
    /// Linear interpolation.
    Resize([Vec<Sampling>; 2]),
    /// Adds a border of `value`, or cuts one off.
    Pad {
        /// What is added before the image, and after it.
        margins: [[isize; 2]; 2],
        /// Of what is added.
        value: f32,
    },
    /// Makes each pixel a block of this size, whose pixels take equal runs of its channels.
    Spread([usize; 2]),
    /// The channels of all inputs.
    Concatenate,
    /// The sum of two inputs.
    Add,
}

impl Layer {
    /// The output's shape, if the inputs suit the layer.
    pub(crate) fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let &first @ Shape { channels, height, width } = inputs.first().context("no input")?;
        let is_alike = |other: &Shape| Shape { channels, ..*other } == first;
        ensure!(inputs.iter().all(is_alike), "the inputs have the shapes {inputs:?}");
        let padded =
            |len: usize, [before, after]: [isize; 2]| len.saturating_add_signed(before + after);
        let shape = match self {
            Self::Convolve(own) => {
                ensure!(own.inputs == channels, "a convolution gets {channels} channels");
                let len = |axis: usize, len: usize| {
                    (len + 2 * own.padding[axis] + 1).saturating_sub(own.size[axis])
                };
                Shape { channels: own.bias.len(), height: len(0, height), width: len(1, width) }
            }
            Self::Affine(factors) => {
                ensure!(factors.len() == channels, "a norm gets {channels} channels");
                first
            }
            Self::Rectify(_) | Self::Sigmoid => first,
            Self::Pool([down, across]) => {
                Shape { channels, height: height / down, width: width / across }
            }
            Self::Resize([rows, columns]) => {
                Shape { channels, height: rows.len(), width: columns.len() }
            }
            &Self::Pad { margins: [rows, columns], .. } => {
                Shape { channels, height: padded(height, rows), width: padded(width, columns) }
            }
            Self::Spread([down, across]) => Shape {
                channels: channels / (down * across),
                height: height * down,
                width: width * across,
            },
            Self::Concatenate => {
                Shape { channels: inputs.iter().map(|own| own.channels).sum(), ..first }
            }
            Self::Add => {
                ensure!(inputs == [first, first], "a sum gets the shapes {inputs:?}");
                first
            }
        };
        ensure!(shape.channels * shape.height * shape.width > 0, "an image is empty");
        Ok(shape)
    }

    /// The rows of an input of this height that some output rows need.
    pub(crate) fn reach(&self, rows: Range<usize>, height: usize) -> Range<usize> {
        let last = rows.end - 1;
        let [start, end] = match self {
            Self::Convolve(own) => return own.reach(&rows, height),
            Self::Pool([down, _]) => [rows.start * down, rows.end * down],
            Self::Resize([own, _]) => [own[rows.start].between[0], own[last].between[1] + 1],
            Self::Pad { margins: [[top, _], _], .. } => {
                [rows.start, rows.end].map(|row| row.saturating_add_signed(-top))
            }
            Self::Spread([down, _]) => [rows.start / down, last / down + 1],
            _ => [rows.start, rows.end],
        };
        start.min(height)..end.min(height)
    }
}
