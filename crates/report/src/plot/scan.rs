//! Draws images that lie over one another in a plane, to scale.

use anyhow::{Result, ensure};

use super::axes::{self, BOTTOM_MARGIN, LEFT_MARGIN, Side};
use super::canvas::{BLACK, Canvas, Rectangle};
use super::image::{BAR_GAP, BAR_LABELS_WIDTH, BAR_WIDTH, MAX_SIZE, MIN_SIDE, draw_colour_bar};
use super::scale::{Palette, Scale};

/// One image, with a colour bar of its own.
pub struct Layer {
    /// What the bar is labelled with.
    pub unit: String,
    /// The values at its ends.
    pub range: [f64; 2],
    /// Its colours.
    pub palette: Palette,
    /// The value at a place, down and across. Where it is NaN, the layers below show.
    pub value_at: Box<dyn Fn([f64; 2]) -> f64>,
}

/// What to draw.
pub struct Scan {
    /// The line above it.
    pub title: String,
    /// The names of the axes: down, then across.
    pub labels: [String; 2],
    /// The least and the greatest coordinate of each, in one unit.
    pub extent: [[f64; 2]; 2],
    /// From the bottom up.
    pub layers: Vec<Layer>,
}

impl Scan {
    /// The PNG file's bytes.
    pub fn png(&self) -> Result<Vec<u8>> {
        let spans = self.extent.map(|[low, high]| high - low);
        ensure!(
            spans.iter().all(|&span| span > 0.0 && span.is_finite()),
            "the grid covers no area"
        );
        let zoom = (MAX_SIZE[0] as f64 / spans[0]).min(MAX_SIZE[1] as f64 / spans[1]);
        let size @ [height, width] = spans.map(|span| ((span * zoom) as usize).max(MIN_SIDE));
        let image = Rectangle { left: LEFT_MARGIN, top: axes::top_margin(None), width, height };
        let bar_room = BAR_GAP + BAR_WIDTH + BAR_LABELS_WIDTH;
        let mut canvas = Canvas::new(
            image.right() + self.layers.len() * bar_room,
            image.bottom() + BOTTOM_MARGIN,
        )?;

        let scales: Vec<_> =
            self.layers.iter().map(|layer| Scale::new(layer.range, layer.palette)).collect();
        canvas.paint(image, |row, column| {
            let share = |axis: usize| ([row, column][axis] as f64 + 0.5) / size[axis] as f64;
            let place = [0, 1].map(|axis| self.extent[axis][0] + spans[axis] * share(axis));
            let values = self
                .layers
                .iter()
                .zip(&scales)
                .map(|(layer, scale)| ((layer.value_at)(place), scale));
            let top = values.rev().find(|(value, _)| !value.is_nan());
            top.map_or(BLACK, |(value, scale)| scale.colour(value))
        });
        canvas.outline(image);
        canvas.title(&self.title, image.left);
        for (axis, side) in [Side::Left, Side::Bottom].into_iter().enumerate() {
            axes::draw(
                &mut canvas,
                image,
                side,
                &axes::rising_marks(self.extent[axis]),
                &self.labels[axis],
            );
        }
        for (index, (layer, scale)) in self.layers.iter().zip(&scales).rev().enumerate() {
            let bar = Rectangle {
                left: image.right() + BAR_GAP + index * bar_room,
                width: BAR_WIDTH,
                ..image
            };
            draw_colour_bar(&mut canvas, bar, scale, &layer.unit);
        }
        canvas.png()
    }
}
