//! A job that runs as several processes on a shared file system.
//!
//! Each shard writes its parts and then a manifest into one folder beside the job's first output.
//! A manifest therefore means that its shard is finished.

mod manifest;
mod merge;
mod stored_path;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
pub use merge::Shards;
use wcflow_core::{Description, Graph, Outputs, Report, Shard};

use self::manifest::{Input, Manifest, Part};

const ENDING: &str = "shards";

/// One shard of a job.
pub struct Job {
    shard: Shard,
    /// The same for every shard of the same graph, arguments and release.
    identity: String,
    folder: PathBuf,
}

/// Tells graphs and releases apart.
pub fn identity(description: &Description) -> String {
    let entries = description.0.iter().map(|entry| (entry.id.to_string(), &entry.data));
    let text = serde_json::json!([env!("CARGO_PKG_VERSION"), Vec::from_iter(entries)]).to_string();
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()))
}

impl Job {
    /// Refuses a graph that cannot be split.
    pub fn new(graph: &Graph, shard: Shard, identity: String) -> Result<Self> {
        Ok(Self { shard, identity, folder: graph.sharded_output()?.with_added_extension(ENDING) })
    }

    /// Where the parts are kept.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn prefix(&self) -> PathBuf {
        self.folder.join(format!("{}-of-{}", self.shard.index, self.shard.count))
    }

    fn manifest(&self) -> PathBuf {
        self.prefix().with_added_extension("json")
    }

    /// The timers of an earlier run of this very shard, if its inputs and parts are unchanged.
    pub fn finished(&self) -> Option<Report> {
        let manifest = Manifest::read(&self.manifest()).ok()?;
        let is_unchanged = |input: &Input| Input::of(&input.path).is_ok_and(|now| now == *input);
        let holds = manifest.job == self.identity
            && manifest.inputs.iter().all(is_unchanged)
            && manifest.parts.iter().all(|part| part.verify(&self.folder).is_ok());
        holds.then_some(manifest.report)
    }

    /// Makes the run's outputs this shard's parts.
    pub fn begin(&self, outputs: &Outputs) {
        outputs.divert(self.prefix());
    }

    /// Writes the manifest, once `outputs` are committed.
    pub fn end(&self, outputs: &Outputs, report: &Report) -> Result<()> {
        let mut inputs = outputs.inputs();
        inputs.sort();
        inputs.dedup();
        let part = |part| Part::of(part, &self.folder);
        let manifest = Manifest {
            version: Manifest::VERSION,
            job: self.identity.clone(),
            shard: self.shard,
            inputs: inputs.iter().map(|path| Input::of(path)).collect::<Result<_>>()?,
            parts: outputs.parts().into_iter().map(part).collect::<Result<_>>()?,
            report: report.clone(),
        };
        let (own, path) = (Outputs::default(), self.manifest());
        std::io::Write::write_all(&mut own.create(&path)?.file, &serde_json::to_vec(&manifest)?)
            .with_context(|| format!("cannot write {path:?}"))?;
        own.commit()
    }
}
