//! Copies between the host and a device.
//!
//! On a card each direction has a stream of its own, so a copy overlaps with the kernels that are
//! already queued. The host waits for the copy alone, and so no stream need wait for another.

use std::sync::OnceLock;

use wcflow_core::Device;
use wcflow_core::prelude::*;

use crate::convert::{shape_of, stored_kind, view};
use crate::streams::{self, CopyStream, Direction, Event};
use crate::{dims, shim, to_device};

/// The bytes that a thread takes through pinned memory at a time.
const PIECE: usize = 2 << 20;
/// The most threads of one copy, which is enough to keep the bus busy.
const MAX_THREADS: usize = 12;

/// For two pieces of one length. libtorch's own copy would start a team of threads on each of ours.
fn copy_on_host(to: &tch::Tensor, from: &tch::Tensor) {
    let is_plain =
        |piece: &tch::Tensor| piece.device() == tch::Device::Cpu && piece.is_contiguous();
    assert!(
        is_plain(to) && is_plain(from) && to.kind() == from.kind() && to.numel() == from.numel()
    );
    let bytes = from.numel() * from.kind().elt_size_in_bytes();
    // SAFETY: both have so many bytes in a row on the host, and only this thread uses `to`.
    unsafe { to.data_ptr().cast::<u8>().copy_from(from.data_ptr().cast(), bytes) }
}

/// Copies between two row-major tensors of one type and shape. Each thread has a pinned piece, so
/// that one's copy on the host overlaps with another's on the bus.
fn copy(
    to: &tch::Tensor,
    from: &tch::Tensor,
    device: Device,
    direction: Direction,
    cx: &Context,
) -> Result<()> {
    let kind = from.f_kind()?;
    let len = PIECE / kind.elt_size_in_bytes();
    if from.numel() <= len / 2 || !matches!(device, Device::Cuda(_) | Device::TorchCpu) {
        let _stream = CopyStream::enter(device, direction)?;
        return Ok(to.shallow_clone().f_copy_(from)?);
    }
    let pieces = |of: &tch::Tensor| of.f_view(-1)?.f_split(len as i64, 0);
    let pieces = pieces(to)?.into_iter().zip(pieces(from)?);
    let threads = pieces.len().min(cx.threads()).min(MAX_THREADS);
    let pinned = |_| Ok(streams::pinned_bytes(PIECE, device)?.f_view_dtype(kind)?);
    let mut pinned: Vec<_> = (0..threads).map(pinned).collect::<Result<_>>()?;
    let failure = OnceLock::new();
    cx.for_each_with(&mut pinned, pieces, |pinned, (mut to, from)| {
        let mut relay = || {
            let _stream = CopyStream::enter(device, direction)?;
            let mut pinned = pinned.f_narrow(0, 0, from.size1()?)?;
            match direction {
                Direction::Up => {
                    copy_on_host(&pinned, &from);
                    to.f_copy_(&pinned)?;
                }
                Direction::Down => {
                    pinned.f_copy_(&from)?;
                    copy_on_host(&to, &pinned);
                }
            }
            anyhow::Ok(())
        };
        _ = relay().map_err(|error| failure.set(error));
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// A copy of an aligned array, in its [stored kind](stored_kind).
pub(crate) fn to_card(array: &Array, device: Device, cx: &Context) -> Result<tch::Tensor> {
    let _range = shim::Range::new("upload");
    let like = (stored_kind(array.dtype()), to_device(device));
    // Memory that the kernels' stream has freed may still be in use by those that are queued.
    let stream = CopyStream::enter(device, Direction::Up)?;
    let tensor = tch::Tensor::f_empty(dims(array.shape()), like)?;
    drop(stream);
    // SAFETY: the view is only read.
    let source = unsafe { view(array.clone(), array.bytes().as_ptr()) }?;
    copy(&tensor, &source, device, Direction::Up, cx)?;
    streams::hand_to_kernels(&tensor)?;
    Ok(tensor)
}

/// A copy of a tensor as `dtype`, once the event `ready` has passed.
pub(crate) fn to_host(
    tensor: &tch::Tensor,
    ready: &Event,
    dtype: DType,
    device: Device,
    cx: &Context,
) -> Result<Array> {
    let mut array = Array::blank(dtype, &shape_of(tensor))?;
    ready.wait()?;
    let _range = shim::Range::new("download");
    let stream = CopyStream::enter(device, Direction::Down)?;
    let source = match device {
        // There the one copy does it all.
        Device::Cpu => tensor.shallow_clone(),
        _ => tensor
            .f_to_kind(stored_kind(dtype))?
            .f_resolve_conj()?
            .f_resolve_neg()?
            .f_contiguous()?,
    };
    drop(stream);
    let start = array.bytes_mut()?.as_mut_ptr();
    // SAFETY: nothing reads the new array before the copy has ended, with this statement.
    copy(&unsafe { view(array.clone(), start) }?, &source, device, Direction::Down, cx)?;
    Ok(array)
}
