//! Finding configurations and data files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::{did_you_mean, listed};

/// The folders that files are looked for in, after the current one.
#[derive(Clone, Debug, Default)]
pub struct SearchPath(Vec<PathBuf>);

impl SearchPath {
    /// These folders and no others.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self(folders)
    }

    /// These folders, then those of `WIRECELL_PATH`.
    pub fn with_environment(mut folders: Vec<PathBuf>) -> Self {
        let variable = std::env::var_os("WIRECELL_PATH").unwrap_or_default();
        folders.extend(std::env::split_paths(&variable).filter(|p| !p.as_os_str().is_empty()));
        Self(folders)
    }

    /// The first match, if any.
    pub fn find(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        let name = name.as_ref();
        let elsewhere = self.0.iter().map(|folder| folder.join(name));
        std::iter::once(name.to_owned()).chain(elsewhere).find(|p| p.exists() && !p.is_dir())
    }

    /// The first match, or an error that says where it was looked for.
    pub fn require(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let name = name.as_ref();
        match self.find(name) {
            Some(path) => Ok(path),
            None if name.is_absolute() => bail!("cannot find {name:?}"),
            None => bail!(
                "cannot find {name:?}{} in the current folder or on the search path \
                 (-P and WIRECELL_PATH: {})",
                did_you_mean(&name.to_string_lossy(), self.file_names()),
                listed(self.0.iter().map(|folder| folder.display()))
            ),
        }
    }

    fn file_names(&self) -> impl Iterator<Item = String> {
        let folders = std::iter::once(Path::new(".")).chain(self.0.iter().map(PathBuf::as_path));
        let entries =
            folders.flat_map(std::fs::read_dir).flat_map(|list| list.flatten().take(5000));
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
    }
}
