//! Tells versions of a file apart, alike on every machine that shares it.

use std::fs::{File, Metadata};
use std::io::{self, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

/// Every shard reads a file up to this size whole for its checksum, and samples a larger one.
const MAX_WHOLE_BYTES: u64 = 32 << 20;
const SAMPLES: u64 = 64;
const SAMPLE_BYTES: usize = 16 << 10;

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stamp {
    Missing,
    Folder,
    File {
        bytes: u64,
        /// Seconds and nanoseconds.
        modified: [i64; 2],
        xxh3: String,
        /// For a sampled file, when its inode last changed. `cp -p` cannot set that, and moving
        /// the file's folder does not change it.
        changed: Option<[i64; 2]>,
    },
    /// The checksum of an environment variable.
    Value(String),
    /// The checksum of what a pipe held.
    Piped(String),
    /// A pipe, a device, or a file that cannot be read.
    Unknown,
}

pub(super) fn hex(checksum: u128) -> String {
    format!("{checksum:032x}")
}

/// The checksum of a whole file.
pub(super) fn digest(path: &Path) -> io::Result<String> {
    let mut hasher = Xxh3::new();
    io::copy(&mut BufReader::with_capacity(1 << 20, File::open(path)?), &mut hasher)?;
    Ok(hex(hasher.digest128()))
}

/// The checksum of evenly spaced pieces, from the file's start to its end.
fn sampled_digest(path: &Path, len: u64) -> io::Result<String> {
    let file = File::open(path)?;
    let last = len - SAMPLE_BYTES as u64;
    let mut hasher = Xxh3::new();
    let mut sample = vec![0; SAMPLE_BYTES];
    for start in (0..SAMPLES - 1).map(|index| last / (SAMPLES - 1) * index).chain([last]) {
        file.read_exact_at(&mut sample, start)?;
        hasher.update(&sample);
    }
    Ok(hex(hasher.digest128()))
}

impl Stamp {
    pub fn of_value(bytes: &[u8]) -> Self {
        Self::Value(hex(xxh3_128(bytes)))
    }

    pub fn of_piped(bytes: &[u8]) -> Self {
        Self::Piped(hex(xxh3_128(bytes)))
    }

    pub fn of_file(path: &Path) -> Self {
        match path.metadata() {
            Err(_) => Self::Missing,
            Ok(file) if file.is_dir() => Self::Folder,
            Ok(file) if file.is_file() => Self::of_regular(path, &file).unwrap_or(Self::Unknown),
            Ok(_) => Self::Unknown,
        }
    }

    fn of_regular(path: &Path, file: &Metadata) -> io::Result<Self> {
        let bytes = file.len();
        let is_sampled = bytes > MAX_WHOLE_BYTES;
        Ok(Self::File {
            bytes,
            modified: [file.mtime(), file.mtime_nsec()],
            xxh3: if is_sampled { sampled_digest(path, bytes)? } else { digest(path)? },
            changed: is_sampled.then(|| [file.ctime(), file.ctime_nsec()]),
        })
    }

    /// Whether looking again can show that nothing has changed.
    pub fn can_be_checked(&self) -> bool {
        !matches!(self, Self::Piped(_) | Self::Unknown)
    }
}
