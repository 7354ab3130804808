//! An `.npz` file of one array that arrives in pieces.
//!
//! A zip library's member borrows its archive, so it cannot stay open between a node's calls.

use std::fs::File;
use std::io::{self, Write};

use wcflow_core::DType;
use wcflow_io::npy;

/// In a field of 32 bits: the value is in the Zip64 record.
const WIDE: u64 = u32::MAX as u64;
/// The version of the format that has Zip64.
const VERSION: u64 = 45;

/// Little-endian numbers, each with its length in bytes.
fn record(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, len)| value.to_le_bytes().into_iter().take(len)).collect()
}

pub(super) struct Npz {
    file: File,
    member: String,
    crc: crc32fast::Hasher,
    size: u64,
}

impl Npz {
    /// Starts the array `name`, stored as it is.
    pub fn new(file: File, name: &str, dtype: DType, shape: &[usize]) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Ok(len) = wcflow_core::Array::size_of(dtype, shape) {
            let file = std::os::fd::AsRawFd::as_raw_fd(&file);
            // SAFETY: the file is open. Blocks set aside at once are faster to fill; a refusal is harmless.
            unsafe { libc::fallocate(file, libc::FALLOC_FL_KEEP_SIZE, 0, len as libc::off_t) };
        }
        let mut npz =
            Self { file, member: format!("{name}.npy"), crc: Default::default(), size: 0 };
        npz.file.write_all(&npz.local_header())?;
        npz.append(&npy::header(dtype, shape))?;
        Ok(npz)
    }

    /// A header of the member: `before`, what both its headers have, `after`, the name and sizes.
    fn header(&self, before: &[(u64, usize)], after: &[(u64, usize)]) -> Vec<u8> {
        // The checksum follows the data; no compression; 1980-01-01, 00:00.
        let kind = [(VERSION, 2), (8, 2), (0, 2), (0, 2), (0x21, 2)];
        let crc = if self.size == 0 { 0 } else { self.crc.clone().finalize().into() };
        let sizes = [(crc, 4), (WIDE, 4), (WIDE, 4), (self.member.len() as u64, 2), (20, 2)];
        let zip64 = record(&[(1, 2), (16, 2), (self.size, 8), (self.size, 8)]);
        [&record(&[before, &kind, &sizes, after].concat()), self.member.as_bytes(), &zip64].concat()
    }

    fn local_header(&self) -> Vec<u8> {
        self.header(&[(0x0403_4b50, 4)], &[])
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.crc.update(bytes);
        self.size += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    pub fn finish(mut self) -> io::Result<()> {
        let crc = self.crc.clone().finalize().into();
        let size = self.size;
        let descriptor = record(&[(0x0807_4b50, 4), (crc, 4), (size, 8), (size, 8)]);
        // Made on Unix, with the mode of a plain file; at the start of the archive.
        let directory = self.header(
            &[(0x0201_4b50, 4), (3 << 8 | VERSION, 2)],
            &[(0, 6), (0o100644 << 16, 4), (0, 4)],
        );
        let start = (self.local_header().len() + descriptor.len()) as u64 + size;
        let len = directory.len() as u64;
        let end64 = [(0x0606_4b50, 4), (44, 8), (VERSION, 2), (VERSION, 2), (0, 8)];
        let extent = [(1, 8), (1, 8), (len, 8), (start, 8)];
        let locator = [(0x0706_4b50, 4), (0, 4), (start + len, 8), (1, 4)];
        let end =
            [(0x0605_4b50, 4), (0, 4), (1, 2), (1, 2), (len, 4), (start.min(WIDE), 4), (0, 2)];
        let ends = record(&[&end64[..], &extent, &locator, &end].concat());
        self.file.write_all(&[descriptor, directory, ends].concat())
    }
}
