//! Joins finished shards.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use wcflow_core::{Context, Outputs, Report, listed};

use super::ENDING;
use super::dependencies::{Dependency, Name};
use super::manifest::{Input, Manifest};
use super::stamp::Stamp;

/// All shards of one job, in order.
pub struct Shards {
    folder: PathBuf,
    manifests: Vec<(PathBuf, Manifest)>,
}

fn find_folder(output: &Path) -> Result<PathBuf> {
    let own = output.extension().is_some_and(|ending| ending == ENDING).then(|| output.into());
    let others = [output.into(), output.join("wcflow")].map(|p| p.with_added_extension(ENDING));
    own.into_iter().chain(others).find(|folder| folder.is_dir()).with_context(|| {
        format!("{output:?} has no shards: run the job with --shard I/N, and name its first output")
    })
}

/// What the shards so far have seen, which every other must have seen alike.
#[derive(Default)]
struct Seen<'a> {
    stamps: BTreeMap<&'a Name, &'a Stamp>,
    inputs: HashMap<&'a Path, &'a Input>,
    outputs: Vec<&'a Path>,
}

impl<'a> Seen<'a> {
    /// Adds a shard, and gives the first thing that it has seen otherwise.
    fn difference(&mut self, manifest: &'a Manifest) -> Option<String> {
        for Dependency { name, stamp } in &manifest.dependencies {
            let earlier = *self.stamps.entry(name).or_insert(stamp);
            match (earlier, stamp) {
                _ if earlier == stamp => {}
                (Stamp::Missing, _) => return Some(format!("{name}, which another shard lacked")),
                (_, Stamp::Missing) => return Some(format!("no {name}")),
                _ => return Some(format!("another version of {name}")),
            }
        }
        for input in &manifest.inputs {
            if *self.inputs.entry(&input.path).or_insert(input) != input {
                return Some(format!("another version of {:?}", input.path));
            }
        }
        let mut outputs: Vec<_> = manifest.parts.iter().map(|part| part.whole.as_path()).collect();
        outputs.sort();
        if self.outputs.is_empty() {
            self.outputs = outputs;
        } else if !outputs.is_empty() && outputs != self.outputs {
            return Some("other outputs".into());
        }
        None
    }
}

impl Shards {
    /// Finds the shards of an output, and refuses a missing or foreign one. With `count`, those
    /// of a run in another number of shards are passed over.
    pub fn open(output: &Path, count: Option<u32>) -> Result<Self> {
        let folder = find_folder(output)?;
        let mut manifests = Vec::new();
        for entry in fs::read_dir(&folder).with_context(|| format!("cannot read {folder:?}"))? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "json") {
                manifests.push((Manifest::read(&path)?, path));
            }
        }
        manifests.retain(|(own, _)| count.is_none_or(|count| own.shard.count == count));
        manifests.sort_by_key(|(own, _)| (own.shard.index, own.shard.count));
        let manifests = manifests.into_iter().map(|(manifest, path)| (path, manifest)).collect();
        let shards = Self { folder, manifests };
        shards.check().map(|()| shards)
    }

    fn check(&self) -> Result<()> {
        let Self { folder, manifests } = self;
        let (first_path, first) =
            manifests.first().with_context(|| format!("{folder:?} holds no finished shard"))?;
        let total = |manifest: &Manifest| manifest.report.share.as_ref().map(|share| share.total);
        let mut seen = Seen::default();
        let mut found = vec![false; first.shard.count as usize];
        for (path, own) in manifests {
            let difference = match seen.difference(own) {
                _ if own.shard.count != first.shard.count => {
                    "another number of shards; choose one with --shards".into()
                }
                _ if own.job != first.job => "another graph, arguments, device or release".into(),
                Some(difference) => difference,
                None if total(own) != total(first) => "other inputs".to_string(),
                None if std::mem::replace(&mut found[own.shard.index as usize], true) => {
                    bail!("{path:?} repeats shard {}", own.shard)
                }
                None => continue,
            };
            bail!("{path:?} is not of the same job as {first_path:?}: it had {difference}");
        }
        let missing: Vec<_> = (0..found.len()).filter(|&index| !found[index]).collect();
        let count = found.len();
        ensure!(missing.is_empty(), "{folder:?} lacks shard {} of {count}", listed(missing));
        Ok(())
    }

    /// Keeps `outputs` from replacing what the job read, and anything in the shards' folder.
    pub(crate) fn protect(&self, outputs: &Outputs) -> Result<()> {
        let folder = &self.folder;
        self.manifests.iter().for_each(|(_, manifest)| manifest.protect_inputs(folder, outputs));
        for entry in fs::read_dir(folder).with_context(|| format!("cannot read {folder:?}"))? {
            outputs.protect(&entry?.path());
        }
        Ok(())
    }

    /// Writes the job's outputs.
    pub(crate) fn join(&self, cx: &Context) -> Result<()> {
        let mut outputs = BTreeMap::new();
        for part in self.manifests.iter().flat_map(|(_, manifest)| &manifest.parts) {
            outputs.entry(&part.whole).or_insert_with(Vec::new).push(part);
        }
        for (whole, parts) in outputs {
            let paths = cx.collect(&parts, |part| part.verify(&self.folder));
            let whole = self.folder.join(whole);
            let paths = Result::<Vec<_>>::from_iter(paths)?;
            wcflow_io::join(&whole, &paths, &parts[0].axes, cx)
                .with_context(|| format!("joining {:?}", whole.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    /// The timers of all shards, as if they had run side by side.
    pub fn report(&self) -> Report {
        wcflow_report::merged(self.manifests.iter().map(|(_, manifest)| &manifest.report))
    }

    /// Removes the manifests, the parts, what killed shards have left, and then an empty folder.
    pub fn remove(self) -> Result<()> {
        let parts = self.manifests.iter().flat_map(|(_, manifest)| &manifest.parts);
        let parts = parts.filter_map(|part| Some(self.folder.join(part.file.file_name()?)));
        let left = fs::read_dir(&self.folder)?.flatten();
        let left =
            left.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".wcflow-"));
        let manifests = self.manifests.iter().map(|(path, _)| path.clone());
        for path in manifests.chain(parts).chain(left.map(|entry| entry.path())) {
            fs::remove_file(&path).with_context(|| format!("cannot remove {path:?}"))?;
        }
        fs::remove_dir(&self.folder).ok();
        Ok(())
    }
}
