//! Stopping cleanly on SIGINT and SIGTERM.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use wcflow_core::Outputs;

/// How long the calls under way get to end.
const GRACE: Duration = Duration::from_millis(1500);

static CANCEL: AtomicBool = AtomicBool::new(false);
static SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Gives the flag that a signal sets. If the run does not end soon after, the process does.
pub(super) fn watch(outputs: Arc<Outputs>) -> Result<&'static AtomicBool> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        if let Some(signal) = signals.forever().next() {
            SIGNAL.store(signal, SeqCst);
            CANCEL.store(true, SeqCst);
            std::thread::sleep(GRACE);
            outputs.discard();
            eprintln!("error: interrupted");
            signal_hook::low_level::exit(128 + signal);
        }
    })?;
    Ok(&CANCEL)
}

/// The shell's status for the signal that came, if one did.
pub(super) fn exit_code() -> Option<ExitCode> {
    Some(SIGNAL.load(SeqCst))
        .filter(|&signal| signal != 0)
        .map(|signal| ExitCode::from(128 + signal as u8))
}
