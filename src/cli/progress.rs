//! The progress bar, shown only on a terminal.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use wcflow_core::Extent;
use wcflow_run::{Event, Events};

/// The bar that is showing, for log lines to step round.
static SHOWING: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn showing() -> MutexGuard<'static, Option<ProgressBar>> {
    SHOWING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `write` with the bar out of the way.
pub(super) fn suspended(write: impl FnOnce()) {
    let bar = showing().clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

fn show(Extent { unit, count }: Extent) {
    let bar = ProgressBar::new(count.unwrap_or(0) as u64);
    if bar.is_hidden() {
        return;
    }
    let template = match count {
        Some(_) => "{spinner} {elapsed:>4} [{bar:30}] {pos}/{len} {msg} read",
        None => "{spinner} {elapsed:>4} {pos} {msg} read",
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.set_style(style.progress_chars("=> "));
    bar.set_message(unit);
    bar.enable_steady_tick(Duration::from_millis(200));
    *showing() = Some(bar);
}

/// Shows a job's progress as a bar. The log has its warnings.
pub(super) fn bar() -> Events {
    Events::new(|event| match event {
        Event::Started(extent) => show(extent),
        Event::Advanced => showing().iter().for_each(|bar| bar.inc(1)),
        _ => {}
    })
}

/// Takes the bar away.
pub(super) fn clear() {
    if let Some(bar) = showing().take() {
        bar.finish_and_clear();
    }
}

/// Gives lines on standard error, for a program that shows the progress itself.
pub(super) fn lines() -> Events {
    let ending = OnceLock::new();
    let items = AtomicUsize::new(0);
    Events::new(move |event| {
        let line = match event {
            Event::Sharded(folder) => format!("shards: {}", json!(folder.to_string_lossy())),
            Event::Started(Extent { unit, count }) => {
                let of = count.map_or(String::new(), |count| format!("/{count}"));
                ending.get_or_init(|| format!("{of} {unit} read"));
                return;
            }
            Event::Advanced => {
                let done = items.fetch_add(1, Relaxed) + 1;
                format!("progress: {done}{}", ending.get().map_or("", String::as_str))
            }
            _ => return,
        };
        // If the reader has gone, a signal is on its way.
        let _ = writeln!(std::io::stderr(), "{line}");
    })
}
