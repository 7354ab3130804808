//! Draws waves of noise as spectra, so that each costs one inverse transform.

use fearless_simd::prelude::*;
use wcflow_array::fft::ColumnFft;
use wcflow_core::prelude::*;
use wcflow_core::{vectorized, with_simd};

use super::NoiseModel;
use crate::lanes::{Floats, LANES, NormalPair, Streams, Words, splat, store};
use crate::random::Key;

const BATCH: usize = ColumnFft::LANES;

/// Gives a float32 row of the model's length for each wave, on a device. The number is the weight
/// of what waves share.
pub type DeviceKernel = fn(&NoiseModel, &[Wave], f32, &Context) -> Result<Array>;

/// One wave of noise.
///
/// Bin `k` is a pair of normal numbers from the places `2k` and `2k + 1` of a key's stream. The
/// first and the Nyquist bin are the magnitude of theirs.
#[derive(Clone, Copy)]
pub struct Wave {
    /// Its place among the model's spectra.
    pub spectrum: usize,
    /// Its own numbers.
    pub key: Key,
    /// Further numbers, which other waves have too.
    pub shared: Option<Key>,
}

#[inline(always)]
fn bin_of<S: Simd>(simd: S, streams: Streams<S>, bin: usize) -> [Floats<S>; 2] {
    let counter = Words::splat(simd, 2 * bin as u32);
    let pair = NormalPair::new(simd, streams.uniform(counter), streams.uniform(counter + 1));
    [pair.radius * pair.cos, pair.radius * pair.sin]
}

impl NoiseModel {
    /// What turns a mean magnitude into the width of a bin's two parts, over the length.
    pub fn scale(&self) -> f32 {
        std::f32::consts::FRAC_2_PI.sqrt() / self.len as f32
    }

    /// Fills one vector of the columns of a spectrum, from `column` on.
    #[inline(always)]
    fn draw<S: Simd>(
        &self,
        simd: S,
        waves: [Wave; LANES],
        weight: f32,
        column: usize,
        spectrum: &mut [f32],
    ) {
        let own = Streams::new(simd, waves.map(|wave| wave.key));
        let shared = Streams::new(simd, waves.map(|wave| wave.shared.unwrap_or_default()));
        let weights =
            Floats::from_slice(simd, &waves.map(|wave| wave.shared.map_or(0.0, |_| weight)));
        let bins = self.len / 2 + 1;
        let magnitudes = waves.map(|wave| &self.spectra[wave.spectrum][..bins]);
        let scale = self.scale();
        for (bin, rows) in (0..bins).zip(spectrum.chunks_exact_mut(2 * BATCH)) {
            let [mut re, mut im] = bin_of(simd, own, bin);
            if weight != 0.0 {
                let other = bin_of(simd, shared, bin);
                re += other[0] * weights;
                im += other[1] * weights;
            }
            if bin == 0 || 2 * bin == self.len {
                re = (re * re + im * im).sqrt();
                im = splat(simd, 0.0);
            }
            let mut widths = splat(simd, 0.0);
            (0..LANES).for_each(|lane| widths[lane] = magnitudes[lane][bin]);
            store(re * (widths * scale), rows, column);
            store(im * (widths * scale), rows, BATCH + column);
        }
    }

    /// Adds the first samples of each wave to its trace.
    pub(super) fn add(
        &self,
        waves: &[Wave],
        traces: &mut [&mut [f32]],
        weight: f32,
        on_device: Option<DeviceKernel>,
        cx: &Context,
    ) -> Result<()> {
        let add = |traces: &mut [&mut [f32]], samples: &[f32]| {
            for (trace, wave) in traces.iter_mut().zip(samples.chunks_exact(self.len)) {
                vectorized(
                    #[inline(always)]
                    || trace.iter_mut().zip(wave).for_each(|(y, x)| *y += x),
                );
            }
        };
        if let Some(kernel) = on_device.filter(|_| !waves.is_empty()) {
            add(traces, kernel(self, waves, weight, cx)?.as_slice()?);
            return Ok(());
        }
        let fft = ColumnFft::new(self.len)?;
        let scratch = || (vec![0.0; fft.bins() * 2 * BATCH], vec![0.0; BATCH * self.len]);
        cx.for_each_init(
            waves.chunks(BATCH).zip(traces.chunks_mut(BATCH)),
            scratch,
            |(spectrum, samples), (waves, traces)| {
                for column in (0..BATCH).step_by(LANES) {
                    let waves =
                        std::array::from_fn(|lane| waves[(column + lane).min(waves.len() - 1)]);
                    with_simd!(simd => self.draw(simd, waves, weight, column, spectrum));
                }
                fft.inverse(spectrum, samples);
                add(traces, samples);
            },
        );
        Ok(())
    }
}
