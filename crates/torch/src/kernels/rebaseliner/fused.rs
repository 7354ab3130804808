//! Launches `rebaseliner.cu`.

use serde_json::json;
use wcflow_tpc::rebaseliner;

use crate::fused::prelude::*;
use crate::kernels::lines::{line_bytes, marks_bytes};

/// A block for each of many shorter lines would be mostly idle.
const MIN_LEN: usize = 32;
const MAX_SHORT_LINES: usize = 256;

arguments! {
    struct Rebaseline<'a> {
        x: In<'a>,
        y: Out<'a>,
        len: i32,
        gap: i32,
        shrink_size: i32,
        min_roi_size: i32,
        remove_small: i32,
        remove_negative: i32,
    }
}

pub(crate) const FAMILY: Family =
    Family { source: "rebaseliner.cu", layouts: &[Rebaseline::LAYOUT], trial };

/// The lines are along the last axis.
pub(super) fn rebaseline(
    program: &Program,
    keys: &rebaseliner::Rebaseliner,
    x: &tch::Tensor,
    cx: &Context,
) -> Result<Option<tch::Tensor>> {
    let shape = shape_of(x);
    let len = shape[shape.len() - 1];
    let shared = line_bytes(len, x.kind().elt_size_in_bytes()) + 2 * marks_bytes(len);
    let grid = Grid::of(x.numel() / len).sharing(shared);
    if !program.fits(grid) || len < MIN_LEN && grid.blocks[0] > MAX_SHORT_LINES {
        return Ok(None);
    }
    let y = program.blank(x.kind(), &shape)?;
    let x = Packed::new(x, x.kind())?;
    let arguments = Rebaseline {
        x: x.input(),
        y: y.output(),
        len: len as i32,
        gap: keys.gap().min(len + 1) as i32,
        shrink_size: keys.shrink_size.min(len + 1) as i32,
        min_roi_size: keys.min_roi_size.clamp(0, len as i64) as i32,
        remove_small: keys.remove_small.into(),
        remove_negative: keys.remove_negative.into(),
    };
    // SAFETY: both arrays have a line for each block.
    unsafe { program.launch("rebaseline", grid, &arguments, cx) }?;
    Ok(Some(y.into_tensor()))
}

fn trial(variant: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let dtype = if variant.name.ends_with("f64") { DType::F64 } else { DType::F32 };
    let mut run = |keys, live| {
        let x = dice.sparse(dtype, &[5, 1201], live)?;
        unwrap(&Dice::node::<super::Rebaseliner>(keys)?.map(x, cx)?)
    };
    let strict = json!({"shrink_size": 1, "remove_small": true, "remove_negative": true});
    Ok(vec![run(json!({"consequtive_zeros": 3}), 0.8)?, run(strict, 0.4)?])
}
