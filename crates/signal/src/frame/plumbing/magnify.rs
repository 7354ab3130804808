//! A stand-in for Wire-Cell's writer of ROOT histograms.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use wcflow_core::prelude::*;
use wcflow_io::ArchiveWriter;

use crate::frame::{Block, Frame, by_channel, span};

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Operator {
    Set,
    Sum,
}

/// The file that several sinks add to.
struct SharedFile {
    writer: Option<ArchiveWriter>,
    /// The sinks whose streams have not ended.
    users: usize,
    members: HashSet<String>,
}

/// Writes chosen tags of each frame to a frame file, and passes the frame on.
///
/// Sinks that name one file all add to it.
#[derive(Deserialize, JsonSchema)]
pub(super) struct MagnifySink {
    /// The file; its ending is replaced by `.npz`.
    output_filename: PathBuf,
    /// The tags to write. One without traces is skipped.
    #[serde(default)]
    frames: Vec<String>,
    /// If false, the untagged traces are written under each of those names.
    trace_has_tag: Option<bool>,
    /// Those of the tags whose summary is written.
    #[serde(default)]
    summaries: Vec<String>,
    /// By tag: `set`, the default, for a channel's last value, or `sum`.
    #[serde(default)]
    summary_operator: BTreeMap<String, Operator>,
    /// The masks to write, each as its label and its name in the file.
    #[serde(default)]
    cmmtree: Vec<[String; 2]>,
    /// Not used.
    #[serde(rename = "anode")]
    _anode: Option<String>,
    /// Not used: the file is replaced.
    #[serde(rename = "root_file_mode")]
    _root_file_mode: Option<String>,
    /// Not used.
    #[serde(rename = "runinfo")]
    _runinfo: Option<Value>,
    /// Must be 1.
    nrebin: Option<u32>,
    #[serde(skip)]
    file: Option<Arc<Mutex<SharedFile>>>,
}

impl MagnifySink {
    fn block(&self, frame: &Frame, tag: &str, cx: &Context) -> Result<Option<Block>> {
        let traces = frame.select(if self.trace_has_tag == Some(false) { "" } else { tag });
        let Some(ticks) = span(&traces) else {
            cx.warn(format_args!("event {} has no trace for the tag {tag:?}", frame.ident));
            return Ok(None);
        };
        let rows = by_channel(&traces);
        let is_summed = self.summary_operator.get(tag) == Some(&Operator::Sum);
        let summary = rows.values().map(|traces| {
            let mut values = traces.iter().filter_map(|trace| trace.summary());
            if is_summed { values.sum() } else { values.next_back().unwrap_or(0.0) }
        });
        let summary = self.summaries.iter().any(|own| own == tag).then(|| summary.collect());
        let block = Block::rectangle(&traces, rows.keys().copied().collect(), ticks, 0.0, cx)?;
        Ok(Some(Block { tag: tag.into(), summary, ..block }))
    }
}

impl Map for MagnifySink {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        let nrebin = self.nrebin.unwrap_or(1);
        ensure!(nrebin == 1, "key \"nrebin\" is {nrebin}; only 1 is implemented");
        let mut names = self.frames.iter().chain(self.cmmtree.iter().map(|[_, name]| name));
        if let Some(name) = names.find(|name| name.contains(['/', '\\'])) {
            bail!("the name {name:?} holds a slash, which a frame file cannot");
        }
        Ok(())
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let path = self.output_filename.with_extension("npz");
        let file = cx.shared(&format!("MagnifySink {}", path.display()), || {
            let writer = Some(ArchiveWriter::create(&path, 1, cx)?);
            Ok(Mutex::new(SharedFile { writer, users: 0, members: HashSet::new() }))
        })?;
        self.file.insert(file).lock().users += 1;
        Ok(())
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let mut members = Vec::new();
        for tag in &self.frames {
            if let Some(block) = self.block(&frame, tag, cx)? {
                members.extend(frame.members_of(block)?);
            }
        }
        let renamed =
            |[label, name]: &[String; 2]| Some((name.clone(), frame.masks.get(label)?.clone()));
        let masks = self.cmmtree.iter().filter_map(renamed).collect();
        members.extend(Frame { masks, ..frame.header() }.mask_members()?);

        let mut file = self.file.as_ref().context("not open")?.lock();
        for (name, array) in members {
            ensure!(
                file.members.insert(name.clone()),
                "{name:?} has been written to this file before"
            );
            file.writer.as_mut().context("not open")?.add_array(&name, &array, cx)?;
        }
        Ok(frame)
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        let mut file = self.file.as_ref().context("not open")?.lock();
        file.users -= 1;
        let is_last = file.users == 0;
        file.writer.take_if(|_| is_last).map_or(Ok(()), ArchiveWriter::finish)
    }
}
