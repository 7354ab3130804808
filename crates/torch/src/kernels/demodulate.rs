//! Demodulate. The chain has no recursion, so it convolves with the filter's response by FFT.

use serde_json::json;
use wcflow_core::c64;
use wcflow_ultrasound::demodulate::{self, DemodulateNode, Mixer};

use super::blocks::{BLOCK, blocks};
use super::if_true_later;
use crate::convert::{read_input, unwrap_as};
use crate::fused::or_chain;
use crate::fused::prelude::*;
use crate::{dims, to_device, upload, wrap};

const PAD: i64 = Mixer::PAD as i64;

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Node(DemodulateNode);

arguments! {
    struct Demodulate<'a> {
        rf: In<'a>,
        carrier: In<'a>,
        sections: In<'a>,
        forward: Out<'a>,
        out: Out<'a>,
        is_int16: i32,
        records: i32,
        len: i32,
        pad: i32,
        step: i32,
        kept: i32,
    }
}

pub(super) const FAMILY: Family =
    Family { source: "demodulate.cu", layouts: &[Demodulate::LAYOUT], trial };

fn fused(
    program: &Program,
    mixer: &Mixer,
    rf: &Tensor,
    cx: &Context,
) -> Result<Option<tch::Tensor>> {
    let len = mixer.carrier.len();
    let records = rf.shape().iter().product::<usize>() / len;
    if !fit_ints(&[records, len]) {
        return Ok(None);
    }
    let is_int16 = rf.dtype() == DType::I16;
    let rf = Packed::of(rf, if is_int16 { DType::I16 } else { DType::F32 })?;
    let mut writer = TableWriter::default();
    let carrier = writer.add(mixer.carrier.iter().copied());
    let sections = writer.add(mixer.sections);
    let tables = writer.upload(cx.device())?;
    let forward = program.blank(Kind::ComplexFloat, &[len + Mixer::PAD, records])?;
    let kept = len.div_ceil(mixer.step);
    let out = program.blank(Kind::ComplexFloat, &[records, kept])?;
    let arguments = Demodulate {
        rf: rf.input(),
        carrier: tables.get(&carrier),
        sections: tables.get(&sections),
        forward: forward.output(),
        out: out.output(),
        is_int16: is_int16.into(),
        records: records as i32,
        len: len as i32,
        pad: PAD as i32,
        step: mixer.step.min(len) as i32,
        kept: kept as i32,
    };
    let grid = Grid::of(records.div_ceil(program.threads));
    // SAFETY: the mixer has checked that a record is longer than its padding.
    unsafe { program.launch("demodulate", grid, &arguments, cx) }?;
    Ok(Some(out.into_tensor()))
}

/// Each row with its odd reflection at both ends.
fn extend(x: &tch::Tensor) -> Result<tch::Tensor> {
    let len = x.size2()?.1;
    let reflect = |end: i64, inner: i64| {
        x.f_narrow(1, end, 1)?.f_mul_scalar(2)?.f_sub(&x.f_narrow(1, inner, PAD)?.f_flip(1)?)
    };
    Ok(tch::Tensor::f_cat(&[&reflect(0, 1)?, x, &reflect(len - 1, len - 1 - PAD)?], 1)?)
}

fn chain(mixer: &Mixer, rf: &Tensor, cx: &Context) -> Result<tch::Tensor> {
    let len = mixer.carrier.len();
    let extended = len + 2 * Mixer::PAD;
    // Long enough that nothing wraps round.
    let size = (2 * extended).next_power_of_two();
    let carrier = upload(&Array::from_slice::<c64>(&[len], &mixer.carrier)?, cx.device())?;
    let response = Array::from_slice(&[extended], &mixer.impulse_response(extended))?;
    let gains = upload(&response, cx.device())?.f_fft_fft(size as i64, 0, "backward")?;
    // As if each row had always had its first value. It gives the rows backwards.
    let filter = |x: tch::Tensor| {
        let first = x.f_narrow(1, 0, 1)?;
        let bins = x.f_sub(&first)?.f_fft_fft(size as i64, 1, "backward")?.f_mul_(&gains)?;
        let y = bins.f_fft_ifft(None, 1, "backward")?.f_narrow(1, 0, extended as i64)?;
        y.f_add(&first)?.f_flip(1)
    };
    let rf = unwrap_as(rf, DType::F32)?.f_reshape([-1, len as i64])?;
    let out = tch::Tensor::f_empty(rf.size(), (Kind::ComplexFloat, rf.device()))?;
    for (start, count) in blocks(rf.numel() / len, BLOCK / size) {
        let mixed = extend(&rf.f_narrow(0, start, count)?.f_mul(&carrier)?)?;
        let y = filter(filter(mixed)?)?.f_narrow(1, PAD, len as i64)?;
        out.f_narrow(0, start, count)?.f_copy_(&y)?;
    }
    Ok(out.f_slice(1, 0, None, mixer.step as i64)?)
}

/// Refuses NaN and infinity, in the host's words.
fn require_finite(rf: &Tensor, cx: &Context) -> Result<()> {
    let is_wrong = unwrap(rf)?.f_isfinite()?.f_all()?.f_logical_not()?;
    let rf = rf.clone();
    if_true_later(is_wrong, cx, move |cx| {
        DemodulateNode::require_finite(&read_input(&rf, cx)?, &rf, cx)
    })
}

impl Map for Node {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, rf: Tensor, cx: &Context) -> Result<Tensor> {
        let mut shape = demodulate::Demodulate::output_shape(rf.shape(), rf.dtype())?;
        let tuning = self.0.tuning(&rf)?;
        let len = shape[3];
        shape[3] = len.div_ceil(tuning.step);
        if self.0.finite && matches!(rf.dtype().kind(), 'f' | 'c') {
            require_finite(&rf, cx)?;
        }
        let iq = if rf.dtype().is_complex() {
            unwrap_as(&rf, DType::C32)?
        } else if rf.size() == 0 {
            tuning.mixer(len.min(Mixer::PAD + 1))?;
            tch::Tensor::f_empty([0], (Kind::ComplexFloat, to_device(cx.device())))?
        } else {
            let mixer = tuning.mixer(len)?;
            let fused = |program: &Program| fused(program, &mixer, &rf, cx);
            or_chain(Some("demodulate"), cx, fused, || chain(&mixer, &rf, cx))?
        };
        Ok(tuning.label(rf.replace(wrap(iq.f_reshape(dims(&shape))?, DType::C32, cx.device())?)))
    }
}

fn trial(_: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let mut node: Node =
        Dice::node(json!({"fs": 2e7, "fc": 5.2e6, "bandwidth": 60, "decimate": 2}))?;
    let run = |dtype| unwrap(&node.map(dice.uniform(dtype, &[67, 2, 53], -99.0, 99.0)?, cx)?);
    [DType::I16, DType::F32].into_iter().map(run).collect()
}
