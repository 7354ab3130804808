//! Straightens the baseline of each region of interest.

use std::ops::Range;

use wcflow_array::fft::Float;
use wcflow_array::metadata::Relabel;
use wcflow_array::{in_float, line_length, require_float};
use wcflow_core::prelude::*;
use wcflow_core::{axis_index, vectorized, with_float};

/// Subtracts from each region of interest the straight line through its two end samples.
///
/// A region is a stretch between runs of zeros or the ends of its line.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rebaseliner {
    /// The axis that regions run along.
    pub dim: i64,
    /// A run of at least this many zeros separates regions.
    pub consequtive_zeros: i64,
    /// Samples left alone at each end of a region.
    pub shrink_size: usize,
    /// A region of at most this many samples is small, and keeps its values.
    pub min_roi_size: i64,
    /// Whether small regions are set to zero.
    pub remove_small: bool,
    /// Whether negative samples are finally set to zero.
    pub remove_negative: bool,
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub relabel: Relabel,
}

impl Default for Rebaseliner {
    fn default() -> Self {
        Self {
            dim: -1,
            consequtive_zeros: 2,
            shrink_size: 0,
            min_roi_size: 1,
            remove_small: false,
            remove_negative: false,
            relabel: Relabel::default(),
        }
    }
}

/// The first sample that is not zero. Most are, so they are skipped a vector at a time.
#[inline(always)]
fn first_live<T: Float>(samples: &[T]) -> Option<usize> {
    let is_live = |&x: &T| x != T::of(0.0);
    let quiet = samples
        .as_chunks::<32>()
        .0
        .iter()
        .take_while(|c| !c.iter().fold(false, |any, x| any | is_live(x)));
    let skipped = 32 * quiet.count();
    samples[skipped..].iter().position(is_live).map(|index| skipped + index)
}

impl Rebaseliner {
    /// The shortest run of zeros that separates regions.
    pub fn gap(&self) -> usize {
        self.consequtive_zeros.max(1) as usize
    }

    /// The axis that regions run along in this input.
    pub fn axis(&self, input: &Tensor) -> Result<usize> {
        require_float(input.dtype())?;
        axis_index(self.dim, input.shape().len()).context("key \"dim\"")
    }

    /// Changes one line in place, in one pass.
    #[inline(always)]
    pub fn line<T: Float>(&self, line: &mut [T]) {
        self.fill(line, None);
    }

    /// The first region from `start` on.
    #[inline(always)]
    fn next_region<T: Float>(&self, line: &[T], start: usize) -> Option<Range<usize>> {
        let gap = self.gap();
        let len = line.len();
        let first = start + first_live(&line[start..])?;
        let mut end = first + 1;
        while let Some(step) = line[end..].iter().take(gap).position(|&x| x != T::of(0.0)) {
            end += step + 1;
        }
        // Too few zeros to separate belong to the region at a line's ends as well.
        Some(if first < gap { 0 } else { first }..if len - end < gap { len } else { end })
    }

    /// Makes `line` the result for `input`, or for itself. The input is copied region by region,
    /// so that memory works while the regions are searched for.
    #[inline(always)]
    fn fill<T: Float>(&self, line: &mut [T], input: Option<&[T]>) {
        let zero = T::of(0.0);
        let mut done = 0;
        while done < line.len() {
            let none = line.len()..line.len();
            let region = self.next_region(input.unwrap_or(line), done).unwrap_or(none);
            if let Some(input) = input {
                line[done..region.end].copy_from_slice(&input[done..region.end]);
            }
            done = region.end;
            self.region(&mut line[region]);
        }
        if self.remove_negative {
            line.iter_mut().for_each(|x| *x = if *x < zero { zero } else { *x });
        }
    }

