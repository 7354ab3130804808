//! Delay-and-sum beamforming: the node, and the checks of its input.

mod across_frames;
mod across_targets;
mod geometry;
mod passes;
mod picking;
mod staging;
mod tiles;

use serde_json::Value;
use wcflow_array::indexing::checked_indices;
use wcflow_array::matmul::Scalar;
use wcflow_array::with_scalar;
use wcflow_core::prelude::*;
use wcflow_core::{Axes, c64, f16};

use crate::{Number, points, require_real, require_shape};

/// Which CPU kernel runs. All give the same image but for rounding.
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
#[derive(Deserialize, JsonSchema)]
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

/// The inputs of one call, checked against each other.
#[allow(missing_docs)]
pub struct Problem<'a> {
    pub x: &'a Tensor,
    pub srcpos: &'a Tensor,
    pub dstpos: &'a Tensor,
    pub offsets: &'a Tensor,
    pub weights: &'a Tensor,
    pub srcdir: Option<&'a Tensor>,
    pub sparse_indices: Option<&'a Tensor>,
    /// The previous image, unless `beta` is 0.
    pub out: Option<&'a Tensor>,
    pub frames: usize,
    pub channels: usize,
    pub events: usize,
    pub samples: usize,
    pub targets: usize,
    /// The terms per target and channel.
    pub terms: usize,
    pub alpha: c64,
    pub beta: c64,
    /// The image's type.
    pub dtype: DType,
    /// The image's shape.
    pub shape: Vec<usize>,
}

/// The least magnitude that rounds to infinity in float16.
pub const FP16_OVERFLOW: f32 = 65520.0;

/// The error for a sample that `use_fp16` cannot round.
pub fn fp16_overflow(sample: f32) -> anyhow::Error {
    anyhow!("x has a sample of magnitude {sample}; with use_fp16, expected at most 65504 (float16)")
}

/// The real and imaginary parts of `x` as float16.
fn to_fp16(x: Array, cx: &Context) -> Result<Array> {
    use half::slice::HalfFloatSliceExt;
    const PIECE: usize = 1 << 15;
    let x = if x.dtype() == DType::I16 { x.cast(DType::F32, cx)? } else { x };
    let wide: &[f32] = bytemuck::cast_slice(x.bytes());
    let mut out = Array::blank(DType::F16, &[wide.len()])?;
    let pieces = out.make_mut::<f16>()?.chunks_mut(PIECE).zip(wide.chunks(PIECE));
    let overflows = |x: &f32| (x.abs() >= FP16_OVERFLOW) & x.is_finite();
    let faults = cx.collect(pieces, |(out, wide)| {
        out.convert_from_f32_slice(wide);
        let any = wide.iter().fold(false, |any, x| any | overflows(x));
        any.then(|| wide.iter().copied().find(overflows)).flatten()
    });
    faults.into_iter().flatten().next().map_or(Ok(out), |x| Err(fp16_overflow(x.abs())))
}

/// Replaces `image` by `alpha·image + beta·out`.
fn blend<T: Scalar>(image: &mut Array, problem: &Problem, cx: &Context) -> Result<()> {
    let alpha = T::narrow(problem.alpha);
    let beta = T::narrow(problem.beta);
    let out = problem.out.map(|out| out.host()?.clone().cast(T::DTYPE, cx)).transpose()?;
    let out = out.as_ref().map(Array::as_slice::<T>).transpose()?;
    cx.for_chunks(image.make_mut::<T>()?, 1, |start, image| match out {
        Some(out) => {
            image.iter_mut().zip(&out[start..]).for_each(|(y, &o)| *y = alpha * *y + beta * o)
        }
        None => image.iter_mut().for_each(|y| *y = alpha * *y),
    });
    Ok(())
}

impl Das {
    fn image_type(&self, x: DType) -> Result<DType> {
        use DType::*;
        let dtype = match (x, self.complex_pairs) {
            (I16 | F16 | F32, false) => F32,
            (I16 | F16 | F32, true) => C32,
            (F64, true) => C64,
            (F64 | C32 | C64, false) => x,
            (C32 | C64, true) => bail!("x is {x}; with complex_pairs, expected a real type"),
            _ => bail!(
                "x is {x}; expected int16, float16, float32, float64, complex64 or complex128"
            ),
        };
        ensure!(
            !(self.use_fp16 && matches!(dtype, F64 | C64)),
            "x is {x}; with use_fp16, expected single precision or less"
        );
        Ok(dtype)
    }

