//! What a run asks of the world outside its graph. A shard is redone when an answer changes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Context, Outputs};

/// One thing that a result depends on; see [`Outputs::observe`].
#[derive(Clone, Copy, Debug)]
pub enum Lookup<'a> {
    /// A file that is read or looked for, by the name that the job gave.
    File(&'a Path),
    /// A name that is looked for in the current folder and on the search path.
    Search(&'a Path),
    /// A name that is looked for beside the file that a link leads to.
    BesideTarget {
        /// The link.
        link: &'a Path,
        /// The name.
        name: &'a Path,
    },
    /// An environment variable.
    Variable(&'a str),
    /// All that came from a pipe, which cannot be looked at again.
    Piped {
        /// The pipe.
        path: &'a Path,
        /// What it held.
        bytes: &'a [u8],
    },
}

/// The path of `name` in the folder that `link` leads into.
pub fn beside_target(link: &Path, name: &Path) -> Option<PathBuf> {
    Some(link.canonicalize().ok()?.with_file_name(name))
}

impl Outputs {
    /// Like [`Path::exists`]. The run depends on the answer, and no output may replace the file.
    pub fn exists(&self, path: &Path) -> bool {
        self.note(Lookup::File(path));
        self.add_input(path);
        path.exists()
    }

    /// Like [`Outputs::exists`], for a regular file.
    pub fn is_file(&self, path: &Path) -> bool {
        self.exists(path) && path.is_file()
    }

    /// An environment variable that the run's result depends on.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        self.note(Lookup::Variable(name));
        std::env::var_os(name)
    }
}

impl Context<'_> {
    /// The run's files. Look for an optional file with [`Outputs::is_file`], so that a shard is
    /// redone when the file appears.
    pub fn files(&self) -> &Arc<Outputs> {
        &self.environment.outputs
    }
}
