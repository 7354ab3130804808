//! Tells where the other two views agree with a channel.

use std::sync::Arc;

use wcflow_array::line_length;
use wcflow_core::Axes;
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use crate::geometry::Anode;

/// One of the images of an output.
#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Image {
    /// The other two views agree, and this one is quiet.
    Mp2,
    /// All three agree.
    Mp3,
}

/// For each channel and tick, tells whether the other two views are both active in one of the
/// channel's cells. Takes a set of U, V and W images, and gives a bool tensor per chosen view.
#[derive(Deserialize, JsonSchema)]
pub struct CellViews {
    /// Whose wires make the cells.
    anode: Ref<Anode>,
    /// For U, V and W, the signed ids of the planes that make its rows.
    view_wpids: [Vec<i32>; 3],
    /// The views to give.
    #[serde(default = "induction_views")]
    pub out_views: Vec<usize>,
    /// The images of each output: `mp2`, `mp3`.
    #[serde(default = "both_images")]
    pub cell_views: Vec<Image>,
    /// Whether a cell with a wire outside those planes is left out, not refused.
    #[serde(default)]
    partial: bool,
    /// Not used: memory is bounded without it.
    #[serde(default, rename = "chunk_size")]
    _chunk_size: i64,
    #[serde(skip)]
    table: Option<Arc<CellTable>>,
}

fn induction_views() -> Vec<usize> {
    vec![0, 1]
}

fn both_images() -> Vec<Image> {
    vec![Image::Mp2, Image::Mp3]
}

/// The cells, sorted for each output view.
pub struct CellTable {
    /// The rows of U, V and W.
    pub heights: [usize; 3],
    /// By output and by row: each cell's row in the next view and in the one after.
    pub partners: Vec<Vec<Vec<[u16; 2]>>>,
}

impl CellTable {
    pub(crate) fn new(
        heights: [usize; 3],
        cells: &[[u16; 3]],
        views: &[usize],
        cx: &Context,
    ) -> Self {
        let partners = cx.collect(views, |&view| {
            let mut rows = vec![Vec::new(); heights[view]];
            for cell in cells {
                rows[cell[view] as usize].push([cell[(view + 1) % 3], cell[(view + 2) % 3]]);
            }
            rows
        });
        Self { heights, partners }
    }

    /// For a table of all three views, where the other two agree with each of the first `count`.
    /// The images are bool and not empty.
    pub(crate) fn agreement(
        &self,
        images: &[Array],
        count: usize,
        cx: &Context,
    ) -> Result<Vec<Array>> {
        let ticks = line_length(&images[0]);
        let packed = images.iter().map(|image| Ok(pack(image.as_slice()?, ticks, cx)));
        let packed = packed.collect::<Result<Vec<_>>>()?;
        let of_view = |view: usize| {
            // Beside a view that is all quiet, mp2 is all of the agreement.
            let quiet = vec![vec![Bits([0; 64]); self.heights[view]]; ticks.div_ceil(TICKS)];
            let views = [&quiet[..], &packed[(view + 1) % 3], &packed[(view + 2) % 3]];
            let mut out = Array::blank(DType::Bool, images[view].shape())?;
            paint(&self.partners[view], views, &[Image::Mp2], out.make_mut()?, cx);
            Ok(out)
        };
        (0..count).map(of_view).collect()
    }
}

impl CellViews {
    /// The cells of the chosen views.
    pub fn table(&self, cx: &Context) -> Result<CellTable> {
        let (heights, cells) = cx
            .get(&self.anode)?
            .cells_among(&self.view_wpids, self.partial)
            .context("key \"view_wpids\"")?;
        Ok(CellTable::new(heights, &cells, &self.out_views, cx))
    }

