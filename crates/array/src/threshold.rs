//! Compares samples with a fixed limit, or with one set by each line's spread.

use wcflow_core::prelude::*;
use wcflow_core::{axis_index, vectorized, with_real};

use crate::metadata::Relabel;
use crate::{line_length, require_float};

/// Keeps the samples above `rms_nsigma · σ + nominal`, where σ is a line's standard deviation.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Threshold {
    /// The fixed part of the limit.
    pub nominal: f64,
    /// Standard deviations added to the limit.
    pub rms_nsigma: f64,
    /// The axis that lines run along.
    pub rms_axis: i64,
    /// If positive, samples of greater magnitude count as zeros in σ.
    pub rms_max_value: f64,
    /// Whether to give true and false, not the samples and zeros.
    pub binary: bool,
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub relabel: Relabel,
}

impl Default for Threshold {
    fn default() -> Self {
        let relabel = Relabel::default();
        Self {
            nominal: 0.0,
            rms_nsigma: 0.0,
            rms_axis: -1,
            rms_max_value: 0.0,
            binary: true,
            relabel,
        }
    }
}

/// Rounds to the precision that arithmetic on `T` is done in.
#[inline(always)]
fn rounded<T: Real>(x: f64) -> f64 {
    if T::DTYPE == DType::F64 { x } else { x as f32 as f64 }
}

#[inline(always)]
fn compare<T: Real>(x: T, limit: f64) -> Option<std::cmp::Ordering> {
    match T::DTYPE {
        DType::F64 => x.cast::<f64>().partial_cmp(&limit),
        _ => x.cast::<f32>().partial_cmp(&(limit as f32)),
    }
}

/// Sums in a fixed number of parts, so that it vectorises and every processor gets the same.
#[inline(always)]
fn sum<T: Real>(line: &[T], term: impl Fn(f64) -> f64) -> f64 {
    let (chunks, rest) = line.as_chunks::<16>();
    let mut parts = [0.0; 16];
    for chunk in chunks {
        parts.iter_mut().zip(chunk).for_each(|(part, x)| *part += term(x.cast()));
    }
    parts.iter().sum::<f64>() + rest.iter().map(|x| term(x.cast())).sum::<f64>()
}

impl Threshold {
    /// The axis that σ is taken along, if the limit has one.
    pub fn axis(&self, input: &Tensor) -> Result<Option<usize>> {
        if self.rms_nsigma == 0.0 {
            return Ok(None);
        }
        require_float(input.dtype())?;
        axis_index(self.rms_axis, input.shape().len()).map(Some).context("key \"rms_axis\"")
    }

    #[inline(always)]
    fn limit<T: Real>(&self, line: &[T]) -> f64 {
        if self.rms_nsigma == 0.0 {
            return self.nominal;
        }
        let most =
            if self.rms_max_value > 0.0 { rounded::<T>(self.rms_max_value) } else { f64::INFINITY };
        let kept = |x: f64| if x.abs() > most { 0.0 } else { x };
        let mean = sum(line, kept) / line.len() as f64;
        let squares = sum(line, |x| (kept(x) - mean) * (kept(x) - mean));
        let sigma = rounded::<T>((squares / (line.len() as f64 - 1.0)).sqrt());
        rounded::<T>(rounded::<T>(self.rms_nsigma) * sigma) + rounded::<T>(self.nominal)
    }

    fn lines<T: Real, U: Element>(
        &self,
        lines: &Array,
        f: impl Fn(T, f64) -> U + Sync,
        cx: &Context,
    ) -> Result<Array> {
        let mut out = Array::blank(U::DTYPE, lines.shape())?;
        let input = lines.as_slice::<T>()?;
        let len = line_length(lines);
        cx.for_chunks(out.make_mut::<U>()?, len, |first, out| {
            vectorized(
                #[inline(always)]
                || {
                    for (line, out) in
                        input[first * len..].chunks_exact(len).zip(out.chunks_exact_mut(len))
                    {
                        let limit = self.limit(line);
                        out.iter_mut().zip(line).for_each(|(y, &x)| *y = f(x, limit));
                    }
                },
            )
        });
        Ok(out)
    }

    /// Applies the limit along the last axis.
    pub fn apply(&self, lines: Array, cx: &Context) -> Result<Array> {
        with_real!(lines.dtype(), T => if self.binary {
            self.lines(&lines, |x: T, limit| Bool::from(compare(x, limit).is_some_and(|o| o.is_gt())), cx)
        } else {
            self.lines(&lines, |x: T, limit| if compare(x, limit).is_some_and(|o| o.is_le()) { T::default() } else { x }, cx)
        })
    }
}

impl Map for Threshold {
    type In = Tensor;
    type Out = Tensor;

    fn separability(&self, cut: &Cut) -> Separability {
        if self.rms_nsigma == 0.0 { cut.keeps_axis() } else { cut.lines_along(self.rms_axis) }
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let axis = self.axis(&input)?;
        self.relabel.apply(input.map_host(|array| match axis {
            Some(axis) => array.along(axis, cx, |lines| self.apply(lines, cx)),
            None => self.apply(array, cx),
        })?)
    }
}
