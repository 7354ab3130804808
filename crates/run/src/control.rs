//! Watching and stopping a job from another thread.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use wcflow_core::{LiveTimers, Report};

/// A handle on one job. Clones are handles on the same.
#[derive(Clone, Default)]
pub struct Control {
    pub(crate) cancel: Arc<AtomicBool>,
    pub(crate) timers: Arc<LiveTimers>,
}

impl Control {
    /// Asks the job to stop. It fails with [`Cancelled`] once the calls under way have returned,
    /// unless its last node had already finished.
    pub fn cancel(&self) {
        self.cancel.store(true, SeqCst);
    }

    /// Whether the job has been asked to stop.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(SeqCst)
    }

    /// The nodes' timers up to now; nothing before the job has begun.
    pub fn report_so_far(&self) -> Option<Report> {
        self.timers.report()
    }
}

/// The error of a job that was cancelled. It has left no output.
#[derive(Debug)]
pub struct Cancelled {
    /// What was measured until then.
    pub report: Report,
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Cancelled {}
