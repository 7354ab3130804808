//! Where an output's name leads: through links to a file, or to a stream such as `/dev/stdout`.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

/// As in Linux.
const MAX_LINKS: usize = 40;

pub(crate) enum Destination {
    /// A regular file, which may not exist yet. The path's last part is not a link.
    File(PathBuf),
    /// One of this process's descriptors, such as 1 for `/dev/stdout`.
    Descriptor(RawFd),
    /// A pipe, a device, or a descriptor of another process.
    Special,
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether a name leads to a pipe, a device or an open descriptor. An output is appended to such a
/// stream, and an input may be there only once.
pub fn is_stream(path: &Path) -> bool {
    matches!(Destination::of(path), Ok(Destination::Descriptor(_) | Destination::Special))
}

impl Destination {
    pub fn of(path: &Path) -> Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..=MAX_LINKS {
            if let Some(descriptor) = Self::descriptor(&path) {
                return Ok(descriptor);
            }
            match fs::symlink_metadata(&path) {
                Ok(there) if there.is_symlink() => path = folder_of(&path).join(path.read_link()?),
                Ok(there) if there.is_dir() => bail!("it is a folder"),
                Ok(there) if !there.is_file() => return Ok(Self::Special),
                _ => return Ok(Self::File(path)),
            }
        }
        bail!("its links form a circle")
    }

    /// Recognises `/dev/fd/N`, which on Linux is `/proc/PID/fd/N`.
    fn descriptor(path: &Path) -> Option<Self> {
        let number = path.file_name()?.to_str()?.parse().ok()?;
        let folder = folder_of(path).canonicalize().ok()?;
        if folder == Path::new("/dev/fd") {
            return Some(Self::Descriptor(number));
        }
        if !(folder.starts_with("/proc") && folder.ends_with("fd")) {
            return None;
        }
        let is_own = folder.starts_with(fs::canonicalize("/proc/self").ok()?);
        Some(if is_own { Self::Descriptor(number) } else { Self::Special })
    }

    /// Opens a stream at its end. Opening a pipe waits for its reader.
    pub fn append(&self, path: &Path) -> Result<File> {
        match self {
            Self::Descriptor(number) => duplicate(*number),
            _ => Ok(File::options().append(true).open(path)?),
        }
    }
}

/// A duplicate shares the shell's place in the file, so what the shell writes next comes after.
fn duplicate(number: RawFd) -> Result<File> {
    // SAFETY: these requests take no pointer, and only fail on a number that is not open.
    let [flags, access, copy] = [libc::F_GETFD, libc::F_GETFL, libc::F_DUPFD_CLOEXEC]
        .map(|request| unsafe { libc::fcntl(number, request, 0) });
    if copy < 0 {
        return Err(std::io::Error::last_os_error()).context(format!("descriptor {number}"));
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let mut file = unsafe { File::from_raw_fd(copy) };
    let kind = file.metadata()?.file_type();
    // A file that closes on `exec` was not inherited: the run has opened it for itself.
    let is_given = flags & libc::FD_CLOEXEC == 0 || kind.is_fifo();
    let is_writable = access & libc::O_ACCMODE != libc::O_RDONLY;
    ensure!(is_given && is_writable, "descriptor {number} is not open for writing");
    if kind.is_file() {
        file.seek(SeekFrom::End(0))?;
    }
    Ok(file)
}
