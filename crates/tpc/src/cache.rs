//! Keeps what detector files parse to, since bzip2 and JSON would be a third of a short job.
//!
//! An entry is named by the file's content and checked when read, so it cannot be stale or
//! damaged unnoticed. Any trouble with the cache only means that the file is parsed again.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use wcflow_core::Outputs;
use wcflow_core::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

/// Change it with any type that is cached.
const LAYOUT: u32 = 1;
/// A smaller file is parsed in no time.
const WORTHWHILE: usize = 100_000;

fn folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let usual = || {
        let own = variable("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
        Some(own.or_else(|| Some(variable("HOME")?.join(".cache")))?.join("wcflow"))
    };
    variable("WCFLOW_CACHE").or_else(usual).filter(|folder| !folder.as_os_str().is_empty())
}

fn load<T: DeserializeOwned>(entry: &Path) -> Option<T> {
    let bytes = std::fs::read(entry).ok()?;
    let (sum, body) = bytes.split_first_chunk()?;
    (*sum == xxh3_128(body).to_le_bytes()).then(|| postcard::from_bytes(body).ok())?
}

fn store(entry: &Path, value: &impl Serialize) -> Result<()> {
    let body = postcard::to_stdvec(value)?;
    let outputs = Outputs::default();
    outputs.create(entry)?.file.write_all(&[&xxh3_128(&body).to_le_bytes(), &body[..]].concat())?;
    outputs.commit()
}

/// A JSON file's value, decompressed if it is bzip2. `kind` tells the types `T` apart.
pub(crate) fn read_json<T>(path: &Path, kind: &str, cx: &Context) -> Result<T>
where
    T: Serialize + DeserializeOwned,
{
    let bytes = wcflow_io::text::read_bytes(path, cx)?;
    let name = format!("{kind}-{LAYOUT}-{:032x}", xxh3_128(&bytes));
    let entry = folder().filter(|_| bytes.len() >= WORTHWHILE).map(|folder| folder.join(name));
    if let Some(value) = entry.as_deref().and_then(load) {
        return Ok(value);
    }
    let parse = || anyhow::Ok(serde_json::from_str(&wcflow_io::text::unpack(bytes, cx)?)?);
    let value = parse().with_context(|| format!("{path:?}"))?;
    if let Some(Err(error)) = entry.map(|entry| store(&entry, &value)) {
        tracing::debug!("not cached: {error:#}");
    }
    Ok(value)
}
