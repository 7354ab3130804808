//! Which channels and ticks of a block to draw.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Result, ensure};
use wcflow_tpc::views::runs;

use super::block::Block;
use super::{Plot, slice};

/// Channels or ticks, by their numbers: `N`, or `START:END` with either end optional.
#[derive(Clone, Copy)]
pub(super) enum Numbers {
    One(i64),
    Range { start: Option<i64>, end: Option<i64> },
}

impl Numbers {
    pub fn contains(self, number: i64) -> bool {
        match self {
            Self::One(own) => own == number,
            Self::Range { start, end } => {
                start.is_none_or(|start| start <= number) && end.is_none_or(|end| number < end)
            }
        }
    }
}

impl FromStr for Numbers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number =
            |text: &str| text.trim().parse().or(Err("expected a whole number or START:END"));
        let end = |text: &str| (!text.trim().is_empty()).then(|| number(text)).transpose();
        match text.split_once(':') {
            Some((first, last)) => Ok(Self::Range { start: end(first)?, end: end(last)? }),
            None => number(text).map(Self::One),
        }
    }
}

impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = |end: Option<i64>| end.map(|end| end.to_string()).unwrap_or_default();
        match *self {
            Self::One(number) => write!(f, "{number}"),
            Self::Range { start, end } => write!(f, "{}:{}", text(start), text(end)),
        }
    }
}

/// The kind of plot.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    EventDisplay,
    /// One channel against ticks.
    Waveform,
    /// One tick against channels.
    OneTick,
}

pub(super) struct Selection {
    /// The rows of each channel. A frame may have several, which add up.
    pub rows: BTreeMap<i32, Vec<usize>>,
    pub columns: Range<usize>,
    pub form: Form,
}

impl Selection {
    fn new(
        block: &Block,
        chosen: impl Iterator<Item = usize>,
        columns: Range<usize>,
        form: Form,
    ) -> Self {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        chosen.for_each(|row| rows.entry(block.channels[row]).or_default().push(row));
        Self { rows, columns, form }
    }

    pub fn of(plot: &Plot, block: &Block) -> Result<Self> {
        if plot.slice.is_empty() {
            Self::by_number(plot, block)
        } else {
            Self::by_index(plot, block)
        }
    }

    fn by_index(plot: &Plot, block: &Block) -> Result<Self> {
        let cuts = slice::cuts(&plot.slice, &block.name.entry.name, block.samples.shape())?;
        let form = match [cuts[0].stays, cuts[1].stays] {
            [true, true] => Form::EventDisplay,
            [true, false] => Form::OneTick,
            [false, _] => Form::Waveform,
        };
        Ok(Self::new(block, cuts[0].range.clone(), cuts[1].range.clone(), form))
    }

    fn by_number(plot: &Plot, block: &Block) -> Result<Self> {
        let all = Numbers::Range { start: None, end: None };
        let channels = plot.channels().unwrap_or(all);
        let ticks = plot.ticks.unwrap_or(all);
        let subject = format!("{:?} of {:?}", block.name.entry.name, plot.file);

        let has_tick = |&column: &usize| ticks.contains(block.first_tick + column as i64);
        let columns: Vec<_> = (0..block.tick_count()).filter(has_tick).collect();
        ensure!(
            !columns.is_empty(),
            "--ticks is {ticks}, but {subject} has ticks {} to {}",
            block.first_tick,
            block.first_tick + block.tick_count() as i64 - 1
        );
        let form = match [channels, ticks] {
            [Numbers::One(_), _] => Form::Waveform,
            [_, Numbers::One(_)] => Form::OneTick,
            _ => Form::EventDisplay,
        };
        let rows =
            (0..block.channels.len()).filter(|&row| channels.contains(block.channels[row].into()));
        let selection = Self::new(block, rows, columns[0]..columns[0] + columns.len(), form);
        ensure!(
            !selection.rows.is_empty(),
            "{} is {channels}, but {subject} has channels {}",
            if plot.channel.is_some() { "--channel" } else { "--channels" },
            runs(&block.distinct_channels())
        );
        Ok(selection)
    }

    /// Ascending: one for each row that is drawn.
    pub fn channels(&self) -> Vec<i32> {
        self.rows.keys().copied().collect()
    }
}
