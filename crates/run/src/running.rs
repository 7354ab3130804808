//! A job on a thread of its own.

use std::thread::{self, JoinHandle};

use anyhow::{Context as _, Result, anyhow};
use tracing::Dispatch;
use wcflow_core::Report;

use crate::execution::Execution;
use crate::{Control, Events};

/// The job's thread is one of its workers, and needs as much stack.
const STACK_BYTES: usize = 8 << 20;

/// A job under way. Dropping it cancels the job, and waits for that.
pub struct Running {
    control: Control,
    /// Taken by whoever waits.
    thread: Option<JoinHandle<Result<Report>>>,
}

impl Running {
    pub(crate) fn start(execution: Execution, events: Events) -> Result<Self> {
        let control = execution.control.clone();
        let log = tracing::dispatcher::get_default(Dispatch::clone);
        let run = move || {
            tracing::dispatcher::with_default(&log, || events.of(|| execution.run(&events)))
        };
        let builder = thread::Builder::new().name("wcflow-job".into()).stack_size(STACK_BYTES);
        let thread = builder.spawn(run).context("cannot start a thread for the job")?;
        Ok(Self { control, thread: Some(thread) })
    }

    /// See [`Control::cancel`].
    pub fn cancel(&self) {
        self.control.cancel();
    }

    /// See [`Control::report_so_far`].
    pub fn report_so_far(&self) -> Option<Report> {
        self.control.report_so_far()
    }

    /// Whether [`Running::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the job's end. If it has succeeded, its outputs are under their names.
    pub fn wait(mut self) -> Result<Report> {
        let thread = self.thread.take().expect("only this and dropping take it");
        thread.join().map_err(|_| anyhow!("internal error: the job's thread panicked"))?
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.control.cancel();
            // Nobody is left to hear how it ended.
            let _ = thread.join();
        }
    }
}
