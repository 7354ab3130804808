//! From radio-frequency samples to complex baseband.

use std::f64::consts::{PI, TAU};

use wcflow_array::matmul::Scalar;
use wcflow_core::prelude::*;
use wcflow_core::{c32, c64, vectorized};

use crate::checks::require_positive;

/// Samples added at each end, for the filter to settle in.
const PAD: usize = 18;
/// Records filtered side by side, since a recursive filter has no parallelism along one.
const LINES: usize = 8;

/// The real parts of one sample of each record, and then the imaginary parts.
type Row = [f64; 2 * LINES];

/// Mixes real channel data down by the carrier and low-passes them, with no phase shift.
///
/// The output is complex64 and always has a frame axis. Complex data pass unchanged.
#[derive(Deserialize, JsonSchema)]
pub struct Demodulate {
    /// The sampling rate, in Hz.
    pub fs: f64,
    /// The carrier frequency, in Hz.
    pub fc: f64,
    /// The time of sample 0, in seconds.
    #[serde(default)]
    pub t0: f64,
    /// The width of the band that is kept, in per cent of `fc`.
    pub bandwidth: Option<f64>,
}

/// What is done to each record.
#[doc(hidden)]
pub struct Mixer {
    /// The factor of each sample.
    pub carrier: Vec<c64>,
    /// The low-pass, as three sections of `[b0, b1, b2, a1, a2]`.
    pub sections: [[f64; 5]; 3],
}

impl Mixer {
    /// Samples added at each end of a record, as its odd reflection.
    pub const PAD: usize = PAD;

    /// The low-pass's response to one sample.
    pub fn impulse_response(&self, len: usize) -> Vec<f64> {
        let mut rows = vec![Row::default(); len];
        rows[0][0] = 1.0;
        filter(&self.sections, Row::default(), rows.iter_mut());
        rows.iter().map(|row| row[0]).collect()
    }
}

/// A fifth-order Butterworth low-pass.
fn butterworth(cutoff: f64) -> [[f64; 5]; 3] {
    let k = (PI * cutoff / 2.0).tan();
    let pair = |angle: f64| {
        let q = 2.0 * angle.sin();
        let square = k * k;
        [square, 2.0 * square, square, 2.0 * (square - 1.0), 1.0 - q * k + square]
            .map(|c| c / (1.0 + q * k + square))
    };
    [[k, k, 0.0, k - 1.0, 0.0].map(|c| c / (1.0 + k)), pair(0.1 * PI), pair(0.3 * PI)]
}

/// Filters in place, as if the input had always had its first value.
#[inline(always)]
fn filter<'a>(sections: &[[f64; 5]; 3], first: Row, rows: impl Iterator<Item = &'a mut Row>) {
    // The two latest values before each section and after the last.
    let mut past = [[first; 2]; 4];
    for row in rows {
        let mut x = *row;
        for (s, [b0, b1, b2, a1, a2]) in sections.iter().enumerate() {
            let [x1, x2] = past[s];
            let [y1, y2] = past[s + 1];
            let mut y = x;
            for i in 0..2 * LINES {
                y[i] = b0 * x[i] + b1 * x1[i] + b2 * x2[i] - a2 * y2[i] - a1 * y1[i];
            }
            past[s] = [x, x1];
            x = y;
        }
        past[3] = [x, past[3][0]];
        *row = x;
    }
}

