//! The source of a recording's frames.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Data, Extent, Item, Node, Outbox, Place, Port, Ports, Shard, ShardRange};
use wcflow_io::NotFinite;

use super::description::{Acquisition, Wave};
use super::recording::{Choice, Recording};
use crate::checks::require_positive;
use crate::demodulate::{Band, Decimation};
use crate::tags;

/// The frames of a block, which share each delay in DAS, and the bytes that they should fit.
const BLOCK_FRAMES: usize = 32;
const BLOCK_BYTES: usize = 48 << 20;
/// Fewer frames leave SIMD lanes idle, so these are taken up to a larger size.
const FEW_FRAMES: usize = 8;
const MAX_BLOCK_BYTES: usize = 256 << 20;

/// A recording's description, with nothing missing, and the samples as DAS will get them.
#[derive(Clone)]
pub struct Setup {
    pub acquisition: Arc<Acquisition>,
    pub sound_speed: f64,
    pub fc: f64,
    /// The rate and the number of samples, after any decimation.
    pub fs: f64,
    pub samples: usize,
}

impl Data for Setup {
    const KIND: &str = "acquisition";

    fn bytes(&self) -> usize {
        0
    }
}

/// Reads a UFF, PICMUS, zea, MUST or Verasonics file. Units are SI.
///
/// The first output gives `(frames, transmits, channels, samples)` in blocks of frames, with the
/// metadata that Demodulate, DAS and ColourDoppler read. The second gives the acquisition, once.
#[derive(Deserialize, JsonSchema)]
pub struct AcquisitionSource {
    /// The file, which is known by its content.
    filename: PathBuf,
    #[serde(flatten)]
    choice: Choice,
    /// The frames that stay together in a shard; by default all. Any left over are dropped.
    ensemble: Option<NonZeroUsize>,
    /// The carrier frequency, in place of the file's.
    fc: Option<f64>,
    /// The speed of sound, in place of the file's.
    sound_speed: Option<f64>,
    /// What is added to each travel time, in place of the file's.
    delay: Option<f64>,
    /// The band that is kept, in per cent of `fc`, in place of the file's.
    bandwidth: Option<f64>,
    /// Frames a second, in place of the file's.
    frame_rate: Option<f64>,
    /// What Demodulate will keep of real samples: one in so many, or `auto`.
    #[serde(default)]
    decimate: Decimation,
    /// Whether velocities are wanted, which need a frame rate and ensembles of two frames or more.
    #[serde(default)]
    velocities: bool,
    /// The probe and the transmits, for a file that holds only the array `data`.
    #[schemars(with = "Option<serde_json::Value>")]
    description: Option<Acquisition>,
    #[serde(skip)]
    reading: Option<Reading>,
}

struct Reading {
    recording: Recording,
    /// Until it has been sent.
    setup: Option<Setup>,
    metadata: Metadata,
    ensemble: usize,
    block: usize,
    /// The frames of the whole job, and those still to give, counted from the first chosen one.
    total: usize,
    left: Range<usize>,
}

fn block_frames(recording: &Recording) -> usize {
    let frame_bytes = recording
        .frame_shape()
        .iter()
        .fold(recording.dtype().size(), |n, &len| n.saturating_mul(len));
    match (BLOCK_BYTES / frame_bytes).min(BLOCK_FRAMES) {
        fitting @ 16.. => fitting / 16 * 16,
        _ => (MAX_BLOCK_BYTES / frame_bytes).clamp(1, FEW_FRAMES),
    }
}

impl AcquisitionSource {
    /// The file's description with the keys in place of its values.
    fn acquisition(&self, recording: &Recording) -> Result<Acquisition> {
        let path = &self.filename;
        let mut own = recording.acquisition.clone();
        own.fc = self.fc.or(own.fc);
        ensure!(
            own.fc.is_some() || recording.carriers.is_empty(),
            "the transmits of {path:?} have the carriers {:?}; choose those of one with the argument transmits",
            recording.carriers
        );
        own.sound_speed = self.sound_speed.or(own.sound_speed);
        own.frame_rate = self.frame_rate.or(own.frame_rate);
        own.bandwidth = self.bandwidth.or(own.bandwidth);
        ensure!(!self.velocities || own.frame_rate.is_some(), recording.lacks("frame_rate"));
        for (index, transmit) in own.transmits.iter_mut().enumerate() {
            transmit.delay =
                Some(self.delay.or(transmit.delay).ok_or_else(|| recording.lacks("delay"))?);
            if let Wave::Fired { delays, .. } = &transmit.wave {
                let index = recording.transmit_index(index);
                ensure!(
                    delays.iter().any(Option::is_some),
                    "{path:?}: no element fires in transmit {index}"
                );
            }
        }
        Ok(own)
    }

