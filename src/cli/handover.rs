//! Replaces this process by `wcflow-torch`, so that libtorch loads only when a graph needs it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow};
use wcflow_config::Pipes;
use wcflow_core::{Plan, Registry, clock};

/// Carries the start time across, so that the report counts the loading of libtorch.
const STARTED: &str = "WCFLOW_STARTED_NS";

/// Names the file that carries across what the graph has read from pipes.
const PIPED: &str = "WCFLOW_PIPED";

/// What the twin's environment gets, unless the user has set it.
const FOR_LIBTORCH: [(&str, &str); 2] = [
    // libtorch's idle threads would otherwise spin beside the workers, outside `-t`.
    ("OMP_WAIT_POLICY", "PASSIVE"),
    // Its loading makes many small allocations, and is quicker with these.
    ("GLIBC_TUNABLES", "glibc.malloc.mxfast=0:glibc.malloc.hugetlb=1"),
];

/// When the job began, by [`clock::monotonic`].
pub(super) fn started() -> Duration {
    let inherited = std::env::var(STARTED).ok().and_then(|text| text.parse().ok());
    inherited.map_or_else(clock::monotonic, Duration::from_nanos)
}

/// `wcflow-torch` beside `wcflow`; a program with nodes of its own has its own such twin.
pub(super) fn twin() -> Option<Vec<OsString>> {
    let mut path = std::env::current_exe().ok()?.into_os_string();
    path.push("-torch");
    Path::new(&path).is_file().then(|| vec![path])
}

/// The whole command line to hand over to, if there is a twin.
static COMMAND: OnceLock<Vec<OsString>> = OnceLock::new();

pub(super) fn prepare(twin: Option<Vec<OsString>>, words: &[OsString]) {
    if let Some(twin) = twin {
        COMMAND.get_or_init(|| [&twin, words].concat());
    }
}

static PIPES: OnceLock<Arc<Pipes>> = OnceLock::new();

/// What the graph has read from pipes, in this process or in the one that it has replaced.
pub(super) fn pipes() -> Result<Arc<Pipes>> {
    let mut contents = BTreeMap::new();
    if PIPES.get().is_none()
        && let Some(path) = std::env::var_os(PIPED)
    {
        let read = || anyhow::Ok(postcard::from_bytes(&std::fs::read(&path)?)?);
        contents = read().with_context(|| format!("{PIPED} is {path:?}"))?;
    }
    Ok(Arc::clone(PIPES.get_or_init(|| Arc::new(contents.into()))))
}

/// A file without a name that holds the contents of the pipes, and stays open across `exec`.
fn save_pipes() -> Result<Option<File>> {
    let contents = pipes()?.contents();
    if contents.is_empty() {
        return Ok(None);
    }
    let mut file = tempfile::tempfile()?;
    file.write_all(&postcard::to_stdvec(&contents)?)?;
    file.rewind()?;
    // SAFETY: the descriptor is open, and this request takes one integer.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFD, 0) } < 0 {
        return Err(std::io::Error::last_os_error().into());
    }
    Ok(Some(file))
}

/// Whether this machine may have a GPU.
pub fn has_gpu_driver() -> bool {
    let driver = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    driver || cfg!(target_os = "macos")
}

/// Whether `auto` is worth loading libtorch for.
fn gpu_likely() -> bool {
    has_gpu_driver() && COMMAND.get().is_some()
}

/// Hands over if the graph needs libtorch. A faulty one that cannot be handed over has its own
/// faults to report.
pub(super) fn if_needed(plan: &Plan, registry: &Registry, started: Option<Duration>) -> Result<()> {
    let worth_trying =
        registry.backend().is_none() && (plan.faults().is_empty() || COMMAND.get().is_some());
    if worth_trying && let Some(reason) = plan.backend_needed(gpu_likely()) {
        return Err(to_torch(&reason, started));
    }
    Ok(())
}

/// Hands over if there is a twin.
pub(super) fn if_possible() -> Result<()> {
    if COMMAND.get().is_some() {
        return Err(to_torch("", None));
    }
    Ok(())
}

/// Runs the same command line in the twin. It returns only if it cannot.
pub(super) fn to_torch(reason: &str, started: Option<Duration>) -> Error {
    let Some((twin, words)) = COMMAND.get().and_then(|command| command.split_first()) else {
        return anyhow!(
            "{reason}, which needs libtorch; this build has only the device cpu. Run scripts/setup \
             in wcflow's source folder to build wcflow-torch, and keep it beside wcflow; \
             or install wcflow[torch] with pip"
        );
    };
    let piped = match save_pipes() {
        Ok(file) => file,
        Err(error) => return error.context("cannot keep a piped graph in a temporary file"),
    };
    let mut command = Command::new(twin);
    command.envs(piped.as_ref().map(|file| (PIPED, format!("/dev/fd/{}", file.as_raw_fd()))));
    command.args(words);
    command.envs(started.map(|time| (STARTED, time.as_nanos().to_string())));
    command.envs(FOR_LIBTORCH.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
    Error::from(command.exec()).context(format!("cannot start {twin:?}"))
}
