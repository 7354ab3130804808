//! What a job tells its caller while it runs.

use std::fmt::{Debug, Write};
use std::path::PathBuf;
use std::sync::Arc;

use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Dispatch, Level, Metadata, Subscriber, span};
use wcflow_core::{Extent, Progress};

/// One piece of news from a job.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// The job is a shard, and its parts go into this folder.
    Sharded(PathBuf),
    /// The nodes begin. This is what the longest source has to give.
    Started(Extent),
    /// That source has given one more item.
    Advanced,
    /// Something may be wrong, but the job goes on.
    Warning(String),
    /// Something that the user should know, and that is no fault.
    Notice(String),
}

/// Hears one job's events, from any of its threads. The default ignores them.
///
/// Warnings and notices also reach the program's `tracing` subscriber, if it has one.
///
/// ```
/// use wcflow_run::{Event, Events};
///
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let events = Events::new(move |event| drop(sender.send(event)));
/// events.of(|| tracing::warn!("3 channels are dead"));
/// assert_eq!(receiver.recv()?, Event::Warning("3 channels are dead".into()));
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct Events(Arc<dyn Fn(Event) + Send + Sync>);

impl Default for Events {
    fn default() -> Self {
        Self::new(drop)
    }
}

impl Events {
    /// Calls `listener` with each event.
    pub fn new(listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    /// Calls `work`, and hears its warnings and notices, with those of the workers that it uses.
    pub fn of<R>(&self, work: impl FnOnce() -> R) -> R {
        let log = tracing::dispatcher::get_default(Dispatch::clone);
        tracing::subscriber::with_default(Relay { events: self.clone(), log }, work)
    }

    pub(crate) fn send(&self, event: Event) {
        (self.0)(event);
    }
}

impl Progress for Events {
    fn start(&self, extent: Extent) {
        self.send(Event::Started(extent));
    }

    fn advance(&self) {
        self.send(Event::Advanced);
    }
}

/// Makes events of some log records, and passes all of them on to the program's log.
struct Relay {
    events: Events,
    log: Dispatch,
}

/// The kind of event that a log record stands for, if any.
fn event_kind(record: &Metadata) -> Option<fn(String) -> Event> {
    if !record.is_event() {
        None
    } else if *record.level() <= Level::WARN {
        Some(Event::Warning)
    } else if record.target() == "notice" {
        Some(Event::Notice)
    } else {
        None
    }
}

impl Subscriber for Relay {
    fn register_callsite(&self, record: &'static Metadata<'static>) -> Interest {
        match event_kind(record) {
            Some(_) => Interest::sometimes(),
            None => self.log.register_callsite(record),
        }
    }

    fn enabled(&self, record: &Metadata) -> bool {
        event_kind(record).is_some() || self.log.enabled(record)
    }

    fn event(&self, record: &tracing::Event) {
        if self.log.enabled(record.metadata()) {
            self.log.event(record);
        }
        if let Some(event) = event_kind(record.metadata()) {
            let mut text = String::new();
            record.record(&mut |_: &Field, value: &dyn Debug| {
                let _ = write!(text, "{value:?}");
            });
            self.events.send(event(text));
        }
    }

    fn new_span(&self, attributes: &span::Attributes) -> span::Id {
        self.log.new_span(attributes)
    }

    fn record(&self, id: &span::Id, values: &span::Record) {
        self.log.record(id, values);
    }

    fn record_follows_from(&self, id: &span::Id, follows: &span::Id) {
        self.log.record_follows_from(id, follows);
    }

    fn enter(&self, id: &span::Id) {
        self.log.enter(id);
    }

    fn exit(&self, id: &span::Id) {
        self.log.exit(id);
    }

    fn clone_span(&self, id: &span::Id) -> span::Id {
        self.log.clone_span(id)
    }

    fn try_close(&self, id: span::Id) -> bool {
        self.log.try_close(id)
    }
}
