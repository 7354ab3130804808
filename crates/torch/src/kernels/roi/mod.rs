//! The nodes that find regions of interest, as running totals, scans and gathers over whole images.

mod baseline;
mod finder;
mod noise;
mod refiner;
mod regions;

pub(super) use baseline::RoiBaseline;
pub(super) use finder::RoiFinder;
pub(super) use noise::ChannelNoise;
pub(super) use refiner::RoiRefiner;
