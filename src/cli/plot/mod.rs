//! `wcflow plot`.

mod array;
mod block;
mod choice;
mod depos;
mod display;
mod insar;
mod selection;
mod slice;
mod ultrasound;
mod unit;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use clap::Args;
use wcflow_core::{Context, Outputs};

use self::block::{Block, BlockName};
use self::selection::Numbers;
use self::ultrasound::Section;
use super::data_file::DataFile;
use super::{emit, processors};

/// The flags that choose part of a frame or an array.
const CHOICES: [&str; 8] =
    ["array", "event", "tag", "channel", "channels", "ticks", "slice", "views"];

/// Draw a frame as an event display, one channel's waveform, depos, or one or two axes of any array
///
/// A frame is drawn with its views, masks and units. Raw data has each channel's median taken off.
/// An ultrasound image is drawn to scale, in decibels. Other complex values are drawn as magnitudes.
#[derive(Args)]
#[command(after_help = "Examples:
  wcflow plot spng.npz -o event.png
  wcflow plot adc.npz --channel 1700 --ticks 2000:2400 -o waveform.png
  wcflow plot flow.npz --over bmode.npz -o flow.png
  wcflow plot timeseries.h5 --array timeseries --slice=-1,:,100:400 -o last.png")]
pub(super) struct Plot {
    /// The file
    file: PathBuf,
    /// The PNG to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The array [default: `image`, or else the first of the largest]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["event", "tag"])]
    array: Option<String>,
    /// The ident of the event of frames or depos
    #[arg(long, value_name = "IDENT", allow_hyphen_values = true)]
    event: Option<i64>,
    /// The frame's tag; `*` is the untagged, and `gauss` also finds `gauss0`
    #[arg(long, value_name = "TAG")]
    tag: Option<String>,
    /// The number of the channel whose waveform to draw; START:END is as for --channels
    #[arg(long, value_name = "N", allow_hyphen_values = true, conflicts_with = "channels")]
    channel: Option<Numbers>,
    /// The numbers of the channels to draw, from START to just before END
    #[arg(long, value_name = "START:END", allow_hyphen_values = true)]
    channels: Option<Numbers>,
    /// The ticks to draw, from START to just before END
    #[arg(long, value_name = "START:END", allow_hyphen_values = true)]
    ticks: Option<Numbers>,
    /// As in NumPy, an index or START:END for each axis, leaving one or two [default: the last of
    /// each leading axis]
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["channel", "channels", "ticks"])]
    slice: Vec<String>,
    /// The values at the ends of the colour bar, or of a line's vertical axis
    #[arg(long, value_name = "LOW,HIGH", value_delimiter = ',', allow_hyphen_values = true)]
    range: Vec<f64>,
    /// What the values are: `adc`, `electrons`, or any text [default: a frame's is guessed]
    #[arg(long, value_name = "UNIT")]
    unit: Option<String>,
    /// The numbers of U, V and W channels in one anode [default: a built-in detector's]
    #[arg(long, value_name = "U,V,W", value_delimiter = ',')]
    views: Vec<usize>,
    /// Draw this pixel of a time series, with its fit if velocity.h5 lies beside the file
    #[arg(long, value_name = "ROW,COLUMN", value_delimiter = ',', conflicts_with_all = CHOICES)]
    pixel: Vec<usize>,
    /// Draw the pairs of a stack of interferograms, or of a summary.h5
    #[arg(long, conflicts_with_all = CHOICES, conflicts_with = "pixel")]
    network: bool,
    /// Draw a Doppler image over the B-mode image of this file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pixel", "network"])]
    over: Option<PathBuf>,
    /// Draw Doppler only where its power is within so many dB of the peak [default: 15]
    #[arg(long, value_name = "DB", conflicts_with_all = ["pixel", "network"])]
    floor: Option<f64>,
}

impl Plot {
    fn channels(&self) -> Option<Numbers> {
        self.channel.or(self.channels)
    }

    fn range(&self) -> Result<Option<[f64; 2]>> {
        match *self.range {
            [] => Ok(None),
            [low, high] if low < high && (high - low).is_finite() => Ok(Some([low, high])),
            _ => bail!(
                "--range is {:?}; expected LOW,HIGH: two finite numbers that rise",
                self.range
            ),
        }
    }

    /// A flag that was given and that only a frame can obey.
    fn frame_flag(&self) -> Option<&'static str> {
        self.event.map(|_| "--event").or(self.frame_flag_but_event())
    }

    fn frame_flag_but_event(&self) -> Option<&'static str> {
        let flags = [
            self.tag.as_ref().map(|_| "--tag"),
            self.channel.map(|_| "--channel"),
            self.channels.map(|_| "--channels"),
            self.ticks.map(|_| "--ticks"),
            self.views.first().map(|_| "--views"),
        ];
        flags.into_iter().flatten().next()
    }

    fn title(&self, subject: &str) -> String {
        format!("{}: {subject}", self.file.file_name().unwrap_or_default().display())
    }

    fn draw(&self, cx: &Context) -> Result<Vec<u8>> {
        let file = DataFile::open(&self.file, cx)?;
        if let Some(flag) = self.over.as_ref().map(|_| "--over").or(self.floor.map(|_| "--floor")) {
            if self.frame_flag().is_none()
                && let Some(section) =
                    Section::find(&self.slice, choice::choose(self, &file, cx)?, &file, cx)?
            {
                return section.draw(self, cx);
            }
            bail!(
                "{flag} needs a plane of an output of beamform.jsonnet, and {:?} has none",
                self.file
            );
        }
        if self.network {
            return insar::draw_network(self, cx);
        }
        if !self.pixel.is_empty() {
            return insar::draw_pixel(self, cx);
        }
        if self.array.is_none() && self.slice.is_empty() && !depos::idents(&file).is_empty() {
            if let Some(flag) = self.frame_flag_but_event() {
                bail!("{flag} needs a frame, and {:?} is a depo file", self.file);
            }
            return depos::draw(self, &file, cx);
        }
        let entry = choice::choose(self, &file, cx)?;
        if let Some(name) = BlockName::of(entry, &file) {
            return display::draw(self, &Block::read(name, &file, cx)?);
        }
        if let Some(flag) = self.frame_flag() {
            bail!("{flag} needs a frame, and {:?} of {:?} is not one", entry.name, self.file);
        }
        match Section::find(&self.slice, entry, &file, cx)? {
            Some(section) => section.draw(self, cx),
            None => array::draw(self, entry, &file, cx),
        }
    }

    pub fn run(self) -> Result<()> {
        let is_png =
            self.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("png"));
        ensure!(is_png, "{:?} does not end in .png", self.output);
        let outputs = Arc::new(Outputs::default());
        let png = Context::writing(processors(), Arc::clone(&outputs), |cx| self.draw(cx))?;
        emit(Some(&self.output), &outputs, &png)
    }
}
