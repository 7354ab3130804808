//! The keys of the DAS node.

use serde_json::Value;
use wcflow_core::prelude::*;

use crate::number::Number;

/// Which kernel runs. All give the same image but for rounding.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub enum Algorithm {
    /// The faster for the number of frames.
    Default,
    /// SIMD across neighbouring targets, one frame at a time.
    AcrossTargets,
    /// SIMD across frames, which share each delay.
    AcrossFrames,
}

impl TryFrom<Value> for Algorithm {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_str().map_or(value.to_string(), str::to_uppercase).as_str() {
            "DEFAULT" | "0" => Ok(Self::Default),
            "ALG1" | "1" => Ok(Self::AcrossTargets),
            "ALG2" | "2" | "ALG4" | "4" => Ok(Self::AcrossFrames),
            _ => Err("unknown algorithm, expected DEFAULT, ALG1, ALG2, ALG4, 0, 1, 2 or 4"),
        }
    }
}

/// An optional input.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Extra {
    /// Each channel's unit normal and the cosine of its acceptance half-angle.
    Srcdir,
    /// The events that each target uses.
    SparseIndices,
    /// The previous image.
    Out,
}

/// Sums, for each target, the samples of all channels and events at their travel times.
///
/// The inputs are `x`, `srcpos`, `dstpos`, `offsets`, `weights`, and then those in `extra`.
/// Distances are in samples.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Das {
    /// The phase rotation of complex data, in radians per sample.
    pub wavenum: f64,
    /// Whether `x` has its events before its channels.
    pub channels_trailing: bool,
    /// Whether a real `x` has a last axis of (re, im).
    pub complex_pairs: bool,
    /// Whether the samples are first rounded to float16.
    pub use_fp16: bool,
    /// `DEFAULT`, `ALG1`, `ALG2` or `ALG4`, or 0, 1, 2 or 4.
    #[schemars(with = "Value")]
    pub algorithm: Algorithm,
    /// The factor of the sum.
    pub alpha: Number,
    /// The factor of the previous image.
    pub beta: Number,
    /// The optional inputs, in port order.
    pub extra: Vec<Extra>,
    /// Whether one geometry serves the whole stream, or each item comes with its own.
    pub constant_geometry: bool,
}

impl Default for Das {
    fn default() -> Self {
        Self {
            wavenum: 0.0,
            channels_trailing: false,
            complex_pairs: false,
            use_fp16: false,
            algorithm: Algorithm::Default,
            alpha: Number::Real(1.0),
            beta: Number::Real(0.0),
            extra: Vec::new(),
            constant_geometry: true,
        }
    }
}
