//! Reads a numeric array of either version, whole or in parts.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use wcflow_core::prelude::*;

use super::stream::Cursor;
use super::v5::{Numeric, Tag};
use crate::hdf5::{Dataset, slab};

/// A numeric array that is open for reading. Its axes are in the reverse of MATLAB's order, which
/// makes it row-major. It displays as its file and name.
pub struct Numbers {
    shape: Vec<usize>,
    dtype: DType,
    store: Store,
}

enum Store {
    Dataset(Box<Dataset>),
    Streamed(Streamed),
}

/// An array of a version 5 file.
struct Streamed {
    label: String,
    numeric: Arc<Numeric>,
    /// The real part, and any imaginary one; empty until the first read.
    parts: Vec<Part>,
}

struct Part {
    /// `None` if the array's bytes are held.
    cursor: Option<Cursor>,
    tag: Tag,
}

impl Numeric {
    fn read_at(&self, cursor: &mut Option<Cursor>, at: u64, out: &mut [u8]) -> Result<()> {
        let Some(held) = &self.held else {
            return cursor.get_or_insert_with(|| Cursor::new(&self.variable)).read_at(at, out);
        };
        let bytes =
            held.get((at - self.bytes.start) as usize..).and_then(|all| all.get(..out.len()));
        out.copy_from_slice(bytes.context("it is cut short")?);
        Ok(())
    }

    fn part(&self, at: u64) -> Result<Part> {
        let mut cursor = None;
        let mut bytes = [0; 8];
        self.read_at(&mut cursor, at, &mut bytes)?;
        let tag = Tag::parse(bytes, at, self.bytes.end)?;
        ensure!(
            Array::size_of(tag.dtype()?, &self.shape)? as u64 == tag.len(),
            "it is damaged: its shape {:?} does not fit its {} bytes",
            self.shape,
            tag.len()
        );
        Ok(Part { cursor, tag })
    }
}

impl Streamed {
    fn open(&mut self) -> Result<()> {
        let numeric = &self.numeric;
        while self.parts.len() < 1 + usize::from(numeric.is_complex) {
            let at = self.parts.last().map_or(numeric.bytes.start, |part| part.tag.next);
            self.parts.push(numeric.part(at)?);
        }
        Ok(())
    }

    /// A box of each part, in its stored type.
    fn read(&mut self, slab: &[Range<usize>], shape: &[usize]) -> Result<Vec<Array>> {
        self.open()?;
        slab::check(slab, shape)?;
        let (starts, len) = slab::runs(slab, shape);
        let read = |Part { cursor, tag }: &mut Part| {
            let mut array = Array::blank(tag.dtype()?, &slab::shape(slab))?;
            let size = array.dtype().size();
            for (run, start) in array.bytes_mut()?.chunks_mut((len * size).max(1)).zip(&starts) {
                self.numeric.read_at(cursor, tag.data.start + (start * size) as u64, run)?;
            }
            Ok(array)
        };
        self.parts.iter_mut().map(read).collect()
    }
}

impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.store {
            Store::Dataset(dataset) => dataset.fmt(f),
            Store::Streamed(streamed) => f.write_str(&streamed.label),
        }
    }
}

impl Numbers {
    /// The numbers of any HDF5 dataset.
    pub fn of_dataset(dataset: Dataset) -> Result<Self> {
        dataset.require_written()?;
        let dtype = dataset.dtype()?;
        Ok(Self { shape: dataset.shape().into(), dtype, store: Store::Dataset(dataset.into()) })
    }

    pub(super) fn streamed(label: String, numeric: Arc<Numeric>) -> Self {
        let class = numeric.class;
        Self {
            shape: numeric.shape.iter().rev().copied().collect(),
            dtype: if numeric.is_complex { class.promote(DType::C32) } else { class },
            store: Store::Streamed(Streamed { label, numeric, parts: Vec::new() }),
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type, as MATLAB shows it.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether a read that goes back takes as long as reading from the start.
    pub fn is_sequential(&self) -> bool {
        matches!(&self.store, Store::Streamed(own) if own.numeric.variable.is_packed)
    }

    /// The numbers in a range of each axis. Real ones come as they are stored, which may be in a
    /// narrower type than [`Numbers::dtype`].
    pub fn read_slab(&mut self, slab: &[Range<usize>], cx: &Context) -> Result<Array> {
        match &mut self.store {
            Store::Dataset(dataset) => dataset.read_slab(slab, cx),
            Store::Streamed(streamed) => {
                let parts = streamed.read(slab, &self.shape);
                let mut parts = parts.with_context(|| streamed.label.clone())?;
                let real = parts.remove(0);
                match parts.pop() {
                    Some(imaginary) => crate::complex(real, imaginary, self.dtype, cx),
                    None => Ok(real),
                }
            }
        }
    }

    /// Tests the checksum of a packed array, which takes a pass over what has not been read.
    pub fn finish(self) -> Result<()> {
        let Store::Streamed(Streamed { label, mut parts, .. }) = self.store else { return Ok(()) };
        parts.pop().and_then(|part| part.cursor).map_or(Ok(()), Cursor::verify).context(label)
    }

    /// All its numbers.
    pub fn read(mut self, cx: &Context) -> Result<Array> {
        let slab: Vec<_> = self.shape.iter().map(|&len| 0..len).collect();
        let array = self.read_slab(&slab, cx)?.cast(self.dtype, cx)?;
        self.finish().map(|()| array)
    }
}
