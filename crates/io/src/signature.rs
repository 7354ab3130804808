//! Tells a file's format by its content.

use std::io::Read;
use std::path::Path;

use wcflow_core::prelude::*;

const HDF5: &[u8] = b"\x89HDF\r\n\x1a\n";
/// Where HDF5's signature may be: at the start, or after a block of the user's.
const HDF5_PLACES: [usize; 5] = [0, 512, 1024, 2048, 4096];

/// What a file's first bytes show it to be.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Signature {
    /// A zip archive, such as an `.npz`.
    Zip,
    /// Anything packed by gzip.
    Gzip,
    /// HDF5.
    Hdf5,
    /// MATLAB's version 5, little-endian.
    Mat5,
    /// MATLAB's version 7.3, which is HDF5 too.
    Mat73,
    /// Anything else, and any pipe, whose bytes must not be used up.
    Unknown,
}

impl Signature {
    /// That of an input file.
    pub fn of(path: &Path, cx: &Context) -> Result<Self> {
        if wcflow_core::is_stream(path) {
            return Ok(Self::Unknown);
        }
        let mut start = Vec::new();
        let read = cx.open(path)?.take(8192).read_to_end(&mut start);
        read.with_context(|| format!("cannot read {path:?}"))?;
        let has =
            |at: usize, bytes: &[u8]| start.get(at..).is_some_and(|own| own.starts_with(bytes));
        Ok(match () {
            _ if has(0, b"PK") => Self::Zip,
            _ if has(0, b"\x1f\x8b") => Self::Gzip,
            _ if has(0, HDF5) => Self::Hdf5,
            _ if has(124, b"\0\x01IM") => Self::Mat5,
            _ if has(124, b"\0\x02IM") => Self::Mat73,
            _ if HDF5_PLACES.iter().any(|&at| has(at, HDF5)) => Self::Hdf5,
            _ => Self::Unknown,
        })
    }
}
