//! Launches `baseline.cu`.

use serde_json::json;

use crate::fused::prelude::*;
use crate::kernels::lines::{line_bytes, marks_bytes};

arguments! {
    struct CutOut<'a> {
        x: In<'a>,
        mask: In<'a>,
        y: Out<'a>,
        len: i32,
        window: i32,
        remove_negative: i32,
    }
}

pub(crate) const FAMILY: Family =
    Family { source: "baseline.cu", layouts: &[CutOut::LAYOUT], trial };

/// The shared memory of a `Baseline`.
pub(super) fn baseline_bytes(program: &Program, len: usize) -> usize {
    marks_bytes(len) + line_bytes(len + 1, 8) + line_bytes(program.warps(), 8)
}

pub(super) fn cut_out(
    program: &Program,
    x: &tch::Tensor,
    mask: &tch::Tensor,
    window: usize,
    remove_negative: bool,
    cx: &Context,
) -> Result<Option<tch::Tensor>> {
    let shape = shape_of(x);
    let len = shape[1];
    let grid = Grid::of(shape[0]).sharing(baseline_bytes(program, len) + line_bytes(1, 4));
    if !program.fits(grid) {
        return Ok(None);
    }
    let x = Packed::new(x, Kind::Float)?;
    let mask = Packed::new(mask, Kind::Bool)?;
    let y = program.blank(Kind::Float, &shape)?;
    let arguments = CutOut {
        x: x.input(),
        mask: mask.input(),
        y: y.output(),
        len: len as i32,
        window: window as i32,
        remove_negative: remove_negative.into(),
    };
    // SAFETY: the mask has been checked to have the image's shape.
    unsafe { program.launch("cut_out", grid, &arguments, cx) }?;
    Ok(Some(y.into_tensor()))
}

fn trial(_: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let shape = [5, 1201];
    let inputs =
        vec![dice.uniform(DType::F32, &shape, -1.0, 2.0)?, dice.sparse(DType::Bool, &shape, 0.9)?];
    let mut node: super::RoiBaseline = Dice::node(json!({"window": 20_000}))?;
    Ok(vec![unwrap(&node.join(inputs, cx)?)?])
}
