//! Draws points and lines at any places, with a legend.

use anyhow::Result;

use super::axes::{self, BOTTOM_MARGIN, LEFT_MARGIN, Side};
use super::canvas::{Anchor, Canvas, Colour, Rectangle};
use super::line::{
    COLOUR, Coverage, DOT_RADIUS, HEIGHT, Point, RADIUS, RIGHT_MARGIN, WIDTH, range_of,
};

/// One for each curve, in turn.
const COLOURS: [Colour; 3] = [COLOUR, [220, 110, 20], [30, 30, 30]];
const LEGEND_HEIGHT: usize = 28;
const SWATCH: usize = 12;

/// How a curve's points are drawn.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Each alone.
    Dots,
    /// Each joined to the next.
    Line,
    /// Joined two by two.
    Segments,
}

/// Points of one colour.
pub struct Curve {
    /// Written in the legend. A curve without points is not in it.
    pub label: String,
    /// How they are drawn.
    pub style: Style,
    /// Across, then up. Those that are not finite are left out.
    pub points: Vec<[f64; 2]>,
}

/// What to draw.
pub struct Chart {
    /// The line of text above it.
    pub title: String,
    /// The names of the axes: across, then up.
    pub labels: [String; 2],
    /// Later ones cover earlier ones.
    pub curves: Vec<Curve>,
    /// The values at the bottom and the top, in place of those chosen from the data.
    pub range: Option<[f64; 2]>,
}

impl Curve {
    fn coverage(&self, [[left, right], [low, high]]: [[f64; 2]; 2]) -> Coverage {
        let place = |[x, y]: [f64; 2]| Point {
            x: (x - left) / (right - left) * WIDTH as f64,
            y: (high - y) / (high - low) * HEIGHT as f64,
        };
        let (reach, step, radius) = match self.style {
            Style::Dots => (0, 1, 1.5 * DOT_RADIUS),
            Style::Line => (1, 1, RADIUS),
            Style::Segments => (1, 2, RADIUS),
        };
        let mut coverage = Coverage(vec![0.0; WIDTH * HEIGHT]);
        for ends in self.points.windows(reach + 1).step_by(step) {
            if ends.as_flattened().iter().all(|value| value.is_finite()) {
                coverage.stroke(place(ends[0]), place(ends[reach]), radius);
            }
        }
        coverage
    }
}

impl Chart {
    /// The PNG file's bytes.
    pub fn png(&self) -> Result<Vec<u8>> {
        let top = axes::top_margin(None);
        let plot = Rectangle { left: LEFT_MARGIN, top, width: WIDTH, height: HEIGHT };
        let legend_top = plot.bottom() + BOTTOM_MARGIN;
        let mut canvas = Canvas::new(plot.right() + RIGHT_MARGIN, legend_top + LEGEND_HEIGHT)?;
        let points = self.curves.iter().flat_map(|curve| &curve.points);
        let [across, up] = [0, 1].map(|axis| range_of(points.clone().map(|point| point[axis])));
        let up = self.range.unwrap_or(up);

        let mut left = plot.left;
        let coloured = self.curves.iter().zip(COLOURS.into_iter().cycle());
        for (curve, colour) in coloured.filter(|(curve, _)| !curve.points.is_empty()) {
            for (at, &opacity) in curve.coverage([across, up]).0.iter().enumerate() {
                canvas.blend(plot.left + at % WIDTH, plot.top + at / WIDTH, colour, opacity);
            }
            canvas.fill(
                Rectangle { left, top: legend_top, width: SWATCH, height: SWATCH },
                colour,
                1.0,
            );
            left += SWATCH + SWATCH / 2;
            canvas.text(&curve.label, left, legend_top + SWATCH / 2, Anchor::Start);
            left += canvas.text_width(&curve.label) + 2 * SWATCH;
        }
        canvas.outline(plot);
        canvas.title(&self.title, plot.left);
        axes::draw(&mut canvas, plot, Side::Left, &axes::value_marks(up), &self.labels[1]);
        axes::draw(&mut canvas, plot, Side::Bottom, &axes::rising_marks(across), &self.labels[0]);
        canvas.png()
    }
}
