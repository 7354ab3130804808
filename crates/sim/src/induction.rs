//! The voltage that charge induces on the wires round it.
//!
//! Charge fills a small share of the wires and ticks, so time is cut into slices that are shorter
//! than the response, and only the wires with charge in a slice are transformed. Their spectra are
//! summed over impact positions and neighbours before each wire's one inverse transform.

use fearless_simd::prelude::*;
use wcflow_array::fft::{ColumnFft, faster_size};
use wcflow_core::prelude::*;
use wcflow_core::with_simd;

pub use crate::canvas::Patch;
use crate::canvas::for_rasters;
use crate::clouds::{Cloud, IMPACTS};
use crate::lanes::{LANES, load, splat, store};
use crate::random::Key;
use crate::raster::{Columns, Raster};

/// The wires whose sums are kept in registers together.
const TARGETS: usize = 3 * LANES;
/// The wires whose spectra are made together, and stay in cache.
const SOURCES: usize = ColumnFft::LANES;
/// A response's tail under this share of its peak is lost in float32's rounding.
const NEGLIGIBLE: f32 = 1e-7;

/// Turns the rasters of a plane into a patch for each, on a device.
pub type DeviceKernel = fn(&Induction, &[Raster], &Context) -> Result<Vec<Patch>>;

/// One plane's response, as spectra.
pub struct Induction {
    /// The wires on each side that charge acts on.
    pub reach: usize,
    /// The ticks of a response.
    pub duration: usize,
    /// The ticks of a slice.
    pub slice: usize,
    /// The length of the transforms.
    pub len: usize,
    /// The axes are the bin, its real or imaginary part, the impact position, and the wire that is
    /// read, from `reach` before the charge's own on. They are divided by `len`.
    pub spectra: Array,
    fft: ColumnFft,
}

#[derive(Default)]
struct Scratch {
    sources: Vec<f32>,
    targets: Vec<f32>,
}

impl Induction {
    /// `paths` are the voltages from a unit charge on the six paths of each wire's region, from the
    /// edge to the centre, and by ascending wire. The other half of a region mirrors them.
    pub(crate) fn new(paths: &[Vec<f32>]) -> Result<Self> {
        let reach = paths.len() / 12;
        let peak = paths.iter().flatten().fold(0.0, |peak: f32, x| peak.max(x.abs()));
        ensure!(paths.iter().flatten().all(|x| x.is_finite()), "the response is not finite");
        let last = |path: &Vec<f32>| path.iter().rposition(|x| x.abs() > NEGLIGIBLE * peak);
        let duration = paths.iter().filter_map(last).max().unwrap_or(0) + 1;
        let len = 16 * faster_size((duration + duration / 3 + 32).div_ceil(16));
        let fft = ColumnFft::new(len)?;

        let width = (2 * reach + 1).next_multiple_of(TARGETS);
        let stride = (IMPACTS * width).next_multiple_of(ColumnFft::LANES);
        let mut samples = vec![0.0; duration * stride];
        for (impact, target) in
            (0..IMPACTS).flat_map(|impact| (0..=2 * reach).map(move |own| (impact, own)))
        {
            let path = if impact <= 5 {
                6 * (2 * reach - target) + impact
            } else {
                6 * target + 10 - impact
            };
            let column = samples[impact * width + target..].iter_mut().step_by(stride);
            column.zip(&paths[path]).for_each(|(y, x)| *y = x / len as f32);
        }
        let mut wide = vec![0.0; fft.bins() * 2 * stride];
        fft.forward(&samples, stride, &mut wide);
        let spectra: Vec<_> =
            wide.chunks_exact(stride).flat_map(|row| &row[..IMPACTS * width]).copied().collect();
        let spectra = Array::from_slice(&[fft.bins(), 2, IMPACTS, width], &spectra)?;
        Ok(Self { reach, duration, slice: len + 1 - duration, len, spectra, fft })
    }

    /// The wires that a raster acts on, and for each of its own the place of the first of those.
    pub fn targets(&self, raster: &Raster) -> (Vec<isize>, Vec<usize>) {
        let reach = self.reach as isize;
        let mut targets = Vec::new();
        let mut place = |&wire: &usize| {
            let first = wire as isize - reach;
            let next = targets.last().map_or(first, |&last: &isize| first.max(last + 1));
            targets.extend(next..=wire as isize + reach);
            targets.len() - (2 * self.reach + 1)
        };
        let firsts = raster.wires.iter().map(&mut place).collect();
        (targets, firsts)
    }

