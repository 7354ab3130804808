//! The commands that look at a graph without running it.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use clap::{Args, ValueEnum};
use wcflow_core::{Outputs, did_you_mean, is_stream, listed, printable};
use wcflow_run::Session;

use super::graph_args::{GraphArgs, job_files};
use super::{emit, print};

/// Find every fault of a graph at once, without running it or writing anything
///
/// It checks types, keys, references, ports, cycles and devices, opens the inputs, and loads the
/// components.
#[derive(Args)]
#[command(after_help = "Example:\n  wcflow check adc-to-spng.jsonnet -A input=adc.npz")]
pub(super) struct Check {
    #[command(flatten)]
    graph: GraphArgs,
}

impl Check {
    pub fn run(self, session: &Session) -> Result<()> {
        let prepared = self.graph.prepare(session, &self.graph.job(), &job_files()?)?;
        let plan = prepared.plan();
        super::handover::if_needed(plan, session.registry(), None)?;
        let outline = plan.outline();
        let warnings = plan.warnings().to_vec();
        plan.doubts().iter().for_each(|doubt| tracing::warn!(target: "config", "{doubt}"));
        let mut faults = prepared.probe(super::processors());
        if self.graph.strict {
            faults.extend(warnings);
        } else {
            warnings.iter().for_each(|warning| tracing::warn!(target: "config", "{warning}"));
        }
        let faults: Vec<_> = faults.iter().map(|fault| printable(fault)).collect();
        match &faults[..] {
            [] => print(&format!(
                "no fault in {} nodes and {} edges\n",
                outline.nodes.len(),
                outline.edges.len()
            )),
            [only] => bail!("{only}"),
            all => bail!("{} faults:\n  {}", all.len(), all.join("\n  ")),
        }
    }
}

/// Print a graph as the JSON that it evaluates to, after --set
#[derive(Args)]
#[command(after_help = "Example:\n  wcflow eval adc-to-spng.jsonnet -A tpcid=1")]
pub(super) struct Eval {
    #[command(flatten)]
    graph: GraphArgs,
}

impl Eval {
    pub fn run(self, session: &Session) -> Result<()> {
        let (_, description) = self.graph.evaluate(session, &self.graph.job(), &job_files()?)?;
        print(&(escape_controls(&serde_json::to_string_pretty(&description.into_json())?) + "\n"))
    }
}

/// JSON must escape only the controls below the space, but terminals obey those from DEL on too.
fn escape_controls(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        if c.is_control() && c > ' ' {
            text += &format!("\\u{:04x}", c as u32);
        } else {
            text.push(c);
        }
    }
    text
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Dot,
    Svg,
}

/// Draw a graph, as DOT or as SVG
#[derive(Args)]
#[command(after_help = "Example:\n  wcflow graph adc-to-spng.jsonnet -o graph.svg")]
pub(super) struct Graph {
    #[command(flatten)]
    graph: GraphArgs,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format [default: svg for a file that ends so, else dot]
    #[arg(long)]
    format: Option<Format>,
}

impl Graph {
    pub fn run(self, session: &Session) -> Result<()> {
        let files = job_files()?;
        let prepared = self.graph.prepare(session, &self.graph.job(), &files)?;
        let plan = prepared.plan();
        if let Some(fault) = plan.faults().first() {
            bail!("{fault}");
        }
        let ending = self.output.as_ref().and_then(|path| path.extension());
        let named_svg = ending.is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
        let text = match self.format.unwrap_or(if named_svg { Format::Svg } else { Format::Dot }) {
            Format::Dot => wcflow_report::dot(&plan.outline()),
            Format::Svg => wcflow_report::svg(&plan.outline()),
        };
        emit(self.output.as_deref(), &files.outputs, text.as_bytes())
    }
}

/// List the built-in graphs with their arguments, or print one
#[derive(Args)]
#[command(
    after_help = "Examples:\n  wcflow graphs\n  wcflow graphs adc-to-spng.jsonnet -o mine.jsonnet"
)]
pub(super) struct Graphs {
    /// A graph or a library to print
    name: Option<String>,
    /// Copy it to a file that does not exist yet
    #[arg(short, long, value_name = "FILE", requires = "name")]
    output: Option<PathBuf>,
}

impl Graphs {
    pub fn run(self) -> Result<()> {
        let names = || crate::GRAPHS.iter().map(|(name, _)| *name);
        if let Some(name) = self.name {
            let found = crate::GRAPHS
                .iter()
                .find(|(own, _)| *own == name || own.strip_suffix(".jsonnet") == Some(&name));
            let (_, text) = found.with_context(|| {
                format!("{name:?}{} is not built in", did_you_mean(&name, names()))
            })?;
            if let Some(path) = &self.output {
                ensure!(!path.exists() || is_stream(path), "{path:?} exists already");
            }
            return emit(self.output.as_deref(), &Outputs::default(), text.as_bytes());
        }
        let mut list = String::new();
        for (name, text) in crate::GRAPHS.iter().filter(|(name, _)| name.ends_with(".jsonnet")) {
            let comment = text.lines().map_while(|line| line.strip_prefix("// "));
            let arguments = wcflow_config::parameters(text).unwrap_or_default().into_iter().map(
                |(name, default)| {
                    default.map_or(format!("    {name} (required)\n"), |default| {
                        format!("    {name} = {default}\n")
                    })
                },
            );
            list += &format!(
                "{name}\n  {}\n{}\n",
                comment.collect::<Vec<_>>().join("\n  "),
                arguments.collect::<String>()
            );
        }
        print(&format!(
            "{list}Libraries: {}\n",
            listed(names().filter(|name| !name.ends_with(".jsonnet")))
        ))
    }
}
