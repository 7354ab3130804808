//! The metadata that travels with channel data and images.

use wcflow_core::prelude::*;

/// The sampling rate and the carrier, in Hz.
pub const FS: &str = "fs";
pub const FC: &str = "fc";
/// The time of sample 0 on the mixer's clock, in seconds.
pub const T0: &str = "t0";
/// As Demodulate's keys.
pub const BANDWIDTH: &str = "bandwidth";
pub const DECIMATE: &str = "decimate";
pub const SOUND_SPEED: &str = "sound_speed";
pub const FRAME_RATE: &str = "frame_rate";
/// The frames in each block of the stream but its last.
pub const BLOCK_FRAMES: &str = "block_frames";
/// An ensemble's number from 0, and how many the whole job has.
pub const ENSEMBLE: &str = "ensemble";
pub const ENSEMBLES: &str = "ensembles";
/// The name of a grid's axis.
pub const NAME: &str = "name";

pub fn number(tensor: &Tensor, tag: &str) -> Option<f64> {
    tensor.metadata.get(tag)?.as_f64()
}

pub fn count(tensor: &Tensor, tag: &str) -> Option<usize> {
    Some(tensor.metadata.get(tag)?.as_u64()? as usize)
}

/// The value of a key, or else the input's of the same name.
pub fn key_or_tag(key: Option<f64>, tensor: &Tensor, tag: &str) -> Result<f64> {
    let value = key.or_else(|| number(tensor, tag));
    let value = value
        .with_context(|| format!("key {tag:?} is required, since the input's metadata lack it"))?;
    crate::checks::require_positive(tag, value).map(|()| value)
}
