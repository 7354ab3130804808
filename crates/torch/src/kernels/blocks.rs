//! What kernels that work block by block share.

use wcflow_core::c64;
use wcflow_core::prelude::*;

use crate::upload;

/// The elements of a temporary: enough to fill a GPU, and some tens of megabytes.
pub(super) const BLOCK: usize = 1 << 22;

/// The start and the length of each block of `len` elements.
pub(super) fn blocks(len: usize, size: usize) -> impl Iterator<Item = (i64, i64)> {
    let size = size.max(1);
    (0..len).step_by(size).map(move |start| (start as i64, size.min(len - start) as i64))
}

/// A number on the node's device, since `tch` has no complex scalars.
pub(super) fn scalar(z: c64, dtype: DType, cx: &Context) -> Result<tch::Tensor> {
    let array = if dtype.is_complex() {
        Array::from_slice(&[], &[z])
    } else {
        Array::from_slice(&[], &[z.re])
    };
    upload(&array?.cast(dtype, cx)?, cx.device())
}
