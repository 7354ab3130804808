//! Reads and decompresses a dataset's bytes in parallel, from the places that the library names.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hdf5_metno::dataset::ChunkOpts;
use hdf5_metno_sys::h5z::H5Z_filter_t;
use wcflow_core::prelude::*;

use super::filters::{self, BLOSC, DEFLATE, LZF, SHUFFLE, ZSTD};
use super::{raw, slab};

/// The most bytes in one read of contiguous data.
const PIECE: usize = 1 << 20;
/// The most bytes in a strip of several chunks, which should stay in cache.
const STRIP: usize = 512 << 10;
/// A read of its own for less than this costs more than copying the bytes between two.
const SHORT: usize = 2048;

struct Chunk {
    address: u64,
    size: usize,
    /// A bit for each filter that was left out.
    skipped: u32,
}

struct Chunks {
    shape: Vec<usize>,
    filters: Vec<H5Z_filter_t>,
    /// By the offset of its first element in the dataset.
    index: HashMap<usize, Chunk>,
}

enum Storage {
    Contiguous(u64),
    Chunked(Chunks),
}

/// Where a dataset's bytes are in its file.
pub(super) struct Direct {
    shape: Vec<usize>,
    element: usize,
    storage: Storage,
}

#[derive(Default)]
struct Scratch {
    spare: Vec<u8>,
    inflater: Option<libdeflater::Decompressor>,
}

impl Chunks {
    fn find(dataset: &hdf5_metno::Dataset, shape: &[usize]) -> Option<Self> {
        let creation = dataset.dcpl().ok()?;
        let chunk = creation.chunk()?;
        let filters: Vec<_> = filters::of(dataset).ok()?.iter().map(|filter| filter.id).collect();
        let known = |id: &H5Z_filter_t| matches!(*id, DEFLATE | SHUFFLE | LZF | BLOSC | ZSTD);
        let bare_edges = creation
            .chunk_opts()
            .is_some_and(|options| options.contains(ChunkOpts::DONT_FILTER_PARTIAL_CHUNKS));
        // The library lists chunks in another order of axes if a later axis can grow.
        let limits = dataset.space().ok()?.maxdims();
        let fixed = limits.iter().zip(shape).skip(1).all(|(&most, &len)| most == Some(len));
        if !filters.iter().all(known) || bare_edges || !fixed {
            return None;
        }
        let strides = slab::strides(shape);
        let mut index = HashMap::new();
        let listed = dataset.chunks_visit(|chunk| {
            if chunk.offset.iter().zip(shape).all(|(&at, &len)| at < len as u64) {
                let first = chunk.offset.iter().zip(&strides).map(|(&at, step)| at as usize * step);
                let address = chunk.addr;
                let size = chunk.size as usize;
                let skipped = chunk.filter_mask;
                index.insert(first.sum(), Chunk { address, size, skipped });
            }
            0
        });
        listed.ok().map(|_| Self { shape: chunk, filters, index })
    }

    /// The bytes of a chunk without its filters.
    fn size(&self, element: usize) -> Option<usize> {
        self.shape.iter().try_fold(element, |size, &len| size.checked_mul(len))
    }

