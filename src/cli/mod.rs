//! The command line.

mod graph_args;
mod handover;
mod logging;
mod progress;
mod quality;
mod run;
mod signals;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgAction, Parser, Subcommand};
use wcflow_core::Registry;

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
    Quality(quality::Quality),
    /// List the devices that nodes can run on
    #[command(after_help = "Example:\n  wcflow devices")]
    Devices,
}

/// Writes to standard output. A reader that has gone, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn devices(registry: &Registry) -> Result<()> {
    let host = ("cpu".to_string(), "the host: native Rust, with SIMD and threads".to_string());
    let (others, note) = match registry.backend() {
        Some(backend) => (backend.devices(true), String::new()),
        None => (
            Vec::new(),
            format!(
                "\n{:#}\n",
                handover::to_torch("Any other device is reached through PyTorch", None)
            ),
        ),
    };
    let others = others.into_iter().map(|(device, about)| (device.to_string(), about));
    let lines =
        [host].into_iter().chain(others).map(|(name, about)| format!("{name:<10} {about}\n"));
    print(&(lines.collect::<String>() + &note))
}

/// Runs the command line of this process with these types.
pub fn main(registry: Registry) -> ExitCode {
    let started = handover::started();
    // A node's panic becomes an error that names the node.
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        std::panic::set_hook(Box::new(|panic| tracing::debug!("{panic}")));
    }
    let outcome = wcflow_core::catch_panic(|| match Cli::parse().command {
        Command::Run(run) => run.run(&registry, started),
        Command::Quality(quality) => quality.run(),
        Command::Devices => devices(&registry),
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    logging::report_failure(&error);
    signals::exit_code().unwrap_or(ExitCode::FAILURE)
}
