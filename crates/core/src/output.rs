//! Output files, which appear under their names only when the whole run has succeeded.

use std::collections::BTreeMap;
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

/// One shard's part of an output.
#[derive(Clone)]
pub struct Part {
    /// The output, as its node names it.
    pub whole: PathBuf,
    /// The part's own file.
    pub path: PathBuf,
    /// The arrays that continue in the next part, and the axis of each.
    pub axes: BTreeMap<String, usize>,
}

struct Pending {
    /// Removes the file when dropped.
    temporary: TempPath,
    /// Opened apart from the writer's, so that it hears of every failed write.
    witness: File,
    target: PathBuf,
}

#[derive(Default)]
struct Files {
    pending: Vec<Pending>,
    inputs: Vec<PathBuf>,
    protected: Vec<PathBuf>,
    /// What the names of a shard's parts start with.
    diverted: Option<PathBuf>,
    parts: Vec<Part>,
    abandoned: bool,
}

/// The files that a run reads and writes. Dropping it removes every output not yet committed.
#[derive(Default)]
pub struct Outputs(Mutex<Files>);

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".wcflow-").suffix(".tmp");
    builder
}

/// Whether a file is on a disk of this machine, or in its memory.
pub fn is_local(file: &File) -> bool {
    use std::os::fd::AsRawFd;
    // ext4, XFS, Btrfs, ZFS, tmpfs and overlayfs.
    const LOCAL: [u32; 6] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];
    // SAFETY: `statfs` is plain integers and valid for writing, and the descriptor is open.
    let kind = unsafe {
        let mut system = std::mem::zeroed::<libc::statfs>();
        libc::fstatfs(file.as_raw_fd(), &mut system);
        system.f_type
    };
    LOCAL.contains(&(kind as u32))
}

impl Files {
    /// The real path that an output will have, if the run may write there.
    fn target(&self, path: &Path) -> Result<PathBuf> {
        let (name, folder) = (path.file_name().context("it names no file")?, folder_of(path));
        fs::create_dir_all(folder)?;
        // Through a symbolic link, the file is replaced and the link stays.
        let target =
            path.canonicalize().or_else(|_| folder.canonicalize().map(|f| f.join(name)))?;
        ensure!(!self.inputs.contains(&target), "it is both an input and an output");
        ensure!(!self.protected.contains(&target), "the command uses it for something else");
        ensure!(self.pending.iter().all(|p| p.target != target), "two outputs have this name");
        Ok(target)
    }

    fn part(&mut self, whole: &Path, prefix: &Path) -> Result<PathBuf> {
        let real = self.target(whole)?;
        let taken = self.parts.iter().any(|part| self.target(&part.whole).is_ok_and(|t| t == real));
        ensure!(!taken, "two outputs have this name");
        let mut path = prefix.as_os_str().to_owned();
        path.push(format!(".{}.", self.parts.len()));
        path.push(whole.file_name().unwrap_or_default());
        self.parts.push(Part { whole: whole.into(), path: path.clone().into(), axes: [].into() });
        Ok(path.into())
    }
}

impl Outputs {
    /// Opens a file for reading, and refuses to let the run replace it.
    pub fn open(&self, path: &Path) -> Result<File> {
        let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
        ensure!(!path.is_dir(), "cannot read {path:?}: it is a folder");
        if let Ok(real) = path.canonicalize() {
            let mut files = self.0.lock();
            let clash = files.pending.iter().any(|pending| pending.target == real);
            ensure!(!clash, "{path:?} is both an input and an output");
            files.inputs.push(real);
        }
        Ok(file)
    }

    /// Refuses to let the run replace a file that the command itself reads or writes.
    pub fn protect(&self, path: &Path) {
        self.0.lock().protected.extend(path.canonicalize());
    }

