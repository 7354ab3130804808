//! Boxes inside row-major arrays.

use std::ops::Range;

use wcflow_core::prelude::*;

pub(crate) fn shape(slab: &[Range<usize>]) -> Vec<usize> {
    slab.iter().map(Range::len).collect()
}

pub(crate) fn check(slab: &[Range<usize>], shape: &[usize]) -> Result<()> {
    let inside = |(range, &len): (&Range<usize>, _)| range.start <= range.end && range.end <= len;
    let fits = slab.len() == shape.len() && slab.iter().zip(shape).all(inside);
    ensure!(fits, "it has shape {shape:?}, which does not hold {slab:?}");
    Ok(())
}

/// The number of elements from one index of each axis to the next.
pub(crate) fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// Where each index of a box lies in an array of these strides, in row-major order.
pub(crate) fn offsets(slab: &[Range<usize>], strides: &[usize]) -> Vec<usize> {
    slab.iter().zip(strides).fold(vec![0], |outer, (range, &stride)| {
        outer.iter().flat_map(|&at| range.clone().map(move |index| at + index * stride)).collect()
    })
}

/// The unbroken runs of a box in an array: where each starts, and their one length, in elements.
pub(crate) fn runs(slab: &[Range<usize>], shape: &[usize]) -> (Vec<usize>, usize) {
    let Some(cut) = (0..slab.len()).rfind(|&axis| slab[axis].len() < shape[axis]) else {
        return (vec![0], shape.iter().product());
    };
    let strides = strides(shape);
    let mut starts = offsets(&slab[..cut], &strides);
    starts.iter_mut().for_each(|start| *start += slab[cut].start * strides[cut]);
    (starts, slab[cut].len() * strides[cut])
}
