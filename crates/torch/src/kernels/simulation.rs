//! The simulation's convolution and noise, as chains. Frames stay on the host, so each call ends in
//! a read.

use std::f64::consts::TAU;

use tch::{Kind, Tensor};
use wcflow_core::Registry;
use wcflow_core::prelude::{Array, Context, Deserialize, Element, Map, Result};
use wcflow_tpc::sim::induction::{Induction, Patch};
use wcflow_tpc::sim::noise::{self, NoiseModel, Wave};
use wcflow_tpc::sim::random::{HASH_FACTORS, Key};
use wcflow_tpc::sim::{self, Raster};

use super::blocks::{BLOCK, blocks};
use super::twin::twin;
use crate::{read, to_device, upload};

twin!(DepoTransform: sim::DepoTransform, on_device = Some(induce));
twin!(WireSignal: sim::WireSignal, on_device = Some(induce));
twin!(AddNoise: noise::AddNoise, on_device = Some(draw));
twin!(CoherentAddNoise: noise::CoherentAddNoise, keys.on_device = Some(draw));
twin!(WireNoise: noise::WireNoise, on_device = Some(draw));

pub(super) fn register(registry: &mut Registry) {
    registry.device_map::<DepoTransform>("DepoTransform");
    registry.device_map::<WireSignal>("WireSignal");
    registry.device_map::<AddNoise>("AddNoise");
    registry.device_map::<CoherentAddNoise>("CoherentAddNoise");
    registry.device_map::<WireNoise>("WireNoise");
}

fn send<T: Element>(values: &[T], cx: &Context) -> Result<Tensor> {
    upload(&Array::from_slice(&[values.len()], values)?, cx.device())
}

/// The wires of all slices are one batch.
fn induce(induction: &Induction, rasters: &[Raster], cx: &Context) -> Result<Vec<Patch>> {
    let &Induction { reach, slice, len, .. } = induction;
    let mut charges = Vec::<f32>::new();
    for tick in 0..slice {
        for Raster { charges: own, stride, wires, .. } in rasters {
            charges.extend(&own[tick * stride..][..wires.len() * Raster::IMPACTS]);
        }
    }
    let mut targets = Vec::new();
    let mut firsts = Vec::new();
    let mut count = 0;
    for (wires, own_firsts) in rasters.iter().map(|raster| induction.targets(raster)) {
        firsts.extend(own_firsts.iter().map(|first| (count + first) as i64));
        count += wires.len();
        targets.push(wires);
    }
    let sources = firsts.len();
    let charges =
        send(&charges, cx)?.f_view([slice as i64, sources as i64, Raster::IMPACTS as i64])?;
    let firsts = send(&firsts, cx)?;
    let width = 2 * reach as i64 + 1;
    let response = upload(&induction.spectra, cx.device())?.f_narrow(3, 0, width)?;
    let response = Tensor::f_complex(&response.f_select(1, 0)?, &response.f_select(1, 1)?)?;

    let bins = len as i64 / 2 + 1;
    let mut sums =
        Tensor::f_zeros([count as i64, bins], (Kind::ComplexFloat, to_device(cx.device())))?;
    for (start, taken) in blocks(sources, 4 * BLOCK / (bins * width) as usize) {
        let spectra = charges.f_narrow(1, start, taken)?.f_fft_rfft(len as i64, 0, "backward")?;
        let induced = spectra.f_bmm(&response)?.f_permute([2, 1, 0])?;
        // At one offset no two sources share a target, so the order of the sums is fixed.
        for offset in 0..width {
            let rows = firsts.f_narrow(0, start, taken)?.f_add_scalar(offset)?;
            let _ = sums.f_index_copy_(
                0,
                &rows,
                &sums.f_index_select(0, &rows)?.f_add(&induced.f_select(0, offset)?)?,
            )?;
        }
    }
    let samples = read(&sums.f_fft_irfft(len as i64, 1, "forward")?, cx)?;
    let mut done = 0;
    let patch = |(raster, wires): (&Raster, Vec<isize>)| {
        done += wires.len();
        Ok(Patch { start: raster.start, samples: samples.rows(done - wires.len()..done)?, wires })
    };
    rasters.iter().zip(targets).map(patch).collect()
}

