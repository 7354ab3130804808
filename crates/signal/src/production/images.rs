//! The last steps on OmnibusSigProc's and DNNROIFinding's images.

use wcflow_array::median::median;
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use crate::frame::{Block, masked_columns};

fn for_rows(image: &mut Array, cx: &Context, work: impl Fn(&mut [f32]) + Sync) -> Result<()> {
    let len = image.shape()[1].max(1);
    cx.for_chunks(image.make_mut::<f32>()?, len, |_, rows| {
        rows.chunks_exact_mut(len).for_each(&work)
    });
    Ok(())
}

pub(super) fn in_whole_electrons(mut image: Array, cx: &Context) -> Result<Array> {
    for_rows(&mut image, cx, |row| {
        vectorized(
            #[inline(always)]
            // Adding 0 turns -0 into 0.
            || row.iter_mut().for_each(|x| *x = x.trunc() + 0.0),
        )
    })?;
    Ok(image)
}

pub(super) fn less_medians(mut image: Array, cx: &Context) -> Result<Array> {
    for_rows(&mut image, cx, |row| {
        let level = median(row, &mut Vec::new());
        row.iter_mut().for_each(|x| *x -= level);
    })?;
    Ok(image)
}

pub(super) fn zero_masked(block: &mut Block, masks: &[[i32; 3]]) -> Result<()> {
    let len = block.samples.shape()[1];
    for (row, ranges) in masked_columns(masks, block).into_iter().enumerate() {
        for range in ranges {
            block.samples.make_mut::<f32>()?[row * len..][range].fill(0.0);
        }
    }
    Ok(())
}

/// Zeroes the negative samples that do not follow a positive one before the next zero.
pub(super) fn keep_pulses(image: &mut Array, cx: &Context) -> Result<()> {
    for_rows(image, cx, |row| {
        if row.iter().fold(false, |any, &x| any | (x < 0.0)) {
            for run in row.split_mut(|&x| x == 0.0) {
                run.iter_mut().take_while(|x| **x < 0.0).for_each(|x| *x = 0.0);
            }
        }
    })
}

/// The rows that are not all zero, cut to the ticks from `margin` before the first such sample to
/// as many after the last. Nothing if there is none.
pub(super) fn trimmed(block: &Block, margin: usize, cx: &Context) -> Result<Option<Block>> {
    let len = block.samples.shape()[1];
    let spans = cx.collect(block.traces(), |trace| {
        let first = trace.samples().iter().position(|&x| x != 0.0)?;
        Some((trace, first, trace.samples().iter().rposition(|&x| x != 0.0)?))
    });
    let spans: Vec<_> = spans.into_iter().flatten().collect();
    let Some(first) = spans.iter().map(|own| own.1).min() else { return Ok(None) };
    let last = spans.iter().map(|own| own.2).fold(first, usize::max);
    let [start, end] = [first.saturating_sub(margin), len.min(last + margin + 1)]
        .map(|column| i64::from(block.tbin) + column as i64);

    let traces: Vec<_> = spans.iter().map(|own| own.0).collect();
    let channels = traces.iter().map(|trace| trace.channel()).collect();
    let summary = traces.iter().map(|trace| trace.summary()).collect();
    let cut = Block::rectangle(&traces, channels, start..end, 0.0, cx)?;
    Ok(Some(Block { tag: block.tag.clone(), summary, ..cut }))
}