    /// Checks the input, and gives the shape of each output.
    pub fn shapes(&self, heights: [usize; 3], set: &TensorSet) -> Result<Vec<Vec<usize>>> {
        let count = set.tensors.len();
        let inputs: &[Tensor; 3] = set
            .tensors
            .first_chunk()
            .with_context(|| format!("the set has {count} tensors; expected U, V and W"))?;
        let shape = inputs[0].shape();
        ensure!(
            matches!(shape.len(), 2 | 3),
            "U has shape {shape:?}; expected ([batch,] channels, ticks)"
        );
        let batch = &shape[..shape.len() - 2];
        let ticks = shape[shape.len() - 1];
        for ((input, height), name) in inputs.iter().zip(heights).zip(["U", "V", "W"]) {
            let expected = [batch, &[height, ticks]].concat();
            ensure!(
                input.shape() == expected,
                "{name} has shape {:?}; expected {expected:?}",
                input.shape()
            );
        }
        let output =
            |&view: &usize| [batch, &[self.cell_views.len(), heights[view], ticks]].concat();
        Ok(self.out_views.iter().map(output).collect())
    }

    /// The set of these outputs, each with the metadata of its view.
    pub fn label(&self, set: TensorSet, outputs: Vec<Tensor>) -> TensorSet {
        let labelled =
            |(out, &view): (Tensor, &usize)| out.with_metadata(set.tensors[view].metadata.clone());
        TensorSet {
            tensors: outputs.into_iter().zip(&self.out_views).map(labelled).collect(),
            ..set
        }
    }
}

/// The ticks of one [`Bits`].
const TICKS: usize = 512;

/// 512 ticks of one row. Tick `64b + j` is bit `b` of byte `j`, so packing needs no shuffle.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Bits([u8; 64]);

/// One image's bits, by block of ticks and then by row.
fn pack(image: &[Bool], ticks: usize, cx: &Context) -> Vec<Vec<Bits>> {
    cx.collect((0..ticks).step_by(TICKS), |start| {
        let pack_row = |row: &[Bool]| {
            let mut bits = Bits([0; 64]);
            for (bit, slab) in row[start..].chunks(64).take(8).enumerate() {
                bits.0.iter_mut().zip(slab).for_each(|(byte, x)| *byte |= u8::from(x.get()) << bit);
            }
            bits
        };
        image.chunks_exact(ticks).map(pack_row).collect()
    })
}

/// The ticks at which some pair of rows is active.
#[inline(always)]
fn agreement(pairs: &[[u16; 2]], first: &[Bits], second: &[Bits]) -> Bits {
    let words = |bits: &Bits| -> [u64; 8] { bytemuck::cast(bits.0) };
    let mut any = [0; 8];
    for &[a, b] in pairs {
        let a = words(&first[a as usize]);
        let b = words(&second[b as usize]);
        (0..8).for_each(|word| any[word] |= a[word] & b[word]);
    }
    Bits(bytemuck::cast(any))
}

/// Fills one view's (image, row, tick) output. `views` start with that view.
fn paint(
    partners: &[Vec<[u16; 2]>],
    views: [&[Vec<Bits>]; 3],
    images: &[Image],
    out: &mut [Bool],
    cx: &Context,
) {
    let ticks = out.len() / (images.len() * partners.len());
    let mut planes: Vec<_> =
        out.chunks_exact_mut(partners.len() * ticks).map(|p| p.chunks_exact_mut(ticks)).collect();
    let rows = partners
        .iter()
        .enumerate()
        .map(move |row| (row, planes.iter_mut().flat_map(Iterator::next).collect::<Vec<_>>()));
    cx.for_each(rows, |((row, pairs), mut lines)| {
        vectorized(
            #[inline(always)]
            || {
                for (block, own) in views[0].iter().enumerate() {
                    let both = agreement(pairs, &views[1][block], &views[2][block]);
                    for (line, &image) in lines.iter_mut().zip(images) {
                        let flip = if image == Image::Mp2 { 0xff } else { 0 };
                        for (bit, slab) in line[block * TICKS..].chunks_mut(64).take(8).enumerate()
                        {
                            for ((y, both), own) in slab.iter_mut().zip(both.0).zip(own[row].0) {
                                *y = Bool((both & (own ^ flip)) >> bit & 1);
                            }
                        }
                    }
                }
            },
        )
    });
}

