//! Real transforms down the columns of a float32 matrix, on the calling thread.

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::{c32, with_simd};

use super::real::RealFft;
use super::{Lanes, check_length, transpose, zeros};

/// A spectrum here has, for each of the bins 0 to `len/2`, a row of real parts and then a row of
/// imaginary parts. Rows are a multiple of [`ColumnFft::LANES`] wide. Nothing is normalised.
pub struct ColumnFft(RealFft<f32>);

impl ColumnFft {
    /// The most columns that are transformed together.
    pub const LANES: usize = 16;

    /// For columns of this length, which is not 0.
    pub fn new(len: usize) -> Result<Self> {
        check_length(len)?;
        Ok(Self(RealFft::new(len)))
    }

    /// The number of bins.
    pub fn bins(&self) -> usize {
        self.0.slots.len()
    }

    /// Fills `spectrum` from as many columns as it is wide. The rows of `samples` start `stride`
    /// apart, and zeros follow the last.
    pub fn forward(&self, samples: &[f32], stride: usize, spectrum: &mut [f32]) {
        with_simd!(simd => self.forward_with(simd, samples, stride, spectrum))
    }

    #[inline(always)]
    fn forward_with<S: Simd>(&self, simd: S, samples: &[f32], stride: usize, out: &mut [f32]) {
        let lanes = Lanes::<S, f32>::LEN;
        let width = out.len() / (2 * self.bins());
        let mut block = self.0.block(simd);
        for start in (0..width).step_by(lanes) {
            let given = samples.len().div_ceil(stride);
            let (filled, padding) = block.as_flattened_mut()[..self.0.len].split_at_mut(given);
            for (lane, row) in filled.iter_mut().zip(samples.chunks(stride)) {
                *lane = Lanes::<S, f32>::from_slice(simd, &row[start..][..lanes]);
            }
            padding.fill(zeros::<S, f32>(simd)[0]);
            self.0.forward(simd, &mut block);
            for (rows, &slot) in out.chunks_exact_mut(2 * width).zip(&self.0.slots) {
                block[slot][0].store_slice(&mut rows[start..][..lanes]);
                block[slot][1].store_slice(&mut rows[width + start..][..lanes]);
            }
        }
    }

    /// Writes the samples of each column as one of `lines`, of which there may be fewer.
    pub fn inverse(&self, spectrum: &[f32], lines: &mut [f32]) {
        with_simd!(simd => self.inverse_with(simd, spectrum, lines))
    }

    #[inline(always)]
    fn inverse_with<S: Simd>(&self, simd: S, spectrum: &[f32], lines: &mut [f32]) {
        let lanes = Lanes::<S, f32>::LEN;
        let len = self.0.len;
        let width = spectrum.len() / (2 * self.bins());
        let mut block = self.0.block(simd);
        for (start, lines) in (0..width).step_by(lanes).zip(lines.chunks_mut(lanes * len)) {
            for (rows, &slot) in spectrum.chunks_exact(2 * width).zip(&self.0.slots) {
                block[slot][0] = Lanes::<S, f32>::from_slice(simd, &rows[start..][..lanes]);
                block[slot][1] = Lanes::<S, f32>::from_slice(simd, &rows[width + start..][..lanes]);
            }
            self.0.inverse(simd, &mut block);
            transpose::store::<S, f32>(&block.as_flattened()[..len], lines, len, 0);
        }
    }

    /// Multiplies the spectra of up to [`Self::LANES`] lines by `gains`, one for each bin. The lines
    /// are padded with zeros to the transform's length, and cut back afterwards.
    pub fn filter(&self, lines: &mut [&mut [f32]], gains: &[c32]) {
        const LANES: usize = ColumnFft::LANES;
        let len = self.0.len;
        let mut samples = vec![0.0; LANES * len];
        for (lane, line) in lines.iter().enumerate() {
            let rows = samples.as_chunks_mut::<LANES>().0;
            rows.iter_mut().zip(line.iter()).for_each(|(row, &x)| row[lane] = x);
        }
        let mut spectrum = vec![[[0.0; LANES]; 2]; self.bins()];
        self.forward(&samples, LANES, spectrum.as_flattened_mut().as_flattened_mut());
        for ([re, im], gain) in spectrum.iter_mut().zip(gains) {
            for (re, im) in re.iter_mut().zip(im) {
                c32 { re: *re, im: *im } = c32::new(*re, *im) * (gain / len as f32);
            }
        }
        self.inverse(spectrum.as_flattened().as_flattened(), &mut samples);
        for (line, filtered) in lines.iter_mut().zip(samples.chunks_exact(len)) {
            line.iter_mut().zip(filtered).for_each(|(y, x)| *y = *x);
        }
    }
}
