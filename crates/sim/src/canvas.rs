//! Sums patches of wires' samples into the traces of their channels.

use std::ops::Range;

use wcflow_core::prelude::*;
use wcflow_core::vectorized;
use wcflow_signal::frame::Block;
use wcflow_signal::geometry::{Anode, Plane};

use crate::clouds::Cloud;
use crate::raster::{Columns, Raster, slices};

/// Some ticks of some wires of a plane.
pub struct Patch {
    /// The first tick.
    pub start: usize,
    /// The wire of each row. Those past the plane's ends are dropped.
    pub wires: Vec<isize>,
    /// Float32.
    pub samples: Array,
}

/// `work` on the raster of each slice of `len` ticks that has charge.
pub(crate) fn for_rasters<R: Send, T: Default>(
    clouds: &[Vec<Cloud>],
    len: usize,
    columns: Columns,
    cx: &Context,
    work: impl Fn(&mut Raster, &mut T) -> R + Sync,
) -> Vec<R> {
    let slices = slices(clouds, len);
    let mut results: Vec<_> = slices.iter().map(|_| None).collect();
    cx.for_each_init(
        slices.iter().zip(&mut results),
        <(Raster, T)>::default,
        |(raster, scratch), (slice, result)| {
            raster.fill(slice, columns);
            *result = Some(work(raster, scratch));
        },
    );
    results.into_iter().flatten().collect()
}

/// The charge of clouds that spread across whole pitches, wire by wire.
pub(crate) fn charge_patches(clouds: &[Vec<Cloud>], cx: &Context) -> Result<Vec<Patch>> {
    const TICKS: usize = 128;
    let patches = for_rasters(clouds, TICKS, Columns::Wires, cx, |raster, _: &mut ()| {
        let mut samples = Array::blank(DType::F32, &[raster.wires.len(), TICKS])?;
        for (column, row) in samples.make_mut::<f32>()?.chunks_exact_mut(TICKS).enumerate() {
            row.iter_mut()
                .zip(raster.charges.chunks_exact(raster.stride))
                .for_each(|(y, own)| *y = own[column]);
        }
        Ok(Patch {
            start: raster.start,
            wires: raster.wires.iter().map(|&own| own as isize).collect(),
            samples,
        })
    });
    patches.into_iter().collect()
}

/// The traces of a frame in the making.
pub(crate) struct Canvas {
    /// Its channels ascend.
    pub block: Block,
    /// Whether each row has been given anything.
    pub is_used: Vec<bool>,
}

impl Canvas {
    /// Zeros.
    pub fn new(channels: Vec<i32>, ticks: Range<i64>) -> Result<Self> {
        let samples =
            Array::zeros(DType::F32, &[channels.len(), (ticks.end - ticks.start) as usize])?;
        let tbin = ticks.start.try_into().context("the first tick is not a 32-bit integer")?;
        let is_used = vec![false; channels.len()];
        Ok(Self {
            block: Block { tag: String::new(), channels, tbin, samples, summary: None },
            is_used,
        })
    }

    /// With every channel of these planes of an anode.
    pub fn of_planes(
        anode: &Anode,
        wanted: impl Fn(usize) -> bool,
        ticks: Range<i64>,
    ) -> Result<Self> {
        let channels = anode.conductors().into_iter().filter(|(_, own)| wanted(own.plane));
        Self::new(channels.map(|(channel, _)| channel).collect(), ticks)
    }

    /// Adds the patches of one plane, `shift` ticks later than they say, and in their order.
    pub fn add(
        &mut self,
        plane: &Plane,
        patches: &[Patch],
        shift: i64,
        cx: &Context,
    ) -> Result<()> {
        let Block { channels, tbin, samples, .. } = &mut self.block;
        let len = samples.shape()[1];
        let mut pieces = vec![Vec::new(); channels.len()];
        for patch in patches {
            let rows = patch.samples.as_slice::<f32>()?.chunks_exact(patch.samples.shape()[1]);
            let start = patch.start as i64 + shift - i64::from(*tbin);
            for (&wire, samples) in patch.wires.iter().zip(rows) {
                let wire = usize::try_from(wire).ok().and_then(|wire| plane.wires.get(wire));
                if let Some(row) = wire.and_then(|wire| channels.binary_search(&wire.channel).ok())
                {
                    let hidden = samples.len().min((-start).max(0) as usize);
                    pieces[row].push((len.min(start.max(0) as usize), &samples[hidden..]));
                    self.is_used[row] = true;
                }
            }
        }
        cx.for_chunks(samples.make_mut::<f32>()?, len, |first, rows| {
            vectorized(
                #[inline(always)]
                || {
                    for (row, pieces) in rows.chunks_exact_mut(len).zip(&pieces[first..]) {
                        for &(start, samples) in pieces {
                            row[start..].iter_mut().zip(samples).for_each(|(y, x)| *y += x);
                        }
                    }
                },
            )
        });
        Ok(())
    }
}
