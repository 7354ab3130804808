//! Draws a one-dimensional array as a line.

use anyhow::{Result, ensure};

use super::axes::{self, BOTTOM_MARGIN, LEFT_MARGIN, Side};
use super::canvas::{BLACK, Canvas, Colour, Rectangle};
use super::{Annotations, Axis, masks};

pub(super) const WIDTH: usize = 1200;
pub(super) const HEIGHT: usize = 480;
pub(super) const RIGHT_MARGIN: usize = 40;
pub(super) const COLOUR: Colour = [20, 70, 160];
/// Half the line's width, in pixels.
pub(super) const RADIUS: f64 = 0.7;
/// That of the dot on each value, where they are this many pixels apart.
pub(super) const DOT_RADIUS: f64 = 2.5;
const MIN_DOT_SPACING: usize = 8;

/// What to draw.
pub struct Line<'a> {
    /// The line of text above it.
    pub title: String,
    /// Those that are not finite leave gaps.
    pub values: &'a [f32],
    /// Across.
    pub axis: Axis,
    /// The values at the bottom and the top, in place of those chosen from the data.
    pub range: Option<[f64; 2]>,
}

/// In pixels from the plot's top left corner.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub x: f64,
    pub y: f64,
}

/// How much of each pixel of the plot the line covers, so that where it crosses itself is no darker.
pub(super) struct Coverage(pub Vec<f32>);

impl Coverage {
    pub fn stroke(&mut self, from: Point, to: Point, radius: f64) {
        let pixels = |a: f64, b: f64, len: usize| {
            (a.min(b) - radius - 1.0) as usize..((a.max(b) + radius + 2.0) as usize).min(len)
        };
        let dx = to.x - from.x;
        let dy = to.y - from.y;
        let squared_length = (dx * dx + dy * dy).max(f64::MIN_POSITIVE);
        for row in pixels(from.y, to.y, HEIGHT) {
            for column in pixels(from.x, to.x, WIDTH) {
                let x = column as f64 + 0.5 - from.x;
                let y = row as f64 + 0.5 - from.y;
                let along = ((x * dx + y * dy) / squared_length).clamp(0.0, 1.0);
                let distance = (x - along * dx).hypot(y - along * dy);
                let pixel = &mut self.0[row * WIDTH + column];
                *pixel = pixel.max((radius + 0.5 - distance).min(1.0) as f32);
            }
        }
    }
}

/// All finite values, with a little room at each end.
pub(super) fn range_of(values: impl Iterator<Item = f64> + Clone) -> [f64; 2] {
    let finite = values.filter(|x| x.is_finite());
    let low = finite.clone().reduce(f64::min).unwrap_or(0.0);
    let high = finite.reduce(f64::max).unwrap_or(0.0);
    let room = if high > low { 0.05 * (high - low) } else { (0.05 * high.abs()).max(1.0) };
    [low - room, high + room]
}

impl Line<'_> {
    fn coverage(&self, [low, high]: [f64; 2]) -> Coverage {
        let len = self.values.len();
        let point = |index: usize| {
            let x = (index as f64 + 0.5) / len as f64 * WIDTH as f64;
            let y = (high - f64::from(*self.values.get(index)?)) / (high - low) * HEIGHT as f64;
            y.is_finite().then_some(Point { x, y })
        };
        let mut coverage = Coverage(vec![0.0; WIDTH * HEIGHT]);
        // A million values would each stroke a column, so a column keeps only its extremes.
        let per_stroke = (len / WIDTH / 4).max(1);
        for first in (0..len).step_by(per_stroke) {
            let points = (first..=first + per_stroke).filter_map(point);
            let top = points.clone().min_by(|a, b| a.y.total_cmp(&b.y));
            let bottom = points.max_by(|a, b| a.y.total_cmp(&b.y));
            if let (Some(top), Some(bottom)) = (top, bottom) {
                coverage.stroke(top, bottom, RADIUS);
            }
        }
        if len * MIN_DOT_SPACING <= WIDTH {
            (0..len).filter_map(point).for_each(|dot| coverage.stroke(dot, dot, DOT_RADIUS));
        }
        coverage
    }

    /// The PNG file's bytes.
    pub fn png(&self, annotations: &Annotations) -> Result<Vec<u8>> {
        ensure!(!self.values.is_empty(), "the array is empty");
        ensure!(self.range.is_none_or(|[low, high]| low < high), "the range must rise");
        let Annotations { unit, coordinates, times, masks, .. } = annotations;
        let top = axes::top_margin(*times);
        let plot = Rectangle { left: LEFT_MARGIN, top, width: WIDTH, height: HEIGHT };
        let legend_top = plot.bottom() + BOTTOM_MARGIN;
        let mut canvas =
            Canvas::new(plot.right() + RIGHT_MARGIN, legend_top + masks::legend_height(masks))?;

        let range @ [low, high] =
            self.range.unwrap_or_else(|| range_of(self.values.iter().map(|&x| x.into())));
        masks::draw(&mut canvas, plot, [1, self.values.len()], masks, legend_top);
        if low < 0.0 && high > 0.0 {
            let zero = plot.top + (high / (high - low) * HEIGHT as f64) as usize;
            canvas.fill(Rectangle { top: zero, height: 1, ..plot }, BLACK, 0.25);
        }
        for (at, &opacity) in self.coverage(range).0.iter().enumerate() {
            canvas.blend(plot.left + at % WIDTH, plot.top + at / WIDTH, COLOUR, opacity);
        }
        canvas.outline(plot);

        canvas.title(&self.title, plot.left);
        axes::draw(&mut canvas, plot, Side::Left, &axes::value_marks(range), unit);
        let marks = axes::element_marks(&self.axis, coordinates.as_deref());
        axes::draw(&mut canvas, plot, Side::Bottom, &marks, &self.axis.label);
        axes::draw_times(&mut canvas, plot, *times, self.values.len());
        canvas.png()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_drawn(values: &[f32], x: usize, y: usize) -> bool {
        let axis = Axis { label: String::new(), start: 0.0, len: values.len() };
        let line = Line { title: String::new(), values, axis, range: None };
        line.coverage([0.0, 4.0]).0[y * WIDTH + x] > 0.5
    }

    #[test]
    fn values_are_joined_except_across_a_gap() {
        let values = [1.0, 3.0, f32::NAN, 3.0];
        assert!(is_drawn(&values, 150, 360) && is_drawn(&values, 300, 239));
        assert!(!is_drawn(&values, 750, 120) && is_drawn(&values, 1050, 120));
    }

    #[test]
    fn one_spike_survives_among_a_million_values() {
        let mut values = vec![1.0; 1_200_000];
        values[600_500] = 3.0;
        assert!(is_drawn(&values, 600, 121) && !is_drawn(&values, 605, 121));
    }
}
