//! The record of one task's calls, from which its timers and its timeline both come.

use std::time::Duration;

use crate::{NodeReport, Span};

/// The spans kept over all tasks of a run, however long it is.
const MAX_SPANS: usize = 40_000;

/// One call.
pub(super) struct Event {
    pub start: Duration,
    pub end: Duration,
    pub core: Duration,
    pub worker: usize,
}

#[derive(Default)]
pub(super) struct Record {
    wall: Duration,
    core: Duration,
    slowest: Duration,
    spans: Vec<Span>,
    most_spans: usize,
    /// Doubles whenever the spans are too many, and neighbours are joined.
    calls_per_span: u64,
}

impl Record {
    pub fn new(tasks: usize) -> Self {
        Self { most_spans: (MAX_SPANS / tasks).max(8), calls_per_span: 1, ..Self::default() }
    }

    pub fn add(&mut self, Event { start, end, core, worker }: Event) {
        self.wall += end - start;
        self.core += core;
        self.slowest = self.slowest.max(end - start);
        let [start_us, end_us] = [start, end].map(|time| time.as_micros() as u64);
        self.spans.push(Span { start_us, end_us, worker, calls: 1 });
        let from = if self.spans.len() > self.most_spans {
            self.calls_per_span *= 2;
            0
        } else {
            self.spans.len().saturating_sub(2)
        };
        let mut kept = from;
        for index in from + 1..self.spans.len() {
            let next = self.spans[index];
            let last = &mut self.spans[kept];
            if last.calls + next.calls <= self.calls_per_span {
                last.end_us = next.end_us;
                last.calls += next.calls;
            } else {
                kept += 1;
                self.spans[kept] = next;
            }
        }
        self.spans.truncate(kept + 1);
    }

    pub fn summarise(self, node: &mut NodeReport) {
        node.wall_s = self.wall.as_secs_f64();
        node.core_s = self.core.as_secs_f64();
        node.slowest_s = self.slowest.as_secs_f64();
        node.spans = self.spans;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_calls_take_bounded_room_and_none_is_lost() {
        let mut record = Record::new(100);
        let us = Duration::from_micros;
        for call in 0..1_000_000 {
            record.add(Event {
                start: us(3 * call),
                end: us(3 * call + 2),
                core: us(1),
                worker: 0,
            });
            assert!(record.spans.capacity() <= 2 * MAX_SPANS / 100);
        }
        let mut node = NodeReport::default();
        record.summarise(&mut node);
        assert_eq!((node.wall_s, node.core_s, node.slowest_s), (2.0, 1.0, 2e-6));
        assert_eq!(node.spans.iter().map(|span| span.calls).sum::<u64>(), 1_000_000);
        assert!(node.spans.len() >= 200 && node.spans.is_sorted_by(|a, b| a.end_us < b.start_us));
    }
}
