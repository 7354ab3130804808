//! The user's cache of what is slow to make, such as parsed detector files and compiled kernels.
//!
//! An entry is checked when read, so it cannot be damaged unnoticed. Any trouble with the cache
//! only means that the entry is made again.

use std::io::Write;
use std::path::{Path, PathBuf};

use wcflow_core::Outputs;
use wcflow_core::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

/// Where entries go; None if the user has turned the cache off.
pub fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let usual = || {
        let own = variable("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
        Some(own.or_else(|| Some(variable("HOME")?.join(".cache")))?.join("wcflow"))
    };
    variable("WCFLOW_CACHE").or_else(usual).filter(|folder| !folder.as_os_str().is_empty())
}

/// A hash of what an entry is made from, for its name.
pub fn key(content: &[u8]) -> String {
    format!("{:032x}", xxh3_128(content))
}

/// An entry's bytes, if it is there and whole.
pub fn load(entry: &Path) -> Option<Vec<u8>> {
    let bytes = std::fs::read(entry).ok()?;
    let (sum, body) = bytes.split_first_chunk()?;
    (*sum == xxh3_128(body).to_le_bytes()).then(|| body.into())
}

/// Writes an entry, if it can.
pub fn store(entry: &Path, body: &[u8]) {
    let write = || -> Result<()> {
        let outputs = Outputs::default();
        outputs.create(entry)?.file.write_all(&[&xxh3_128(body).to_le_bytes(), body].concat())?;
        outputs.commit()
    };
    if let Err(error) = write() {
        tracing::debug!("not cached: {error:#}");
    }
}
