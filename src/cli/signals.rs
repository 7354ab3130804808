//! Stopping cleanly on a signal.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use wcflow_core::Outputs;
use wcflow_run::Control;

/// How long the calls under way get to end.
const GRACE: Duration = Duration::from_millis(1000);

static SIGNAL: AtomicI32 = AtomicI32::new(0);
/// The outputs of the command, for whatever has to end the process at once.
pub(super) static OUTPUTS: OnceLock<Arc<Outputs>> = OnceLock::new();

/// Makes a write past `ulimit -f` an error like any other.
pub(super) fn ignore_file_size_limit() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(SIGXFSZ, libc::SIG_IGN) };
}

/// Asks for SIGTERM when the parent dies.
pub(super) fn end_with_parent() {
    #[cfg(target_os = "linux")]
    // SAFETY: this request takes one integer.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, SIGTERM as libc::c_ulong)
    };
}

/// As `nohup` arranges.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, and without a new action the call only reads.
    unsafe {
        let mut action = std::mem::zeroed::<libc::sigaction>();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Has a signal cancel the job. If the command does not end soon after, its outputs are
/// removed, `last_words` is called, and the process ends.
pub(super) fn watch(
    outputs: Arc<Outputs>,
    control: Control,
    last_words: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    let outputs = OUTPUTS.get_or_init(|| outputs);
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        if let Some(signal) = signals.forever().next() {
            SIGNAL.store(signal, SeqCst);
            control.cancel();
            std::thread::sleep(GRACE);
            outputs.discard();
            last_words();
            super::logging::report_failure(&anyhow::anyhow!("interrupted"));
            signal_hook::low_level::exit(128 + signal);
        }
    })?;
    Ok(())
}

/// The shell's status for the signal that came, if one did.
pub(super) fn status() -> Option<u8> {
    Some(SIGNAL.load(SeqCst)).filter(|&signal| signal != 0).map(|signal| 128 + signal as u8)
}
