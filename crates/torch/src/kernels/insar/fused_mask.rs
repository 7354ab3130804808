//! Launches `mask.cu`.

use std::sync::Arc;

use wcflow_core::Device;
use wcflow_insar::mask::{self, OffsetBlock, Swaths};

use crate::fused::prelude::*;

arguments! {
    struct Image<'a> {
        tables: In<'a>,
        swaths: i32,
        lines: i32,
        samples: i32,
    }

    struct Mask<'a> {
        azimuth_offsets: In<'a>,
        range_offsets: In<'a>,
        reference_exceptions: In<'a>,
        secondary_exceptions: In<'a>,
        slots: In<'a>,
        rows: In<'a>,
        columns: In<'a>,
        mask: Out<'a>,
        reference: Image<'a>,
        secondary: Image<'a>,
        first_line: i32,
        slot_count: i32,
        width: i32,
    }
}

pub(crate) const FAMILY: Family =
    Family { source: "mask.cu", layouts: &[Image::LAYOUT, Mask::LAYOUT], trial };

/// The type that holds both offsets of a block.
fn offset_type(block: &OffsetBlock) -> DType {
    let layers = block.named();
    let types = [layers.azimuth_offsets, layers.range_offsets].map(Tensor::dtype);
    if types == [DType::F32; 2] { DType::F32 } else { DType::F64 }
}

pub(super) fn variant(block: &OffsetBlock) -> &'static str {
    if offset_type(block) == DType::F32 { "mask-f32" } else { "mask-f64" }
}

/// What all blocks share, on the device.
pub(super) struct GridTables {
    tables: Tables,
    reference: Entry,
    secondary: Entry,
    columns: Entry,
}

impl GridTables {
    pub fn new(grid: &mask::Grid, device: Device) -> Result<Self> {
        let mut writer = TableWriter::default();
        let [reference, secondary] = [&grid.reference, &grid.secondary].map(|image| {
            let bounds = image.tables().flat_map(|[starts, ends]| starts.iter().zip(ends));
            writer.add(bounds.map(|(&start, &end)| [start, end]))
        });
        let columns = writer.add(grid.columns.iter().copied());
        Ok(Self { tables: writer.upload(device)?, reference, secondary, columns })
    }

    /// The bits of a block's mask, as int32.
    pub fn mask(
        &self,
        program: &Program,
        block: &OffsetBlock,
        cx: &Context,
    ) -> Result<Option<tch::Tensor>> {
        let shape @ [height, width] = block.shape()?;
        let piece = program.threads * program.variant.size("PIXELS")?;
        let grid = Grid::of(height * width.div_ceil(piece));
        if !fit_ints(&shape) || !program.fits(grid) {
            return Ok(None);
        }
        let (first_line, slots) = block.slots();
        let slot_count = slots.len();
        let mut writer = TableWriter::default();
        let slots = writer.add(slots);
        let rows = writer.add(block.rows.iter().copied());
        let own = writer.upload(cx.device())?;

        let layers = block.named();
        let azimuth_offsets = Packed::of(layers.azimuth_offsets, offset_type(block))?;
        let range_offsets = Packed::of(layers.range_offsets, offset_type(block))?;
        let reference_exceptions = Packed::of(layers.reference_exceptions, DType::U8)?;
        let secondary_exceptions = Packed::of(layers.secondary_exceptions, DType::U8)?;
        let mask = program.blank(Kind::Int, &shape)?;
        let image = |swaths: &Swaths, entry| Image {
            tables: self.tables.get(entry),
            swaths: swaths.tables().len() as i32,
            lines: swaths.lines() as i32,
            samples: swaths.samples() as i32,
        };
        let arguments = Mask {
            azimuth_offsets: azimuth_offsets.input(),
            range_offsets: range_offsets.input(),
            reference_exceptions: reference_exceptions.input(),
            secondary_exceptions: secondary_exceptions.input(),
            slots: own.get(&slots),
            rows: own.get(&rows),
            columns: self.tables.get(&self.columns),
            mask: mask.output(),
            reference: image(&block.grid.reference, &self.reference),
            secondary: image(&block.grid.secondary, &self.secondary),
            first_line: first_line as i32,
            slot_count: slot_count as i32,
            width: width as i32,
        };
        // SAFETY: `shape` has checked the layers, and the tables are of the block's grid.
        unsafe { program.launch("make_mask", grid, &arguments, cx) }?;
        Ok(Some(mask.into_tensor()))
    }
}

fn trial(variant: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let shape @ [lines, samples] = [7, 1030];
    let mut image = || {
        let mut table = |swath: i64| {
            let mut edge = |swath: i64| 340 * swath + dice.index(20) as i64;
            Some((0..lines).map(|_| [edge(swath), edge(swath + 1)]).collect())
        };
        Swaths::new(lines, samples, &[table(0), table(1), table(2)])
    };
    let indices = |count: usize| (0..count).map(|i| 1.25 * i as f64 - 1.0).collect();
    let grid = mask::Grid { reference: image()?, secondary: image()?, columns: indices(samples) };
    let reached = vec![1, 2, 4, 5, 6];
    let dtype = if variant.name.ends_with("f64") { DType::F64 } else { DType::F32 };
    // Quarters, so that every tie in rounding comes up.
    let mut offsets = || dice.tensor(dtype, &shape, |dice, _| dice.index(25) as f64 / 4.0 - 3.0);
    let layers = [
        offsets()?,
        offsets()?,
        dice.uniform(DType::U8, &shape, 0.0, 256.0)?,
        dice.uniform(DType::U8, &[reached.len(), samples], 0.0, 256.0)?,
    ];
    let block =
        OffsetBlock { grid: Arc::new(grid), rows: indices(lines), reached, layers, place: None };
    Ok(vec![unwrap(&super::InsarMask::default().map(block, cx)?)?])
}
