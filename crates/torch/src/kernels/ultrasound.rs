//! The companions of DAS: TruncateRank, Greens, Interpolate, Envelope and PlaneWaveDelays.

use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Ports};
use wcflow_ultrasound::interpolate::{self, Mode, Stencil};
use wcflow_ultrasound::{envelope, greens, plane_wave, truncate_rank};

use super::blocks::{BLOCK, blocks, scalar};
use crate::convert::{read_input, unwrap_as};
use crate::{dims, map_device, read, unwrap, upload, wrap};

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct TruncateRank(truncate_rank::TruncateRank);

impl Map for TruncateRank {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let kept = self.0.kept(&input)?;
        let dtype = input.dtype();
        let wide = if dtype.is_complex() { Kind::ComplexDouble } else { Kind::Double };
        map_device(input, dtype, |whole| {
            let x = whole.f_flatten(1, -1)?;
            let result = x.f_empty_like()?;
            let (m, n) = x.size2()?;
            let (x, out) =
                if m > n { (x.f_mt()?, result.f_mt()?) } else { (x, result.shallow_clone()) };
            let side = m.min(n);
            let len = m.max(n) as usize;
            let columns = || blocks(len, BLOCK / side as usize);
            let mut gram = tch::Tensor::f_zeros([side, side], (wide, x.device()))?;
            let mut peak = tch::Tensor::f_zeros([], (Kind::Double, x.device()))?;
            for (start, len) in columns() {
                peak = peak.f_maximum(&x.f_narrow(1, start, len)?.f_abs()?.f_max()?)?;
            }
            let peak = read(&peak, cx)?.as_slice::<f64>()?[0];
            ensure!(peak.is_finite(), truncate_rank::not_finite());
            for (start, len) in columns() {
                let block = x
                    .f_narrow(1, start, len)?
                    .f_to_kind(wide)?
                    .f_mul_scalar(peak.max(1e-300).recip())?;
                gram = gram.f_add_(&block.f_matmul(&block.f_mh()?)?)?;
            }
            // The eigenvalues rise.
            let basis = gram.f_linalg_eigh("L")?.1.f_narrow(
                1,
                side - kept.end as i64,
                kept.len() as i64,
            )?;
            let projector = basis.f_matmul(&basis.f_mh()?)?;
            for (start, len) in columns() {
                let block = x.f_narrow(1, start, len)?.f_to_kind(wide)?;
                out.f_narrow(1, start, len)?.f_copy_(&projector.f_matmul(&block)?)?;
            }
            Ok(result.f_reshape(whole.size())?)
        })
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Greens(greens::Greens);

impl Join for Greens {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        self.0.inputs()
    }

    fn is_constant(&self, port: usize) -> bool {
        self.0.is_constant(port)
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let (shape, [batch, sources, waves, targets]) = greens::Greens::plan(&inputs)?;
        let real = |port: usize, shape: &[usize]| {
            anyhow::Ok(unwrap_as(&inputs[port], DType::F32)?.f_reshape(dims(shape))?)
        };
        let srcpos = real(0, &[sources, 1, 3])?;
        let wavenums = real(1, &[waves, 1, 1])?;
        let dstpos = real(3, &[targets, 3])?;
        let x =
            unwrap(&inputs[2])?.f_reshape(dims(&[batch, sources, waves]))?.f_permute([2, 0, 1])?;
        let out =
            tch::Tensor::f_zeros(dims(&[batch, targets, waves]), (Kind::ComplexFloat, x.device()))?;
        let some_sources = sources.clamp(1, 1024);
        let some_waves = waves.clamp(1, 64);
        for (p, np) in blocks(targets, BLOCK / (some_sources.max(batch) * some_waves)) {
            for (s, ns) in blocks(sources, some_sources) {
                let d = dstpos.f_narrow(0, p, np)?.f_sub(&srcpos.f_narrow(0, s, ns)?)?;
                let r = d
                    .f_square()?
                    .f_sum_dim_intlist(-1, false, None)?
                    .f_sqrt()?
                    .f_clamp_min(1e-10)?;
                for (f, nf) in blocks(waves, some_waves) {
                    let fields = tch::Tensor::f_polar(
                        &r.f_reciprocal()?,
                        &wavenums.f_narrow(0, f, nf)?.f_mul(&r)?,
                    )?;
                    let sum = x.f_narrow(0, f, nf)?.f_narrow(2, s, ns)?.f_bmm(&fields)?;
                    let _ = out
                        .f_narrow(1, p, np)?
                        .f_narrow(2, f, nf)?
                        .f_add_(&sum.f_permute([1, 2, 0])?)?;
                }
            }
        }
        let out = wrap(out.f_reshape(dims(&shape))?, DType::C32, cx.device())?;
        Ok(Tensor::from(out).with_metadata(inputs[2].metadata.clone()))
    }
}

