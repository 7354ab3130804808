//! The field of point sources, frequency by frequency.

use fearless_simd::prelude::*;
use ndarray::{ArrayViewMut3, Axis};
use wcflow_core::prelude::*;
use wcflow_core::{c32, with_simd};

use crate::checks::{points, require_real};
use crate::lanes::{MAX_LANES, Rotation, splat};

/// Sources whose waves are held at once.
const SOURCES: usize = 128;

/// Sums `x·exp(i·k·r)/r` over sources, for each target and wavenumber `k`.
///
/// The inputs are `srcpos`, `wavenums`, `x` and `dstpos`.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Greens {
    /// Whether one geometry serves the whole stream, or each item comes with its own.
    pub constant_geometry: bool,
}

impl Default for Greens {
    fn default() -> Self {
        Self { constant_geometry: true }
    }
}

/// Fills `(batch, target, wavenumber)`, a target in each lane. `x` is `(wavenumber, batch, source)`.
#[inline(always)]
fn radiate<S: Simd>(
    simd: S,
    sources: &[[f32; 3]],
    waves: &[Rotation<f32>],
    x: &[c32],
    targets: &[[f32; 3]],
    mut out: ArrayViewMut3<c32>,
) {
    let batch = out.dim().0;
    let zero = splat(simd, 0f32);
    let mut sums = vec![[zero; 2]; waves.len() * batch];
    let mut distances = [[zero; 2]; SOURCES];
    let mut fields = [[zero; 2]; SOURCES];
    for (group, targets) in targets.chunks(S::f32s::LEN).enumerate() {
        let mut place = [zero; 3];
        for (lane, &[x, y, z]) in targets.iter().enumerate() {
            (place[0][lane], place[1][lane], place[2][lane]) = (x, y, z);
        }
        sums.fill([zero; 2]);
        for (block, some) in sources.chunks(SOURCES).enumerate() {
            for (out, from) in distances.iter_mut().zip(some) {
                let dx = place[0] - from[0];
                let dy = place[1] - from[1];
                let dz = place[2] - from[2];
                let r = (dx * dx + dy * dy + dz * dz).sqrt();
                let least = splat(simd, 1e-10f32);
                let r = r.simd_lt(least).select(least, r);
                *out = [r, r.recip()];
            }
            for (f, wave) in waves.iter().enumerate() {
                for (field, &[r, inverse]) in fields.iter_mut().zip(&distances[..some.len()]) {
                    let [cos, sin] = wave.at(simd, r);
                    *field = [cos * inverse, sin * inverse];
                }
                for line in f * batch..(f + 1) * batch {
                    let x = &x[line * sources.len() + block * SOURCES..][..some.len()];
                    let mut p = [zero; 4];
                    for (&[cos, sin], x) in fields.iter().zip(x) {
                        p = [
                            cos.mul_add(x.re, p[0]),
                            sin.mul_add(x.im, p[1]),
                            cos.mul_add(x.im, p[2]),
                            sin.mul_add(x.re, p[3]),
                        ];
                    }
                    sums[line] = [sums[line][0] + (p[0] - p[1]), sums[line][1] + (p[2] + p[3])];
                }
            }
        }
        for (line, [re, im]) in sums.iter().enumerate() {
            for lane in 0..targets.len() {
                out[[line % batch, group * S::f32s::LEN + lane, line / batch]] =
                    c32::new(re[lane], im[lane]);
            }
        }
    }
}

impl Greens {
    /// Checks the inputs. Gives the output's shape, and the counts of frames, sources, wavenumbers
    /// and targets.
    pub fn plan(inputs: &[Tensor]) -> Result<(Vec<usize>, [usize; 4])> {
        let [srcpos, wavenums, x, dstpos] = inputs else { bail!("expected 4 inputs") };
        let &[sources] = points("srcpos", srcpos)? else {
            bail!("srcpos has shape {:?}; expected (sources, 3)", srcpos.shape());
        };
        require_real("wavenums", wavenums)?;
        let &[waves] = wavenums.shape() else {
            bail!("wavenums has shape {:?}; expected one axis", wavenums.shape());
        };
        ensure!(x.dtype() == DType::C32, "x is {}; expected complex64", x.dtype());
        let Some(batch @ ([] | [_])) = x.shape().strip_suffix(&[sources, waves]) else {
            bail!(
                "x has shape {:?}; expected ([batch,] {sources}, {waves}), for srcpos and wavenums",
                x.shape()
            );
        };
        let targets = points("dstpos", dstpos)?;
        Ok((
            [batch, targets, &[waves]].concat(),
            [batch.iter().product(), sources, waves, targets.iter().product()],
        ))
    }

    /// The field, from inputs on the host in port order.
    pub fn field(inputs: &[Tensor], cx: &Context) -> Result<Array> {
        let (shape, [batch, sources, waves, targets]) = Self::plan(inputs)?;
        let cast = |port: usize, dtype| inputs[port].host()?.clone().cast(dtype, cx);
        let srcpos = cast(0, DType::F32)?;
        let dstpos = cast(3, DType::F32)?;
        let rotations: Vec<_> =
            cast(1, DType::F64)?.as_slice()?.iter().map(|&k| Rotation::new(k)).collect();
        let x = cast(2, DType::C32)?.reshape(&[batch, sources, waves])?.permute(&[2, 0, 1], cx)?;
        let srcpos = srcpos.as_slice::<f32>()?.as_chunks().0;
        let x = x.as_slice()?;
        let mut result = Array::blank(DType::C32, &shape)?;
        let mut out = ArrayViewMut3::from_shape((batch, targets, waves), result.make_mut()?)?;
        let tiles = dstpos.as_slice::<f32>()?.as_chunks().0.chunks(2 * MAX_LANES);
        cx.for_each(
            tiles.zip(out.axis_chunks_iter_mut(Axis(1), 2 * MAX_LANES)),
            |(targets, out)| with_simd!(simd => radiate(simd, srcpos, &rotations, x, targets, out)),
        );
        Ok(result)
    }
}

impl Join for Greens {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        4
    }

    fn is_constant(&self, port: usize) -> bool {
        self.constant_geometry && port != 2
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let [_, _, x, _] = cut.shapes else { return Separability::NeedsWhole };
        let batch_axes = usize::from(x.len() == 3);
        match cut.input {
            2 if cut.axis < batch_axes => cut.keeps_axis(),
            3 if cut.axis + 1 < cut.rank() => cut.moves_axis(batch_axes + cut.axis, 1),
            _ => Separability::NeedsWhole,
        }
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        Ok(Tensor::from(Self::field(&inputs, cx)?).with_metadata(inputs[2].metadata.clone()))
    }
}