    /// Checks the shapes and types of the inputs, which are in port order.
    pub fn plan<'a>(&self, inputs: &'a [Tensor]) -> Result<Problem<'a>> {
        let [x, srcpos, dstpos, offsets, weights, more @ ..] = inputs else {
            bail!("{} inputs; expected x, srcpos, dstpos, offsets and weights", inputs.len());
        };
        let extra = |which| {
            let port = self.extra.iter().position(|&extra| extra == which)?;
            more.get(port).filter(|tensor| !wcflow_io::is_absent(tensor))
        };
        let dtype = self.image_type(x.dtype())?;
        let axes = if self.complex_pairs { x.shape().strip_suffix(&[2]) } else { Some(x.shape()) };
        let Some([batch @ .., a, b, samples @ (2..)]) = axes.filter(|axes| axes.len() <= 4) else {
            bail!(
                "x has shape {:?}; expected ([batch,] {}, samples{}) with at least 2 samples",
                x.shape(),
                if self.channels_trailing { "events, channels" } else { "channels, events" },
                if self.complex_pairs { ", 2" } else { "" }
            );
        };
        let (&channels, &events) = if self.channels_trailing { (b, a) } else { (a, b) };
        let srcdir = extra(Extra::Srcdir);
        let sparse_indices = extra(Extra::SparseIndices);
        let arrangement = points("dstpos", dstpos)?;
        let terms = sparse_indices.map_or(events, |s| s.shape().first().copied().unwrap_or(1));
        let per_term = [&[terms], arrangement].concat();
        let meaning =
            if sparse_indices.is_some() { "(J, targets...)" } else { "(events, targets...)" };
        for (name, array, shape, meaning) in [
            ("srcpos", Some(srcpos), &[channels, 3][..], "(channels, 3)"),
            ("srcdir", srcdir, &[channels, 4], "(channels, 4)"),
            ("sparse_indices", sparse_indices, &per_term, meaning),
            ("offsets", Some(offsets), &per_term, meaning),
            ("weights", Some(weights), &per_term, meaning),
        ] {
            let Some(array) = array else { continue };
            require_shape(name, array, shape, meaning)?;
            if name == "sparse_indices" {
                let own = array.dtype();
                ensure!(
                    matches!(own.kind(), 'i' | 'u'),
                    "{name} is {own}; expected an integer type"
                );
            }
            require_real(name, array)?;
        }
        let alpha = self.alpha.value("alpha", dtype.is_complex())?;
        let beta = self.beta.value("beta", dtype.is_complex())?;
        let shape = [batch, arrangement].concat();
        let mut out = None;
        if beta != 0.0.into() {
            let old = out.insert(
                extra(Extra::Out).context("key \"beta\" is not 0, so the array out is required")?,
            );
            require_shape("out", old, &shape, "the image's")?;
            ensure!(
                dtype.is_complex() || !old.dtype().is_complex(),
                "out is {}; expected {dtype}",
                old.dtype()
            );
        }
        let frames = batch.iter().product();
        let targets = arrangement.iter().product();
        let samples = *samples;
        #[rustfmt::skip]
        let problem = Problem {
            x, srcpos, dstpos, offsets, weights, srcdir, sparse_indices, out,
            frames, channels, events, samples, targets, terms, alpha, beta, dtype, shape,
        };
        Ok(problem)
    }

    /// The image, from inputs on the host in port order.
    pub fn beamform(&self, inputs: &[Tensor], cx: &Context) -> Result<Array> {
        let problem = self.plan(inputs)?;
        let check = |indices: &Tensor| {
            checked_indices("sparse_indices", indices.host()?, problem.events, cx)
        };
        let indices = problem.sparse_indices.map(check).transpose()?;
        let mut x = problem.x.host()?.clone();
        if self.use_fp16 && x.dtype() != DType::F16 {
            x = to_fp16(x, cx)?;
        }
        // The kernels count the samples of a channel in their floating-point type.
        let long = problem.events * (problem.samples + 64) > passes::MOST_ROWS;
        let sum = match long || matches!(problem.dtype, DType::F64 | DType::C64) {
            true => passes::sum::<f64>,
            false => passes::sum::<f32>,
        };
        let mut image = sum(self, &problem, &x, indices.as_ref(), cx)?.cast(problem.dtype, cx)?;
        if problem.alpha != 1.0.into() || problem.out.is_some() {
            with_scalar!(problem.dtype, T => blend::<T>(&mut image, &problem, cx)?);
        }
        Ok(image)
    }
}

impl Join for Das {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        let repeated = (0..self.extra.len()).find(|&i| self.extra[..i].contains(&self.extra[i]));
        repeated.map_or(Ok(()), |i| bail!("key \"extra[{i}]\" repeats an earlier name"))
    }

    fn inputs(&self) -> usize {
        5 + self.extra.len()
    }

    fn is_constant(&self, port: usize) -> bool {
        self.constant_geometry && port > 0 && (port < 5 || self.extra[port - 5] != Extra::Out)
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let batched_rank = 4 + usize::from(self.complex_pairs);
        let out_port = self.extra.iter().position(|&extra| extra == Extra::Out).map(|at| 5 + at);
        let cuts_frames = cut.axis == 0 && (cut.input == 0 || Some(cut.input) == out_port);
        if !cuts_frames || cut.shapes[0].len() != batched_rank {
            return Separability::NeedsWhole;
        }
        let mut inputs = vec![None; cut.shapes.len()];
        inputs[0] = Some(0);
        if let Some(port) = out_port.filter(|&port| cut.shapes[port].first() == Some(&cut.total()))
        {
            inputs[port] = Some(0);
        }
        Separability::Separable(Axes { inputs, output: 0, factor: 1 })
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let image = self.beamform(&inputs, cx)?;
        Ok(inputs[0].clone().replace(image))
    }
}
