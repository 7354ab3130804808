//! Timers that can be read while calls are under way, for a run that has to be abandoned.

use std::time::Duration;

use parking_lot::Mutex;

use super::record::Event;
use crate::{NodeReport, Report, clock};

/// The nodes' timers so far.
#[derive(Default)]
pub struct Tally(pub(super) std::sync::OnceLock<(Duration, Vec<Mutex<Running>>)>);

/// One task's timers, and when its call began if it is in one.
pub(super) struct Running {
    pub timers: Option<NodeReport>,
    pub since: Option<Duration>,
}

impl Tally {
    fn update(&self, task: usize, change: impl FnOnce(&mut Running)) {
        if let Some((_, tasks)) = self.0.get() {
            change(&mut tasks[task].lock());
        }
    }

    pub(super) fn begin(&self, task: usize, start: Duration) {
        self.update(task, |running| running.since = Some(start));
    }

    pub(super) fn end(&self, task: usize, event: &Event, calls: u64) {
        self.update(task, |Running { timers, since }| {
            *since = None;
            if let Some(timers) = timers {
                timers.wall_s += (event.end - event.start).as_secs_f64();
                timers.core_s = timers.core_s + event.core.as_secs_f64();
                timers.calls = calls;
            }
        });
    }

    /// What is known now. An unfinished call counts in its node's wall time alone.
    pub fn report(&self) -> Option<Report> {
        let (started, tasks) = self.0.get()?;
        let now = clock::monotonic().saturating_sub(*started);
        let node = |task: &Mutex<Running>| {
            let Running { timers, since } = &*task.lock();
            let mut timers = timers.clone()?;
            timers.wall_s += now.saturating_sub(since.unwrap_or(now)).as_secs_f64();
            Some(timers)
        };
        Some(Report { nodes: tasks.iter().filter_map(node).collect(), ..Report::default() })
    }
}
