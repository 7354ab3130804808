//! Large arrays that stay in the page cache, which spares a copy and the zeroing of its pages.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::RwLock;

use memmap2::{Mmap, MmapOptions, UncheckedAdvice};
use wcflow_core::prelude::*;
use wcflow_core::{Memory, is_local};

/// Less is as fast to copy.
const WORTHWHILE: usize = 1 << 20;
/// The bytes that a thread brings in at once.
const PIECE: usize = 16 << 20;
/// The bytes that Linux maps at one fault.
const AROUND: usize = 64 << 10;

/// The addresses of every mapping, and its file.
static MAPPINGS: RwLock<Vec<(Range<usize>, PathBuf)>> = RwLock::new(Vec::new());

/// Calls `tell` with the input file that is mapped at an address, if one is. It allocates nothing,
/// so a handler of SIGBUS, the signal for a file that has shrunk, may call it.
pub fn file_mapped_at(address: usize, tell: impl FnOnce(&Path)) {
    let Ok(mappings) = MAPPINGS.read() else { return };
    if let Some((_, path)) = mappings.iter().find(|(range, _)| range.contains(&address)) {
        tell(path);
    }
}

struct Mapped(Mmap);

impl Memory for Mapped {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the pages. Threads can do this at once, and unmap only in turn.
        unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
        if let Ok(mut mappings) = MAPPINGS.write() {
            mappings.retain(|(range, _)| range.start != self.0.as_ptr().addr());
        }
    }
}

/// The array that starts `at` bytes into a file. `None` leaves it to be copied, which is better
/// for a small or misaligned one and over a network, and which explains any failure.
pub(crate) fn array(
    (file, path): (&File, &Path),
    at: u64,
    (dtype, shape): (DType, &[usize]),
    cx: &Context,
) -> Option<Array> {
    let len = Array::size_of(dtype, shape).ok().filter(|&len| len >= WORTHWHILE)?;
    let is_there = at.checked_add(len as u64)? <= file.metadata().ok()?.len();
    (is_there && at.is_multiple_of(dtype.alignment() as u64) && is_local(file)).then_some(())?;
    // SAFETY: the bytes are only read, as numbers, of which any is valid. The docs ask that inputs
    // are left alone during a run.
    let map = unsafe { MmapOptions::new().offset(at).len(len).map(file) }.ok()?;
    let start = map.as_ptr().addr();
    MAPPINGS.write().ok()?.push((start..start + len, path.into()));
    let array = Array::from_memory(dtype, shape, Mapped(map), 0).ok()?;
    // Now, so that the reader bears the time. The system brings in the pages round each.
    cx.for_each(array.bytes().chunks(PIECE), |piece| {
        piece.iter().step_by(AROUND).for_each(|&byte| _ = std::hint::black_box(byte))
    });
    Some(array)
}