    /// The length of an ensemble, and the frames that fill whole ones.
    fn ensembles(&self, frames: usize, cx: &Context) -> Result<[usize; 2]> {
        let ensemble = self.ensemble.map_or(frames, NonZeroUsize::get);
        ensure!(
            ensemble <= frames,
            "ensemble is {ensemble}, but {frames} frames of {:?} are chosen",
            self.filename
        );
        ensure!(
            !self.velocities || ensemble > 1,
            "an ensemble has 1 frame; colour Doppler needs 2 or more"
        );
        let spare = frames % ensemble;
        if spare > 0 {
            cx.warn(format_args!("the last {spare} of {frames} frames are dropped, since they do not fill an ensemble of {ensemble}"));
        }
        Ok([ensemble, frames - spare])
    }

    fn start(&self, cx: &Context) -> Result<Reading> {
        let recording = match self.description.clone() {
            Some(given) => Recording::described(&self.filename, given, &self.choice, cx)?,
            None => Recording::open(&self.filename, &self.choice, self.sound_speed, cx)?,
        };
        let acquisition = self.acquisition(&recording)?;
        let Acquisition { fs, bandwidth, frame_rate, mixing_time, .. } = acquisition;
        let fc = acquisition.fc.ok_or_else(|| recording.lacks("fc"))?;
        let sound_speed = acquisition.sound_speed.ok_or_else(|| recording.lacks("sound_speed"))?;
        for (name, value) in [("fs", fs), ("fc", fc), ("sound_speed", sound_speed)] {
            require_positive(name, value)?;
        }
        // A slip of units would give a plausible picture.
        if !(1e-3..=10.0).contains(&(fc / fs)) {
            cx.warn(format_args!("fc is {fc} and fs is {fs}; are both in Hz?"));
        }
        let step = match recording.dtype().is_complex() {
            true => 1,
            false => self.decimate.step(Band { fs, fc, bandwidth }.cutoff()?)?,
        };
        let [ensemble, total] = self.ensembles(recording.frames.len(), cx)?;
        let block = block_frames(&recording);
        let metadata = [
            (tags::FS, fs.into()),
            (tags::FC, fc.into()),
            (tags::T0, mixing_time.into()),
            (tags::BANDWIDTH, bandwidth.into()),
            (tags::DECIMATE, step.into()),
            (tags::SOUND_SPEED, sound_speed.into()),
            (tags::FRAME_RATE, frame_rate.into()),
            (tags::BLOCK_FRAMES, block.into()),
        ];
        let setup = Setup {
            acquisition: Arc::new(acquisition),
            sound_speed,
            fc,
            fs: fs / step as f64,
            samples: recording.frame_shape()[2].div_ceil(step),
        };
        Ok(Reading {
            recording,
            setup: Some(setup),
            metadata: metadata.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            ensemble,
            block,
            total,
            left: 0..total,
        })
    }
}

impl Node for AcquisitionSource {
    fn ports(&self) -> Ports {
        Ports { inputs: vec![], outputs: vec![Port::of::<Tensor>(), Port::of::<Setup>()] }
    }

    fn check(&self) -> Result<()> {
        let keys =
            [("fc", self.fc), ("sound_speed", self.sound_speed), ("frame_rate", self.frame_rate)];
        keys.into_iter().try_for_each(|(key, value)| require_positive(key, value.unwrap_or(1.0)))
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.reading = Some(self.start(cx)?);
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        let count = self.reading.as_ref().map(|own| own.left.len().div_ceil(own.block));
        Some(Extent { unit: "blocks", count })
    }

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let reading = self.reading.as_mut().context("not open")?;
        let share = shard.share(reading.total / reading.ensemble);
        reading.left = share.range.start * reading.ensemble..share.range.end * reading.ensemble;
        Ok(Some(share))
    }

    fn call(&mut self, _: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let reading = self.reading.as_mut().context("not open")?;
        if let Some(setup) = reading.setup.take() {
            out.send(1, setup);
        }
        let start = reading.left.start;
        let count = reading.block.min(reading.left.len());
        reading.left.start += count;
        if count > 0 {
            let first = reading.recording.frames.start + start;
            let array = reading.recording.read(first..first + count, cx)?;
            if let Some(NotFinite { index, value }) = NotFinite::find(&array, cx) {
                bail!(
                    "{:?}: sample {} of channel {} is {value} in frame {}, transmit {}; if that was \
                     lost, replace it by 0, or leave it out with the argument frames or transmits",
                    self.filename,
                    index[3],
                    index[2],
                    first + index[0],
                    reading.recording.transmit_index(index[1])
                );
            }
            let mut block = Tensor::from(array).with_metadata(reading.metadata.clone());
            block.place = Some(Place { axis: 0, start, total: reading.total });
            out.send(0, block);
        }
        if let Some(reading) = self.reading.take_if(|own| own.left.is_empty()) {
            reading.recording.finish()?;
            out.end();
        }
        Ok(())
    }
}
