//! The command line.

mod authoring;
mod data_file;
mod devices;
mod graph_args;
mod handover;
mod info;
mod limits;
mod log_file;
mod logging;
mod merge;
mod nodes;
mod plot;
mod plugins;
mod progress;
mod quality;
mod report;
mod run;
mod signals;

use std::ffi::OsString;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use clap::{ArgAction, CommandFactory, Parser, Subcommand};
#[doc(hidden)]
pub use handover::has_gpu_driver;
pub use limits::Allocator;
#[doc(hidden)]
pub use plugins::{Plugins, set_plugin_loader};
#[doc(hidden)]
pub use run::parse_job;
use wcflow_core::{Outputs, Registry, printable};
use wcflow_run::Session;
use wcflow_tpc::views::Sizes;

/// A dataflow runtime for scientific signal processing, with graphs written in Jsonnet.
#[derive(Parser)]
#[command(name = "wcflow", version, disable_version_flag = true)]
#[command(after_help = "Example:\n  wcflow run adc-to-spng.jsonnet")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print version
    #[arg(short = 'v', short_alias = 'V', long, action = ArgAction::Version)]
    version: (),
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Run>),
    Merge(merge::Merge),
    Report(report::Report),
    Check(authoring::Check),
    Eval(authoring::Eval),
    Graph(authoring::Graph),
    Graphs(authoring::Graphs),
    Nodes(nodes::Nodes),
    Info(info::Info),
    Plot(plot::Plot),
    Quality(quality::Quality),
    Devices(devices::Devices),
    /// Print the script that completes commands and flags in a shell
    #[command(
        after_help = "Example:\n  wcflow completions bash > ~/.local/share/bash-completion/completions/wcflow"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Writes one of `outputs`, which the caller commits.
fn write(outputs: &Outputs, path: &Path, bytes: &[u8]) -> Result<()> {
    outputs.create(path)?.file.write_all(bytes).with_context(|| format!("cannot write {path:?}"))
}

/// Writes a file, which appears whole and is none of the inputs in `outputs`; or else prints.
fn emit(path: Option<&Path>, outputs: &Outputs, bytes: &[u8]) -> Result<()> {
    let Some(path) = path else { return print_bytes(bytes) };
    write(outputs, path, bytes)?;
    outputs.commit()
}

/// A reader that has gone, such as `head`, is no error.
fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut out = std::io::stdout();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

fn print(text: &str) -> Result<()> {
    print_bytes(text.as_bytes())
}

fn processors() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The value of `--views`, if it was given.
fn view_sizes(numbers: &[usize]) -> Result<Option<Sizes>> {
    match *numbers {
        [] => Ok(None),
        [u, v, w] if !numbers.contains(&0) => Ok(Some([u, v, w])),
        _ => bail!("--views is {numbers:?}; expected 3 positive numbers"),
    }
}

impl Command {
    fn run(self, session: &Session, started: Duration) -> Result<()> {
        let registry = session.registry();
        if !matches!(self, Command::Run(_)) {
            logging::LogArgs::default().start()?.release();
        }
        match self {
            Command::Run(run) => run.run(session, started),
            Command::Merge(merge) => merge.run(session),
            Command::Report(report) => report.run(registry),
            Command::Check(check) => check.run(session),
            Command::Eval(eval) => eval.run(session),
            Command::Graph(graph) => graph.run(session),
            Command::Graphs(graphs) => graphs.run(),
            Command::Nodes(nodes) => nodes.run(session),
            Command::Info(info) => info.run(),
            Command::Plot(plot) => plot.run(),
            Command::Quality(quality) => quality.run(),
            Command::Devices(devices) => devices.run(registry),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "wcflow", &mut script);
                print_bytes(&script)
            }
        }
    }
}

/// Ends the process if a flag is wrong, with a message that shows control characters as text.
fn parse(words: &[OsString]) -> Cli {
    Cli::try_parse_from(words).unwrap_or_else(|error| {
        let shown = |word: &OsString| match word.to_str() {
            Some(text) => printable(text).into(),
            None => word.clone(),
        };
        Cli::try_parse_from(words.iter().map(shown)).err().unwrap_or(error).exit()
    })
}

/// Runs the command line of this process with these types.
pub fn main(registry: Registry) -> ExitCode {
    let has_backend = registry.backend().is_some();
    let status = main_with(registry, std::env::args_os().skip(1).collect(), handover::twin());
    if has_backend {
        // libtorch's destructors would take a tenth of a second to unregister its operators.
        std::io::stdout().flush().ok();
        signal_hook::low_level::exit(status.into());
    }
    status.into()
}

/// Runs the command that these words give, and gives its status. `twin` is the start of a command
/// that does the same with libtorch. It takes the process over, so call it once.
pub fn main_with(registry: Registry, words: Vec<OsString>, twin: Option<Vec<OsString>>) -> u8 {
    let started = handover::started();
    handover::prepare(twin, &words);
    signals::ignore_file_size_limit();
    limits::watch_mapped_inputs();
    let words: Vec<OsString> = ["wcflow".into()].into_iter().chain(words).collect();
    // A node's panic becomes an error that names the node.
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        std::panic::set_hook(Box::new(|panic| tracing::debug!("{panic}")));
    }
    // The process ends next, and frees the loaded components faster than dropping them would.
    let session = ManuallyDrop::new(crate::session_with(registry));
    let outcome = wcflow_core::catch_panic(|| parse(&words).command.run(&session, started));
    let Err(error) = outcome else { return 0 };
    logging::report_failure(&error);
    signals::status().unwrap_or(1)
}
