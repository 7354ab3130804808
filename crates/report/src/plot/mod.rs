//! Draws arrays as PNGs: two axes as a [`Picture`] with a colour bar, and one as a [`Line`].

mod annotations;
mod axes;
mod canvas;
mod chart;
mod font;
mod image;
mod line;
mod masks;
mod scale;
mod scan;
mod ticks;

#[doc(hidden)]
pub use annotations::{Annotations, Area, Band, Mask, Times};
#[doc(hidden)]
pub use chart::{Chart, Curve, Style};
#[doc(hidden)]
pub use line::Line;
#[doc(hidden)]
pub use scale::Palette;
#[doc(hidden)]
pub use scan::{Layer, Scan};
pub(crate) use ticks::ticks;

/// One axis: its name, and the coordinate of its first element. Elements are 1 apart.
pub struct Axis {
    /// Its name.
    pub label: String,
    /// The coordinate of its first element.
    pub start: f64,
    /// The number of elements.
    pub len: usize,
}

/// What to draw.
pub struct Picture<'a> {
    /// The line above it.
    pub title: String,
    /// Row-major.
    pub values: &'a [f32],
    /// Down, then across.
    pub axes: [Axis; 2],
    /// The values at the ends of the colour bar, in place of those chosen from the data.
    pub range: Option<[f64; 2]>,
    /// Whether it is an event display: zero is white, and a pixel shows the strongest sample in it,
    /// so that thin tracks survive.
    pub sparse: bool,
}
