//! Writes frame files.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wcflow_core::prelude::*;
use wcflow_io::{ArchiveWriter, Container};

use super::{Block, Frame, Trace, by_channel, paint, span};

/// Half-open ranges of channels and ticks. With no key at all it is off.
#[derive(Default, Deserialize, JsonSchema)]
struct Dense {
    /// The first channel.
    chbeg: Option<i32>,
    /// One past the last channel.
    chend: Option<i32>,
    /// The first tick.
    tbbeg: Option<i32>,
    /// One past the last tick.
    tbend: Option<i32>,
}

/// The most rows that `dense` may ask for.
const MAX_CHANNELS: i64 = 1 << 24;

impl Dense {
    fn ranges(&self) -> Result<Option<[i32; 4]>> {
        match [self.chbeg, self.chend, self.tbbeg, self.tbend] {
            [None, None, None, None] => Ok(None),
            [Some(chbeg), Some(chend), Some(tbbeg), Some(tbend)] => {
                let rows = chend as i64 - chbeg as i64;
                ensure!(rows >= 0, "chbeg, {chbeg}, is past chend, {chend}");
                ensure!(rows <= MAX_CHANNELS, "{rows} channels are more than {MAX_CHANNELS}");
                ensure!(tbbeg <= tbend, "tbbeg, {tbbeg}, is past tbend, {tbend}");
                Ok(Some([chbeg, chend, tbbeg, tbend]))
            }
            _ => bail!("it needs all of chbeg, chend, tbbeg and tbend"),
        }
    }
}

/// How traces become the samples of a file.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Levels {
    /// What every sample starts at, before traces are added.
    #[serde(default)]
    baseline: f32,
    /// What the sum is then multiplied by.
    #[serde(default = "one::<f32>")]
    scale: f32,
    /// What is added last.
    #[serde(default)]
    offset: f32,
    /// Whether to write int16, truncating toward zero, not float32.
    #[serde(default)]
    digitize: bool,
}

/// The block whose rows and ticks these are, if there is one.
fn whole_block<'a>(rows: &[Vec<Trace<'a>>], ticks: &std::ops::Range<i64>) -> Option<&'a Block> {
    let block = rows.first()?.first()?.block;
    let is_own = |(row, traces): (usize, &Vec<Trace>)| matches!(traces[..], [own] if std::ptr::eq(own.block, block) && own.row == row);
    let is_whole = block.ticks() == *ticks && block.channels.len() == rows.len();
    (is_whole && rows.iter().enumerate().all(is_own)).then_some(block)
}

impl Levels {
    pub fn image(
        &self,
        rows: &[Vec<Trace>],
        ticks: std::ops::Range<i64>,
        ident: i32,
        cx: &Context,
    ) -> Result<Array> {
        let &Self { scale, offset, digitize, .. } = self;
        let clipped = AtomicUsize::new(0);
        let finish = |row: &mut [f32]| {
            if (scale, offset) != (1.0, 0.0) {
                row.iter_mut().for_each(|x| *x = *x * scale + offset);
            }
            if digitize {
                clipped.fetch_add(
                    row.iter().filter(|&&x| !(-32769.0 < x && x < 32768.0)).count(),
                    Relaxed,
                );
            }
        };
        let is_plain = (self.baseline, scale, offset, digitize) == (0.0, 1.0, 0.0, false);
        if let Some(block) = whole_block(rows, &ticks).filter(|_| is_plain) {
            return Ok(block.samples.clone());
        }
        let image = paint(rows, ticks, self.baseline, finish, cx)?;
        if let count @ 1.. = clipped.into_inner() {
            cx.warn(format_args!(
                "event {ident}: {count} samples do not fit int16 and are saturated"
            ));
        }
        if self.digitize { image.cast(DType::I16, cx) } else { Ok(image) }
    }
}

/// Writes each frame as one block per tag, and its masks.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FrameSink {
    /// The file: `.npz`, `.zip`, or `.tar`, plain or compressed.
    outname: PathBuf,
    /// The blocks to write. `*`, the default, is the sum of all traces; `""` is the untagged.
    #[serde(default)]
    tags: Vec<String>,
    /// Whether to write a block for every tag, with a row for each trace, in place of `tags`.
    #[serde(default)]
    all_tags: bool,
    #[serde(flatten)]
    levels: Levels,
    /// Whether to write the masks.
    #[serde(default = "yes")]
    masks: bool,
    /// The channels and ticks to write, whatever the traces cover.
    #[serde(default)]
    dense: Dense,
    /// From 0, none, to 9.
    #[serde(default = "one::<u32>")]
    compression: u32,
    #[serde(skip)]
    writer: Option<ArchiveWriter>,
    #[serde(skip)]
    idents: HashSet<i32>,
}

