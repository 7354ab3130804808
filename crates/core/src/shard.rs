//! One of several processes that share a job.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::Place;

/// Which of how many processes this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// From 0.
    pub index: u32,
    /// The number of shards.
    pub count: u32,
}

impl Shard {
    /// The most shards of one job.
    pub const MAX_COUNT: u32 = 100_000;
    #[doc(hidden)]
    pub const MOST: u32 = Self::MAX_COUNT;

    /// Its run of `total` events, rows or frames. Shard 0 has some if there are any.
    pub fn share(self, total: usize) -> ShardRange {
        let bound = |index: u32| (total as u128 * index as u128).div_ceil(self.count.into());
        ShardRange { range: bound(self.index) as usize..bound(self.index + 1) as usize, total }
    }
}

impl FromStr for Shard {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split_once('/').map(|(i, n)| (i.trim().parse(), n.trim().parse()));
        let (index, count) = numbers
            .and_then(|(index, count)| index.ok().zip(count.ok()))
            .context("expected I/N, such as 0/8")?;
        ensure!((1..=Self::MAX_COUNT).contains(&count), "expected 1 to {} shards", Self::MAX_COUNT);
        ensure!(index < count, "shards are numbered from 0 to {}", count - 1);
        Ok(Self { index, count })
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// What a source gives in one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardRange {
    /// Its events, rows or frames.
    pub range: Range<usize>,
    /// Those of the whole job.
    pub total: usize,
}

impl ShardRange {
    /// Whether it is all of the job, so that other shards have nothing to do.
    pub(crate) fn is_whole(&self) -> bool {
        self.range.len() == self.total
    }

    /// A block's place within this share of its array, if that is cut as the source is.
    pub(crate) fn place_within(&self, place: Place) -> Option<Place> {
        if !place.total.is_multiple_of(self.total) {
            return None;
        }
        // A node may have made several indices of each of the source's.
        let factor = place.total / self.total.max(1);
        let start = place.start.checked_sub(self.range.start * factor)?;
        Some(Place { start, total: self.range.len() * factor, ..place })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_even_and_cover_the_job_in_order() {
        for (total, count) in (0..20).flat_map(|total| (1..25).map(move |count| (total, count))) {
            let ranges: Vec<_> =
                (0..count).map(|index| Shard { index, count }.share(total).range).collect();
            assert!(ranges.iter().cloned().flatten().eq(0..total));
            assert!(ranges.iter().all(|range| ranges[0].len().abs_diff(range.len()) <= 1));
            assert_eq!(ranges[0].is_empty(), total == 0);
        }
    }
}
