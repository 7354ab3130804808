//! Finding configurations and data files.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

use crate::{Lookup, Outputs, did_you_mean, listed};

/// The folders that files are looked for in, after the current one.
#[derive(Clone, Default)]
pub struct SearchPath {
    folders: Vec<PathBuf>,
    files: Option<Arc<Outputs>>,
}

impl fmt::Debug for SearchPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("SearchPath").field(&self.folders).finish()
    }
}

impl SearchPath {
    /// These folders and no others.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, files: None }
    }

    /// These folders, then those of `WIRECELL_PATH`.
    pub fn with_environment(mut folders: Vec<PathBuf>) -> Self {
        let variable = std::env::var_os("WIRECELL_PATH").unwrap_or_default();
        folders.extend(std::env::split_paths(&variable).filter(|p| !p.as_os_str().is_empty()));
        Self::new(folders)
    }

    /// The same folders, with every search and every match noted in a run's files.
    pub fn noted_in(self, files: Arc<Outputs>) -> Self {
        Self { files: Some(files), ..self }
    }

    /// What it was [noted in](SearchPath::noted_in), or else files that belong to no run.
    pub fn files(&self) -> Arc<Outputs> {
        self.files.clone().unwrap_or_default()
    }

    /// The first match, if any.
    pub fn find(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        let name = name.as_ref();
        let elsewhere = self.folders.iter().map(|folder| folder.join(name));
        let mut places = std::iter::once(name.to_owned()).chain(elsewhere);
        let found = places.find(|path| path.exists() && !path.is_dir());
        if let Some(files) = &self.files {
            files.note(Lookup::Search(name));
            found.iter().for_each(|path| files.add_input(path));
        }
        found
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
                listed(self.folders.iter().map(|folder| folder.display()))
            ),
        }
    }

    fn file_names(&self) -> impl Iterator<Item = String> {
        let folders =
            std::iter::once(Path::new(".")).chain(self.folders.iter().map(PathBuf::as_path));
        let entries =
            folders.flat_map(std::fs::read_dir).flat_map(|list| list.flatten().take(5000));
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
    }
}
