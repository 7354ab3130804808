//! Launches `cell_views.cu`.

use wcflow_tpc::cell_views::{CellTable, Image};

use super::{Cells, Uploaded};
use crate::fused::prelude::*;

/// The ticks of one vector, and its bytes.
const GROUP: usize = 128;
const VECTOR_BYTES: usize = GROUP / 8;

arguments! {
    struct Pack<'a> {
        image: In<'a>,
        packed: Out<'a>,
        rows: i32,
        ticks: i32,
        groups: i32,
    }

    struct Agree<'a> {
        own: In<'a>,
        next: In<'a>,
        last: In<'a>,
        starts: In<'a>,
        cells: In<'a>,
        wants_own: In<'a>,
        out: Out<'a>,
        rows: i32,
        next_rows: i32,
        last_rows: i32,
        images: i32,
        ticks: i32,
        groups: i32,
    }
}

pub(crate) const FAMILY: Family =
    Family { source: "cell_views.cu", layouts: &[Pack::LAYOUT, Agree::LAYOUT], trial };

struct CellList {
    starts: Entry,
    cells: Entry,
}

/// The cells of each output, on the device.
pub(super) struct CellLists {
    tables: Tables,
    outputs: Vec<CellList>,
    wants_own: Entry,
}

impl CellLists {
    pub fn new(cells: &Cells, cx: &Context) -> Result<Self> {
        let mut writer = TableWriter::default();
        let wants_own = writer.add_ints(cells.images.iter().map(|&i| (i == Image::Mp3).into()));
        let list = |rows: &Vec<Vec<[u16; 2]>>| {
            let ends = rows.iter().scan(0, |end, row| {
                *end += row.len();
                Some(*end)
            });
            CellList {
                starts: writer.add_ints([0].into_iter().chain(ends)),
                cells: writer.add(rows.iter().flatten().copied()),
            }
        };
        let outputs = cells.table.partners.iter().map(list).collect();
        Ok(Self { tables: writer.upload(cx.device())?, outputs, wants_own })
    }
}

/// As the chain's `compare`.
pub(super) fn compare(
    program: &Program,
    cells: &Cells,
    lists: &CellLists,
    views: &[tch::Tensor],
    cx: &Context,
) -> Result<Option<Vec<tch::Tensor>>> {
    let heights = cells.table.heights;
    let shape = shape_of(&views[0]);
    let batch = shape[0];
    let ticks = shape[2];
    let groups = ticks.div_ceil(GROUP);
    let block_rows = program.variant.size("ROWS")?;
    let grid_of = |view: usize| {
        let other_rows = heights.iter().sum::<usize>() - heights[view];
        Grid::plane(batch * groups, heights[view].div_ceil(block_rows))
            .sharing(other_rows * VECTOR_BYTES)
    };
    if !fit_ints(&[ticks]) || !(0..3).all(|view| program.fits(grid_of(view))) {
        return Ok(None);
    }

    let pack = |(image, rows): (&tch::Tensor, usize)| {
        let image = Packed::new(image, Kind::Bool)?;
        let packed = program.blank(Kind::Uint8, &[batch * groups, rows, VECTOR_BYTES])?;
        let arguments = Pack {
            image: image.input(),
            packed: packed.output(),
            rows: rows as i32,
            ticks: ticks as i32,
            groups: groups as i32,
        };
        let grid = Grid::plane(batch * groups, rows.div_ceil(program.warps()));
        // SAFETY: the image has been checked to be (batch, rows, ticks).
        unsafe { program.launch("pack_ticks", grid, &arguments, cx) }?;
        Ok(packed)
    };
    let packed = views.iter().zip(heights).map(pack).collect::<Result<Vec<_>>>()?;

    let output = |(&view, list): (&usize, &CellList)| {
        let [next, last] = [1, 2].map(|step| (view + step) % 3);
        let out = program.blank(Kind::Bool, &[batch, cells.images.len(), heights[view], ticks])?;
        let arguments = Agree {
            own: packed[view].input(),
            next: packed[next].input(),
            last: packed[last].input(),
            starts: lists.tables.get(&list.starts),
            cells: lists.tables.get(&list.cells),
            wants_own: lists.tables.get(&lists.wants_own),
            out: out.output(),
            rows: heights[view] as i32,
            next_rows: heights[next] as i32,
            last_rows: heights[last] as i32,
            images: cells.images.len() as i32,
            ticks: ticks as i32,
            groups: groups as i32,
        };
        // SAFETY: every cell names rows within the heights.
        unsafe { program.launch("find_agreement", grid_of(view), &arguments, cx) }?;
        Ok(out.into_tensor())
    };
    cells.out_views.iter().zip(&lists.outputs).map(output).collect::<Result<_>>().map(Some)
}

fn trial(_: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let heights = [131, 45, 77];
    let out_views = vec![0, 2];
    let mut partners = Vec::new();
    for &view in &out_views {
        let mut cell = || [1, 2].map(|step| dice.index(heights[(view + step) % 3]) as u16);
        let row = |row: usize| (0..row % 70).map(|_| cell()).collect();
        partners.push((0..heights[view]).map(row).collect());
    }
    let images = vec![Image::Mp2, Image::Mp3];
    let cells = Cells { table: CellTable { heights, partners }, out_views, images };
    let view = |rows| unwrap(&dice.sparse(DType::Bool, &[2, rows, 161], 0.15)?);
    let views = heights.into_iter().map(view).collect::<Result<Vec<_>>>()?;
    cells.compare(&mut Uploaded::default(), &views, cx)
}
