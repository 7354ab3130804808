//! Threads that outlive a run. Each is lent to one run at a time, and sleeps in between.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use parking_lot::Mutex;
use tracing::Dispatch;

const STACK_BYTES: usize = 8 << 20;

/// One thread's part in a call of [`Threads::beside`].
struct Loan {
    work: &'static (dyn Fn(usize) + Sync),
    index: usize,
    /// The borrower's, so that a job hears the warnings of all its threads and of no others.
    log: Dispatch,
    done: Sender<thread::Result<()>>,
}

impl Loan {
    fn serve(self) {
        let work = || tracing::dispatcher::with_default(&self.log, || (self.work)(self.index));
        let outcome = catch_unwind(AssertUnwindSafe(work));
        // The borrower listens until every loan has been dropped.
        let _ = self.done.send(outcome);
    }
}

#[derive(Default)]
struct Idle {
    /// The process that started them.
    process: u32,
    /// A thread ends when its sender is dropped.
    threads: Vec<Sender<Loan>>,
}

#[derive(Default)]
pub(crate) struct Threads(Mutex<Idle>);

impl Threads {
    /// `count` threads, or fewer if the system refuses more.
    fn take(&self, count: usize) -> Vec<Sender<Loan>> {
        let mut idle = self.0.lock();
        if idle.process != std::process::id() {
            // After a fork, the parent's threads are not here to answer.
            std::mem::forget(std::mem::take(&mut idle.threads));
            idle.process = std::process::id();
        }
        let left = idle.threads.len().saturating_sub(count);
        let mut threads = idle.threads.split_off(left);
        drop(idle);

        let (starting, started) = channel::<()>();
        for index in threads.len() + 1..=count {
            let starting = starting.clone();
            let (sender, loans) = channel::<Loan>();
            let builder = thread::Builder::new().name(format!("wcflow-{index}"));
            let spawned = builder.stack_size(STACK_BYTES).spawn(move || {
                drop(starting);
                loans.into_iter().for_each(Loan::serve);
            });
            if let Err(error) = spawned {
                tracing::warn!("running on {index} threads only: {error}");
                break;
            }
            threads.push(sender);
        }
        // A new thread may queue behind this one for milliseconds, while a woken thread is given
        // an idle processor. So sleep until they have all begun.
        drop(starting);
        let _ = started.recv();
        threads
    }

    /// Calls `main` here, and `work` with 1 to `count` on other threads. Waits for all of them.
    pub fn beside<R>(
        &self,
        count: usize,
        work: &(dyn Fn(usize) + Sync),
        main: impl FnOnce() -> R,
    ) -> R {
        if count == 0 {
            return main();
        }
        let threads = self.take(count);
        let log = tracing::dispatcher::get_default(Dispatch::clone);
        // SAFETY: only a loan refers to `work`. Below, panic or not, `outcomes` is read to its
        // end, which comes when the last loan has been dropped.
        let work: &'static (dyn Fn(usize) + Sync) = unsafe { std::mem::transmute(work) };
        let (done, outcomes) = channel();
        for (index, thread) in (1..).zip(&threads) {
            // A thread listens for as long as its sender lives.
            let _ = thread.send(Loan { work, index, log: log.clone(), done: done.clone() });
        }
        drop(done);
        let own = catch_unwind(AssertUnwindSafe(main));
        let others: Vec<_> = outcomes.into_iter().collect();
        self.0.lock().threads.extend(threads);

        let others: thread::Result<()> = others.into_iter().collect();
        others.and(own).unwrap_or_else(|panic| resume_unwind(panic))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_same_threads_serve_again_even_after_a_panic() {
        let threads = Threads::default();
        let seen = Mutex::new(HashSet::new());
        let note = |_| seen.lock().extend([thread::current().id()]);
        threads.beside(3, &note, || ());
        let panicking = || threads.beside(3, &|_| panic!("on purpose"), || ());
        assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
        threads.beside(3, &note, || ());
        assert_eq!(seen.lock().len(), 3);
    }
}
