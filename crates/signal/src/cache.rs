//! Keeps what detector files parse to, since bzip2 and JSON would be a third of a short job.
//!
//! An entry is named by the file's content, so it cannot be stale.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use wcflow_core::prelude::*;
use wcflow_io::cache;

/// Change it with any type that is cached.
const LAYOUT: u32 = 1;
/// A smaller file is parsed in no time.
const WORTHWHILE: usize = 100_000;

/// A JSON file's value, decompressed if it is bzip2. `kind` tells the types `T` apart.
pub fn read_json<T>(path: &Path, kind: &str, cx: &Context) -> Result<T>
where
    T: Serialize + DeserializeOwned,
{
    let bytes = wcflow_io::text::read_bytes(path, cx)?;
    let name = format!("{kind}-{LAYOUT}-{}", cache::key(&bytes));
    let folder = cache::folder().filter(|_| bytes.len() >= WORTHWHILE);
    let entry = folder.map(|folder| folder.join(name));
    let kept = entry.as_deref().and_then(cache::load);
    if let Some(value) = kept.and_then(|body| postcard::from_bytes(&body).ok()) {
        return Ok(value);
    }
    let parse = || anyhow::Ok(serde_json::from_str(&wcflow_io::text::unpack(bytes, cx)?)?);
    let value = parse().with_context(|| format!("{path:?}"))?;
    if let Some(entry) = entry {
        cache::store(&entry, &postcard::to_stdvec(&value)?);
    }
    Ok(value)
}
