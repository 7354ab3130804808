//! Channel data that stay in their file.

use std::ops::Range;

use wcflow_core::prelude::*;
use wcflow_io::mat::Numbers;

/// The lengths of a recording's axes, from the slowest to the fastest.
#[derive(Clone, Copy, Debug)]
pub struct Extents {
    pub frames: usize,
    pub transmits: usize,
    pub channels: usize,
    pub samples: usize,
}

impl Extents {
    /// The shape of so many frames.
    pub fn shape(self, frames: usize) -> [usize; 4] {
        [frames, self.transmits, self.channels, self.samples]
    }
}

/// The data of a recording in any layout.
pub trait Samples: Send {
    fn extents(&self) -> Extents;

    /// The type that they are stored in, or a complex one if they are pairs.
    fn dtype(&self) -> DType;

    /// Some frames, as `(frames, transmits, channels, samples)` of any type.
    fn read(&mut self, frames: Range<usize>, cx: &Context) -> Result<Array>;

    /// Tests any checksum of what has been read.
    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// The box of a range of the first axis.
pub fn rows_of(shape: &[usize], rows: Range<usize>) -> Vec<Range<usize>> {
    [rows].into_iter().chain(shape[1..].iter().map(|&len| 0..len)).collect()
}

/// Arrays of `([frames,] [transmits,] channels, samples)`.
pub struct Records {
    real: Numbers,
    imaginary: Option<Numbers>,
    extents: Extents,
}

impl Records {
    /// The file's number of `transmits` tells what a third axis is.
    pub fn new(real: Numbers, imaginary: Option<Numbers>, transmits: usize) -> Result<Self> {
        let [frames, transmits, channels, samples] = match *real.shape() {
            [channels, samples] => [1, 1, channels, samples],
            [frames, channels, samples] if transmits == 1 => [frames, 1, channels, samples],
            [transmits, channels, samples] => [1, transmits, channels, samples],
            [frames, transmits, channels, samples] => [frames, transmits, channels, samples],
            _ => bail!("{real} has {} axes; expected 2 to 4", real.shape().len()),
        };
        if let Some(other) = imaginary.as_ref().filter(|other| other.shape() != real.shape()) {
            bail!("{other} has shape {:?}; expected {:?}", other.shape(), real.shape());
        }
        Ok(Self { real, imaginary, extents: Extents { frames, transmits, channels, samples } })
    }
}

impl Samples for Records {
    fn extents(&self) -> Extents {
        self.extents
    }

    fn dtype(&self) -> DType {
        if self.imaginary.is_some() { DType::C32 } else { self.real.dtype() }
    }

    fn read(&mut self, frames: Range<usize>, cx: &Context) -> Result<Array> {
        let stored = self.real.shape();
        let rows = if self.extents.frames > 1 { frames.clone() } else { 0..stored[0] };
        let slab = rows_of(stored, rows);
        let mut array = self.real.read_slab(&slab, cx)?;
        if let Some(imaginary) = &mut self.imaginary {
            array = wcflow_io::complex(array, imaginary.read_slab(&slab, cx)?, DType::C32, cx)?;
        }
        array.reshape(&self.extents.shape(frames.len()))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.real.finish()
    }
}

/// An array of four axes that has been read whole.
pub struct InMemory(pub Array);

impl Samples for InMemory {
    fn extents(&self) -> Extents {
        let shape = self.0.shape();
        Extents { frames: shape[0], transmits: shape[1], channels: shape[2], samples: shape[3] }
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn read(&mut self, frames: Range<usize>, cx: &Context) -> Result<Array> {
        self.0.clone().slice(0, frames, cx)
    }
}
