//! The workers, which run both node calls and the parallel loops inside them.
//!
//! A thread that waits for its loop takes on no other work. So a node's wall time never holds
//! another node's call, and a node may keep a lock across a loop.

use std::any::Any;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::clock;
use crate::threads::Threads;

thread_local! {
    static WORKER: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// The number of the calling worker.
pub(crate) fn worker() -> usize {
    WORKER.get()
}

/// A task that is ready to run. The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReadyTask {
    pub rank: usize,
    pub task: usize,
}

/// A loop that idle workers may join.
struct Loop {
    /// Takes pieces until none is left. It lives only while the loop is listed or has helpers.
    drain: &'static (dyn Fn() + Sync),
    help: Mutex<Help>,
    helped: Condvar,
}

#[derive(Default)]
struct Help {
    running: usize,
    core: Duration,
    panic: Option<Box<dyn Any + Send>>,
}

#[derive(Default)]
struct State {
    ready_tasks: BinaryHeap<Reverse<ReadyTask>>,
    loops: Vec<Arc<Loop>>,
    /// Workers inside a task, waiting ones included.
    busy: usize,
    /// Those of them that wait for something outside the run.
    waiting: usize,
    /// Workers that have joined a loop.
    helping: usize,
    /// Those of the busy ones that have, or wait for, the machine to themselves.
    want_alone: usize,
    is_alone: bool,
    stopped: bool,
}

impl State {
    fn tasks_at_work(&self) -> usize {
        self.busy.saturating_sub(self.waiting)
    }
}

pub(crate) struct Pool {
    /// The most workers at work at once.
    threads: usize,
    /// Further threads, which stand in for workers that wait.
    spares: usize,
    state: Mutex<State>,
    work_arrived: Condvar,
    task_left: Condvar,
}

/// Keeps other tasks from running until dropped.
pub(crate) struct AloneGuard<'a>(&'a Pool);

impl Drop for AloneGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.want_alone -= 1;
        state.is_alone = false;
        self.0.task_left.notify_all();
        self.0.work_arrived.notify_all();
    }
}

/// Lets the workers go even if their scope ends by a panic.
struct StopOnDrop<'a>(&'a Pool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Pool {
    pub fn new(threads: usize) -> Self {
        Self {
            threads: threads.max(1),
            spares: 0,
            state: Mutex::default(),
            work_arrived: Condvar::new(),
            task_left: Condvar::new(),
        }
    }

