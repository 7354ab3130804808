//! What to run, as plain data.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use wcflow_config::{Argument, Pipes, Setting, Tap};
use wcflow_core::{Description, Outputs, Placement, SearchPath, Shard};

use crate::ReportPaths;

/// A graph with its arguments, and how to run it. Each field names its flag of `wcflow run`.
///
/// ```
/// let mut job = wcflow_run::Job::new("adc-to-spng.jsonnet").argument("input", "adc.npz");
/// job.settings.push("FindBadChannels.loud=8".parse()?);
/// job.threads = 2;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Job {
    /// Jsonnet or JSON files, or built-in graphs. Their entries are joined in order.
    pub graphs: Vec<String>,
    /// Entries that follow those of `graphs`, for a graph that is in no file.
    pub entries: Description,
    /// Top-level arguments: `-A` and `--tla-code`.
    pub arguments: BTreeMap<String, Argument>,
    /// Values for `std.extVar`: `-V` and `-C`.
    pub variables: BTreeMap<String, Argument>,
    /// Folders to look for files in, before those of `WIRECELL_PATH`: `-P`.
    pub search_path: Vec<PathBuf>,
    /// `--set`.
    pub settings: Vec<Setting>,
    /// `--tap`.
    pub taps: Vec<Tap>,
    /// `--app`.
    pub apps: Vec<String>,
    /// `--device` and `--place`.
    pub placement: Placement,
    /// `--strict`.
    pub strict: bool,
    /// `--no-fuse`.
    pub no_fuse: bool,
    /// `--threads`; 0 means the graph's limit, or else one per processor.
    pub threads: usize,
    /// `--shard`.
    pub shard: Option<Shard>,
    /// `--report` and `--trace`.
    pub reports: ReportPaths,
}

impl Job {
    /// One graph, with its own defaults.
    pub fn new(graph: impl Into<String>) -> Self {
        Self { graphs: vec![graph.into()], ..Self::default() }
    }

    /// The same job, with a top-level argument that is a string.
    pub fn argument(mut self, key: impl Into<String>, text: impl Into<String>) -> Self {
        self.arguments.insert(key.into(), Argument::Text(text.into()));
        self
    }

    /// Where its graphs and data files are looked for.
    pub fn search(&self) -> SearchPath {
        SearchPath::with_environment(self.search_path.clone())
    }
}

/// What one run of a job reads and writes, for a caller that has files of its own, such as a log.
#[derive(Clone, Default)]
pub struct JobFiles {
    /// Keeps outputs apart from inputs, and gives them their names together.
    pub outputs: Arc<Outputs>,
    /// Graphs that came from pipes, which can be read only once.
    pub pipes: Arc<Pipes>,
}
