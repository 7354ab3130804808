//! Wire-Cell's `-l` and `-L`. Without a sink on the terminal, warnings still reach standard error.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Error, Result};
use clap::Args;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};
use wcflow_core::did_you_mean;

use super::progress;

const LEVELS: [(&str, LevelFilter); 9] = [
    ("trace", LevelFilter::TRACE),
    ("debug", LevelFilter::DEBUG),
    ("info", LevelFilter::INFO),
    ("warn", LevelFilter::WARN),
    ("warning", LevelFilter::WARN),
    ("error", LevelFilter::ERROR),
    ("err", LevelFilter::ERROR),
    ("critical", LevelFilter::OFF),
    ("off", LevelFilter::OFF),
];

fn level(name: &str) -> Result<LevelFilter> {
    let known = LEVELS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    known.map(|(_, level)| *level).with_context(|| {
        let hint = did_you_mean(name, LEVELS.map(|(name, _)| name));
        format!("unknown level {name:?}{hint}; use trace, debug, info, warn, error or critical")
    })
}

fn logger_level(word: &str) -> Result<(String, LevelFilter)> {
    let (logger, name) = word.rsplit_once(':').unwrap_or(("", word));
    Ok((logger.into(), level(name)?))
}

#[derive(Args, Default)]
pub(super) struct LogArgs {
    /// Log to stdout, stderr or a file, in Wire-Cell's format and with its Timer: lines
    #[arg(short = 'l', long, value_name = "SINK[:LEVEL]")]
    logsink: Vec<String>,
    /// The level of all loggers, or of those whose name starts with NAME [default: info]
    #[arg(short = 'L', long, value_name = "[NAME:]LEVEL", value_parser = logger_level)]
    loglevel: Vec<(String, LevelFilter)>,
}

struct Sink {
    writer: Box<dyn Write + Send>,
    level: LevelFilter,
    is_file: bool,
}

fn sink_and_level(word: &str) -> (&str, LevelFilter) {
    let split = word.rsplit_once(':').and_then(|(name, suffix)| Some((name, level(suffix).ok()?)));
    split.unwrap_or((word, LevelFilter::TRACE))
}

/// A log replaces its file before the run's inputs are known, so it must not look like one.
fn create_log(name: &str) -> Result<File> {
    let path = Path::new(name);
    let is_data = wcflow_io::Container::of(path).is_ok()
        || wcflow_io::is_hdf5(path)
        || [".npy", ".jsonnet", ".libsonnet", ".off", ".hdr"].iter().any(|e| name.ends_with(e));
    anyhow::ensure!(!is_data, "that is the name of a data file or a graph");
    Ok(File::create(path)?)
}

impl Sink {
    fn open(word: &str) -> Result<Self> {
        let (name, level) = sink_and_level(word);
        let (writer, is_file): (Box<dyn Write + Send>, _) = match name
            .split_once(':')
            .unwrap_or((name, ""))
        {
            ("stdout", "") => (Box::new(std::io::stdout()), false),
            ("stderr", "") => (Box::new(std::io::stderr()), false),
            ("stdout" | "stderr", typo) => {
                return self::level(typo).and_then(|_| anyhow::bail!("-l {word:?} has two levels"));
            }
            _ => (
                Box::new(
                    create_log(name).with_context(|| format!("cannot write the log {name:?}"))?,
                ),
                true,
            ),
        };
        Ok(Self { writer, level, is_file })
    }
}

struct Record {
    level: Level,
    logger: &'static str,
    message: String,
}

struct State {
    sinks: Vec<Sink>,
    /// Records kept back while the process may yet be replaced by one that would repeat them.
    held: Option<Vec<Record>>,
}

impl State {
    fn write(&mut self, Record { level, logger, message }: Record) {
        let (time, letter) =
            (jiff::ZonedDateTime::now().strftime("%H:%M:%S%.3f"), &level.as_str()[..1]);
        let line = format!("[{time}] {letter} [{logger:^8}] {message}\n");
        // A failure goes to standard error by itself.
        let wanted = |sink: &&mut Sink| level <= sink.level && (sink.is_file || logger != FAILURE);
        let mut on_terminal = logger == FAILURE;
        progress::suspended(|| {
            for sink in self.sinks.iter_mut().filter(wanted) {
                on_terminal |= !sink.is_file;
                sink.writer.write_all(line.as_bytes()).ok();
            }
            if !on_terminal && (level <= Level::WARN || logger == "notice") {
                let word = if level <= Level::WARN { "warning" } else { "note" };
                writeln!(std::io::stderr(), "{word}: {message}").ok();
            }
        });
    }
}

/// The log of a run. What it holds back comes out when it is released or dropped.
pub(super) struct Log(Arc<Mutex<State>>);

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Log {
    pub fn release(&self) {
        let mut state = lock(&self.0);
        state.held.take().into_iter().flatten().for_each(|record| state.write(record));
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.release();
    }
}

struct Logger {
    state: Arc<Mutex<State>>,
    levels: Vec<(String, LevelFilter)>,
}

/// The logger of the error that ends a run.
const FAILURE: &str = "main";

/// `wcflow_io::npy` logs as `io`.
fn logger_name<'a>(metadata: &Metadata<'a>) -> &'a str {
    let module = metadata.target().split("::").next().unwrap_or_default();
    module.strip_prefix("wcflow_").unwrap_or(module)
}

impl<S: Subscriber> Layer<S> for Logger {
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        let matching =
            self.levels.iter().filter(|(prefix, _)| logger_name(metadata).starts_with(prefix));
        let level = matching.max_by_key(|(prefix, _)| prefix.len());
        *metadata.level() <= level.map_or(LevelFilter::INFO, |(_, level)| *level)
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = String::new();
        event
            .record(&mut |_: &Field, value: &dyn std::fmt::Debug| message += &format!("{value:?}"));
        let record = Record {
            level: *event.metadata().level(),
            logger: logger_name(event.metadata()),
            message,
        };
        let mut state = lock(&self.state);
        match &mut state.held {
            Some(held) => held.push(record),
            None => state.write(record),
        }
    }
}

impl LogArgs {
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let names = self.logsink.iter().map(|word| sink_and_level(word).0);
        names.filter(|name| !["stdout", "stderr"].contains(name)).map(PathBuf::from)
    }

    pub fn start(&self) -> Result<Log> {
        let sinks = self.logsink.iter().map(|word| Sink::open(word)).collect::<Result<_>>()?;
        let state = Arc::new(Mutex::new(State { sinks, held: Some(Vec::new()) }));
        let logger = Logger { state: state.clone(), levels: self.loglevel.clone() };
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(logger))?;
        Ok(Log(state))
    }
}

/// Writes the error that ends the command to standard error, and to any log file.
pub(super) fn report_failure(error: &Error) {
    tracing::error!(target: FAILURE, "{error:#}");
    writeln!(std::io::stderr(), "error: {error:#}").ok();
}