    /// At one bin, adds what some wires' charge induces. Each argument has its real parts, and then
    /// its imaginary ones.
    #[inline(always)]
    fn spread<S: Simd>(
        simd: S,
        response: &[f32],
        sources: &[f32],
        firsts: &[usize],
        targets: &mut [f32],
    ) {
        let (response_re, response_im) = response.split_at(response.len() / 2);
        let (sources_re, sources_im) = sources.split_at(sources.len() / 2);
        let (targets_re, targets_im) = targets.split_at_mut(targets.len() / 2);
        let [response_re, response_im] =
            [response_re, response_im].map(|own| own.as_chunks::<TARGETS>().0);
        let groups = response_re.len() / IMPACTS;
        let charges =
            sources_re.as_chunks::<IMPACTS>().0.iter().zip(sources_im.as_chunks::<IMPACTS>().0);
        for ((charge_re, charge_im), &first) in charges.zip(firsts) {
            for group in 0..groups {
                // Four sums for each vector, so that no chain of additions is long.
                let mut sums = [[splat(simd, 0.0); 4]; TARGETS / LANES];
                for impact in 0..IMPACTS {
                    let re = splat(simd, charge_re[impact]);
                    let im = splat(simd, charge_im[impact]);
                    let gains_re = &response_re[impact * groups + group];
                    let gains_im = &response_im[impact * groups + group];
                    for (index, sum) in sums.iter_mut().enumerate() {
                        let gain = load(simd, gains_re, index * LANES);
                        sum[0] = gain.mul_add(re, sum[0]);
                        sum[1] = gain.mul_add(im, sum[1]);
                        let gain = load(simd, gains_im, index * LANES);
                        sum[2] = gain.mul_add(im, sum[2]);
                        sum[3] = gain.mul_add(re, sum[3]);
                    }
                }
                let out_re = &mut targets_re[first + group * TARGETS..][..TARGETS];
                let out_im = &mut targets_im[first + group * TARGETS..][..TARGETS];
                for (index, sum) in sums.iter().enumerate() {
                    let at = index * LANES;
                    store(load(simd, out_re, at) + (sum[0] - sum[2]), out_re, at);
                    store(load(simd, out_im, at) + (sum[1] + sum[3]), out_im, at);
                }
            }
        }
    }

    fn patch(&self, raster: &Raster, Scratch { sources, targets }: &mut Scratch) -> Result<Patch> {
        let (wires, firsts) = self.targets(raster);
        let bins = self.fft.bins();
        let width = (wires.len() + TARGETS).next_multiple_of(ColumnFft::LANES);
        targets.clear();
        targets.resize(bins * 2 * width, 0.0);
        let response = self.spectra.as_slice::<f32>()?;
        for (batch, firsts) in firsts.chunks(SOURCES).enumerate() {
            let columns = (firsts.len() * IMPACTS).next_multiple_of(ColumnFft::LANES);
            sources.resize(bins * 2 * columns, 0.0);
            self.fft.forward(&raster.charges[batch * SOURCES * IMPACTS..], raster.stride, sources);
            let inputs =
                response.chunks_exact(response.len() / bins).zip(sources.chunks_exact(2 * columns));
            with_simd!(simd => {
                for ((response, sources), targets) in inputs.zip(targets.chunks_exact_mut(2 * width)) {
                    Self::spread(simd, response, sources, firsts, targets);
                }
            });
        }
        let mut samples = Array::blank(DType::F32, &[wires.len(), self.len])?;
        self.fft.inverse(targets, samples.make_mut()?);
        Ok(Patch { start: raster.start, wires, samples })
    }

    /// The voltages from clouds that spread across tenths of a pitch. With a key they fluctuate.
    pub(crate) fn patches(
        &self,
        clouds: &[Vec<Cloud>],
        key: Option<Key>,
        on_device: Option<DeviceKernel>,
        cx: &Context,
    ) -> Result<Vec<Patch>> {
        let columns = Columns::Impacts(key);
        let Some(kernel) = on_device else {
            let patches = for_rasters(clouds, self.slice, columns, cx, |raster, scratch| {
                self.patch(raster, scratch)
            });
            return patches.into_iter().collect();
        };
        let rasters = for_rasters(clouds, self.slice, columns, cx, |raster, _: &mut ()| {
            std::mem::take(raster)
        });
        if rasters.is_empty() { Ok(Vec::new()) } else { kernel(self, &rasters, cx) }
    }
}