/// The host's uniform numbers, for each key and counter. Words of 32 bits are held in 64.
fn uniform(words: &Tensor, counters: &Tensor) -> Result<Tensor> {
    const WORD: i64 = u32::MAX as i64;
    let mut x = counters.shallow_clone();
    for round in 0..2 {
        x = x.f_add(&words.f_narrow(1, round, 1)?)?.f_bitwise_and_(WORD)?;
        for (shift, factor) in [16, 15].into_iter().zip(HASH_FACTORS) {
            let mixed = x.f_bitwise_right_shift_tensor_scalar(shift)?.f_bitwise_xor_tensor_(&x)?;
            // The signed factor is the same modulo 2^32, and its product cannot overflow.
            x = mixed.f_mul_scalar(i64::from(factor as i32))?.f_bitwise_and_(WORD)?;
        }
    }
    let whole = x.f_bitwise_right_shift_tensor_scalar(9)?.f_to_kind(Kind::Float)?;
    Ok(whole.f_add_scalar(0.5)?.f_div_scalar_(f64::from(1 << 23))?)
}

/// A complex normal number for each key's two words, and each bin.
fn normal(words: &Tensor, bins: i64) -> Result<Tensor> {
    let counters = Tensor::f_arange(bins, (Kind::Int64, words.device()))?.f_mul_scalar(2)?;
    let radius = uniform(words, &counters)?.f_log_()?.f_mul_scalar_(-2.0)?.f_sqrt_()?;
    let angle =
        uniform(words, &counters.f_add_scalar(1)?)?.f_sub_scalar_(0.5)?.f_mul_scalar_(TAU)?;
    Ok(Tensor::f_polar(&radius, &angle)?)
}

fn draw(model: &NoiseModel, waves: &[Wave], weight: f32, cx: &Context) -> Result<Array> {
    let len = model.len as i64;
    let bins = len / 2 + 1;
    let words = |key: fn(&Wave) -> Key| {
        let words: Vec<_> =
            waves.iter().flat_map(|wave| key(wave).words().map(i64::from)).collect();
        anyhow::Ok(send(&words, cx)?.f_view([-1, 2])?)
    };
    let own = words(|wave| wave.key)?;
    let shared = words(|wave| wave.shared.unwrap_or_default())?;
    let weights =
        send(&Vec::from_iter(waves.iter().map(|wave| wave.shared.map_or(0.0, |_| weight))), cx)?;
    let places = send(&Vec::from_iter(waves.iter().map(|wave| wave.spectrum as i64)), cx)?;
    let widths = send(&model.spectra.concat(), cx)?
        .f_view([-1, bins])?
        .f_mul_scalar(f64::from(model.scale()))?;

    let out = Tensor::f_empty([waves.len() as i64, len], (Kind::Float, to_device(cx.device())))?;
    for (start, count) in blocks(waves.len(), BLOCK / bins as usize) {
        let part = |all: &Tensor| all.f_narrow(0, start, count);
        let mut spectra = normal(&part(&own)?, bins)?;
        if weight != 0.0 {
            spectra = spectra
                .f_add(&normal(&part(&shared)?, bins)?.f_mul(&part(&weights)?.f_unsqueeze(1)?)?)?;
        }
        for bin in [0, bins - 1].into_iter().filter(|&bin| bin == 0 || 2 * bin == len) {
            let mut column = spectra.f_select(1, bin)?;
            column.f_copy_(&column.f_real()?.f_hypot(&column.f_imag()?)?)?;
        }
        let spectra = spectra.f_mul(&widths.f_index_select(0, &part(&places)?)?)?;
        part(&out)?.f_copy_(&spectra.f_fft_irfft(len, 1, "forward")?)?;
    }
    read(&out, cx)
}
