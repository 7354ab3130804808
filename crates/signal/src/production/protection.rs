//! The images `mp2_roi` and `mp3_roi`, which tell a network where the planes agree.

use wcflow_core::prelude::*;

use super::keys::Keys;
use super::recipe::rebin;
use crate::cell_views::CellTable;

/// The value of a marked sample.
const MARK: f32 = 4000.0;

/// Each row with its two neighbours.
fn widened(marks: &[Bool], len: usize) -> Vec<bool> {
    let is_set = |at: usize| marks.get(at).is_some_and(|mark| mark.get());
    (0..marks.len())
        .map(|at| is_set(at) || is_set(at.wrapping_sub(len)) || is_set(at + len))
        .collect()
}

/// Marks each group's ticks, and one more.
fn painted(marks: &[bool], shape: [usize; 2], group: usize, cx: &Context) -> Result<Array> {
    let len = shape[1];
    let mut image = Array::zeros(DType::F32, &shape)?;
    let rows =
        image.make_mut::<f32>()?.chunks_exact_mut(len).zip(marks.chunks_exact(len.div_ceil(group)));
    cx.for_each(rows, |(row, marks)| {
        for (index, _) in marks.iter().enumerate().filter(|(_, mark)| **mark) {
            row[index * group..len.min((index + 1) * group + 1)].fill(MARK);
        }
    });
    Ok(image)
}

/// For each plane its `mp2` and its `mp3`, from the charge in its regions.
pub(super) fn images(
    charges: Vec<Array>,
    cells: &CellTable,
    keys: &Keys,
    cx: &Context,
) -> Result<Vec<[Array; 2]>> {
    let len = charges[0].shape()[1];
    let group = keys.mp_tick_resolution.min(len);
    let groups = len.div_ceil(group);
    let peaks =
        charges.into_iter().map(|own| rebin(own.into(), group as i64, "maximum", cx)?.into_host());
    let peaks = peaks.collect::<Result<Vec<_>>>()?;
    let is_strong = |peak: f32| Bool((peak > 0.0 && peak >= keys.mp_th1).into());
    let strong =
        peaks.iter().map(|own| own.clone().map(cx, is_strong)).collect::<Result<Vec<_>>>()?;

    let of_plane = |(plane, crossings): (usize, &Array)| {
        let shape = [crossings.shape()[0], len];
        if keys.plane2layer[plane] == 2 {
            return Ok([Array::zeros(DType::F32, &shape)?, Array::zeros(DType::F32, &shape)?]);
        }
        let mp2 = widened(crossings.as_slice()?, groups);
        let is_weak =
            peaks[plane].as_slice::<f32>()?.iter().map(|&peak| peak > 0.0 && peak >= keys.mp_th2);
        let mut mp3: Vec<_> = mp2.iter().zip(is_weak).map(|(&a, b)| a && b).collect();
        for row in mp3.chunks_exact_mut(groups) {
            (1..groups - 1).for_each(|at| row[at] |= row[at - 1] && row[at + 1]);
        }
        Ok([painted(&mp2, shape, group, cx)?, painted(&mp3, shape, group, cx)?])
    };
    cells.agreement(&strong, 3, cx)?.iter().enumerate().map(of_plane).collect()
}
