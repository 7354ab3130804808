//! Work that a device has been given and may not have finished.
//!
//! A call on a device returns once its work is queued. What it could only learn by waiting, such
//! as the time taken or whether a result overflowed, is read later.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow};
use parking_lot::Mutex;

/// The calls that one node may be ahead of its device.
const MAX_CALLS_AHEAD: usize = 2;
/// The checks that may be open while nothing is downloaded.
const MAX_OPEN_CHECKS: usize = 64;

/// Waits for the device, and gives something that it found.
pub(crate) type Reading<T> = Box<dyn FnOnce() -> Result<T> + Send>;

struct Check {
    /// The node that asked for it.
    label: String,
    test: Reading<()>,
}

/// The open checks of one run, oldest first.
#[derive(Default)]
pub(crate) struct LateChecks {
    open: Mutex<VecDeque<Check>>,
    /// The first that failed. Whoever makes checks holds this, so that others wait for the verdict.
    failure: Mutex<Option<Error>>,
}

impl LateChecks {
    pub fn add(&self, label: &str, test: Reading<()>) -> Result<()> {
        let mut open = self.open.lock();
        open.push_back(Check { label: label.into(), test });
        let are_many = open.len() > MAX_OPEN_CHECKS;
        drop(open);
        if are_many { self.settle() } else { Ok(()) }
    }

    /// Makes the open checks. The error only stops the caller; [`LateChecks::verdict`] has the cause.
    pub fn settle(&self) -> Result<()> {
        let mut failure = self.failure.lock();
        let open = std::mem::take(&mut *self.open.lock());
        if failure.is_none() {
            let make = |Check { label, test }| test().context(label);
            *failure = open.into_iter().try_for_each(make).err();
        }
        failure.as_ref().map_or(Ok(()), |_| Err(anyhow!("an earlier call has failed")))
    }

    /// The first failure of all checks, under the name of its own node.
    pub fn verdict(&self) -> Result<()> {
        self.settle().map_err(|stop| self.failure.lock().take().unwrap_or(stop))
    }
}

/// One node's time on its device.
#[derive(Default)]
pub(crate) struct DeviceTime {
    running: VecDeque<Reading<Duration>>,
    /// None if no call was timed by a device.
    pub total: Option<Duration>,
    pub slowest: Duration,
}

impl DeviceTime {
    /// Waits if the node is then too far ahead.
    pub fn add(&mut self, call: Reading<Duration>) -> Result<()> {
        self.running.push_back(call);
        self.wait_until(MAX_CALLS_AHEAD)
    }

    /// Waits until at most so many calls are `running`.
    pub fn wait_until(&mut self, running: usize) -> Result<()> {
        let surplus = self.running.len().saturating_sub(running);
        for call in self.running.drain(..surplus) {
            let time = call()?;
            *self.total.get_or_insert_default() += time;
            self.slowest = self.slowest.max(time);
        }
        Ok(())
    }
}
