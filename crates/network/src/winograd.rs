//! Convolutions of 3 × 3 by Winograd's method F(4 × 4, 3 × 3).
//!
//! A *tile* of 4 × 4 outputs needs 6 × 6 inputs. Those and the weights are transformed, so that each
//! of 36 *places* takes one product of matrices, and the results are transformed back. That is 36
//! multiplications for a tile, in place of 144.

use std::ops::{Add, Mul, Range, Sub};

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::simd::{prefetch, prefetch_later};
use wcflow_core::with_simd;

use crate::convolution::{Convolution, Kernel};
use crate::layer::Shape;
use crate::product::{GROUP, add_products, rectify, store};
use crate::rows::{Floats, LINE, Rows, panel};

/// The side of a tile, and of its inputs.
pub const TILE: usize = 4;
const SIDE: usize = 6;
pub const PLACES: usize = SIDE * SIDE;

/// The polynomials are taken at 0, ±A, ±B and infinity. These round better than 1 and 2.
const A: f32 = 0.625;
const B: f32 = 1.5;

/// Weights of up to so many numbers stay in a cache between blocks of tiles.
const CACHED_WEIGHTS: usize = 1 << 19;
/// The most groups of tiles in a block, with such weights and with larger ones.
const FEW_GROUPS: usize = 4;
const MANY_GROUPS: usize = 10;
/// The least tiles in a band, which share each pass over the weights.
const BAND_TILES: usize = 36;

#[inline(always)]
fn forward<S: Simd>(d: [S::f32s; SIDE]) -> [S::f32s; SIDE] {
    let even_a = d[2].mul_add(-B * B, d[4]);
    let odd_a = d[1].mul_add(-B * B, d[3]);
    let even_b = d[2].mul_add(-A * A, d[4]);
    let odd_b = d[1].mul_add(-A * A, d[3]);
    [
        d[0].mul_add(A * A * B * B, d[2].mul_add(-B * B, even_b)),
        odd_a.mul_add(A, even_a),
        odd_a.mul_add(-A, even_a),
        odd_b.mul_add(B, even_b),
        odd_b.mul_add(-B, even_b),
        odd_b.mul_add(-B * B, d[3].mul_add(-A * A, d[5])),
    ]
}

#[inline(always)]
fn backward<S: Simd>(m: [S::f32s; SIDE]) -> [S::f32s; TILE] {
    let even_a = m[1] + m[2];
    let odd_a = m[1] - m[2];
    let even_b = m[3] + m[4];
    let odd_b = m[3] - m[4];
    [
        m[0] + even_a + even_b,
        odd_a.mul_add(A, odd_b * B),
        even_a.mul_add(A * A, even_b * (B * B)),
        odd_a.mul_add(A * A * A, odd_b.mul_add(B * B * B, m[5])),
    ]
}

#[inline(always)]
fn of_weights<V: Copy + Add<Output = V> + Sub<Output = V> + Mul<f32, Output = V>>(
    g: [V; 3],
) -> [V; SIDE] {
    let scale_a = 1.0 / (2.0 * A * A * (A * A - B * B));
    let scale_b = 1.0 / (2.0 * B * B * (B * B - A * A));
    let even_a = g[0] + g[2] * (A * A);
    let even_b = g[0] + g[2] * (B * B);
    [
        g[0] * (1.0 / (A * A * B * B)),
        (even_a + g[1] * A) * scale_a,
        (even_a - g[1] * A) * scale_a,
        (even_b + g[1] * B) * scale_b,
        (even_b - g[1] * B) * scale_b,
        g[2],
    ]
}

/// The vector of one half of the panel with this index.
#[inline(always)]
fn half_of<S: Simd>(simd: S, values: &[f32], index: usize, half: usize) -> S::f32s {
    S::f32s::from_slice(simd, &values[(2 * index + half) * S::f32s::LEN..][..S::f32s::LEN])
}

