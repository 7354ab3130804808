//! The nodes that find regions of interest, as running totals, scans and gathers over whole images.

mod baseline;
mod finder;
mod fused_baseline;
mod fused_finder;
mod fused_refiner;
mod fused_search;
mod noise;
mod refiner;
mod regions;

pub(super) use baseline::RoiBaseline;
pub(super) use finder::RoiFinder;
pub(super) use fused_baseline::FAMILY as BASELINE;
pub(super) use fused_finder::FAMILY as FINDER;
pub(super) use fused_refiner::FAMILY as REFINER;
pub(super) use noise::ChannelNoise;
pub(super) use refiner::RoiRefiner;
