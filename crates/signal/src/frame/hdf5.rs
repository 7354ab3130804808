//! Wire-Cell's HDF5 frames.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::Value;
use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Port, Ports};
use wcflow_io::hdf5::Writer;

use super::sink::Levels;
use super::{Frame, by_channel, span};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number, or a list of two")]
enum Chunk {
    Square(usize),
    Shape([usize; 2]),
}

/// Writes each frame to an HDF5 file, as the group `/<ident>` with `frame_<tag>`, `channels_<tag>`
/// and `tickinfo_<tag>`, and passes it on.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Hdf5FrameTap {
    /// The file.
    #[serde(default = "filename")]
    filename: PathBuf,
    /// The tags to write; `""`, the default, is the untagged traces.
    #[serde(default)]
    trace_tags: Vec<String>,
    #[serde(flatten)]
    levels: Levels,
    /// The first column's tick; by default the traces' first.
    tick0: Option<i32>,
    /// The number of columns; by default up to the traces' last.
    nticks: Option<u32>,
    /// The deflate level; 0 is off.
    #[serde(default = "gzip")]
    gzip: u8,
    /// Whether bytes are shuffled before deflating.
    #[serde(default = "shuffle")]
    shuffle: bool,
    /// A chunk's rows and columns, or one number for both; 0 is the whole axis.
    chunk: Option<Chunk>,
    /// Ignored, with a warning.
    anode: Option<Value>,
    /// Ignored, with a warning.
    high_throughput: Option<Value>,
    #[serde(skip)]
    writer: Option<Writer>,
    #[serde(skip)]
    written: HashSet<(i32, String)>,
}

fn filename() -> PathBuf {
    "wct-frame.hdf5".into()
}

fn gzip() -> u8 {
    2
}

fn shuffle() -> bool {
    true
}

impl Hdf5FrameTap {
    fn write(&mut self, frame: &Frame, tag: &str, cx: &Context) -> Result<()> {
        let ident = frame.ident;
        let traces = frame.select(tag);
        let Some(covered) = span(&traces) else {
            cx.warn(format_args!("event {ident} has no trace for the tag {tag:?}"));
            return Ok(());
        };
        ensure!(
            self.written.insert((ident, tag.into())),
            "event {ident} comes again with the tag {tag:?}"
        );
        let start = self.tick0.map_or(covered.start, i64::from);
        let end = self.nticks.map_or(covered.end.max(start), |count| start + i64::from(count));
        let (channels, rows): (Vec<_>, Vec<_>) = by_channel(&traces).into_iter().unzip();
        let image = self.levels.image(&rows, start..end, ident, cx)?;
        let wanted = match self.chunk {
            Some(Chunk::Square(len)) => [len; 2],
            Some(Chunk::Shape(shape)) => shape,
            None => [0; 2],
        };
        let fit = |(wanted, &len): (usize, &usize)| if wanted == 0 { len } else { wanted.min(len) };
        let chunk: Vec<_> = wanted.into_iter().zip(image.shape()).map(fit).collect();

        let writer = self.writer.as_ref().context("not open")?;
        let name = |kind| format!("{ident}/{kind}_{tag}");
        writer.group(&ident.to_string())?;
        writer.write_filtered(&name("frame"), &image, &chunk, self.shuffle, self.gzip)?;
        writer.write(&name("channels"), &Array::from_slice(&[channels.len()], &channels)?)?;
        writer.write(
            &name("tickinfo"),
            &Array::from_slice(&[3], &[frame.time, frame.tick, start as f64])?,
        )
    }
}

impl Node for Hdf5FrameTap {
    fn ports(&self) -> Ports {
        Ports { inputs: vec![Port::of::<Frame>()], outputs: vec![Port::of::<Frame>()] }
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.filename.as_os_str().is_empty(), "key \"filename\" is \"\"; expected a file");
        ensure!(self.gzip <= 9, "key \"gzip\" is {}; expected 0 to 9", self.gzip);
        Ok(())
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        for (key, _) in [("anode", &self.anode), ("high_throughput", &self.high_throughput)]
            .iter()
            .filter(|key| key.1.is_some())
        {
            cx.warn(format_args!("key {key:?} is ignored"));
        }
        if self.trace_tags.is_empty() {
            self.trace_tags.push(String::new());
        }
        self.writer = Some(Writer::create(&self.filename, cx)?);
        Ok(())
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.filename.clone())
    }

    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        for item in inputs {
            let frame: Frame = item.take()?;
            self.trace_tags.clone().iter().try_for_each(|tag| self.write(&frame, tag, cx))?;
            out.send(0, frame);
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Outbox, _: &Context) -> Result<()> {
        self.writer.take().context("not open")?.finish()
    }
}

/// Logs, at the level `debug`, the tag, the size and the range of each block of each frame.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct DumpFrames {}

impl Sink for DumpFrames {
    type In = Frame;

    fn take(&mut self, frame: Frame, cx: &Context) -> Result<()> {
        for block in frame.blocks.iter().filter(|_| tracing::enabled!(tracing::Level::DEBUG)) {
            let finite = block.samples.as_slice::<f32>()?.iter().copied().filter(|x| x.is_finite());
            let low = finite.clone().fold(f32::NAN, f32::min);
            let high = finite.clone().fold(f32::NAN, f32::max);
            tracing::debug!(
                "{}: event {}, frame tags {:?}, tag {:?}: shape {:?}, from {low} to {high}, {} not finite",
                cx.label(),
                frame.ident,
                frame.tags,
                block.tag,
                block.samples.shape(),
                block.samples.len() - finite.count()
            );
        }
        Ok(())
    }
}
