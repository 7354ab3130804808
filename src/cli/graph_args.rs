//! The flags that say what the graph is.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Args;
use wcflow_core::{Description, Placement, Request};
use wcflow_run::{Argument, Job, JobFiles, Prepared, Session, Setting, Tap};

use super::plugins::{self, Plugins};
use super::{handover, limits};

type Pair = (String, String);

fn pair(word: &str) -> Result<Pair> {
    let (key, value) =
        word.split_once('=').filter(|(key, _)| !key.is_empty()).context("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn rule(word: &str) -> Result<(String, Request)> {
    let (pattern, device) = word.rsplit_once('=').context("expected PATTERN=DEVICE")?;
    Ok((pattern.into(), device.parse()?))
}

#[derive(Args)]
pub(super) struct GraphArgs {
    /// A Jsonnet or JSON configuration, or a built-in graph; several are joined
    #[arg(value_name = "GRAPH")]
    graphs: Vec<String>,
    /// The same as GRAPH; these come first
    #[arg(short, long, value_name = "GRAPH")]
    config: Vec<String>,
    /// A top-level argument, as a string
    #[arg(short = 'A', long, value_name = "KEY=TEXT", value_parser = pair)]
    tla_str: Vec<Pair>,
    /// A top-level argument, as Jsonnet code
    #[arg(long, value_name = "KEY=CODE", value_parser = pair)]
    tla_code: Vec<Pair>,
    /// A value for std.extVar, as a string
    #[arg(short = 'V', long, value_name = "KEY=TEXT", value_parser = pair)]
    ext_str: Vec<Pair>,
    /// A value for std.extVar, as Jsonnet code
    #[arg(short = 'C', long, value_name = "KEY=CODE", value_parser = pair)]
    ext_code: Vec<Pair>,
    /// A folder to look for files in, before those of WIRECELL_PATH
    #[arg(short = 'P', long, value_name = "DIR")]
    path: Vec<PathBuf>,
    /// Change a key of every component of a type, or of one; VALUE is JSON, or else a string
    #[arg(long, value_name = "TYPE[:NAME].KEY=VALUE")]
    set: Vec<Setting>,
    /// Save what a node gives, in an .npz or HDF5 file; NODE is Type:name, or a unique type or name
    #[arg(long, value_name = "NODE=FILE")]
    tap: Vec<Tap>,
    /// Run every node that can on this device: cpu, gpu, gpuN, cuda:N, mps, torch-cpu or auto
    #[arg(long)]
    device: Option<Request>,
    /// Run the nodes whose type, name or Type:name matches on a device; * and ? are wildcards
    #[arg(long, value_name = "PATTERN=DEVICE", value_parser = rule)]
    place: Vec<(String, Request)>,
    /// Refuse unknown keys, and components that are listed twice with different keys
    #[arg(long)]
    pub strict: bool,
    /// A graph to run before those that the wire-cell entry lists
    #[arg(short, long, value_name = "TYPE[:NAME]")]
    app: Vec<String>,
    /// Load Python nodes from a .py file, a module or an entry point; any other name is ignored
    #[arg(short, long, value_name = "NAME")]
    pub plugin: Vec<String>,
}

/// For a repeated key the last wins, and code wins over a string.
fn arguments(texts: &[Pair], codes: &[Pair]) -> BTreeMap<String, Argument> {
    let texts = texts.iter().map(|(key, text)| (key.clone(), Argument::Text(text.clone())));
    texts
        .chain(codes.iter().map(|(key, code)| (key.clone(), Argument::Code(code.clone()))))
        .collect()
}

impl GraphArgs {
    pub fn job(&self) -> Job {
        let mut job = Job::default();
        job.graphs = [&self.config[..], &self.graphs].concat();
        job.arguments = arguments(&self.tla_str, &self.tla_code);
        job.variables = arguments(&self.ext_str, &self.ext_code);
        job.search_path = self.path.clone();
        job.settings = self.set.clone();
        job.taps = self.tap.clone();
        job.apps = self.app.clone();
        job.placement = Placement { device: self.device, rules: self.place.clone() };
        job.strict = self.strict;
        job
    }
}

/// The files of this process's job, with any pipes that it read before it was handed over.
pub(super) fn job_files() -> Result<JobFiles> {
    Ok(JobFiles { pipes: handover::pipes()?, ..JobFiles::default() })
}

impl GraphArgs {
    /// Evaluates a job's graph, within the command's limits on time and memory. The session that
    /// comes with it has the types of the plugins too.
    pub fn evaluate<'s>(
        &self,
        session: &'s Session,
        job: &Job,
        files: &JobFiles,
    ) -> Result<(&'s Session, Description)> {
        // Looking through the installed packages is slow, so it waits for a reason. A tap needs
        // its node's ports during the evaluation.
        let installed = !job.taps.is_empty();
        let session = plugins::load(session, Plugins { named: &self.plugin, installed })?;
        let description =
            limits::evaluating(&job.graphs.join(", "), || session.evaluate(job, files))?;
        if installed || description.has_only_types_of(session.registry()) {
            return Ok((session, description));
        }
        let all = Plugins { named: &self.plugin, installed: true };
        Ok((plugins::load(session, all)?, description))
    }

    /// Evaluates it so, and checks it.
    pub fn prepare<'s>(
        &self,
        session: &'s Session,
        job: &Job,
        files: &JobFiles,
    ) -> Result<Prepared<'s>> {
        let (session, description) = self.evaluate(session, job, files)?;
        Ok(session.prepare_evaluated(job, description, files))
    }
}
