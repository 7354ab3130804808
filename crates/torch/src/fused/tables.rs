//! Several small arrays in one upload.

use std::ops::Range;

use bytemuck::Pod;
use tch::Kind;
use wcflow_core::Device;
use wcflow_core::prelude::*;

use super::arguments::{ALIGN, In, Packed};

/// Where one array lies among the others.
#[derive(Clone)]
pub(crate) struct Entry(Range<usize>);

/// Gathers the arrays on the host.
#[derive(Default)]
pub(crate) struct TableWriter(Vec<u8>);

impl TableWriter {
    pub fn add<T: Pod>(&mut self, values: impl IntoIterator<Item = T>) -> Entry {
        let start = self.0.len().next_multiple_of(ALIGN);
        self.0.resize(start, 0);
        values.into_iter().for_each(|value| self.0.extend(bytemuck::bytes_of(&value)));
        Entry(start..self.0.len())
    }

    /// Adds numbers as `int`.
    pub fn add_ints(&mut self, values: impl IntoIterator<Item = usize>) -> Entry {
        self.add(values.into_iter().map(|value| value as i32))
    }

    pub fn upload(self, device: Device) -> Result<Tables> {
        let bytes = crate::upload(&Array::from_slice(&[self.0.len()], &self.0)?, device)?;
        Packed::new(&bytes, Kind::Uint8).map(Tables)
    }
}

/// The arrays on a device.
pub(crate) struct Tables(Packed);

impl Tables {
    pub fn get(&self, Entry(range): &Entry) -> In<'_> {
        let mut part = self.0.input();
        assert!(range.end <= part.bytes, "the entry is of other tables");
        part.data = part.data.wrapping_byte_add(range.start);
        part.bytes = range.len();
        part
    }
}