fn one<T: From<u8>>() -> T {
    1.into()
}

fn yes() -> bool {
    true
}

impl FrameSink {
    /// The tags that it writes one block for.
    fn chosen_tags(&self) -> Vec<&str> {
        let is_default = self.tags.is_empty() && !self.all_tags;
        if is_default { vec!["*"] } else { self.tags.iter().map(String::as_str).collect() }
    }

    /// A tag's traces as one block, whose samples are in the file's type.
    fn block(&self, frame: &Frame, tag: &str, cx: &Context) -> Result<Option<Block>> {
        let traces = if tag == "*" { frame.all_traces() } else { frame.select(tag) };
        let Some(mut ticks) = span(&traces) else {
            cx.warn(format_args!("event {} has no trace for the tag {tag:?}", frame.ident));
            return Ok(None);
        };
        let mut by_channel = by_channel(&traces);
        if let Some([chbeg, chend, tbbeg, tbend]) = self.dense.ranges()? {
            by_channel =
                (chbeg..chend).map(|c| (c, by_channel.remove(&c).unwrap_or_default())).collect();
            ticks = tbbeg.into()..tbend.into();
        }
        let (channels, rows): (Vec<_>, Vec<_>) = by_channel.into_iter().unzip();
        let has_summary = traces.iter().any(|own| own.block.tag == tag && own.summary().is_some());
        let last = |traces: &Vec<Trace>| traces.last().and_then(|t| t.summary()).unwrap_or(0.0);
        Ok(Some(Block {
            tag: tag.into(),
            channels,
            tbin: ticks.start as i32,
            summary: has_summary.then(|| rows.iter().map(last).collect()),
            samples: self.levels.image(&rows, ticks, frame.ident, cx)?,
        }))
    }
}

/// Gives each frame as it would be read from the file of a FrameSink with these keys.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct AsWritten(FrameSink);

impl Map for AsWritten {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        let sink = &self.0;
        let mut blocks = Vec::new();
        for tag in sink.chosen_tags() {
            let Some(mut block) = sink.block(&frame, tag, cx)? else { continue };
            block.samples = block.samples.cast(DType::F32, cx)?;
            block.tag = if tag == "*" { "" } else { tag }.into();
            blocks.push(block);
        }
        frame.masks.retain(|_, _| sink.masks);
        Ok(if sink.all_tags { frame } else { Frame { blocks, ..frame } })
    }
}

impl Sink for FrameSink {
    type In = Frame;

    fn check(&self) -> Result<()> {
        Container::of(&self.outname).context("key \"outname\"")?;
        for (index, tag) in self.tags.iter().enumerate() {
            ensure!(
                !tag.contains(['/', '\\']),
                "key \"tags\" has {tag:?}; a tag cannot hold a slash"
            );
            ensure!(!self.tags[..index].contains(tag), "key \"tags\" has {tag:?} twice");
        }
        let dense = self.dense.ranges().context("key \"dense\"")?;
        ensure!(
            !self.all_tags || (self.tags.is_empty() && dense.is_none()),
            "key \"all_tags\" is true, so \"tags\" and \"dense\" cannot be given"
        );
        Ok(())
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer = Some(ArchiveWriter::create(&self.outname, self.compression, cx)?);
        Ok(())
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.outname.clone())
    }

    fn take(&mut self, frame: Frame, cx: &Context) -> Result<()> {
        let ident = frame.ident;
        if !self.idents.insert(ident) {
            cx.warn(format_args!("event {ident} comes again; NumPy will see only the last"));
        }
        let mut members = Vec::new();
        if self.all_tags {
            members =
                frame.block_members(|rows, ticks| self.levels.image(rows, ticks, ident, cx))?;
        }
        for tag in self.chosen_tags() {
            if let Some(block) = self.block(&frame, tag, cx)? {
                members.extend(frame.members_of(block)?);
            }
        }
        if self.masks {
            members.extend(frame.mask_members()?);
        }
        drop(frame);
        let writer = self.writer.as_mut().context("not open")?;
        members.into_iter().try_for_each(|(name, array)| writer.add_array(&name, &array, cx))
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.writer.take().context("not open")?.finish()
    }
}
