//! Which values count as observations, and how they are solved.

use super::Weighting;

/// What a value `q` of the mask dataset must be for an observation to stay. NaN counts as 0.
#[derive(Clone, Debug, PartialEq)]
pub enum Mask {
    /// There is no mask dataset.
    None,
    /// Not 0.
    NonZero,
    /// At least this.
    AtLeast(f32),
    /// At most the threshold; or five times that, if the value is ten `q` from the pair's median.
    Deviation {
        /// The threshold.
        threshold: f32,
        /// Each pair's median, or NaN.
        medians: Vec<f32>,
    },
}

/// What the covariance is computed with.
#[derive(Clone, Debug)]
pub struct Covariance {
    /// The date that it is relative to.
    pub date: usize,
    /// The weighting that stands for one over each observation's variance.
    pub weighting: Weighting,
}

/// Everything but the network that decides a pixel's answer.
#[derive(Clone, Debug)]
pub struct Rules {
    /// Phase, whose quality is temporal coherence; or else offsets.
    pub is_phase: bool,
    /// Whether 0 is missing, as it is in a stack of phase.
    pub zero_is_gap: bool,
    /// Each pair's value at the reference pixel; zeros for no reference.
    pub reference: Vec<f32>,
    /// The rule for the mask dataset.
    pub mask: Mask,
    /// The rule for weights.
    pub weighting: Weighting,
    /// Whether subsets line up by smallest velocity, not by smallest phase.
    pub min_norm_velocity: bool,
    /// The observations that each date but one needs.
    pub min_redundancy: f64,
    /// Metres per unit of the observations.
    pub scale: f64,
    /// Set if the covariance is wanted.
    pub covariance: Option<Covariance>,
}

/// A stored value less the reference, or NaN if it is missing.
#[inline(always)]
pub(super) fn referenced(value: f32, reference: f32, zero_is_gap: bool) -> f32 {
    let value = if value != 0.0 { value - reference } else { value };
    if value.is_finite() & ((value != 0.0) | !zero_is_gap) { value } else { f32::NAN }
}

#[inline(always)]
pub(super) fn or_zero(value: f32) -> f32 {
    if value.is_nan() { 0.0 } else { value }
}

impl Rules {
    /// Whether anything needs the dataset that weights come from.
    pub fn uses_weights(&self) -> bool {
        self.weighting != Weighting::None || self.covariance.is_some()
    }

    /// One pair's observations, with NaN for a gap.
    #[inline(always)]
    pub(super) fn observe(&self, pair: usize, values: &[f32], masks: &[f32], out: &mut [f32]) {
        let reference = self.reference[pair];
        let zero_is_gap = self.zero_is_gap;
        for (out, &value) in out.iter_mut().zip(values) {
            *out = referenced(value, reference, zero_is_gap);
        }
        macro_rules! keep_if {
            (|$y:pat_param, $q:ident| $stays:expr) => {
                for (out, &q) in out.iter_mut().zip(masks) {
                    let $y = *out;
                    let $q = or_zero(q);
                    *out = if $stays { *out } else { f32::NAN };
                }
            };
        }
        match self.mask {
            Mask::None => {}
            Mask::NonZero => keep_if!(|_, q| q != 0.0),
            Mask::AtLeast(threshold) => keep_if!(|_, q| q >= threshold),
            Mask::Deviation { threshold, ref medians } => {
                let median = medians[pair];
                keep_if!(|y, q| (q <= threshold)
                    | ((q <= 5.0 * threshold) & ((y - median).abs() / (q + 1e-5) >= 10.0)))
            }
        }
    }
}