/// From a panel for each place of the window to one for each of the 36.
pub fn transform_weights(window: &[f32], out: &mut [f32]) {
    #[inline(always)]
    fn transform<S: Simd>(simd: S, window: &[f32], out: &mut [f32]) {
        for half in 0..2 {
            let mut rows = [[S::f32s::splat(simd, 0.0); SIDE]; 3];
            for (row, own) in rows.iter_mut().enumerate() {
                let first = 3 * row;
                *own = of_weights([
                    half_of(simd, window, first, half),
                    half_of(simd, window, first + 1, half),
                    half_of(simd, window, first + 2, half),
                ]);
            }
            let [top, middle, bottom] = rows;
            for column in 0..SIDE {
                let values = of_weights([top[column], middle[column], bottom[column]]);
                for (row, value) in values.into_iter().enumerate() {
                    let at = (2 * (SIDE * row + column) + half) * S::f32s::LEN;
                    value.store_slice(&mut out[at..][..S::f32s::LEN]);
                }
            }
        }
    }
    with_simd!(simd => transform(simd, window, out))
}

/// The least rows of a band of an output.
pub fn band_rows(output: Shape) -> usize {
    TILE * BAND_TILES.div_ceil(output.width.div_ceil(TILE))
}

/// One band's convolution. Its tiles are counted along each row of them, and cut into blocks.
pub struct Band<'a> {
    pub layer: &'a Convolution,
    pub kernel: &'a Kernel,
    pub input: &'a Rows,
    pub output: Shape,
    pub rows: Range<usize>,
}

/// One panel of outputs of one block.
struct Piece<'a> {
    block: usize,
    panel: usize,
    /// For each row of tiles that the block has some of, the part of each row of pixels.
    lines: Vec<&'a mut [f32]>,
}

