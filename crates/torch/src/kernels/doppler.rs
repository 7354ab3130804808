//! Ensembles and ColourDoppler.

use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Ports};
use wcflow_ultrasound::colour;
use wcflow_ultrasound::ensembles::{self, Part};

use crate::convert::{bits, unwrap_as, wrap_bits};
use crate::wrap;

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Ensembles(ensembles::Ensembles);

impl Node for Ensembles {
    fn ports(&self) -> Ports {
        self.0.ports()
    }

    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let join = |parts: &[Part]| {
            let cut = |Part { block, frames }: &Part| {
                Ok(bits(block.on_device()?)?.f_narrow(
                    0,
                    frames.start as i64,
                    frames.len() as i64,
                )?)
            };
            let joined =
                tch::Tensor::f_cat(&parts.iter().map(cut).collect::<Result<Vec<_>>>()?, 0)?;
            Ok(wrap_bits(joined, parts[0].block.dtype(), cx.device())?.into())
        };
        self.0.regroup(inputs, out, cx, join)
    }

    fn finish(&mut self, out: &mut Outbox, cx: &Context) -> Result<()> {
        self.0.finish(out, cx)
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct ColourDoppler(colour::ColourDoppler);

impl Map for ColourDoppler {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let scale = self.0.scale(&input)?;
        let pairs = input.shape()[0] as i64 - 1;
        let iq = unwrap_as(&input, DType::C32)?.f_to_kind(Kind::ComplexDouble)?;
        let turns = iq.f_narrow(0, 0, pairs)?.f_conj()?.f_mul(&iq.f_narrow(0, 1, pairs)?)?;
        let velocity = turns.f_sum_dim_intlist(0, false, None)?.f_angle()?.f_mul_scalar(scale)?;
        Ok(input.replace(wrap(velocity, DType::F32, cx.device())?))
    }
}
