//! What a finished shard says of itself.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use wcflow_core::{Outputs, Report, Shard};

use super::dependencies::Dependency;
use super::stamp;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub version: u32,
    /// See [`super::Identity`].
    pub job: String,
    pub shard: Shard,
    pub inputs: Vec<Input>,
    /// Release 0.1.0 wrote neither these nor `read`.
    #[serde(default)]
    pub dependencies: Vec<Dependency>,
    #[serde(default)]
    pub read: Vec<ReadFile>,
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

    /// Keeps `outputs` from replacing anything that the shard read.
    pub fn protect_inputs(&self, folder: &Path, outputs: &Outputs) {
        self.inputs.iter().for_each(|input| outputs.add_input(&input.path));
        for file in &self.read {
            outputs.add_input(&file.absolute);
            outputs.add_input(&folder.join(&file.relative));
        }
    }
}

/// A path as seen from the shards' folder. A link at its end stays one.
fn relative_to(folder: &Path, path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let beside = path.parent().unwrap_or(&path).canonicalize()?;
    let beside = pathdiff::diff_paths(&beside, folder.canonicalize()?).unwrap_or(beside);
    Ok(beside.join(path.file_name().unwrap_or_default()))
}

/// An input or a graph file. One of its paths still holds if the shards have been moved, with or
/// without it.
#[derive(Serialize, Deserialize)]
pub(super) struct ReadFile {
    #[serde(with = "super::stored_path")]
    absolute: PathBuf,
    #[serde(with = "super::stored_path")]
    relative: PathBuf,
}

impl ReadFile {
    pub fn of(path: &Path, folder: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path)?;
        // A graph file may be gone by now, with its folder.
        let relative = relative_to(folder, path).unwrap_or_else(|_| absolute.clone());
        Ok(Self { absolute, relative })
    }
}

/// A file that the shard read, by its real path.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Input {
    #[serde(with = "super::stored_path")]
    pub path: PathBuf,
    bytes: u64,
    /// Seconds and nanoseconds.
    modified: [i64; 2],
}

impl Input {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(Self {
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
    /// The output as its node names it, from the shard's current folder.
    #[serde(default, with = "super::stored_path")]
    named: PathBuf,
    pub axes: BTreeMap<String, usize>,
    xxh3: String,
}

fn digest(path: &Path) -> Result<String> {
    stamp::digest(path).with_context(|| format!("cannot read {path:?}"))
}

impl Part {
    /// Describes a part that is written, but not yet committed.
    pub fn of(part: wcflow_core::Part, folder: &Path, outputs: &Outputs) -> Result<Self> {
        let temporary = outputs.temporary(&part.path);
        let temporary = temporary.with_context(|| format!("{:?} is not a file", part.path))?;
        Ok(Self {
            whole: relative_to(folder, &part.whole)?,
            file: part.path.file_name().unwrap_or_default().into(),
            named: part.whole,
            axes: part.axes,
            xxh3: digest(&temporary)?,
        })
    }

    /// Whether it is undamaged, and of the file that the job names from the current folder.
    pub fn is_current(&self, folder: &Path) -> bool {
        relative_to(folder, &self.named).is_ok_and(|whole| whole == self.whole)
            && self.verify(folder).is_ok()
    }

    /// Its path, if it is still what the shard wrote.
    pub fn verify(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(&self.file);
        ensure!(digest(&path)? == self.xxh3, "{path:?} is not the file that its shard wrote");
        Ok(path)
    }
}
