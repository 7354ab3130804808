//! Makes recorded waveforms fit for deconvolution.
//!
//! Deconvolving an induction wire sums its samples, so a flaw that is small in ADC counts, such as
//! a step or a drift of the baseline, would become more charge than the event holds. The nodes
//! here mask what cannot be trusted, and bring the rest to a flat baseline and the detector's tick.

mod bad_channels;
mod flatten;
mod flaws;
mod listed_channels;
mod plane;
mod rc;
mod resample;
mod saturation;
mod statistics;

pub(crate) use flatten::FlattenBaseline;
use wcflow_core::prelude::*;

pub(crate) fn register(registry: &mut Registry) {
    registry.map::<listed_channels::MaskChannels>("MaskChannels");
    registry.map::<bad_channels::FindBadChannels>("FindBadChannels");
    registry.map::<flatten::FlattenBaseline>("FlattenBaseline");
    registry.map::<resample::ResampleFrame>("ResampleFrame");
    registry.map::<rc::RcFilter>("RcFilter");
}
