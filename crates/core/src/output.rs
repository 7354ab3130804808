//! Output files, which appear under their names only when the whole run has succeeded.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, bail, ensure};
use parking_lot::Mutex;
use tempfile::TempPath;

use crate::Lookup;
use crate::claims::{Claims, RealFile, Writing};
use crate::destination::{Destination, folder_of};

/// A file being written under a temporary name.
pub struct OutputFile {
    /// The open file.
    pub file: File,
    /// Its temporary name, for libraries that open files themselves. A stream keeps its own name.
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
    sync_handle: File,
    target: PathBuf,
}

/// What was under an output's name before it.
struct Earlier {
    path: PathBuf,
    existed: bool,
    /// A second name keeps the old file, and puts off the slow freeing of its blocks.
    second_name: Option<tempfile::NamedTempFile<()>>,
}

impl Earlier {
    fn keep(path: &Path) -> Self {
        let link = |name: &Path| fs::hard_link(path, name);
        let second_name = temporary_name().make_in(folder_of(path), link).ok();
        Self { path: path.into(), existed: path.exists(), second_name }
    }

    /// The commit has already failed, so a further failure has nowhere to go.
    fn put_back(self) {
        if let Some(old) = self.second_name {
            let _ = old.persist(&self.path);
        } else if !self.existed {
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[derive(Default)]
struct Files {
    pending: Vec<Pending>,
    claims: Claims,
    /// What the names of a shard's parts start with.
    diverted: Option<PathBuf>,
    parts: Vec<Part>,
    abandoned: bool,
}

type Observer = Box<dyn Fn(Lookup) + Send + Sync>;

/// The files that a run reads and writes. Dropping it removes every output not yet committed.
#[derive(Default)]
pub struct Outputs {
    files: Arc<Mutex<Files>>,
    observer: OnceLock<Observer>,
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
    fn claim(&mut self, path: &Path, writing: Writing) -> Result<PathBuf> {
        let name = path.file_name().context("it names no file")?;
        let folder = folder_of(path);
        fs::create_dir_all(folder)?;
        let target = folder.canonicalize()?.join(name);
        self.claims.claim(target.clone(), writing)?;
        Ok(target)
    }

    fn part(&mut self, whole: &Path, prefix: &Path) -> Result<PathBuf> {
        if let Destination::File(path) = Destination::of(whole)? {
            self.claim(&path, Writing::Renamed)?;
        }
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
        self.note(Lookup::File(path));
        let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
        ensure!(!path.is_dir(), "cannot read {path:?}: it is a folder");
        if let Some(real) = RealFile::existing(path) {
            let claims = &mut self.files.lock().claims;
            let is_written = claims.is_written(&real);
            claims.inputs.insert(real);
            ensure!(!is_written, "{path:?} is both an input and an output");
        }
        Ok(file)
    }

    /// Refuses to let the run replace an input that is opened in some other way.
    pub fn add_input(&self, path: &Path) {
        let real = RealFile::existing(path);
        self.files.lock().claims.inputs.extend(real);
    }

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

    /// Refuses to let the run replace a file that the command itself reads or writes.
    pub fn protect(&self, path: &Path) {
        let real = RealFile::existing(path);
        self.files.lock().claims.protected.extend(real);
    }

    /// The real paths of the files opened or found so far.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.files.lock().claims.inputs.iter().map(|file| file.path.clone()).collect()
    }

    /// Whether a file is among the inputs, under any of its names.
    #[doc(hidden)]
    pub fn is_input(&self, path: &Path) -> bool {
        let Some(file) = RealFile::existing(path) else { return false };
        self.files.lock().claims.inputs.iter().any(|input| input.is_same_as(&file))
    }

    /// The real paths of the files given to [`Outputs::protect`].
    pub fn protected(&self) -> Vec<PathBuf> {
        self.files.lock().claims.protected.iter().map(|file| file.path.clone()).collect()
    }

    /// Has `observer` told of every later [`Lookup`]. Only the first observer counts.
    pub fn observe(&self, observer: impl Fn(Lookup) + Send + Sync + 'static) {
        self.observer.get_or_init(|| Box::new(observer));
    }

    /// The same files, with an observer that hears only of the lookups made through the result.
    pub(crate) fn also_observed(
        self: &Arc<Self>,
        observer: impl Fn(Lookup) + Send + Sync + 'static,
    ) -> Self {
        let view = Self { files: Arc::clone(&self.files), observer: OnceLock::new() };
        let whole = Arc::clone(self);
        view.observe(move |lookup| {
            whole.note(lookup);
            observer(lookup);
        });
        view
    }

    /// Whether anything hears of lookups.
    pub fn is_observed(&self) -> bool {
        self.observer.get().is_some()
    }

    /// Tells the observer of something that the result depends on.
    pub fn note(&self, lookup: Lookup) {
        if let Some(observer) = self.observer.get() {
            observer(lookup);
        }
    }

    /// Makes every later output a shard's [`Part`], whose name starts with `prefix`.
    pub fn divert(&self, prefix: PathBuf) {
        self.files.lock().diverted = Some(prefix);
    }

    /// Gives later outputs their own names again.
    pub fn stop_diverting(&self) {
        self.files.lock().diverted = None;
    }

    /// The file that holds an output until it is committed.
    pub fn temporary(&self, path: &Path) -> Option<PathBuf> {
        let Ok(Destination::File(path)) = Destination::of(path) else { return None };
        let target = folder_of(&path).canonicalize().ok()?.join(path.file_name()?);
        let files = self.files.lock();
        let pending = files.pending.iter().find(|pending| pending.target == target)?;
        Some(pending.temporary.to_path_buf())
    }

    /// The parts begun since [`Outputs::divert`].
    pub fn parts(&self) -> Vec<Part> {
        self.files.lock().parts.clone()
    }

    pub(crate) fn join_along(&self, whole: &Path, name: &str, axis: usize) {
        if let Some(part) = self.files.lock().parts.iter_mut().find(|part| part.whole == whole) {
            part.axes.insert(name.into(), axis);
        }
    }

    /// Starts the file that [`Outputs::commit`] will put at `path`, making missing folders. A link
    /// stays, and the file that it leads to is replaced. A [stream](crate::is_stream) is appended to.
    pub fn create(&self, path: &Path) -> Result<OutputFile> {
        self.try_create(path).with_context(|| format!("cannot write {path:?}"))
    }

    /// Empties a file and writes it under its own name, so that it can be read during the run.
    /// The caller must know that the run will not want what it held.
    pub fn create_in_place(&self, path: &Path) -> Result<File> {
        match Destination::of(path)? {
            Destination::File(path) => {
                let target = self.files.lock().claim(&path, Writing::InPlace)?;
                Ok(File::create(target)?)
            }
            stream => self.append(&stream, path),
        }
    }

    fn append(&self, stream: &Destination, path: &Path) -> Result<File> {
        let file = stream.append(path)?;
        if let Some(real) = RealFile::existing(path).filter(|_| path.is_file()) {
            self.files.lock().claims.claim(real.path, Writing::Appended)?;
        }
        Ok(file)
    }

    fn try_create(&self, path: &Path) -> Result<OutputFile> {
        let mut files = self.files.lock();
        ensure!(!files.abandoned, "the run has been stopped");
        let part = files.diverted.clone().map(|prefix| files.part(path, &prefix)).transpose()?;
        let path = part.as_deref().unwrap_or(path);
        let destination = Destination::of(path)?;
        let Destination::File(path) = &destination else {
            // Opening a pipe may wait.
            drop(files);
            return Ok(OutputFile {
                file: self.append(&destination, path)?,
                temporary: path.into(),
            });
        };
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|there| there.permissions().readonly()) {
            bail!("it is write-protected");
        }
        let target = files.claim(path, Writing::Renamed)?;
        let (file, temporary) = temporary_name()
            .permissions(existing.map_or(fs::Permissions::from_mode(0o666), |m| m.permissions()))
            .tempfile_in(folder_of(&target))
            // Without the temporary name, which would only confuse.
            .map_err(|error| std::io::Error::from(error.kind()))?
            .into_parts();
        let output = OutputFile { file, temporary: temporary.to_path_buf() };
        files.pending.push(Pending { sync_handle: File::open(&temporary)?, temporary, target });
        Ok(output)
    }

    /// Gives every file its name. If one cannot have it, the earlier files are put back.
    pub fn commit(&self) -> Result<()> {
        // The lock is held throughout, so that `discard` cannot come between two renames.
        let mut files = self.files.lock();
        ensure!(!files.abandoned, "the run has been stopped");
        let pending = std::mem::take(&mut files.pending);
        files.claims.settle()?;
        let mut done = Vec::new();
        // A network file system may report a full disk only when the file is flushed.
        for Pending { sync_handle, target, .. } in
            pending.iter().filter(|p| !is_local(&p.sync_handle))
        {
            sync_handle.sync_data().with_context(|| format!("cannot write {target:?}"))?;
        }
        let earlier: Vec<_> = pending.iter().map(|file| Earlier::keep(&file.target)).collect();
        for (Pending { temporary, target, .. }, earlier) in pending.into_iter().zip(earlier) {
            if let Err(failure) = temporary.persist(&target) {
                done.into_iter().for_each(Earlier::put_back);
                return Err(failure.error).context(format!("cannot write {target:?}"));
            }
            done.push(earlier);
        }
        Ok(())
    }

    /// Removes every file not yet committed, and refuses any more.
    pub fn discard(&self) {
        let mut files = self.files.lock();
        files.abandoned = true;
        files.pending.clear();
    }

    /// Like [`Outputs::discard`], from a thread that may be inside another of these methods.
    pub fn try_discard(&self) {
        if let Some(mut files) = self.files.try_lock() {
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
        let input = folder.path().join("in");
        let output = folder.path().join("new/out");
        fs::write(&input, "").unwrap();
        let outputs = Outputs::default();
        outputs.open(&input).unwrap();
        outputs.create(&output).unwrap();
        assert!(outputs.create(&folder.path().join("new/../in")).is_err());
        assert!(outputs.create(&output).is_err());
    }
}
