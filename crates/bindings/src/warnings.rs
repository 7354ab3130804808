//! Keeps the warnings of a call until the package raises them in Python.

use std::cell::RefCell;
use std::sync::{Mutex, Once, PoisonError};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

thread_local! {
    /// Set on the threads that Python calls from, so that concurrent calls keep their own warnings.
    static OF_CALLER: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// From the workers that help with a call's loops. They go to the next call that ends.
static OF_WORKERS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| text += &format!("{value:?}"));
        OF_CALLER.with_borrow_mut(|own| match own {
            Some(own) => own.push(text),
            None => OF_WORKERS.lock().unwrap_or_else(PoisonError::into_inner).push(text),
        });
    }
}

/// Starts to keep this thread's warnings. Importing does not, since the command sets its own log.
#[pyfunction]
pub(crate) fn collect_warnings() {
    static SET_UP: Once = Once::new();
    SET_UP.call_once(|| {
        let subscriber = tracing_subscriber::registry().with(Collector).with(LevelFilter::WARN);
        // If the command has run in this process, its log prints the warnings.
        let _ = tracing::subscriber::set_global_default(subscriber);
    });
    OF_CALLER.set(Some(Vec::new()));
}

/// The warnings since [`collect_warnings`].
#[pyfunction]
pub(crate) fn take_warnings() -> Vec<String> {
    let mut warnings = OF_CALLER.take().unwrap_or_default();
    warnings.append(&mut OF_WORKERS.lock().unwrap_or_else(PoisonError::into_inner));
    warnings
}
