//! The filters on float32 and float64 arrays. They are not generic, so they are compiled once.

use wcflow_core::prelude::*;
use wcflow_core::{c64, with_float};

use super::planes::Planes;
use super::rows::{Rows, filter_rows, resample_rows};
use super::{Float, check_length};
use crate::blank_lines;

/// How one axis is padded before a transform, and rolled and cut after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framing {
    /// The input's length, not 0.
    pub input: usize,
    /// Zeros before the input.
    pub lead: usize,
    /// The transform's length, at least `lead + input`.
    pub padded: usize,
    /// Index `i` then moves to `(i + roll) mod padded`; less than `padded`.
    pub roll: usize,
    /// The result is cut or zero-padded to this length.
    pub output: usize,
}

impl Framing {
    /// Pads the end to `padded` and cuts to `output`.
    pub fn plain(input: usize, padded: usize, output: usize) -> Self {
        Self { input, lead: 0, padded, roll: 0, output }
    }
}

/// The name of [`Form::Spectra`] among fused nodes.
pub const SPECTRA: &str = "spectra";

/// What the lines of an array hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// Samples.
    #[default]
    Samples,
    /// Samples, whose median is to be subtracted first.
    OnBaseline,
    /// The spectrum of `n` samples, over `n`, in `n` numbers: the real parts of bins 0 to `n/2`,
    /// and then the imaginary parts from bin 1 on.
    Spectra,
}

/// Multiplies the spectrum of each line by the real `gains` of bins 0 to `padded/2`, and line `r`
/// by `row_gains[r % row_gains.len()]`. Spectra cannot be padded.
pub fn filter_lines(
    lines: &Array,
    form: Form,
    framing: Framing,
    [row_gains, gains]: [&[f64]; 2],
    cx: &Context,
) -> Result<Array> {
    check_length(framing.padded)?;
    let mut out = blank_lines(lines.dtype(), lines.shape(), framing.output)?;
    if !out.is_empty() {
        with_float!(lines.dtype(), T => {
            let rows = Rows::<T> { values: lines.as_slice()?, form };
            filter_rows(rows, framing, [row_gains, gains], out.make_mut()?, cx)
        })?;
    }
    Ok(out)
}

/// Resamples each line from `padded` to `output` by cutting or padding its spectrum. The inverse
/// transform is multiplied by `scale` and not divided by its length.
pub fn resample_lines(lines: &Array, framing: Framing, scale: f64, cx: &Context) -> Result<Array> {
    check_length(framing.padded.max(framing.output))?;
    let mut out = blank_lines(lines.dtype(), lines.shape(), framing.output)?;
    if !out.is_empty() {
        with_float!(lines.dtype(), T => {
            resample_rows::<T>(lines.as_slice()?, framing, scale, out.make_mut()?, cx)
        });
    }
    Ok(out)
}

/// Gives the values of a spectrum for every row, at one bin along the rows.
pub type Columns<'a> = &'a (dyn Fn(usize, &mut [c64]) + Sync);

enum Typed {
    Single(Planes<f32>),
    Double(Planes<f64>),
}

/// A filter on the images in the last two axes, with any spectrum.
pub struct PlaneFilter {
    planes: Typed,
    framing: [Framing; 2],
}

impl PlaneFilter {
    /// The filter with this spectrum. `across` says whether columns are transformed as well as rows.
    pub fn new(
        dtype: DType,
        framing: [Framing; 2],
        across: bool,
        spectrum: Columns,
        cx: &Context,
    ) -> Result<Self> {
        framing.iter().try_for_each(|axis| check_length(axis.padded))?;
        let planes = match dtype {
            DType::F64 => Typed::Double(Planes::new(framing, across, spectrum, cx)?),
            _ => Typed::Single(Planes::new(framing, across, spectrum, cx)?),
        };
        Ok(Self { planes, framing })
    }

    /// Filters each image, whose rows come in the first form and go in the second. Spectra cannot
    /// be padded on the way in, nor rolled or cut on the way out.
    pub fn apply(&self, images: &Array, forms: [Form; 2], cx: &Context) -> Result<Array> {
        match &self.planes {
            Typed::Single(planes) => self.each(planes, images, forms, cx),
            Typed::Double(planes) => self.each(planes, images, forms, cx),
        }
    }

    fn each<T: Float>(
        &self,
        planes: &Planes<T>,
        images: &Array,
        [form, to]: [Form; 2],
        cx: &Context,
    ) -> Result<Array> {
        let [a, b] = self.framing;
        let batch = images
            .shape()
            .strip_suffix(&[a.input, b.input])
            .context("the filter is for another shape")?;
        let mut out = Array::blank(T::DTYPE, &[batch, &[a.output, b.output]].concat())?;
        let outs = out.make_mut::<T>()?.chunks_exact_mut((a.output * b.output).max(1));
        for (values, out) in images.as_slice::<T>()?.chunks_exact(a.input * b.input).zip(outs) {
            planes.apply(Rows { values, form }, to, out, cx)?;
        }
        Ok(out)
    }
}
