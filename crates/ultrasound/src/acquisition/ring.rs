//! The receive buffer of a Verasonics scanner.
//!
//! It is a ring of *buffer frames*. Each has a column for each channel of the scanner, down which
//! lie the records of one or more frames.

use std::ops::Range;

use wcflow_core::c32;
use wcflow_core::prelude::*;
use wcflow_io::mat::Numbers;

use super::samples::{Extents, Samples};

/// Where the records lie in the buffer.
pub struct Layout {
    /// Each element's column.
    pub columns: Vec<usize>,
    /// The first row of each record in a buffer frame, by frame and then by transmit.
    pub starts: Vec<usize>,
    /// The rows of a record.
    pub rows: usize,
    pub transmits: usize,
    /// The buffer frame that was filled first.
    pub oldest: usize,
    /// Whether two rows hold one complex sample.
    pub is_complex: bool,
}

/// Some rows of every column of a buffer frame.
struct Window {
    slot: usize,
    rows: Range<usize>,
    values: Array,
}

pub struct Ring {
    numbers: Numbers,
    /// The buffer frames.
    slots: usize,
    layout: Layout,
    window: Option<Window>,
}

/// The buffer frames, columns and rows.
pub fn dimensions(numbers: &Numbers) -> Result<[usize; 3]> {
    match *numbers.shape() {
        [columns, rows] => Ok([1, columns, rows]),
        [slots, columns, rows] => Ok([slots, columns, rows]),
        _ => bail!("{numbers} has {} axes; expected 2 or 3", numbers.shape().len()),
    }
}

impl Ring {
    /// Every record of the layout must lie in the buffer.
    pub fn new(numbers: Numbers, layout: Layout) -> Result<Self> {
        ensure!(!numbers.dtype().is_complex(), "{numbers} is complex; expected int16");
        let [slots, ..] = dimensions(&numbers)?;
        Ok(Self { numbers, slots, layout, window: None })
    }

    fn frames_per_slot(&self) -> usize {
        self.layout.starts.len() / self.layout.transmits
    }

    /// The type that is copied. A workspace that was converted to floats may hold fractions.
    fn real_type(&self) -> DType {
        if self.numbers.dtype() == DType::I16 { DType::I16 } else { DType::F32 }
    }

    /// A window that has these rows. It is kept for the next frames.
    fn window(&mut self, slot: usize, mut rows: Range<usize>, cx: &Context) -> Result<&Window> {
        let has_them = |own: &Window| {
            own.slot == slot && own.rows.start <= rows.start && rows.end <= own.rows.end
        };
        if let Some(window) = self.window.take().filter(has_them) {
            return Ok(self.window.insert(window));
        }
        let [_, columns, len] = dimensions(&self.numbers)?;
        // Coming back for other rows would mean inflating from the start.
        if self.numbers.is_sequential() {
            rows = 0..self.layout.starts.iter().max().map_or(len, |last| last + self.layout.rows);
        }
        let slab = [slot..slot + 1, 0..columns, rows.clone()];
        let values = self.numbers.read_slab(&slab[3 - self.numbers.shape().len()..], cx)?;
        let values = values.cast(self.real_type(), cx)?;
        Ok(self.window.insert(Window { slot, rows, values }))
    }

    /// Copies some frames of one buffer frame.
    fn copy(
        &mut self,
        slot: usize,
        frames: Range<usize>,
        out: &mut [u8],
        cx: &Context,
    ) -> Result<()> {
        let Layout { transmits, rows, .. } = self.layout;
        let starts = self.layout.starts[frames.start * transmits..frames.end * transmits].to_vec();
        let columns = self.layout.columns.clone();
        let first = starts.iter().copied().min().unwrap_or(0);
        let last = starts.iter().copied().max().unwrap_or(0);
        let window = self.window(slot, first..last + rows, cx)?;
        let size = window.values.dtype().size();
        cx.for_each(out.chunks_mut(columns.len() * rows * size).zip(starts), |(out, start)| {
            for (record, column) in out.chunks_mut(rows * size).zip(&columns) {
                let at = column * window.rows.len() + start - window.rows.start;
                record.copy_from_slice(&window.values.bytes()[at * size..][..rows * size]);
            }
        });
        Ok(())
    }
}

impl Samples for Ring {
    fn extents(&self) -> Extents {
        Extents {
            frames: self.slots * self.frames_per_slot(),
            transmits: self.layout.transmits,
            channels: self.layout.columns.len(),
            samples: self.layout.rows / (1 + usize::from(self.layout.is_complex)),
        }
    }

    fn dtype(&self) -> DType {
        if self.layout.is_complex { DType::C32 } else { self.real_type() }
    }

    fn read(&mut self, frames: Range<usize>, cx: &Context) -> Result<Array> {
        let extents = self.extents();
        let stored = Extents { samples: self.layout.rows, ..extents }.shape(frames.len());
        let mut array = Array::blank(self.real_type(), &stored)?;
        let mut rest = array.bytes_mut()?;
        let frame_bytes = rest.len() / frames.len().max(1);
        let per_slot = self.frames_per_slot();
        let mut frame = frames.start;
        while frame < frames.end {
            let slot = (self.layout.oldest + frame / per_slot) % self.slots;
            let within = frame % per_slot;
            let count = (per_slot - within).min(frames.end - frame);
            let (out, others) = rest.split_at_mut(count * frame_bytes);
            self.copy(slot, within..within + count, out, cx)?;
            rest = others;
            frame += count;
        }
        if !self.layout.is_complex {
            return Ok(array);
        }
        let pairs =
            array.cast(DType::F32, cx)?.reinterpret(DType::C32, &extents.shape(frames.len()))?;
        // The second of a pair is a quarter of a period later.
        pairs.map(cx, |z: c32| z.conj())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.numbers.finish()
    }
}
