//! Keeps the files that a run writes apart from those that it reads, and from each other.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Inode {
    device: u64,
    number: u64,
}

impl Inode {
    /// Some file systems give every file the number 0.
    fn of(file: &Metadata) -> Option<Self> {
        (file.is_file() && file.ino() != 0).then(|| Self { device: file.dev(), number: file.ino() })
    }
}

/// A file, whichever name it was reached by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RealFile {
    /// Without links.
    pub path: PathBuf,
    inode: Option<Inode>,
}

impl RealFile {
    pub fn existing(path: &Path) -> Option<Self> {
        let inode = Inode::of(&path.metadata().ok()?);
        Some(Self { path: path.canonicalize().ok()?, inode })
    }

    /// Besides hard links, two paths are one file where a folder is mounted twice.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.path == other.path || (self.inode.is_some() && self.inode == other.inode)
    }
}

/// How an output reaches its file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writing {
    /// A new file takes the name. Other hard links keep the old one.
    Renamed,
    InPlace,
    /// Through a stream, which several outputs may share.
    Appended,
}

struct Claim {
    file: RealFile,
    writing: Writing,
    has_hard_links: bool,
}

impl Claim {
    fn harms(&self, other: &RealFile) -> bool {
        if self.writing == Writing::Renamed && self.has_hard_links {
            return self.file.path == other.path;
        }
        self.file.is_same_as(other)
    }
}

#[derive(Default)]
pub(crate) struct Claims {
    pub inputs: BTreeSet<RealFile>,
    /// What the command reads besides the run's inputs, such as the graph.
    pub protected: BTreeSet<RealFile>,
    outputs: Vec<Claim>,
}

impl Claims {
    fn check(&self, claim: &Claim) -> Result<()> {
        let harms_any = |files: &BTreeSet<RealFile>| files.iter().any(|file| claim.harms(file));
        ensure!(!harms_any(&self.inputs), "it is both an input and an output");
        ensure!(!harms_any(&self.protected), "the command uses it for something else");
        Ok(())
    }

    /// Takes a path without links for an output, if the run may write there.
    pub fn claim(&mut self, path: PathBuf, writing: Writing) -> Result<()> {
        let existing = path.metadata().ok();
        let claim = Claim {
            file: RealFile { path, inode: existing.as_ref().and_then(Inode::of) },
            writing,
            has_hard_links: existing.is_some_and(|file| file.nlink() > 1),
        };
        self.check(&claim)?;
        for other in &self.outputs {
            let is_shared = writing == Writing::Appended && other.writing == Writing::Appended;
            if !is_shared && (claim.harms(&other.file) || other.harms(&claim.file)) {
                bail!("two outputs have this name");
            }
        }
        self.outputs.push(claim);
        Ok(())
    }

    pub fn is_written(&self, file: &RealFile) -> bool {
        self.outputs.iter().any(|claim| claim.harms(file))
    }

    /// Checks every output against what has been read since it was claimed, and frees the names.
    pub fn settle(&mut self) -> Result<()> {
        for claim in std::mem::take(&mut self.outputs) {
            if let Err(cause) = self.check(&claim) {
                bail!("cannot write {:?}: {cause}", claim.file.path);
            }
        }
        Ok(())
    }
}
