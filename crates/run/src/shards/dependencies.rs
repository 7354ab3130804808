//! Everything outside the graph that a shard's result depends on, and how it stood.
//!
//! Files go by the names that the job gave them. So a link that leads elsewhere, another current
//! folder and another search path all show, and a project that has been moved whole does not.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use wcflow_core::{Lookup, SearchPath, beside_target};

use super::stamp::Stamp;

/// A [`Lookup`] that can be kept.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Name {
    File(#[serde(with = "super::stored_path")] PathBuf),
    Search(#[serde(with = "super::stored_path")] PathBuf),
    BesideTarget {
        #[serde(with = "super::stored_path")]
        link: PathBuf,
        #[serde(with = "super::stored_path")]
        name: PathBuf,
    },
    Variable(String),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(name) | Self::Search(name) | Self::BesideTarget { name, .. } => {
                write!(f, "{name:?}")
            }
            Self::Variable(name) => write!(f, "${name}"),
        }
    }
}

impl Name {
    /// The path that it stands for now.
    pub fn path(&self, search: &SearchPath) -> Option<PathBuf> {
        match self {
            Self::File(path) => Some(path.clone()),
            Self::Search(name) => search.find(name),
            Self::BesideTarget { link, name } => beside_target(link, name),
            Self::Variable(_) => None,
        }
    }

    fn stamp(&self, search: &SearchPath) -> Stamp {
        if let Self::Variable(name) = self {
            let value = std::env::var_os(name);
            return value.map_or(Stamp::Missing, |value| Stamp::of_value(value.as_encoded_bytes()));
        }
        self.path(search).map_or(Stamp::Missing, |path| Stamp::of_file(&path))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Dependency {
    pub name: Name,
    pub stamp: Stamp,
}

impl Dependency {
    /// Whether it is sure to be as it was.
    pub fn holds(&self, search: &SearchPath) -> bool {
        self.stamp.can_be_checked() && self.name.stamp(search) == self.stamp
    }
}

#[derive(Default)]
struct Seen {
    stamps: BTreeMap<Name, Stamp>,
    /// What searches have led to. Opening these adds nothing, and their paths may be absolute.
    found: HashSet<PathBuf>,
}

/// Stamps each thing when a run first looks at it.
pub(super) struct Recorder {
    search: SearchPath,
    seen: Mutex<Seen>,
}

impl Recorder {
    pub fn new(search: SearchPath) -> Self {
        Self { search, seen: Mutex::default() }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add_piped(&self, path: &Path, bytes: &[u8]) {
        self.seen().stamps.insert(Name::File(path.into()), Stamp::of_piped(bytes));
    }

    pub fn note(&self, lookup: Lookup) {
        let name = match lookup {
            Lookup::File(path) if self.seen().found.contains(path) => return,
            Lookup::File(path) => Name::File(path.into()),
            Lookup::Search(name) => Name::Search(name.into()),
            Lookup::BesideTarget { link, name } => {
                Name::BesideTarget { link: link.into(), name: name.into() }
            }
            Lookup::Variable(name) => Name::Variable(name.into()),
            Lookup::Piped { path, bytes } => return self.add_piped(path, bytes),
        };
        if self.seen().stamps.contains_key(&name) {
            return;
        }
        // Without the lock, since this reads the file.
        let stamp = name.stamp(&self.search);
        let mut seen = self.seen();
        match &name {
            // A match in the current folder may also be opened without a search.
            Name::Search(own) => seen.found.extend(self.search.find(own).filter(|to| to != own)),
            Name::BesideTarget { .. } => seen.found.extend(name.path(&self.search)),
            Name::File(_) | Name::Variable(_) => {}
        }
        seen.stamps.entry(name).or_insert(stamp);
    }

    /// All that was looked at, or an error if something is no longer as the run first saw it.
    pub fn finish(&self) -> Result<Vec<Dependency>> {
        let mut dependencies = Vec::new();
        for (name, stamp) in std::mem::take(&mut self.seen().stamps) {
            let dependency = Dependency { name, stamp };
            ensure!(
                !dependency.stamp.can_be_checked() || dependency.holds(&self.search),
                "{} changed while this shard ran",
                dependency.name
            );
            dependencies.push(dependency);
        }
        Ok(dependencies)
    }
}
