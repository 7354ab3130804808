//! Groups frames into ensembles, which are filtered and reduced together.

use std::num::NonZeroUsize;
use std::ops::Range;

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Port, Ports};

use crate::envelope::Envelope;
use crate::tags;

/// Cuts the frames along the first axis, whole or in blocks, into tensors of `length` frames.
///
/// Each has the metadata `ensemble`, its number, and `ensembles`, their count.
#[derive(Deserialize, JsonSchema)]
pub struct Ensembles {
    /// The frames of each; by default all. Any left over are dropped, with a warning.
    length: Option<NonZeroUsize>,
    /// The parts of the next ensemble.
    #[serde(skip)]
    parts: Vec<Part>,
}

/// Some frames of a block.
#[doc(hidden)]
pub struct Part {
    pub block: Tensor,
    pub frames: Range<usize>,
}

impl Ensembles {
    /// Takes a block, and sends the ensembles that it completes, which `join` makes of their parts.
    #[doc(hidden)]
    pub fn regroup(
        &mut self,
        mut inputs: Vec<Item>,
        out: &mut Outbox,
        cx: &Context,
        join: impl Fn(&[Part]) -> Result<Tensor>,
    ) -> Result<()> {
        let block: Tensor = inputs.pop().context("the call has no input")?.take()?;
        let frames = Envelope::frames(block.shape())?;
        let place = block.place.filter(|place| place.axis == 0);
        let (start, total) = place.map_or((0, frames), |place| (place.start, place.total));
        let length = self.length.map_or(total.max(1), NonZeroUsize::get);
        ensure!(length <= total, "key \"length\" is {length}, but there are {total} frames");
        let count = total / length;
        if start == 0 && total % length > 0 {
            cx.warn(format_args!(
                "the last {} of {total} frames do not fill an ensemble",
                total % length
            ));
        }
        let end = (start + frames).min(count * length);
        let mut at = start;
        while at < end {
            let stop = end.min((at / length + 1) * length);
            self.parts.push(Part { block: block.clone(), frames: at - start..stop - start });
            if stop % length == 0 {
                let mut ensemble =
                    join(&std::mem::take(&mut self.parts))?.with_metadata(block.metadata.clone());
                ensure!(
                    ensemble.shape()[0] == length,
                    "a shard starts within an ensemble of {length} frames"
                );
                ensemble.metadata.insert(tags::ENSEMBLE.into(), (at / length).into());
                ensemble.metadata.insert(tags::ENSEMBLES.into(), count.into());
                out.send(0, ensemble);
            }
            at = stop;
        }
        Ok(())
    }
}

impl Node for Ensembles {
    fn ports(&self) -> Ports {
        Ports { inputs: vec![Port::of::<Tensor>()], outputs: vec![Port::of::<Tensor>()] }
    }

    fn separability(&self, cut: &Cut) -> Separability {
        if cut.axis == 0 { Separability::HandlesBlocks } else { Separability::NeedsWhole }
    }

    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let join = |parts: &[Part]| {
            let cut = |part: &Part| part.block.host()?.clone().slice(0, part.frames.clone(), cx);
            let arrays = parts.iter().map(cut).collect::<Result<Vec<_>>>()?;
            Ok(Array::concatenate(&arrays, 0, cx)?.into())
        };
        self.regroup(inputs, out, cx, join)
    }

    fn finish(&mut self, _: &mut Outbox, _: &Context) -> Result<()> {
        ensure!(self.parts.is_empty(), "the stream ends within an ensemble");
        Ok(())
    }
}
