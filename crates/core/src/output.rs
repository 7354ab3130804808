//! Output files, which appear under their names only when the whole run has succeeded.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use parking_lot::Mutex;
use tempfile::TempPath;

/// A file being written under a temporary name.
pub struct OutputFile {
    /// The open file.
    pub file: File,
    /// Its temporary name, for libraries that open files themselves.
    pub temporary: PathBuf,
}

#[derive(Default)]
struct Files {
    /// Each temporary file, which is removed when dropped, and its final name.
    pending: Vec<(TempPath, PathBuf)>,
    inputs: Vec<PathBuf>,
}

/// The files that a run reads and writes. Dropping it removes every output not yet committed.
#[derive(Default)]
pub struct Outputs(Mutex<Files>);

impl Outputs {
    /// Opens a file for reading, and refuses to let the run replace it.
    pub fn open(&self, path: &Path) -> Result<File> {
        let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
        ensure!(!path.is_dir(), "cannot read {path:?}: it is a folder");
        if let Ok(real) = path.canonicalize() {
            let mut files = self.0.lock();
            let clash = files.pending.iter().any(|(_, target)| *target == real);
            ensure!(!clash, "{path:?} is both an input and an output");
            files.inputs.push(real);
        }
        Ok(file)
    }

    /// Starts the file that [`Outputs::commit`] will put at `path`, making missing folders.
    pub fn create(&self, path: &Path) -> Result<OutputFile> {
        self.try_create(path).with_context(|| format!("cannot write {path:?}"))
    }

    fn try_create(&self, path: &Path) -> Result<OutputFile> {
        let existing = fs::metadata(path).ok();
        match &existing {
            Some(there) if there.is_dir() => bail!("it is a folder"),
            // A pipe or /dev/stdout must be written to, not replaced.
            Some(there) if !there.is_file() => {
                return Ok(OutputFile { file: File::create(path)?, temporary: path.to_owned() });
            }
            _ => {}
        }
        let name = path.file_name().context("it names no file")?;
        let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // Through a symbolic link, the file is replaced and the link stays.
        let target =
            path.canonicalize().or_else(|_| folder.canonicalize().map(|f| f.join(name)))?;

        let mut files = self.0.lock();
        ensure!(!files.inputs.contains(&target), "it is both an input and an output");
        ensure!(files.pending.iter().all(|(_, t)| *t != target), "two outputs have this name");
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".wcflow-")
            .suffix(".tmp")
            .permissions(existing.map_or(fs::Permissions::from_mode(0o666), |m| m.permissions()))
            .tempfile_in(target.parent().unwrap_or(folder))
            // Without the temporary name, which would only confuse.
            .map_err(|error| std::io::Error::from(error.kind()))?
            .into_parts();
        let output = OutputFile { file, temporary: temporary.to_path_buf() };
        files.pending.push((temporary, target));
        Ok(output)
    }

    /// Gives every file its name.
    pub fn commit(&self) -> Result<()> {
        // The lock is held throughout, so that `discard` cannot come between two renames.
        for (temporary, target) in self.0.lock().pending.drain(..) {
            let renamed = temporary.persist(&target).map_err(|failure| failure.error);
            renamed.with_context(|| format!("cannot write {target:?}"))?;
        }
        Ok(())
    }

    /// Removes every file not yet committed.
    pub fn discard(&self) {
        self.0.lock().pending.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_is_replaced_only_on_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        for (commit, want) in [(false, "old"), (true, "new")] {
            let outputs = Outputs::default();
            outputs.create(&path).unwrap().file.write_all(b"new").unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "old");
            if commit {
                outputs.commit().unwrap();
            }
            drop(outputs);
            assert_eq!(fs::read_to_string(&path).unwrap(), want);
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn one_file_cannot_serve_twice() {
        let folder = tempfile::tempdir().unwrap();
        let (input, output) = (folder.path().join("in"), folder.path().join("new/out"));
        fs::write(&input, "").unwrap();
        let outputs = Outputs::default();
        outputs.open(&input).unwrap();
        outputs.create(&output).unwrap();
        assert!(outputs.create(&folder.path().join("new/../in")).is_err());
        assert!(outputs.create(&output).is_err());
    }
}
