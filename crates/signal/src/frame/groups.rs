//! Groups of channels that share noise, such as those of one front-end board.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use serde_json::Value;
use wcflow_core::prelude::*;

/// Consecutive channels, read out in groups of one size.
#[derive(Deserialize, JsonSchema)]
pub struct Consecutive {
    /// The first channel.
    first: i32,
    /// The number of groups.
    count: usize,
    /// Channels per group.
    size: NonZeroUsize,
}

/// One group as a list of its channels, or several that follow each other.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Consecutive")]
#[allow(missing_docs)]
pub enum Groups {
    Listed(Vec<i32>),
    Consecutive(Consecutive),
}

impl TryFrom<Value> for Groups {
    type Error = serde_json::Error;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        if value.is_array() {
            serde_json::from_value(value).map(Self::Listed)
        } else {
            serde_json::from_value(value).map(Self::Consecutive)
        }
    }
}

/// For each of `channels` that is in a group, that group's first channel. The first group wins.
pub fn group_numbers(groups: &[Groups], channels: &[i32]) -> HashMap<i32, i64> {
    let mut numbers = HashMap::new();
    for entry in groups.iter().rev() {
        match entry {
            Groups::Listed(list) => {
                numbers.extend(list.iter().map(|&channel| (channel, i64::from(list[0]))));
            }
            &Groups::Consecutive(Consecutive { first, count, size }) => {
                for &channel in channels {
                    let offset = usize::try_from(i64::from(channel) - i64::from(first));
                    if let Some(offset) = offset.ok().filter(|&offset| offset / size < count) {
                        numbers.insert(channel, i64::from(channel) - (offset % size) as i64);
                    }
                }
            }
        }
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_runs_mix() {
        let groups = serde_json::json!([[9, 0, 1], {"first": 1, "count": 2, "size": 3}]);
        let groups: Vec<Groups> = serde_json::from_value(groups).unwrap();
        let channels: Vec<_> = (0..10).collect();
        let numbers = group_numbers(&groups, &channels);
        let got: Vec<_> = channels.iter().map(|c| numbers.get(c).copied().unwrap_or(-1)).collect();
        assert_eq!(got, [9, 9, 1, 1, 4, 4, 4, -1, -1, 9]);
    }
}
