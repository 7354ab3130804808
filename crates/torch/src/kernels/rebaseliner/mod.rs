//! Rebaseliner.

mod chain;
mod fused;

pub(super) use fused::FAMILY;
use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_tpc::rebaseliner;

use super::as_float;
use crate::fused::or_chain;
use crate::map_device;

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Rebaseliner(rebaseliner::Rebaseliner);

impl Map for Rebaseliner {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let keys = &self.0;
        let axis = keys.axis(&input)? as i64;
        let dtype = input.dtype();
        keys.relabel.apply(map_device(input, dtype, |x| {
            if x.numel() == 0 {
                return Ok(x);
            }
            let x = as_float(&x.f_transpose(axis, -1)?)?;
            let is_double = x.kind() == Kind::Double;
            let y = or_chain(
                Some(if is_double { "rebaseliner-f64" } else { "rebaseliner-f32" }),
                cx,
                |program| fused::rebaseline(program, keys, &x, cx),
                || chain::rebaseline(keys, &x),
            )?;
            Ok(y.f_transpose(axis, -1)?)
        })?)
    }
}
