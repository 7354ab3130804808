//! Draws a two-dimensional array, with axes and a colour bar.

use anyhow::{Result, ensure};

use super::axes::{self, BOTTOM_MARGIN, LEFT_MARGIN, Side};
use super::canvas::{Anchor, BLACK, Canvas, Rectangle, WHITE};
use super::scale::Scale;
use super::{Annotations, Band, Picture, masks};

/// The image's height and width, in pixels.
pub(super) const MAX_SIZE: [usize; 2] = [800, 1200];
pub(super) const MIN_SIDE: usize = 300;
pub(super) const BAR_GAP: usize = 16;
pub(super) const BAR_WIDTH: usize = 18;
pub(super) const BAR_LABELS_WIDTH: usize = 104;
const BAND_LABEL_WIDTH: usize = 22;
const OUTER_BAND_LABEL_WIDTH: usize = 72;
/// A thinner band has no room for its label.
const MIN_BAND_HEIGHT: usize = 13;

/// Rules a line between bands, and labels each to the right of `left`.
fn draw_bands(
    canvas: &mut Canvas,
    image: Rectangle,
    rows: usize,
    bands: &[Band],
    left: usize,
    opacity: f32,
) {
    let y = |row: usize| image.top + row * image.height / rows;
    for Band { label, rows: own } in bands {
        for edge in [own.start, own.end].into_iter().filter(|edge| (1..rows).contains(edge)) {
            let line =
                Rectangle { top: y(edge), width: left + 14 - image.left, height: 1, ..image };
            canvas.fill(line, BLACK, opacity);
        }
        if y(own.end) - y(own.start) >= MIN_BAND_HEIGHT {
            canvas.text(label, left, y(own.start).midpoint(y(own.end)), Anchor::Start);
        }
    }
}

pub(super) fn draw_colour_bar(canvas: &mut Canvas, bar: Rectangle, scale: &Scale, unit: &str) {
    let [low, high] = scale.range;
    canvas.paint(bar, |row, _| {
        scale.colour(high - (high - low) * row as f64 / (bar.height - 1) as f64)
    });
    canvas.outline(bar);
    axes::draw(canvas, bar, Side::Right, &axes::value_marks(scale.range), unit);
}

impl Picture<'_> {
    /// Square elements where the array's shape allows it.
    fn size(&self) -> [usize; 2] {
        let lengths = [0, 1].map(|axis| self.axes[axis].len as f64);
        let zoom = (MAX_SIZE[0] as f64 / lengths[0]).min(MAX_SIZE[1] as f64 / lengths[1]);
        if self.sparse {
            MAX_SIZE
        } else {
            lengths.map(|len| ((len * zoom) as usize).max(MIN_SIDE))
        }
    }

    fn pixel(&self, at: [usize; 2], size: [usize; 2]) -> f64 {
        let [rows, columns] = [0, 1].map(|axis| {
            let start = at[axis] * self.axes[axis].len / size[axis];
            start..((at[axis] + 1) * self.axes[axis].len / size[axis]).max(start + 1)
        });
        let samples = rows.flat_map(|row| &self.values[row * self.axes[1].len..][columns.clone()]);
        let samples = samples.map(|&x| f64::from(x)).filter(|x| !x.is_nan());
        if self.sparse {
            return samples.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(f64::NAN);
        }
        samples.clone().sum::<f64>() / samples.count() as f64
    }

    /// The PNG file's bytes.
    pub fn png(&self) -> Result<Vec<u8>> {
        self.annotated_png(&Annotations::default())
    }

    /// The same, with units, bands, masks and times.
    #[doc(hidden)]
    pub fn annotated_png(&self, annotations: &Annotations) -> Result<Vec<u8>> {
        ensure!(!self.values.is_empty(), "the array is empty");
        ensure!(self.range.is_none_or(|[low, high]| low < high), "the colour range must rise");
        let Annotations { unit, coordinates, scales, times, bands, outer_bands, masks } =
            annotations;
        let [down, across] = &self.axes;
        let size @ [height, width] = self.size();
        let image = Rectangle { left: LEFT_MARGIN, top: axes::top_margin(*times), width, height };
        let bands_end = image.right() + if bands.is_empty() { 0 } else { BAND_LABEL_WIDTH };
        let labels_end =
            bands_end + if outer_bands.is_empty() { 0 } else { OUTER_BAND_LABEL_WIDTH };
        let bar = Rectangle { left: labels_end + BAR_GAP, width: BAR_WIDTH, ..image };
        let legend_top = image.bottom() + BOTTOM_MARGIN;
        let mut canvas =
            Canvas::new(bar.right() + BAR_LABELS_WIDTH, legend_top + masks::legend_height(masks))?;

        let scale = Scale::of(self);
        canvas.paint(image, |row, column| {
            let value = self.pixel([row, column], size);
            if self.sparse && value == 0.0 { WHITE } else { scale.colour(value) }
        });
        masks::draw(&mut canvas, image, [down.len, across.len], masks, legend_top);
        draw_bands(&mut canvas, image, down.len, bands, image.right() + 8, 0.25);
        draw_bands(&mut canvas, image, down.len, outer_bands, bands_end + 8, 1.0);
        canvas.outline(image);

        canvas.title(&self.title, image.left);
        let [row_marks, column_marks] = match scales {
            Some(scales) => scales.each_ref().map(|own| axes::scale_marks(own)),
            None => [
                axes::element_marks(down, coordinates.as_deref()),
                axes::element_marks(across, None),
            ],
        };
        axes::draw(&mut canvas, image, Side::Left, &row_marks, &down.label);
        axes::draw(&mut canvas, image, Side::Bottom, &column_marks, &across.label);
        axes::draw_times(&mut canvas, image, *times, across.len);
        draw_colour_bar(&mut canvas, bar, &scale, unit);
        canvas.png()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plot::Axis;

    fn picture(values: &[f32], columns: usize, sparse: bool) -> Picture<'_> {
        let axes = [values.len() / columns, columns].map(|len| Axis {
            label: String::new(),
            start: 0.0,
            len,
        });
        Picture { title: String::new(), values, axes, range: None, sparse }
    }

    #[test]
    fn the_scale_ignores_outliers_and_centres_signed_data() {
        let mut values: Vec<_> = (0..1000).map(|index| (index % 10 - 3) as f32).collect();
        values[0] = 1e30;
        values[1] = f32::NAN;
        assert_eq!(Scale::of(&picture(&values, 10, false)).range, [-6.0, 6.0]);
        assert!(picture(&[f32::NAN], 1, false).png().is_ok());
    }

    #[test]
    fn one_strong_sample_survives_in_an_event_display() {
        let mut values = vec![0.0; 6000];
        values[3001] = -7.0;
        assert_eq!(picture(&values, 6000, true).pixel([0, 600], MAX_SIZE), -7.0);
    }
}
