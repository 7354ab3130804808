//! The progress bar, shown only on a terminal.

use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use wcflow_core::{Extent, Progress};

/// The bar that is showing, for log lines to step round.
static SHOWING: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn showing() -> Option<ProgressBar> {
    SHOWING.lock().ok()?.clone()
}

/// Calls `write` with the bar out of the way.
pub(super) fn suspended(write: impl FnOnce()) {
    match showing() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub(super) struct Bar(ProgressBar);

impl Bar {
    pub fn new(wanted: bool) -> Self {
        Self(if wanted { ProgressBar::no_length() } else { ProgressBar::hidden() })
    }
}

impl Progress for Bar {
    fn start(&self, Extent { unit, count }: Extent) {
        if self.0.is_hidden() {
            return;
        }
        let template = match count {
            Some(_) => "{spinner} {elapsed:>4} [{bar:30}] {pos}/{len} {msg} read",
            None => "{spinner} {elapsed:>4} {pos} {msg} read",
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        self.0.set_style(style.progress_chars("=> "));
        self.0.set_length(count.unwrap_or(0) as u64);
        self.0.set_message(unit);
        self.0.enable_steady_tick(Duration::from_millis(200));
        SHOWING.lock().into_iter().for_each(|mut showing| *showing = Some(self.0.clone()));
    }

    fn advance(&self) {
        self.0.inc(1);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        SHOWING.lock().into_iter().for_each(|mut showing| *showing = None);
        self.0.finish_and_clear();
    }
}

/// Lines on standard error, for a program that shows the progress itself.
#[derive(Default)]
pub(super) struct Lines(Mutex<(usize, String)>);

impl Progress for Lines {
    fn start(&self, Extent { unit, count }: Extent) {
        let of = count.map_or(String::new(), |count| format!("/{count}"));
        self.0.lock().into_iter().for_each(|mut state| state.1 = format!("{of} {unit} read"));
    }

    fn advance(&self) {
        for mut state in self.0.lock().into_iter() {
            state.0 += 1;
            writeln!(std::io::stderr(), "progress: {}{}", state.0, state.1).ok();
        }
    }
}
