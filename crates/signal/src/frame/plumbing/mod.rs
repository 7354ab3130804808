//! Wire-Cell's nodes that route, tag, join and cut frames.

mod fans;
mod magnify;
mod mergers;
mod reframer;
mod resampler;
mod selectors;
mod silence;
mod tag_rules;

use wcflow_core::prelude::*;

pub(crate) fn register(registry: &mut Registry) {
    registry.join::<fans::FrameFanin>("FrameFanin").counts_inputs_in("multiplicity");
    registry.split::<fans::FrameFanout>("FrameFanout");
    registry.split::<fans::FrameSplitter>("FrameSplitter");
    registry.map::<fans::Retagger>("Retagger");
    registry
        .map::<magnify::MagnifySink>("MagnifySink")
        .shardable(false)
        .stands_in("it writes a frame file, ending in .npz, in place of ROOT histograms");
    registry.join::<mergers::FrameMerger>("FrameMerger");
    registry.join::<mergers::FrameSummer>("FrameSummer");
    registry.map::<reframer::Reframer>("Reframer");
    registry.map::<resampler::FrameResampler>("FrameResampler");
    registry.map::<selectors::ChannelSelector>("ChannelSelector");
    registry.map::<selectors::PlaneSelector>("PlaneSelector");
    registry.source::<silence::SilentNoise>("SilentNoise");
    if registry.get("Resampler").is_some() {
        registry.share_name("Resampler", "period", "FrameResampler");
    }
}
