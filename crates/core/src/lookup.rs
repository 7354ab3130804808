//! What a run asks of the world outside its graph. A shard is redone when an answer changes.

use std::path::{Path, PathBuf};

/// One thing that a result depends on; see [`Outputs::observe`](crate::Outputs::observe).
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
