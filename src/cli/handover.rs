//! Replaces this process by `wcflow-torch`, so that libtorch loads only when a graph needs it.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use wcflow_core::{Plan, Registry, clock};

/// Carries the start time across, so that the report counts the loading of libtorch.
const STARTED: &str = "WCFLOW_STARTED_NS";

/// When the job began, by [`clock::monotonic`].
pub(super) fn started() -> Duration {
    let inherited = std::env::var(STARTED).ok().and_then(|text| text.parse().ok());
    inherited.map_or_else(clock::monotonic, Duration::from_nanos)
}

/// `wcflow-torch` beside `wcflow`; a program with nodes of its own has its own such twin.
fn twin() -> Option<PathBuf> {
    let mut path = std::env::current_exe().ok()?.into_os_string();
    path.push("-torch");
    Some(PathBuf::from(path)).filter(|path| path.is_file())
}

/// Whether `auto` is worth loading libtorch for.
fn gpu_likely() -> bool {
    let driver = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    (driver || cfg!(target_os = "macos")) && twin().is_some()
}

/// Hands over if the graph needs libtorch. A faulty one that cannot be handed over has its own
/// faults to report.
pub(super) fn if_needed(plan: &Plan, registry: &Registry, started: Option<Duration>) -> Result<()> {
    let worth_trying =
        registry.backend().is_none() && (plan.faults().is_empty() || twin().is_some());
    plan.backend_needed(gpu_likely())
        .filter(|_| worth_trying)
        .map_or(Ok(()), |reason| Err(to_torch(&reason, started)))
}

/// Hands over if there is a twin.
pub(super) fn if_possible() -> Result<()> {
    twin().map_or(Ok(()), |_| Err(to_torch("", None)))
}

/// Runs the same command line in the twin. It returns only if it cannot.
pub(super) fn to_torch(reason: &str, started: Option<Duration>) -> Error {
    let Some(twin) = twin() else {
        return anyhow!(
            "{reason}, which needs libtorch; this build has only the device cpu. Run scripts/setup \
             in wcflow's source folder to build wcflow-torch, and keep it beside wcflow"
        );
    };
    let mut command = Command::new(&twin);
    command.args(std::env::args_os().skip(1));
    command.envs(started.map(|time| (STARTED, time.as_nanos().to_string())));
    // libtorch's idle threads would otherwise spin beside the workers, outside `-t`.
    if std::env::var_os("OMP_WAIT_POLICY").is_none() {
        command.env("OMP_WAIT_POLICY", "PASSIVE");
    }
    Error::from(command.exec()).context(format!("cannot start {twin:?}"))
}
