//! What a finished shard says of itself.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use wcflow_core::{Report, Shard};

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub version: u32,
    /// See [`super::identity`].
    pub job: String,
    pub shard: Shard,
    pub inputs: Vec<Input>,
    /// None if the shard had nothing to do.
    pub parts: Vec<Part>,
    pub report: Report,
}

impl Manifest {
    pub const VERSION: u32 = 1;

    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let manifest: Self = serde_json::from_slice(&fs::read(path)?)?;
            let Self { version, shard, .. } = manifest;
            ensure!(version <= Self::VERSION, "its version is {version}; use a later wcflow");
            shard.to_string().parse::<Shard>().map(|_| manifest)
        };
        read().with_context(|| format!("{path:?} is not a shard's manifest"))
    }
}

/// A file that the shard read.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Input {
    #[serde(with = "super::stored_path")]
    pub path: PathBuf,
    bytes: u64,
    /// Seconds and nanoseconds.
    modified: [i64; 2],
}

impl Input {
    pub fn of(path: &Path) -> Result<Self> {
        let file = fs::metadata(path).with_context(|| format!("cannot read {path:?}"))?;
        Ok(Self {
            path: path.into(),
            bytes: file.len(),
            modified: [file.mtime(), file.mtime_nsec()],
        })
    }
}

/// The shard's part of one output. Paths start from the shards' folder.
#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    #[serde(with = "super::stored_path")]
    pub whole: PathBuf,
    #[serde(with = "super::stored_path")]
    pub file: PathBuf,
    pub axes: BTreeMap<String, usize>,
    xxh3: String,
}

fn digest(path: &Path) -> Result<String> {
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    File::open(path)
        .and_then(|file| std::io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut hasher))
        .with_context(|| format!("cannot read {path:?}"))?;
    Ok(format!("{:032x}", hasher.digest128()))
}

impl Part {
    pub fn of(part: wcflow_core::Part, folder: &Path) -> Result<Self> {
        let (whole, name) = (std::path::absolute(&part.whole)?, Path::file_name);
        let beside = whole.parent().unwrap_or(&whole).canonicalize()?;
        let beside = pathdiff::diff_paths(&beside, folder.canonicalize()?).unwrap_or(beside);
        Ok(Self {
            whole: beside.join(name(&whole).unwrap_or_default()),
            file: name(&part.path).unwrap_or_default().into(),
            axes: part.axes,
            xxh3: digest(&part.path)?,
        })
    }

    /// Its path, if it is still what the shard wrote.
    pub fn verify(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(&self.file);
        ensure!(digest(&path)? == self.xxh3, "{path:?} is not the file that its shard wrote");
        Ok(path)
    }
}