impl Band<'_> {
    fn across(&self) -> usize {
        self.output.width.div_ceil(TILE)
    }

    fn tiles(&self) -> usize {
        self.across() * self.rows.len().div_ceil(TILE)
    }

    fn has_large_weights(&self) -> bool {
        self.kernel.weights.len() > CACHED_WEIGHTS
    }

    /// The groups of a block.
    fn groups(&self) -> usize {
        let all = self.tiles().div_ceil(GROUP);
        all.div_ceil(all.div_ceil(if self.has_large_weights() { MANY_GROUPS } else { FEW_GROUPS }))
    }

    /// The transformed inputs of one place of a group: `(panel, tile, channel)`. The extra line
    /// spreads the places over the cache.
    fn place_len(&self) -> usize {
        self.input.shape.panels() * GROUP * panel() + LINE
    }

    /// The rows that a tile reads, and its first column. Tiles beyond the last repeat it.
    fn window(&self, tile: usize) -> ([Option<&[f32]>; SIDE], isize) {
        let tile = tile.min(self.tiles() - 1);
        let [above, before] = self.layer.padding.map(|len| len as isize);
        let top = (self.rows.start + tile / self.across() * TILE) as isize - above;
        let left = (tile % self.across() * TILE) as isize - before;
        // A tile that the band ends in does without the rows below.
        let end = (self.rows.end + SIDE - TILE) as isize - above;
        let row = |row: isize| if row < end { self.input.get(row) } else { None };
        (std::array::from_fn(|down| row(top + down as isize)), left)
    }

    /// Transforms the inputs of a group of tiles, as `(place, panel, tile, channel)`.
    #[inline(always)]
    fn transform_inputs<S: Simd>(&self, simd: S, group: usize, out: &mut [f32]) {
        let lanes = S::f32s::LEN;
        let zero = S::f32s::splat(simd, 0.0);
        let width = self.input.shape.width;
        let line_len = width * 2 * lanes;
        let place_len = self.place_len();
        let windows: [_; GROUP] = std::array::from_fn(|member| self.window(group * GROUP + member));
        let mut square = [[zero; SIDE]; SIDE];
        for panel in 0..self.input.shape.panels() {
            for (member, &(rows, left)) in windows.iter().enumerate() {
                let is_inside = left >= 0 && left as usize + SIDE <= width;
                for half in 0..2 {
                    for (own, row) in square.iter_mut().zip(rows) {
                        let mut values = [zero; SIDE];
                        match row {
                            Some(row) if is_inside => {
                                let first = panel * line_len + left as usize * 2 * lanes;
                                let pixels = &row[first + half * lanes..][..(2 * SIDE - 1) * lanes];
                                for (column, value) in values.iter_mut().enumerate() {
                                    *value = half_of(simd, pixels, column, 0);
                                }
                                // No processor foresees the jump to the next panel.
                                prefetch(row, first + line_len + half * 4 * lanes);
                                prefetch(row, first + line_len + half * 4 * lanes + 2 * lanes);
                            }
                            Some(row) => {
                                for (column, value) in (left..).zip(&mut values) {
                                    if (0..width as isize).contains(&column) {
                                        *value = half_of(
                                            simd,
                                            row,
                                            panel * width + column as usize,
                                            half,
                                        );
                                    }
                                }
                            }
                            None => {}
                        }
                        *own = forward::<S>(values);
                    }
                    let first = ((panel * GROUP + member) * 2 + half) * lanes;
                    for column in 0..SIDE {
                        let values = forward::<S>(column_of(&square, column));
                        for (row, value) in values.into_iter().enumerate() {
                            let at = first + (SIDE * row + column) * place_len;
                            value.store_slice(&mut out[at..at + lanes]);
                        }
                    }
                }
            }
        }
    }

    /// Fills `products`, as `(tile, place, channel)`, for one panel of outputs of some groups.
    #[inline(always)]
    fn multiply<S: Simd>(
        &self,
        simd: S,
        inputs: &[f32],
        output_panel: usize,
        products: &mut [f32],
    ) {
        let panel = 2 * S::f32s::LEN;
        let place_len = self.place_len();
        let per_place = self.layer.inputs * panel;
        let weights =
            &self.kernel.weights[output_panel * PLACES * per_place..][..PLACES * per_place];
        let groups = inputs.len() / (PLACES * place_len);
        let lines_ahead = (panel * panel / LINE).div_ceil(groups);
        for (place, weights) in weights.chunks_exact(per_place).enumerate() {
            // The next place's weights are fetched meanwhile, a few lines at a time.
            let mut ahead = weights.as_ptr_range().end.addr();
            for (group, products) in
                products.chunks_exact_mut(GROUP * PLACES * panel).take(groups).enumerate()
            {
                let inputs = &inputs[(group * PLACES + place) * place_len..][..place_len];
                let mut sums = [[S::f32s::splat(simd, 0.0); 2]; GROUP];
                for (inputs, weights) in
                    inputs.chunks_exact(GROUP * panel).zip(weights.chunks(panel * panel))
                {
                    for _ in 0..lines_ahead {
                        prefetch_later(ahead);
                        ahead += LINE * size_of::<f32>();
                    }
                    // Apart, so that the usual length is a constant.
                    match weights.get(..panel * panel) {
                        Some(whole) => add_products(simd, &mut sums, inputs, whole),
                        None => add_products(simd, &mut sums, inputs, weights),
                    }
                }
                for (member, sum) in sums.into_iter().enumerate() {
                    store::<S>(sum, products, member * PLACES + place);
                }
            }
        }
    }

    #[inline(always)]
    fn transform_outputs<S: Simd>(&self, simd: S, products: &[f32], piece: &mut Piece) {
        let lanes = S::f32s::LEN;
        let zero = S::f32s::splat(simd, 0.0);
        let mut products = products.chunks_exact(PLACES * 2 * lanes);
        let mut square = [[zero; TILE]; SIDE];
        for lines in piece.lines.chunks_mut(TILE) {
            for (first, products) in
                (0..lines[0].len()).step_by(TILE * 2 * lanes).zip(&mut products)
            {
                for half in 0..2 {
                    let bias = half_of(simd, &self.kernel.bias, piece.panel, half);
                    for (column, own) in square.iter_mut().enumerate() {
                        let mut values = [zero; SIDE];
                        for (row, value) in values.iter_mut().enumerate() {
                            *value = half_of(simd, products, SIDE * row + column, half);
                        }
                        *own = backward::<S>(values);
                    }
                    for (row, line) in (0..TILE).zip(&mut *lines) {
                        for (column, value) in
                            backward::<S>(column_of(&square, row)).into_iter().enumerate()
                        {
                            let at = first + (2 * column + half) * lanes;
                            if let Some(out) = line.get_mut(at..at + lanes) {
                                rectify(simd, value + bias, self.kernel.slope).store_slice(out);
                            }
                        }
                    }
                }
            }
        }
    }

    /// Deals the output's rows out to the blocks and panels.
    fn pieces<'a>(&self, out: &'a mut [Floats], blocks: usize) -> Vec<Piece<'a>> {
        let panels = self.output.panels();
        let piece =
            |index| Piece { block: index / panels, panel: index % panels, lines: Vec::new() };
        let mut pieces: Vec<_> = (0..blocks * panels).map(piece).collect();
        let block_len = self.groups() * GROUP;
        for (row, own) in out.iter_mut().enumerate() {
            for (index, mut line) in own.chunks_exact_mut(self.output.line_len()).enumerate() {
                let mut tile = row / TILE * self.across();
                while !line.is_empty() {
                    let block = tile / block_len;
                    let count = (block + 1) * block_len - tile;
                    let (part, rest) = line.split_at_mut(line.len().min(count * TILE * panel()));
                    pieces[block * panels + index].lines.push(part);
                    line = rest;
                    tile += count;
                }
            }
        }
        if self.has_large_weights() {
            // Each panel's weights then come from memory once.
            pieces.sort_by_key(|piece| piece.panel);
        }
        pieces
    }

    /// Fills the band's rows.
    pub fn convolve(&self, out: &mut [Floats], scratch: &mut Scratch, cx: &Context) -> Result<()> {
        let group_len = PLACES * self.place_len();
        let len = self.tiles().div_ceil(GROUP) * group_len;
        if scratch.inputs.len() < len {
            scratch.inputs = Floats::new(len)?;
        }
        let inputs = &mut scratch.inputs[..len];
        cx.for_each(
            inputs.chunks_exact_mut(group_len).enumerate(),
            |(group, out)| with_simd!(simd => self.transform_inputs(simd, group, out)),
        );
        let blocks: Vec<_> = inputs.chunks(self.groups() * group_len).collect();
        cx.for_each_with(
            &mut scratch.products,
            self.pieces(out, blocks.len()),
            |products, mut piece| {
                with_simd!(simd => self.multiply(simd, blocks[piece.block], piece.panel, products));
                with_simd!(simd => self.transform_outputs(simd, products, &mut piece));
            },
        );
        Ok(())
    }
}

#[inline(always)]
fn column_of<V: Copy, const N: usize>(rows: &[[V; N]; SIDE], column: usize) -> [V; SIDE] {
    [
        rows[0][column],
        rows[1][column],
        rows[2][column],
        rows[3][column],
        rows[4][column],
        rows[5][column],
    ]
}

/// What all convolutions of a run work in.
pub struct Scratch {
    inputs: Floats,
    /// For each thread.
    products: Vec<Floats>,
}

impl Scratch {
    pub fn new(threads: usize) -> Result<Self> {
        let products = (0..threads).map(|_| Floats::new(MANY_GROUPS * GROUP * PLACES * panel()));
        Ok(Self { inputs: Floats::new(0)?, products: products.collect::<Result<_>>()? })
    }
}