#[inline(always)]
fn mix_and_filter(
    rf: &[f32],
    carrier: &[c64],
    sections: &[[f64; 5]; 3],
    rows: &mut [Row],
    out: &mut [c32],
) {
    let len = carrier.len();
    let last = PAD + carrier.len() - 1;
    for (line, record) in rf.chunks_exact(len).enumerate() {
        for ((row, &x), turn) in rows[PAD..].iter_mut().zip(record).zip(carrier) {
            (row[line], row[LINES + line]) = (turn.re * f64::from(x), turn.im * f64::from(x));
        }
    }
    let reflect = |end: Row, inner: Row| std::array::from_fn(|i| 2.0 * end[i] - inner[i]);
    for i in 1..=PAD {
        rows[PAD - i] = reflect(rows[PAD], rows[PAD + i]);
        rows[last + i] = reflect(rows[last], rows[last - i]);
    }
    filter(sections, rows[0], rows.iter_mut());
    filter(sections, rows[last + PAD], rows.iter_mut().rev());
    for (line, out) in out.chunks_exact_mut(len).enumerate() {
        for (y, row) in out.iter_mut().zip(&rows[PAD..]) {
            *y = c32::narrow(c64::new(row[line], row[LINES + line]));
        }
    }
}

impl Demodulate {
    /// The cutoff as a fraction of half the sampling rate.
    fn cutoff(&self) -> Result<f64> {
        let ratio = self.fc / self.fs;
        let Some(bandwidth) = self.bandwidth else { return Ok((2.0 * ratio).min(0.5)) };
        let cutoff = bandwidth / 100.0 * ratio;
        let most = 100.0 / ratio;
        ensure!(
            cutoff > 0.0 && cutoff < 1.0,
            "key \"bandwidth\" is {bandwidth}; expected more than 0 and less than {most}"
        );
        Ok(cutoff)
    }

    /// Checks the input, and gives the output's shape.
    #[doc(hidden)]
    pub fn output_shape(shape: &[usize], dtype: DType) -> Result<[usize; 4]> {
        let shape = match *shape {
            [a, b, samples] => [1, a, b, samples],
            [frames, a, b, samples] => [frames, a, b, samples],
            _ => bail!("rf has shape {shape:?}; expected ([frames,] channels, angles, samples)"),
        };
        ensure!(
            dtype != DType::Bool,
            "rf is bool; expected int16, floating-point or complex numbers"
        );
        Ok(shape)
    }

    /// The mixer for records of `len` samples.
    #[doc(hidden)]
    pub fn mixer(&self, len: usize) -> Result<Mixer> {
        let sections = butterworth(self.cutoff()?);
        ensure!(len > PAD, "rf has {len} samples per record; expected at least {}", PAD + 1);
        let turn = |n| c64::from_polar(2.0, -TAU * self.fc * (self.t0 + n as f64 / self.fs));
        Ok(Mixer { carrier: (0..len).map(turn).collect(), sections })
    }

    /// The baseband signal of records along the last of three or four axes.
    pub fn baseband(&self, rf: Array, cx: &Context) -> Result<Array> {
        let shape = Self::output_shape(rf.shape(), rf.dtype())?;
        if rf.dtype().is_complex() {
            return rf.cast(DType::C32, cx)?.reshape(&shape);
        }
        let len = shape[3];
        // An empty array may claim any length.
        let Mixer { carrier, sections } =
            self.mixer(if rf.is_empty() { len.min(PAD + 1) } else { len })?;
        let mut out = Array::blank(DType::C32, &shape)?;
        let rf = rf.cast(DType::F32, cx)?;
        let pieces =
            rf.as_slice::<f32>()?.chunks(LINES * len).zip(out.make_mut()?.chunks_mut(LINES * len));
        cx.for_each_init(
            pieces,
            || vec![Row::default(); len + 2 * PAD],
            |rows, (rf, out)| {
                vectorized(
                    #[inline(always)]
                    || mix_and_filter(rf, &carrier, &sections, rows, out),
                )
            },
        );
        Ok(out)
    }
}

impl Map for Demodulate {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        require_positive("fs", self.fs).and(require_positive("fc", self.fc))
    }

    fn separability(&self, cut: &Cut) -> Separability {
        match (cut.rank(), cut.axis) {
            (3, 0 | 1) => cut.moves_axis(cut.axis + 1, 1),
            (4, 0..=2) => cut.keeps_axis(),
            _ => Separability::NeedsWhole,
        }
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        input.map_host(|rf| self.baseband(rf, cx))
    }
}