impl Map for CellViews {
    type In = TensorSet;
    type Out = TensorSet;

    fn check(&self) -> Result<()> {
        ensure!(
            self.view_wpids.iter().all(|view| !view.is_empty()),
            "key \"view_wpids\" is {:?}; no view may be empty",
            self.view_wpids
        );
        ensure!(
            self.out_views.iter().all(|&view| view < 3),
            "key \"out_views\" is {:?}; expected 0, 1 or 2",
            self.out_views
        );
        ensure!(!self.cell_views.is_empty(), "key \"cell_views\" is []; expected mp2, mp3 or both");
        Ok(())
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let inputs = vec![Some(cut.axis); cut.shapes.len()];
        match (cut.rank(), cut.axis) {
            (3, 0) => cut.keeps_axis_of_all(),
            // Each tick is looked at alone, and the output has one more axis.
            (2, 1) | (3, 2) => {
                Separability::Separable(Axes { inputs, output: cut.rank(), factor: 1 })
            }
            _ => Separability::NeedsWhole,
        }
    }

    fn map(&mut self, set: TensorSet, cx: &Context) -> Result<TensorSet> {
        let keys = (&self.view_wpids, &self.out_views, self.partial);
        let made = || cx.derived(&self.anode, keys, || self.table(cx));
        let table = self.table.clone().map_or_else(made, Ok)?;
        let blank = |shape: &Vec<usize>| Array::blank(DType::Bool, shape);
        let mut outputs =
            self.shapes(table.heights, &set)?.iter().map(blank).collect::<Result<Vec<_>>>()?;
        let as_bool = |input: &Tensor| input.host()?.clone().cast(DType::Bool, cx);
        let inputs = set.tensors[..3].iter().map(as_bool).collect::<Result<Vec<_>>>()?;
        let ticks = line_length(&inputs[0]);
        let batch = inputs[0].len().checked_div(table.heights[0] * ticks).unwrap_or(0);
        for entry in 0..batch {
            let mut bits = Vec::new();
            for input in &inputs {
                let len = input.len() / batch;
                bits.push(pack(&input.as_slice()?[entry * len..][..len], ticks, cx));
            }
            for ((out, &view), partners) in
                outputs.iter_mut().zip(&self.out_views).zip(&table.partners)
            {
                let len = out.len() / batch;
                let views = [0, 1, 2].map(|next| &bits[(view + next) % 3][..]);
                paint(
                    partners,
                    views,
                    &self.cell_views,
                    &mut out.make_mut()?[entry * len..][..len],
                    cx,
                );
            }
        }
        self.table = Some(table);
        Ok(self.label(set, outputs.into_iter().map(Tensor::from).collect()))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn packed_ticks_agree_with_the_definition() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(5);
        for ticks in [1, 63, 64, 65, 512, 1100] {
            let mut image =
                || (0..7 * ticks).map(|_| Bool::from(rng.random_bool(0.3))).collect::<Vec<_>>();
            let images = [image(), image(), image()];
            let mut cells =
                |count| (0..count).map(|_| [0; 2].map(|_| rng.random_range(0..7u16))).collect();
            let partners: Vec<Vec<[u16; 2]>> = (0..7).map(&mut cells).collect();
            let mut out = vec![Bool(9); 2 * 7 * ticks];
            Context::standalone(2, |cx| {
                let bits = images.each_ref().map(|image| pack(image, ticks, cx));
                paint(&partners, bits.each_ref().map(Vec::as_slice), &both_images(), &mut out, cx);
            });
            for (row, tick) in (0..7).flat_map(|row| (0..ticks).map(move |tick| (row, tick))) {
                let on = |view: usize, row: usize| images[view][row * ticks + tick].get();
                let both = partners[row].iter().any(|&[a, b]| on(1, a.into()) && on(2, b.into()));
                let got = [0, 7].map(|image| out[(image + row) * ticks + tick]);
                assert_eq!(got, [both && !on(0, row), both && on(0, row)].map(Bool::from));
            }
        }
    }
}
