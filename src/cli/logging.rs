//! Wire-Cell's `-l` and `-L`. Without a sink on the terminal, warnings still reach standard error.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Error, Result};
use clap::Args;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};
use wcflow_core::{Outputs, did_you_mean, printable};

use super::log_file::LogFile;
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

enum Writer {
    Terminal(Box<dyn Write + Send>),
    File(LogFile),
}

struct Sink {
    writer: Writer,
    level: LevelFilter,
}

fn sink_and_level(word: &str) -> (&str, LevelFilter) {
    let split = word.rsplit_once(':').and_then(|(name, suffix)| Some((name, level(suffix).ok()?)));
    split.unwrap_or((word, LevelFilter::TRACE))
}

impl Sink {
    fn new(word: &str) -> Result<Self> {
        let (name, level) = sink_and_level(word);
        let writer = match name.split_once(':').unwrap_or((name, "")) {
            ("stdout", "") => Writer::Terminal(Box::new(std::io::stdout())),
            ("stderr", "") => Writer::Terminal(Box::new(std::io::stderr())),
            ("stdout" | "stderr", typo) => {
                return self::level(typo).and_then(|_| anyhow::bail!("-l {word:?} has two levels"));
            }
            _ => Writer::File(LogFile::new(Path::new(name))?),
        };
        Ok(Self { writer, level })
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
    fn files(&mut self) -> impl Iterator<Item = &mut LogFile> {
        self.sinks.iter_mut().filter_map(|sink| match &mut sink.writer {
            Writer::File(file) => Some(file),
            Writer::Terminal(_) => None,
        })
    }

    fn write(&mut self, Record { level, logger, message }: Record) {
        let time = jiff::ZonedDateTime::now().strftime("%H:%M:%S%.3f");
        let letter = &level.as_str()[..1];
        let message = printable(&message);
        let line = format!("[{time}] {letter} [{logger:^8}] {message}\n");
        // A failure goes to standard error by itself.
        let mut on_terminal = logger == FAILURE;
        progress::suspended(|| {
            for sink in self.sinks.iter_mut().filter(|sink| level <= sink.level) {
                match &mut sink.writer {
                    Writer::File(file) => file.write(&line),
                    Writer::Terminal(_) if logger == FAILURE => {}
                    Writer::Terminal(terminal) => {
                        on_terminal = true;
                        terminal.write_all(line.as_bytes()).ok();
                    }
                }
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
    /// Opens the log files, once `outputs` knows the graph's own files.
    pub fn open_files(&self, outputs: &Outputs) -> Result<()> {
        lock(&self.0).files().try_for_each(|file| file.open(outputs))
    }

    /// Takes back any log that the run has tried to read as an input.
    pub fn withdraw_from_inputs(&self, outputs: &Outputs) {
        lock(&self.0).files().for_each(|file| file.withdraw_if_input(outputs));
    }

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
    pub fn start(&self) -> Result<Log> {
        let sinks = self.logsink.iter().map(|word| Sink::new(word)).collect::<Result<_>>()?;
        let state = Arc::new(Mutex::new(State { sinks, held: Some(Vec::new()) }));
        let logger = Logger { state: state.clone(), levels: self.loglevel.clone() };
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(logger))?;
        Ok(Log(state))
    }
}

/// Writes the error that ends the command to standard error, and to any log file.
pub(super) fn report_failure(error: &Error) {
    tracing::error!(target: FAILURE, "{error:#}");
    // A message's own further lines are indented; any other line break comes from users' text.
    let lines: Vec<_> = format!("{error:#}").trim_end().split("\n  ").map(printable).collect();
    writeln!(std::io::stderr(), "error: {}", lines.join("\n  ")).ok();
}