/// The search through a tree has no form in whole-tensor operations, so the host locates the
/// queries, once for a constant geometry. The volumes never leave the device.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Interpolate {
    keys: interpolate::Interpolate,
    #[serde(skip)]
    stencil: Option<[tch::Tensor; 2]>,
}

impl Join for Interpolate {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        self.keys.inputs()
    }

    fn is_constant(&self, port: usize) -> bool {
        self.keys.is_constant(port)
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let (shape, fill) = self.keys.plan(&inputs)?;
        let dtype = inputs[1].dtype();
        let [vertices, weights] = match self.stencil.take() {
            Some(known) => known,
            None => {
                let stencil =
                    Stencil::new(read_input(&inputs[0], cx)?, read_input(&inputs[2], cx)?, cx)?;
                let real =
                    if matches!(dtype, DType::F64 | DType::C64) { DType::F64 } else { DType::F32 };
                [
                    upload(&stencil.vertices, cx.device())?,
                    upload(&stencil.weights.cast(real, cx)?, cx.device())?,
                ]
            }
        };
        let x = unwrap(&inputs[1])?.f_flatten(-3, -1)?.f_atleast_2d()?;
        let batch = x.size()[0];
        let queries = vertices.size()[0];
        let fill = scalar(fill, dtype, cx)?;
        let out = tch::Tensor::f_empty([batch, queries], (x.kind(), x.device()))?;
        for (q, nq) in blocks(queries as usize, BLOCK / (4 * batch.max(1) as usize)) {
            let at = vertices.f_narrow(0, q, nq)?;
            let corners = x
                .f_index_select(1, &at.f_clamp_min(0)?.f_reshape([-1])?)?
                .f_reshape([batch, nq, 4])?;
            let values = match self.keys.mode {
                Mode::Nearest => corners.f_select(2, 0)?,
                Mode::Linear => corners
                    .f_mul(&weights.f_narrow(0, q, nq)?)?
                    .f_sum_dim_intlist(2, false, None)?,
            };
            out.f_narrow(1, q, nq)?
                .f_copy_(&values.f_where_self(&at.f_select(1, 0)?.f_ge(0)?, &fill)?)?;
        }
        self.stencil = self.keys.constant_geometry.then_some([vertices, weights]);
        let out = wrap(out.f_reshape(dims(&shape))?, dtype, cx.device())?;
        Ok(Tensor::from(out).with_metadata(inputs[1].metadata.clone()))
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Envelope(envelope::Envelope);

impl Map for Envelope {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let frames = envelope::Envelope::frames(input.shape())?;
        let parts = unwrap_as(&input, DType::C32)?.f_view_as_real()?.f_to_kind(Kind::Double)?;
        let mut power = parts.f_square()?.f_sum_dim_intlist(-1, false, None)?;
        let image = match self.0.mode {
            envelope::Mode::Power => {
                power.f_sum_dim_intlist(0, false, None)?.f_div_scalar_(frames as f64)?
            }
            envelope::Mode::Bmode if input.size() == 0 => power,
            envelope::Mode::Bmode => {
                let peak = power.f_nan_to_num(0.0, f64::INFINITY, None)?.f_max()?;
                let shares = power.f_div_(&peak.f_clamp_min(f64::MIN_POSITIVE)?)?;
                let mut levels = shares.f_to_kind(Kind::Float)?.f_log10_()?.f_mul_scalar_(10)?;
                levels.f_clamp_min_(f64::from(-self.0.dynamic_range as f32))?
            }
        };
        Ok(input.replace(wrap(image, DType::F32, cx.device())?))
    }
}

/// It reads only the shape of its input, which so need not leave the device.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct PlaneWaveDelays(plane_wave::PlaneWaveDelays);

impl Node for PlaneWaveDelays {
    fn ports(&self) -> Ports {
        self.0.ports()
    }

    fn call(&mut self, mut inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let rf: Tensor = inputs.pop().context("the call has no input")?.take()?;
        for (port, table) in self.0.outputs(&rf, cx)?.iter().enumerate() {
            let table = wrap(upload(table, cx.device())?, table.dtype(), cx.device())?;
            out.send(port, Tensor::from(table));
        }
        Ok(())
    }
}
