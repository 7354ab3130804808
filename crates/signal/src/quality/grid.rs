//! Puts one event's signal and truth on the same ticks: the signal's, over the truth's window.

use std::ops::Range;

use wcflow_core::prelude::*;

use super::reader::{Trace, absolute_sum, traces};
use super::rebin::add_rebinned;
use crate::frame::Frame;

/// Times closer than this many ticks are the same.
const TOLERANCE: f64 = 1e-3;
/// Ticks that differ by more than this factor are in different units.
const MAX_TICK_RATIO: f64 = 16.0;
/// Rounding the length of a resampled readout can add or drop this many ticks.
const SPARE_TICKS: i64 = 2;
/// Scattered blocks may span this many ticks.
const MAX_TICKS: i64 = 1 << 24;

pub(super) struct Grid<'a> {
    signal: &'a Frame,
    truth: &'a Frame,
    /// The truth's tick over the signal's.
    ratio: f64,
    /// Where the truth's tick 0 starts, in the signal's ticks.
    offset: f64,
    /// The signal's ticks that are scored.
    ticks: Range<i64>,
}

/// The ticks from a frame's first sample to its last.
fn window(frame: &Frame) -> Range<i64> {
    let ranges = traces(frame).map(|trace| trace.start..trace.start + trace.samples.len() as i64);
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

fn overlap(a: &Range<i64>, b: &Range<i64>) -> Range<i64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Adds a trace to a row that starts at the tick `start`.
fn add(trace: &Trace, start: i64, row: &mut [f32]) {
    let samples = trace.samples.iter().skip((start - trace.start).max(0) as usize);
    let row = row.iter_mut().skip((trace.start - start).max(0) as usize);
    row.zip(samples).for_each(|(y, x)| *y += x);
}

impl<'a> Grid<'a> {
    pub fn new(signal: &'a Frame, truth: &'a Frame) -> Result<Self> {
        // Files that agree are scored whatever their clocks say, even a tick of 0.
        let same = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan());
        let ratio = if same(truth.tick, signal.tick) { 1.0 } else { truth.tick / signal.tick };
        let delay = if same(truth.time, signal.time) { 0.0 } else { truth.time - signal.time };
        let offset = if delay == 0.0 { 0.0 } else { delay / signal.tick };
        let agree = ratio == 1.0 && delay == 0.0;
        ensure!(
            agree
                || (signal.tick > 0.0 && (1.0 / MAX_TICK_RATIO..=MAX_TICK_RATIO).contains(&ratio)),
            "the signal's tick is {} ns and the truth's {} ns; expected positive ticks within a \
             factor of {MAX_TICK_RATIO}",
            signal.tick,
            truth.tick
        );
        let own = window(truth);
        let start = (offset + own.start as f64 * ratio + TOLERANCE).floor() as i64;
        let end = (offset + own.end as f64 * ratio - TOLERANCE).ceil() as i64;
        let ticks = start..end;
        ensure!(
            !overlap(&ticks, &window(signal)).is_empty(),
            "they share no time: the signal has ticks {:?} after {} ns, and the truth {own:?} after \
             {} ns",
            window(signal),
            signal.time,
            truth.time
        );
        ensure!(end - start <= MAX_TICKS, "the truth's blocks are scattered over ticks {own:?}");
        Ok(Self { signal, truth, ratio, offset, ticks })
    }

    /// How the two frames' ticks differ in ways that change the figures.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.offset.abs() > TOLERANCE {
            warnings.push(format!(
                "the truth's time is {:+.1} ns from the signal's, so it is moved by {:+.2} ticks",
                self.truth.time - self.signal.time,
                self.offset
            ));
        }
        let spare = if self.shift().is_some() { 0 } else { SPARE_TICKS };
        let own = window(self.signal);
        let shared = overlap(&own, &self.ticks);
        let count = |ticks: &Range<i64>| ticks.end - ticks.start;
        if count(&self.ticks) - count(&shared) > spare {
            warnings.push(format!(
                "the signal has only ticks {shared:?} of the truth's {:?}; the others count as zero",
                self.ticks
            ));
        }
        if count(&own) - count(&shared) > spare {
            warnings.push(format!(
                "the truth has only ticks {shared:?} of the signal's {own:?}; the others are not scored"
            ));
        }
        warnings
    }

    /// The whole number of ticks between the two frames, if the truth needs no rebinning.
    fn shift(&self) -> Option<i64> {
        let whole = self.offset.round();
        (self.ratio == 1.0 && (self.offset - whole).abs() <= TOLERANCE).then_some(whole as i64)
    }

    /// The signal's image on these ascending channels.
    pub fn signal(&self, channels: &[i32]) -> Result<Array> {
        self.image(self.signal, channels, |trace, row| add(trace, self.ticks.start, row))
    }

    /// The truth's image on these ascending channels.
    pub fn truth(&self, channels: &[i32]) -> Result<Array> {
        self.image(self.truth, channels, |trace, row| match self.shift() {
            Some(shift) => add(trace, self.ticks.start - shift, row),
            None => {
                let start = (self.ticks.start as f64 - self.offset) / self.ratio;
                add_rebinned(trace.samples, start - trace.start as f64, 1.0 / self.ratio, row);
            }
        })
    }

    /// The sum of |signal| on these ascending channels.
    pub fn signal_on(&self, channels: &[i32]) -> Result<f64> {
        Ok(absolute_sum(self.signal(channels)?.as_slice()?))
    }

    fn image(
        &self,
        frame: &Frame,
        channels: &[i32],
        add: impl Fn(&Trace, &mut [f32]),
    ) -> Result<Array> {
        let len = (self.ticks.end - self.ticks.start) as usize;
        let mut image = Array::zeros(DType::F32, &[channels.len(), len])?;
        let samples = image.make_mut::<f32>()?;
        for trace in traces(frame) {
            if let Ok(row) = channels.binary_search(&trace.channel) {
                add(&trace, &mut samples[row * len..][..len]);
            }
        }
        Ok(image)
    }
}