    #[inline(always)]
    fn region<T: Float>(&self, whole: &mut [T]) {
        let end = whole.len().saturating_sub(self.shrink_size);
        let Some(region @ [_, ..]) = whole.get_mut(self.shrink_size..end) else { return };
        let len = region.len();
        let first = region[0];
        if len as i64 > self.min_roi_size {
            // No fused multiply-add, to match Wire-Cell bit for bit.
            let slope = (region[len - 1] - first) / T::of((len - 1).max(1) as f64);
            region.iter_mut().enumerate().for_each(|(k, x)| *x -= first + slope * T::of(k as f64));
        } else if self.remove_small {
            region.fill(T::of(0.0));
        }
    }

    /// Changes every line along the last axis of a float32 or float64 array.
    pub fn lines(&self, mut lines: Array, cx: &Context) -> Result<Array> {
        let len = line_length(&lines);
        let shared = lines.is_shared().then(|| lines.clone());
        if let Some(input) = &shared {
            lines = Array::blank(input.dtype(), input.shape())?;
        }
        with_float!(lines.dtype(), T => {
            let shared = shared.as_ref().map(Array::as_slice::<T>).transpose()?;
            cx.for_chunks(lines.make_mut::<T>()?, len, |first, lines| {
                vectorized(#[inline(always)] || {
                    for (line, number) in lines.chunks_exact_mut(len).zip(first..) {
                        self.fill(line, shared.map(|input| &input[number * len..][..len]));
                    }
                })
            })
        });
        Ok(lines)
    }
}

impl Map for Rebaseliner {
    type In = Tensor;
    type Out = Tensor;

    fn separability(&self, cut: &Cut) -> Separability {
        cut.lines_along(self.dim)
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let axis = self.axis(&input)?;
        let rebaseline = |array: Array| array.along(axis, cx, |lines| self.lines(lines, cx));
        self.relabel.apply(input.map_host(|array| in_float(array, cx, rebaseline))?)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Marks the separators first, as the definition does.
    fn plain(node: &Rebaseliner, x: &[f32]) -> Vec<f32> {
        let mut separator = vec![false; x.len()];
        for (start, run) in x.windows(node.gap()).enumerate() {
            if run.iter().all(|&x| x == 0.0) {
                separator[start..][..run.len()].fill(true);
            }
        }
        let mut y = x.to_vec();
        let places = (0..x.len() as i64).collect::<Vec<_>>();
        for region in places.split(|&t| separator[t as usize]).filter(|region| !region.is_empty()) {
            let shrink = node.shrink_size as i64;
            let a = region[0] + shrink;
            let b = region[region.len() - 1] - shrink;
            for t in a..=b {
                let xa = x[a as usize];
                let xb = x[b as usize];
                if b - a + 1 > node.min_roi_size {
                    y[t as usize] -= xa + (xb - xa) / (b - a).max(1) as f32 * (t - a) as f32;
                } else if node.remove_small {
                    y[t as usize] = 0.0;
                }
            }
        }
        y.into_iter().map(|y| if node.remove_negative { y.max(0.0) } else { y }).collect()
    }

    #[test]
    fn one_pass_agrees_with_the_definition() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(6);
        for _ in 0..3000 {
            let node = Rebaseliner {
                consequtive_zeros: rng.random_range(0..5),
                shrink_size: rng.random_range(0..3),
                min_roi_size: rng.random_range(0..5),
                remove_small: rng.random(),
                remove_negative: rng.random(),
                ..Rebaseliner::default()
            };
            let len = rng.random_range(0..150);
            let live = rng.random::<f64>().powi(2);
            let mut x: Vec<f32> = (0..len)
                .map(|_| rng.random_range(-9.0..9.0) * f32::from(rng.random_bool(live)))
                .collect();
            let want = plain(&node, &x);
            let mut apart = vec![f32::NAN; len];
            node.fill(&mut apart, Some(&x));
            assert_eq!(apart, want);
            node.line(&mut x);
            assert_eq!(x, want);
        }
    }

    #[test]
    fn a_lone_leading_zero_anchors_its_region() {
        let mut line = [0.0f32, 4.0, 9.0, 3.0, 0.0, 0.0];
        Rebaseliner::default().line(&mut line);
        assert_eq!(line, [0.0, 3.0, 7.0, 0.0, 0.0, 0.0]);
    }
}
