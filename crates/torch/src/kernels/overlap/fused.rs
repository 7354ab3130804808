//! Launches `overlap.cu`.

use serde_json::json;
use wcflow_io::{ArrayFile, Held};
use wcflow_optics::field_set::FieldSet;
use wcflow_optics::plan::{Plan, Side, Taps};

use super::corrections;
use crate::fused::prelude::*;

/// As in `overlap.cu`: the points in shared memory at once, and the threads along a tile's side.
const POINTS: usize = 16;
const SIDE: usize = 16;
/// Points are cut into ranges until there are so many blocks, which fill a large card.
const BLOCKS: usize = 512;
/// The fewest points of a range.
const MIN_RANGE: usize = 256;

arguments! {
    struct Operand<'a> {
        field: In<'a>,
        u: In<'a>,
        v: In<'a>,
        starts: In<'a>,
        factors: In<'a>,
        mode_step: i64,
        modes: i32,
        is_double: i32,
        conjugate: i32,
        has_modes_innermost: i32,
    }

    struct Product<'a> {
        left: Operand<'a>,
        right: Operand<'a>,
        sums: Out<'a>,
        slices: i32,
        points: i32,
        line: i32,
        range: i32,
    }
}

pub(crate) const FAMILY: Family =
    Family { source: "overlap.cu", layouts: &[Operand::LAYOUT, Product::LAYOUT], trial };

/// The variant whose tile suits the number of modes.
pub(super) fn variant(plan: &Plan) -> String {
    let modes = plan.sides[0].modes.max(plan.sides[1].modes);
    let tile = [16, 48].into_iter().find(|&tile| modes <= tile).unwrap_or(64);
    format!("overlap-{}-{tile}", if plan.single { "f32" } else { "f64" })
}

/// One component of one set, with its entries in the tables.
struct Component<'a> {
    side: &'a Side<'a>,
    field: Packed,
    u: Entry,
    v: Entry,
    starts: Entry,
    factors: Entry,
    mode_step: usize,
}

impl<'a> Component<'a> {
    fn new(side: &'a Side, index: usize, slices: usize, writer: &mut TableWriter) -> Result<Self> {
        let [u_step, v_step, mode_step] = side.axes(index).map(|(_, stride)| stride);
        let mut taps = |nodes: &[Taps], step: usize| {
            let tap = |&(at, weight): &(usize, f64)| [(at * step) as u64, weight.to_bits()];
            writer.add(nodes.iter().flatten().map(tap))
        };
        let field = &side.fields[index];
        Ok(Self {
            side,
            field: Packed::of(field, field.dtype())?,
            u: taps(&side.tables[index][0], u_step),
            v: taps(&side.tables[index][1], v_step),
            starts: writer.add((0..slices).map(|slice| side.start(index, slice) as i64)),
            factors: writer.add(corrections(side, index / 2, slices)),
            mode_step,
        })
    }

    fn operand<'t>(&'t self, tables: &'t Tables) -> Operand<'t> {
        Operand {
            field: self.field.input(),
            u: tables.get(&self.u),
            v: tables.get(&self.v),
            starts: tables.get(&self.starts),
            factors: tables.get(&self.factors),
            mode_step: self.mode_step as i64,
            modes: self.side.modes as i32,
            is_double: (self.side.fields[0].dtype() == DType::C64).into(),
            conjugate: self.side.conjugate.into(),
            has_modes_innermost: (self.mode_step == 1).into(),
        }
    }
}

/// The sums as (slice, left mode, right mode).
pub(super) fn integrate(
    program: &Program,
    plan: &Plan,
    cx: &Context,
) -> Result<Option<tch::Tensor>> {
    let [left, right] = &plan.sides;
    let [rows, line] = plan.nodes();
    let points = rows * line;
    if !fit_ints(&[points, plan.slices, left.modes, right.modes]) {
        return Ok(None);
    }
    let tile = SIDE * program.variant.size("MODES")?;
    let [down, across] = [left, right].map(|side| side.modes.div_ceil(tile));
    let wanted = BLOCKS.div_ceil(plan.slices * down * across);
    let range = points.div_ceil(wanted).max(MIN_RANGE).next_multiple_of(POINTS);
    let ranges = points.div_ceil(range);
    let value_bytes = if plan.single { 8 } else { 16 };
    let grid = Grid {
        blocks: [ranges * plan.slices, down, across],
        shared_bytes: 2 * POINTS * (tile + 1) * value_bytes,
    };
    if !program.fits(grid) {
        return Ok(None);
    }

    let mut writer = TableWriter::default();
    let mut pairs = Vec::new();
    for index in 0..2 * plan.halves {
        let own = Component::new(left, index, plan.slices, &mut writer)?;
        pairs.push((own, Component::new(right, 3 - index, plan.slices, &mut writer)?));
    }
    let tables = writer.upload(cx.device())?;
    let sums =
        program.zeros(Kind::ComplexDouble, &[ranges, plan.slices, left.modes, right.modes])?;
    for (left, right) in &pairs {
        let arguments = Product {
            left: left.operand(&tables),
            right: right.operand(&tables),
            sums: sums.output(),
            slices: plan.slices as i32,
            points: points as i32,
            line: line as i32,
            range: range as i32,
        };
        // SAFETY: the plan's taps, starts and strides lie within the fields.
        unsafe { program.launch("add_products", grid, &arguments, cx) }?;
    }
    Ok(Some(sums.into_tensor().f_sum_dim_intlist(0, false, None)?))
}

fn trial(variant: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let dtype = if variant.name.contains("f32") { DType::C32 } else { DType::C64 };
    let modes = SIDE * variant.size("MODES")? - 3;
    let mut set = |modes: usize, [rows, line]: [usize; 2]| {
        let mut arrays = Vec::new();
        for (name, len) in [("x", rows), ("y", line), ("f", 1)] {
            let places = dice.array(DType::F64, &[len], |_, i| (i + 1) as f64 / len as f64)?;
            arrays.push((name.into(), Held::Numbers(places.into(), false)));
        }
        for name in ["Ex", "Ey", "Hx", "Hy"] {
            let field = dice.uniform(dtype, &[1, modes, rows, line], -1.0, 1.0)?;
            arrays.push((name.into(), Held::Numbers(field, false)));
        }
        FieldSet::of(&ArrayFile::in_memory("trial", arrays), cx)
    };
    let sets = vec![set(modes, [13, 21])?, set(19.min(modes), [9, 11])?];
    let mut node: super::Overlap = Dice::node(json!({}))?;
    Ok(vec![unwrap(&node.join(sets, cx)?.values)?])
}
