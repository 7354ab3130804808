//! Arrays that wait on disk, for a node that must see a whole stream before it passes any on.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use wcflow_core::prelude::*;

/// A file without a name, which the system frees with the last array in it, however the run ends.
///
/// ```
/// # use wcflow_core::prelude::*;
/// use wcflow_io::{Spool, Spooled};
///
/// let mut spool = Spool::near(&std::env::temp_dir())?;
/// let mut values = Spooled::from(Array::from_slice(&[2], &[1.5f32, 2.5])?);
/// spool.store(&mut values)?;
/// assert_eq!(values.bytes_in_memory(), 0);
/// assert_eq!(values.load()?.as_slice::<f32>()?, [1.5, 2.5]);
/// # anyhow::Ok(())
/// ```
pub struct Spool {
    file: Arc<File>,
    end: u64,
    label: String,
}

/// An array in memory or in a [`Spool`]. Clones share it.
#[derive(Clone)]
pub struct Spooled(Location);

#[derive(Clone)]
enum Location {
    Memory(Array),
    Disk { file: Arc<File>, start: u64, dtype: DType, shape: Vec<usize> },
}

impl Spool {
    /// Starts one in a folder, or in the nearest above it that exists.
    pub fn near(folder: &Path) -> Result<Self> {
        let existing = folder.ancestors().find(|own| own.is_dir()).unwrap_or(Path::new("."));
        let label = format!("cannot keep temporary data in {existing:?}");
        let file = tempfile::tempfile_in(existing).with_context(|| label.clone())?;
        Ok(Self { file: Arc::new(file), end: 0, label })
    }

    /// Moves an array to the disk, unless it is there.
    pub fn store(&mut self, values: &mut Spooled) -> Result<()> {
        let Location::Memory(array) = &values.0 else { return Ok(()) };
        let start = self.end;
        self.file.write_all_at(array.bytes(), start).with_context(|| self.label.clone())?;
        self.end += array.bytes().len() as u64;
        let shape = array.shape().to_vec();
        values.0 = Location::Disk { file: self.file.clone(), start, dtype: array.dtype(), shape };
        Ok(())
    }
}

impl From<Array> for Spooled {
    fn from(array: Array) -> Self {
        Self(Location::Memory(array))
    }
}

impl Spooled {
    /// The array, read from the disk if it is there.
    pub fn load(&self) -> Result<Array> {
        match &self.0 {
            Location::Memory(array) => Ok(array.clone()),
            Location::Disk { file, start, dtype, shape } => {
                let mut array = Array::blank(*dtype, shape)?;
                let read = file.read_exact_at(array.bytes_mut()?, *start);
                read.context("cannot read temporary data back")?;
                Ok(array)
            }
        }
    }

    /// Like [`Spooled::load`], without a share left behind that would make a change copy it.
    pub fn into_array(self) -> Result<Array> {
        self.load()
    }

    /// Its size, or 0 if it is on the disk.
    pub fn bytes_in_memory(&self) -> usize {
        match &self.0 {
            Location::Memory(array) => array.bytes().len(),
            Location::Disk { .. } => 0,
        }
    }
}
