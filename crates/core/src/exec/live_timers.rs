//! Timers that can be read while calls are under way, for a run that has to be abandoned.

use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;

use super::record::Event;
use crate::{NodeReport, Report, clock};

/// The nodes' timers so far.
#[derive(Default)]
pub struct LiveTimers(OnceLock<Started>);

struct Started {
    /// When the job began, by [`clock::monotonic`].
    at: Duration,
    tasks: Vec<Mutex<Running>>,
}

/// One task's timers, and when its call began if it is in one.
struct Running {
    /// None for a component.
    timers: Option<NodeReport>,
    since: Option<Duration>,
}

impl LiveTimers {
    pub(super) fn start(&self, at: Duration, tasks: impl Iterator<Item = Option<NodeReport>>) {
        let tasks = tasks.map(|timers| Mutex::new(Running { timers, since: None })).collect();
        self.0.get_or_init(|| Started { at, tasks });
    }

    fn update(&self, task: usize, change: impl FnOnce(&mut Running)) {
        if let Some(Started { tasks, .. }) = self.0.get() {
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
                timers.core_s += event.core.as_secs_f64();
                timers.calls = calls;
            }
        });
    }

    /// What is known now. An unfinished call counts in its node's wall time alone.
    pub fn report(&self) -> Option<Report> {
        let Started { at, tasks } = self.0.get()?;
        let now = clock::monotonic().saturating_sub(*at);
        let node = |task: &Mutex<Running>| {
            let Running { timers, since } = &*task.lock();
            let mut timers = timers.clone()?;
            timers.wall_s += now.saturating_sub(since.unwrap_or(now)).as_secs_f64();
            Some(timers)
        };
        Some(Report { nodes: tasks.iter().filter_map(node).collect(), ..Report::default() })
    }
}
