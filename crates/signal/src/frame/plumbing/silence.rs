//! A source of frames without samples.

use wcflow_core::Extent;
use wcflow_core::prelude::*;

use crate::frame::{Block, Frame};

/// Gives frames whose traces have no samples, 5 ms apart, for a Reframer to fill.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct SilentNoise {
    /// The number of frames; 0 is no end.
    noutputs: u32,
    /// The number of traces, whose channels count from 0.
    nchannels: u16,
    /// Their tag.
    traces_tag: String,
    #[serde(skip)]
    given: u32,
}

impl Source for SilentNoise {
    type Out = Frame;

    fn extent(&self) -> Option<Extent> {
        Some(Extent { unit: "events", count: Some(self.noutputs as usize).filter(|&n| n > 0) })
    }

    fn next(&mut self, _: &Context) -> Result<Option<Frame>> {
        if self.noutputs > 0 && self.given == self.noutputs {
            return Ok(None);
        }
        let ident = i32::try_from(self.given).context("there are no more event numbers")?;
        self.given += 1;
        let block = Block {
            tag: self.traces_tag.clone(),
            channels: (0..self.nchannels.into()).collect(),
            tbin: 0,
            samples: Array::zeros(DType::F32, &[self.nchannels.into(), 0])?,
            summary: None,
        };
        let time = f64::from(ident) * 5e6;
        Ok(Some(Frame { ident, time, tick: 500.0, blocks: vec![block], ..Frame::default() }))
    }
}