    /// Leaves the chunk in `bytes`; of a plain one, perhaps only the wanted box.
    fn load(
        &self,
        file: &fs::File,
        Part { chunk, wanted }: &Part,
        element: usize,
        bytes: &mut Vec<u8>,
        Scratch { spare, inflater }: &mut Scratch,
    ) -> Option<()> {
        let full = self.size(element)?;
        // Guards the allocations against a damaged file.
        (full < 1 << 32 && chunk.size <= 2 * full + SHORT).then_some(())?;
        bytes.resize(chunk.size, 0);
        if self.filters.is_empty() && chunk.size == full {
            let mut lines = wanted.to_vec();
            lines.iter_mut().zip(&self.shape).skip(2).for_each(|(range, &len)| *range = 0..len);
            let (starts, len) = slab::runs(&lines, &self.shape);
            let mut read = |from: usize, to: usize| {
                let at = chunk.address + (from * element) as u64;
                file.read_exact_at(&mut bytes[from * element..to * element], at).ok()
            };
            return match starts[..] {
                [first, next, ..] if (next - first - len) * element < SHORT => {
                    read(first, starts.last()? + len)
                }
                _ => starts.iter().try_for_each(|&start| read(start, start + len)),
            };
        }
        file.read_exact_at(bytes, chunk.address).ok()?;
        let applied = self.filters.iter().enumerate().filter(|(n, _)| chunk.skipped >> n & 1 == 0);
        for (_, filter) in applied.rev() {
            spare.resize(full, 0);
            let len = match *filter {
                SHUFFLE if bytes.len() == full => unshuffle(bytes, element, spare),
                BLOSC => filters::expand_blosc(bytes, spare)?,
                ZSTD => zstd::bulk::decompress_to_buffer(bytes, spare).ok()?,
                LZF => raw::expand_lzf(bytes, spare),
                DEFLATE => inflater.get_or_insert_default().zlib_decompress(bytes, spare).ok()?,
                _ => return None,
            };
            spare.truncate(len);
            std::mem::swap(bytes, spare);
        }
        (bytes.len() == full).then_some(())
    }
}

fn unshuffle(planes: &[u8], element: usize, out: &mut [u8]) -> usize {
    fn weave<const N: usize>(planes: &[u8], out: &mut [u8]) {
        let out = out.as_chunks_mut::<N>().0;
        let planes: [&[u8]; N] = std::array::from_fn(|n| &planes[n * out.len()..][..out.len()]);
        (0..out.len()).for_each(|index| out[index] = planes.map(|plane| plane[index]));
    }
    match element {
        1 => out.copy_from_slice(planes),
        2 => weave::<2>(planes, out),
        4 => weave::<4>(planes, out),
        8 => weave::<8>(planes, out),
        16 => weave::<16>(planes, out),
        _ => return 0,
    }
    out.len()
}

/// What one chunk holds of a box.
struct Part<'a> {
    chunk: &'a Chunk,
    wanted: Vec<Range<usize>>,
}

/// Parts side by side along the last axis, and their lines in the result. One thread writes them
/// all, since the short lines of a single chunk share cache lines with its neighbours'.
struct Strip<'a> {
    parts: Vec<Part<'a>>,
    lines: Vec<&'a mut [u8]>,
}

impl Strip<'_> {
    fn fill(
        self,
        (file, chunks, element): (&fs::File, &Chunks, usize),
        (loaded, scratch): &mut (Vec<Vec<u8>>, Scratch),
    ) -> Option<()> {
        loaded.resize(loaded.len().max(self.parts.len()), Vec::new());
        let mut sources = Vec::with_capacity(self.parts.len());
        for (part, bytes) in self.parts.iter().zip(loaded) {
            chunks.load(file, part, element, bytes, scratch)?;
            let across = part.wanted.last()?;
            sources.push((&bytes[across.start * element..], across.len() * element));
        }
        let outer = self.parts[0].wanted.split_last()?.1;
        let starts = slab::offsets(outer, &slab::strides(&chunks.shape));
        for (mut line, start) in self.lines.into_iter().zip(starts) {
            for &(bytes, len) in &sources {
                line.split_off_mut(..len)?.copy_from_slice(&bytes[start * element..][..len]);
            }
        }
        Some(())
    }
}

impl Direct {
    /// `None` for a layout that only the library can read.
    pub fn find(dataset: &hdf5_metno::Dataset, element: usize) -> Option<Self> {
        let shape = dataset.shape();
        shape.iter().try_fold(element, |size, &len| size.checked_mul(len))?;
        // Only contiguous data have an offset.
        let storage = match dataset.offset() {
            Some(address) => Storage::Contiguous(address),
            None => Storage::Chunked(Chunks::find(dataset, &shape)?),
        };
        Some(Self { shape, element, storage })
    }

