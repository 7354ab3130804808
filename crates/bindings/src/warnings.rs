//! Keeps the warnings of a call until the package raises them in Python.

use std::sync::mpsc::{Receiver, Sender, channel};

use pyo3::prelude::*;
use wcflow::{Event, Events};

struct Inbox {
    sender: Sender<String>,
    receiver: Receiver<String>,
}

thread_local! {
    /// One for each thread that Python calls from, so that concurrent calls keep their own.
    static INBOX: Inbox = {
        let (sender, receiver) = channel();
        Inbox { sender, receiver }
    };
}

/// Calls `work` with the interpreter free, and keeps its warnings for this thread.
pub(crate) fn detached<R: Send>(py: Python, work: impl FnOnce() -> R + Send) -> R {
    let sender = INBOX.with(|inbox| inbox.sender.clone());
    let events = Events::new(move |event| {
        if let Event::Warning(text) = event {
            // The inbox lives as long as this thread.
            let _ = sender.send(text);
        }
    });
    py.detach(|| events.of(work))
}

/// This thread's warnings, since it last took them.
#[pyfunction]
pub(crate) fn take_warnings() -> Vec<String> {
    INBOX.with(|inbox| inbox.receiver.try_iter().collect())
}
