//! Checks the inputs of a call against each other.

use wcflow_core::c64;
use wcflow_core::prelude::*;

use super::keys::{Das, Extra};
use crate::checks::{points, require_real, require_shape};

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
        self.plan_as(inputs, None)
    }

    /// With a `step`, `x` is real and stands for its baseband, of one sample in so many.
    pub(super) fn plan_as<'a>(
        &self,
        inputs: &'a [Tensor],
        step: Option<usize>,
    ) -> Result<Problem<'a>> {
        let [x, srcpos, dstpos, offsets, weights, more @ ..] = inputs else {
            bail!("{} inputs; expected x, srcpos, dstpos, offsets and weights", inputs.len());
        };
        let extra = |which| {
            let port = self.extra.iter().position(|&extra| extra == which)?;
            more.get(port).filter(|tensor| !wcflow_io::is_absent(tensor))
        };
        let dtype = self.image_type(step.map_or(x.dtype(), |_| DType::C32))?;
        // Beyond this, float32 keeps nothing of a phase.
        ensure!(
            !dtype.is_complex() || self.wavenum.abs() <= 1e4,
            "key \"wavenum\" is {:e}; expected radians per sample, within ±10000",
            self.wavenum
        );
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
        let samples = samples.div_ceil(step.unwrap_or(1));
        ensure!(samples >= 2, "x has 1 sample after decimation; expected at least 2");
        #[rustfmt::skip]
        let problem = Problem {
            x, srcpos, dstpos, offsets, weights, srcdir, sparse_indices, out,
            frames, channels, events, samples, targets, terms, alpha, beta, dtype, shape,
        };
        Ok(problem)
    }
}