    /// Reads a box that is not empty. `None` leaves it to the library, which fills in chunks that
    /// were never written and explains damaged ones.
    pub fn read(
        &self,
        file: &fs::File,
        slab: &[Range<usize>],
        out: &mut [u8],
        cx: &Context,
    ) -> Option<()> {
        let failed = AtomicBool::new(false);
        let element = self.element;
        let note = |done: Option<()>| _ = done.is_none().then(|| failed.store(true, Relaxed));
        match &self.storage {
            Storage::Contiguous(address) => {
                let last = slab.iter().zip(&self.shape).next_back();
                let narrow = |(range, &len): (&Range<usize>, _)| {
                    range.len() < len && range.len() * element < SHORT
                };
                (!last.is_some_and(narrow)).then_some(())?;
                let (starts, len) = slab::runs(slab, &self.shape);
                let pieces = out.chunks_mut(len * element).zip(starts).flat_map(|(run, start)| {
                    run.chunks_mut(PIECE).zip((address + (start * element) as u64..).step_by(PIECE))
                });
                cx.for_each(pieces, |(piece, at)| note(file.read_exact_at(piece, at).ok()));
            }
            Storage::Chunked(chunks) => {
                cx.for_each_init(
                    self.strips(chunks, slab, out)?,
                    Default::default,
                    |own, strip| note(strip.fill((file, chunks, element), own)),
                );
            }
        }
        (!failed.into_inner()).then_some(())
    }

    /// Deals the lines of the result out to the strips that hold them.
    fn strips<'a>(
        &self,
        chunks: &'a Chunks,
        slab: &[Range<usize>],
        out: &'a mut [u8],
    ) -> Option<Vec<Strip<'a>>> {
        let cells =
            |(range, &len): (&Range<usize>, &usize)| range.start / len..range.end.div_ceil(len);
        let grid: Vec<_> = slab.iter().zip(&chunks.shape).map(cells).collect();
        let counts = slab::shape(&grid);
        let whole = slab::strides(&self.shape);
        let steps = slab::strides(&counts);
        let part = |number: usize| {
            let mut first = 0;
            let mut wanted = Vec::new();
            for (axis, (range, &len)) in slab.iter().zip(&chunks.shape).enumerate() {
                let start = (grid[axis].start + number / steps[axis] % counts[axis]) * len;
                first += start * whole[axis];
                wanted.push(range.start.saturating_sub(start)..len.min(range.end - start));
            }
            Some(Part { chunk: chunks.index.get(&first)?, wanted })
        };
        let last = slab.len().checked_sub(1)?;
        let across = counts[last];
        let most = (STRIP / chunks.size(self.element)?).max(1);
        let mut strips = Vec::new();
        for row in (0..counts.iter().product()).step_by(across) {
            for first in (row..row + across).step_by(most) {
                let parts = (first..(first + most).min(row + across)).map(part);
                strips.push(Strip { parts: parts.collect::<Option<_>>()?, lines: Vec::new() });
            }
        }
        let owners = (0..last).fold(vec![0], |outer: Vec<usize>, axis| {
            let step = |index: usize| (index / chunks.shape[axis] - grid[axis].start) * steps[axis];
            outer.iter().flat_map(|&at| slab[axis].clone().map(move |i| at + step(i))).collect()
        });
        // Every row of strips is cut alike.
        let width = |strip: &Strip| strip.parts.iter().map(|part| part.wanted[last].len()).sum();
        let widths: Vec<usize> = strips.iter().take(across.div_ceil(most)).map(width).collect();
        for (mut line, owner) in out.chunks_mut(slab[last].len() * self.element).zip(owners) {
            for (strip, width) in strips[owner / across * widths.len()..].iter_mut().zip(&widths) {
                strip.lines.push(line.split_off_mut(..width * self.element)?);
            }
        }
        Some(strips)
    }
}
