//! A job that runs as several processes on a shared file system.
//!
//! Each shard writes its parts and then a manifest into one folder beside the job's first output.
//! A manifest therefore means that its shard is finished.

mod dependencies;
mod identity;
mod manifest;
mod merge;
mod stamp;
mod stored_path;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
pub(crate) use identity::Identity;
pub use merge::Shards;
use wcflow_core::{Graph, Outputs, Report, SearchPath, Shard};

use self::dependencies::Recorder;
use self::manifest::{Input, Manifest, Part, ReadFile};

const ENDING: &str = "shards";

/// One shard of a job.
pub(crate) struct ShardJob {
    shard: Shard,
    identity: Identity,
    folder: PathBuf,
    search: SearchPath,
    recorder: Arc<Recorder>,
}

impl ShardJob {
    /// Refuses a graph that cannot be split.
    pub fn new(
        graph: &Graph,
        shard: Shard,
        identity: Identity,
        search: SearchPath,
    ) -> Result<Self> {
        let folder = graph.sharded_output()?.with_added_extension(ENDING);
        let recorder = Arc::new(Recorder::new(search.clone()));
        Ok(Self { shard, identity, folder, search, recorder })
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

    /// The timers of an earlier run of this very shard, if running it again would give the same.
    /// No output may then replace what that run read or wrote.
    pub fn finished(&self, outputs: &Outputs) -> Option<Report> {
        let manifest = Manifest::read(&self.manifest()).ok()?;
        let holds = manifest.job == self.identity.checksum()
            && manifest.dependencies.iter().all(|dependency| dependency.holds(&self.search))
            && manifest.parts.iter().all(|part| part.is_current(&self.folder));
        if !holds {
            return None;
        }
        manifest.protect_inputs(&self.folder, outputs);
        self.protect_named_files(outputs);
        outputs.protect(&self.manifest());
        manifest.parts.iter().for_each(|part| outputs.protect(&self.folder.join(&part.file)));
        Some(manifest.report)
    }

    /// A shard with nothing to do loads no component, so it cannot tell what the others read.
    fn protect_named_files(&self, outputs: &Outputs) {
        let named = self.identity.strings().filter_map(|name| self.search.find(name));
        named.for_each(|path| outputs.protect(&path));
    }

    /// Makes the run's outputs this shard's parts, and starts to record what it depends on.
    pub fn begin(&self, outputs: &Outputs) {
        let recorder = Arc::clone(&self.recorder);
        outputs.observe(move |lookup| recorder.note(lookup));
        outputs.divert(self.prefix());
    }

    /// Adds the manifest to `outputs`, as the last to be committed.
    pub fn end(&self, outputs: &Outputs, report: &Report) -> Result<()> {
        let dependencies = self.recorder.finish()?;
        let path = self.manifest();
        outputs.stop_diverting();
        let mut file = outputs.create(&path)?.file;

        let mut read = BTreeSet::from_iter([outputs.inputs(), outputs.protected()].concat());
        let named = dependencies.iter().filter_map(|own| own.name.path(&self.search));
        read.extend(named.filter(|path| path.is_file()));
        let read = read.iter().map(|path| ReadFile::of(path, &self.folder));
        let parts = outputs.parts().into_iter().map(|part| Part::of(part, &self.folder, outputs));
        let manifest = Manifest {
            version: Manifest::VERSION,
            job: self.identity.checksum(),
            shard: self.shard,
            inputs: outputs.inputs().iter().filter_map(|path| Input::of(path)).collect(),
            dependencies,
            read: read.collect::<Result<_>>()?,
            parts: parts.collect::<Result<_>>()?,
            report: report.clone(),
        };
        if manifest.parts.is_empty() {
            self.protect_named_files(outputs);
        }
        file.write_all(&serde_json::to_vec(&manifest)?)
            .with_context(|| format!("cannot write {path:?}"))
    }
}
