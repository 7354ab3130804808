//! Shades masked areas, and names them in a legend.

use std::ops::Range;

use super::Mask;
use super::canvas::{Anchor, Canvas, Colour, Rectangle};

/// None is a colour of an event display's values.
const COLOURS: [Colour; 5] =
    [[0, 160, 60], [90, 90, 90], [0, 190, 200], [210, 0, 210], [140, 150, 0]];
const OPACITY: f32 = 0.4;
const LEGEND_LINE_HEIGHT: usize = 26;
const LEGEND_COLUMNS: usize = 5;

/// The room that the legend needs below the axis.
pub(super) fn legend_height(masks: &[Mask]) -> usize {
    masks.iter().filter(|mask| !mask.areas.is_empty()).count().div_ceil(LEGEND_COLUMNS)
        * LEGEND_LINE_HEIGHT
}

/// The pixels that show some of `len` elements: at least one, so that one channel's mask is seen.
fn pixels(elements: &Range<usize>, len: usize, size: usize) -> Range<usize> {
    let start = elements.start * size / len;
    start.min(size)..(elements.end * size / len).max(start + 1).min(size)
}

/// Shades a plot of so many rows and columns. The legend starts at `legend_top`.
pub(super) fn draw(
    canvas: &mut Canvas,
    plot: Rectangle,
    [rows, columns]: [usize; 2],
    masks: &[Mask],
    legend_top: usize,
) {
    // Colours are given before empty masks are dropped, so that all plots of a frame agree.
    let coloured = masks.iter().zip(COLOURS.into_iter().cycle());
    for (index, (mask, colour)) in coloured.filter(|(mask, _)| !mask.areas.is_empty()).enumerate() {
        // Areas that share a pixel shade it once.
        let mut covered = vec![false; plot.width * plot.height];
        for area in &mask.areas {
            for y in pixels(&area.rows, rows, plot.height) {
                covered[y * plot.width..][pixels(&area.columns, columns, plot.width)].fill(true);
            }
        }
        for at in (0..covered.len()).filter(|&at| covered[at]) {
            canvas.blend(plot.left + at % plot.width, plot.top + at / plot.width, colour, OPACITY);
        }

        let swatch = Rectangle {
            left: plot.left + index % LEGEND_COLUMNS * plot.width / LEGEND_COLUMNS,
            top: legend_top + index / LEGEND_COLUMNS * LEGEND_LINE_HEIGHT,
            width: 24,
            height: 14,
        };
        canvas.fill(swatch, colour, OPACITY);
        canvas.outline(swatch);
        canvas.text(&mask.label, swatch.right() + 8, swatch.top + swatch.height / 2, Anchor::Start);
    }
}
