//! Configurations that come from pipes, which can be read only once.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use wcflow_core::{Context, is_stream};

type Contents = BTreeMap<OsString, Vec<u8>>;

/// What each pipe held, by its name, so that a graph can be evaluated again.
#[derive(Default)]
pub struct Pipes(Mutex<Contents>);

impl From<Contents> for Pipes {
    fn from(contents: Contents) -> Self {
        Self(Mutex::new(contents))
    }
}

impl Pipes {
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What has been read so far.
    pub fn contents(&self) -> Contents {
        self.lock().clone()
    }

    /// The bytes of a file or a pipe.
    pub(crate) fn read(&self, path: &Path, cx: &Context) -> Result<Vec<u8>> {
        if let Some(bytes) = self.lock().get(path.as_os_str()) {
            // Standard input may be a regular file, which no output may replace.
            cx.files().add_input(path);
            return Ok(bytes.clone());
        }
        let bytes = wcflow_io::text::read_bytes(path, cx)?;
        if is_stream(path) {
            self.lock().insert(path.into(), bytes.clone());
        }
        Ok(bytes)
    }
}
