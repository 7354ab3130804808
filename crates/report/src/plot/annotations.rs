//! What a plot shows beside its values.

use std::ops::Range;

/// Rows and columns are counted from the first that is drawn. A line is one row.
#[derive(Default)]
pub struct Annotations {
    /// What the values are, such as "ADC counts".
    pub unit: String,
    /// The ascending coordinate of each row of a picture, or of each value of a line, for those that
    /// may not be 1 apart.
    pub coordinates: Option<Vec<i32>>,
    /// A picture's value at each row and at each column, for axes in physical units. They are evenly
    /// spaced between any NaNs.
    pub scales: Option<[Vec<f64>; 2]>,
    /// Gives a second axis, above the plot.
    pub times: Option<Times>,
    /// Groups of a picture's rows, such as views.
    pub bands: Vec<Band>,
    /// Groups of bands, such as anodes.
    pub outer_bands: Vec<Band>,
    /// Shaded, and named in a legend.
    pub masks: Vec<Mask>,
}

/// The time of each column, in µs.
#[derive(Clone, Copy)]
pub struct Times {
    /// That of the first.
    pub start: f64,
    /// From one to the next.
    pub step: f64,
}

/// Rows that belong together.
#[derive(Debug, PartialEq)]
pub struct Band {
    /// Written beside them.
    pub label: String,
    /// Never empty.
    pub rows: Range<usize>,
}

/// Areas of one colour.
pub struct Mask {
    /// Written in the legend.
    pub label: String,
    /// They may overlap. A mask with none is not in the legend.
    pub areas: Vec<Area>,
}

/// A rectangle of elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Area {
    /// Down.
    pub rows: Range<usize>,
    /// Across.
    pub columns: Range<usize>,
}
