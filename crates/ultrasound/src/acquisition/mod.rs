//! Recordings of channel data, in the files that ultrasound labs have.
//!
//! A reader for each format gives an [`Acquisition`], which describes the probe and the transmits,
//! and the samples, which stay in the file until their frames are wanted.

mod arrival;
mod delays;
mod description;
mod grid;
mod members;
mod must;
mod picmus;
mod recording;
mod ring;
mod samples;
mod source;
mod structs;
mod summary;
mod uff;
mod vector;
mod verasonics;
mod zea;

pub(crate) use delays::AcquisitionDelays;
pub use description::{Acquisition, Focus, Transmit, Wave};
pub use recording::{Choice, Format, Recording};
pub(crate) use source::AcquisitionSource;
pub use summary::summary;