    pub fn with_spares(self, spares: usize) -> Self {
        Self { spares, ..self }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `main` while `count - 1` other workers stand by for its loops.
    pub fn with_helpers<R>(threads: &Threads, count: usize, main: impl FnOnce(&Pool) -> R) -> R {
        let pool = Pool::new(count);
        pool.beside(threads, &|_| Vec::new(), || main(&pool))
    }

    /// Runs tasks until [`Pool::stop`]. Each returns the tasks that it made ready.
    pub fn run(&self, threads: &Threads, task: &(dyn Fn(usize) -> Vec<ReadyTask> + Sync)) {
        self.beside(threads, task, || self.work(task));
    }

    /// The calling thread is one of the workers, so `-t N` means N threads.
    fn beside<R>(
        &self,
        threads: &Threads,
        task: &(dyn Fn(usize) -> Vec<ReadyTask> + Sync),
        main: impl FnOnce() -> R,
    ) -> R {
        self.state.lock().stopped = false;
        let worker = |index| {
            WORKER.set(index);
            let _stop = StopOnDrop(self);
            self.work(task);
        };
        threads.beside(self.threads - 1 + self.spares, &worker, || {
            let _stop = StopOnDrop(self);
            main()
        })
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.work_arrived.notify_all();
    }

    pub fn submit(&self, ready_tasks: Vec<ReadyTask>) {
        if !ready_tasks.is_empty() {
            let mut state = self.state.lock();
            state.ready_tasks.extend(ready_tasks.into_iter().map(Reverse));
            self.wake_one(&state);
        }
    }

    fn is_full(&self, state: &State) -> bool {
        state.tasks_at_work() + state.helping >= self.threads
    }

    /// Waking a spare thread that may not work would cost more than a short call.
    fn wake_one(&self, state: &State) {
        let has_work = !state.ready_tasks.is_empty() || !state.loops.is_empty();
        if has_work && !self.is_full(state) {
            self.work_arrived.notify_one();
        }
    }

    fn work(&self, task: &dyn Fn(usize) -> Vec<ReadyTask>) {
        let mut state = self.state.lock();
        while !state.stopped {
            if self.is_full(&state) {
                self.work_arrived.wait(&mut state);
                continue;
            }
            let next = state.ready_tasks.peek().filter(|_| state.want_alone == 0).map(|t| t.0);
            // A task of its own keeps a worker's data in its own cache, so it goes before helping.
            match (next, state.loops.first().cloned()) {
                (Some(next), _) => {
                    state.ready_tasks.pop();
                    state.busy += 1;
                    self.wake_one(&state);
                    let ready = MutexGuard::unlocked(&mut state, || task(next.task));
                    state.busy -= 1;
                    state.ready_tasks.extend(ready.into_iter().map(Reverse));
                    self.task_left.notify_all();
                }
                (None, Some(open)) => {
                    open.help.lock().running += 1;
                    state.helping += 1;
                    MutexGuard::unlocked(&mut state, || self.help(&open));
                    state.helping -= 1;
                }
                (None, None) => self.work_arrived.wait(&mut state),
            }
        }
    }

    fn help(&self, open: &Arc<Loop>) {
        let start = clock::thread_cpu();
        let outcome = catch_unwind(AssertUnwindSafe(open.drain));
        self.close(open);
        let mut help = open.help.lock();
        help.core += clock::thread_cpu() - start;
        help.panic = help.panic.take().or(outcome.err());
        help.running -= 1;
        open.helped.notify_one();
    }

    fn close(&self, open: &Arc<Loop>) {
        self.state.lock().loops.retain(|other| !Arc::ptr_eq(other, open));
    }

    /// Calls `drain` here and on idle workers, and returns the CPU time of those others.
    pub fn share(&self, drain: &(dyn Fn() + Sync)) -> Duration {
        if self.threads == 1 {
            drain();
            return Duration::ZERO;
        }
        // SAFETY: workers call `drain` only after counting themselves in `running` while the loop
        // is listed. Below, panic or not, it is unlisted and `running` is waited down to 0.
        let drain: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(drain) };
        let open = Arc::new(Loop { drain, help: Mutex::default(), helped: Condvar::new() });
        self.state.lock().loops.push(open.clone());
        self.work_arrived.notify_all();

        let outcome = catch_unwind(AssertUnwindSafe(drain));
        self.close(&open);
        let mut help = open.help.lock();
        open.helped.wait_while(&mut help, |help| help.running > 0);
        let core = help.core;
        let panic = outcome.err().or(help.panic.take());
        drop(help);
        panic.map_or(core, |panic| resume_unwind(panic))
    }

    /// Lets a spare thread work in place of the calling one, until [`Pool::end_wait`].
    pub fn begin_wait(&self) {
        let mut state = self.state.lock();
        state.waiting += 1;
        self.wake_one(&state);
        self.task_left.notify_all();
    }

    pub fn end_wait(&self) {
        self.state.lock().waiting -= 1;
    }

    /// Waits until the calling task is the only one that runs.
    pub fn alone(&self) -> AloneGuard<'_> {
        let mut state = self.state.lock();
        state.want_alone += 1;
        self.task_left.wait_while(&mut state, |s| s.is_alone || s.tasks_at_work() > s.want_alone);
        state.is_alone = true;
        AloneGuard(self)
    }
}