    /// The real paths of the files opened so far.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.0.lock().inputs.clone()
    }

    /// Makes every later output a shard's [`Part`], whose name starts with `prefix`.
    pub fn divert(&self, prefix: PathBuf) {
        self.0.lock().diverted = Some(prefix);
    }

    /// The parts begun since [`Outputs::divert`].
    pub fn parts(&self) -> Vec<Part> {
        self.0.lock().parts.clone()
    }

    pub(crate) fn join_along(&self, whole: &Path, name: &str, axis: usize) {
        if let Some(part) = self.0.lock().parts.iter_mut().find(|part| part.whole == whole) {
            part.axes.insert(name.into(), axis);
        }
    }

    /// Starts the file that [`Outputs::commit`] will put at `path`, making missing folders.
    pub fn create(&self, path: &Path) -> Result<OutputFile> {
        self.try_create(path).with_context(|| format!("cannot write {path:?}"))
    }

    fn try_create(&self, path: &Path) -> Result<OutputFile> {
        let mut files = self.0.lock();
        ensure!(!files.abandoned, "the run has been stopped");
        let part = files.diverted.clone().map(|prefix| files.part(path, &prefix)).transpose()?;
        let path = part.as_deref().unwrap_or(path);
        let existing = fs::metadata(path).ok();
        match &existing {
            Some(there) if there.is_dir() => bail!("it is a folder"),
            // A pipe or /dev/stdout must be written to, not replaced. Opening one may wait.
            Some(there) if !there.is_file() => {
                drop(files);
                return Ok(OutputFile { file: File::create(path)?, temporary: path.to_owned() });
            }
            Some(there) if there.permissions().readonly() => bail!("it is write-protected"),
            _ => {}
        }
        let target = files.target(path)?;
        let (file, temporary) = temporary_name()
            .permissions(existing.map_or(fs::Permissions::from_mode(0o666), |m| m.permissions()))
            .tempfile_in(folder_of(&target))
            // Without the temporary name, which would only confuse.
            .map_err(|error| std::io::Error::from(error.kind()))?
            .into_parts();
        let output = OutputFile { file, temporary: temporary.to_path_buf() };
        files.pending.push(Pending { witness: File::open(&temporary)?, temporary, target });
        Ok(output)
    }

    /// Gives every file its name. If one cannot have it, the earlier files are put back.
    pub fn commit(&self) -> Result<()> {
        // The lock is held throughout, so that `discard` cannot come between two renames.
        let mut files = self.0.lock();
        ensure!(!files.abandoned, "the run has been stopped");
        let (pending, mut done) = (std::mem::take(&mut files.pending), Vec::new());
        // A network file system may report a full disk only when the file is flushed.
        for Pending { witness, target, .. } in pending.iter().filter(|p| !is_local(&p.witness)) {
            witness.sync_data().with_context(|| format!("cannot write {target:?}"))?;
        }
        // A second name keeps an old file, and puts off the slow freeing of its blocks.
        let keep = |Pending { target, .. }: &Pending| {
            let link = |name: &Path| fs::hard_link(target, name);
            (target.exists(), temporary_name().make_in(folder_of(target), link).ok())
        };
        let earlier: Vec<_> = pending.iter().map(keep).collect();
        for (Pending { temporary, target, .. }, earlier) in pending.into_iter().zip(earlier) {
            if let Err(failure) = temporary.persist(&target) {
                for (target, earlier) in done {
                    match earlier {
                        (_, Some(old)) => drop(tempfile::NamedTempFile::persist(old, target)),
                        (false, None) => drop(fs::remove_file(target)),
                        (true, None) => {}
                    }
                }
                return Err(failure.error).context(format!("cannot write {target:?}"));
            }
            done.push((target, earlier));
        }
        Ok(())
    }

    /// Removes every file not yet committed, and refuses any more.
    pub fn discard(&self) {
        let mut files = self.0.lock();
        files.abandoned = true;
        files.pending.clear();
    }

    /// Like [`Outputs::discard`], from a thread that may be inside another of these methods.
    pub fn try_discard(&self) {
        if let Some(mut files) = self.0.try_lock() {
            files.abandoned = true;
            files.pending.clear();
        }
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
    fn outputs_appear_together_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new, blocked] = ["old", "new", "blocked"].map(|name| folder.path().join(name));
        fs::write(&old, "old").unwrap();
        let outputs = Outputs::default();
        for path in [&old, &new, &blocked] {
            outputs.create(path).unwrap().file.write_all(b"new").unwrap();
        }
        fs::create_dir(&blocked).unwrap();
        assert!(outputs.commit().unwrap_err().to_string().contains("blocked"));
        assert_eq!(fs::read_to_string(&old).unwrap(), "old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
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
