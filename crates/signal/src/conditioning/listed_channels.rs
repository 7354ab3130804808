//! Masks the channels that the user knows to be bad.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use wcflow_core::prelude::*;

use crate::frame::{BAD, Frame};

/// Masks whole channels as `bad`. Listed channels that a frame lacks are passed over.
#[derive(Deserialize, JsonSchema)]
pub(super) struct MaskChannels {
    /// The channels, or a text like that of a file.
    channels: Option<Channels>,
    /// A text file of more: numbers and ranges such as `7136-7199`, between spaces, commas or
    /// lines. `#` starts a comment. A JSON list will do, and so will one column under a heading.
    filename: Option<PathBuf>,
    #[serde(skip)]
    ranges: Option<Vec<RangeInclusive<i32>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of whole numbers, or a text")]
enum Channels {
    List(Vec<i32>),
    Text(String),
}

/// A channel, also as `numpy.savetxt` and spreadsheets write one: `1.2e+01`, `12.0`.
fn parse_channel(word: &str) -> Option<i32> {
    let number: f64 = word.parse().ok()?;
    (number >= 0.0 && f64::from(number as i32) == number).then_some(number as i32)
}

fn parse_range(word: &str) -> Option<RangeInclusive<i32>> {
    if let Some(channel) = parse_channel(word) {
        return Some(channel..=channel);
    }
    let (first, last) = word.split_once('-')?;
    Some(parse_channel(first)?..=parse_channel(last)?).filter(|range| !range.is_empty())
}

fn parse(text: &str) -> Result<Vec<RangeInclusive<i32>>> {
    let mut ranges = Vec::new();
    let mut heading_line = None;
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.split('#').next().unwrap_or_default();
        let words = line.split(|c: char| c.is_whitespace() || ",;[]\"".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        // A title may come first, but the line under a heading is a cell, even if it says "n/a".
        let may_head = ranges.is_empty() && heading_line != Some(number - 1);
        if may_head && !words.is_empty() && !line.contains(char::is_numeric) {
            heading_line = Some(number);
            continue;
        }
        // Other columns of a table could be taken for channels.
        let is_one_column = heading_line.is_none() || words.len() <= 1;
        ensure!(is_one_column, "line {number} is {line:?}; expected one column");
        for word in words {
            ranges.push(parse_range(word).with_context(|| {
                format!("line {number} has {word:?}; expected a channel, or a range such as 10-19")
            })?);
        }
    }
    Ok(ranges)
}

impl MaskChannels {
    fn listed(&self) -> Result<Vec<RangeInclusive<i32>>> {
        match &self.channels {
            Some(Channels::List(list)) => {
                Ok(list.iter().map(|&channel| channel..=channel).collect())
            }
            Some(Channels::Text(text)) => parse(text).context("key \"channels\""),
            None => Ok(Vec::new()),
        }
    }

    fn read(&self, cx: &Context) -> Result<Vec<RangeInclusive<i32>>> {
        let mut ranges = self.listed()?;
        if let Some(filename) = &self.filename {
            let path = cx.search().require(filename)?;
            let text = wcflow_io::text::read(&path, cx)?;
            ranges.extend(parse(&text).with_context(|| format!("{path:?}"))?);
        }
        Ok(ranges)
    }
}

impl Map for MaskChannels {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        self.listed().map(drop)
    }

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        let is_first = self.ranges.is_none();
        if is_first {
            self.ranges = Some(self.read(cx)?);
        }
        let is_listed = |channel: &&i32| self.ranges.iter().flatten().any(|r| r.contains(channel));
        let mut masks = BTreeSet::new();
        for block in &frame.blocks {
            let ticks = block.ticks();
            for &channel in block.channels.iter().filter(is_listed) {
                masks.insert([channel, ticks.start as i32, ticks.end as i32]);
            }
        }
        if is_first {
            cx.notice(format_args!("{} listed channels are in event {}", masks.len(), frame.ident));
        }
        if !masks.is_empty() {
            frame.masks.entry(BAD.into()).or_default().extend(masks);
        }
        Ok(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_channels() {
        for text in [
            "3 7-9",
            "Hot wires\n\nchannel\n3\n7-9",
            "[3,\n 7, 8, 9]\n",
            "# run 12\r\n3 # hot\r\n\r\n7;8;9\r\n",
            "\"bad channel\"\r3\r7\r8\r9",
            "3.000000000000000000e+00\n7.0\n8\n9",
        ] {
            let channels: Vec<_> = parse(text).unwrap().into_iter().flatten().collect();
            assert_eq!(channels, [3, 7, 8, 9], "{text}");
        }
    }

    #[test]
    fn what_is_not_a_channel_is_named() {
        for (text, want) in [
            ("1\n2.5", "line 2 has \"2.5\""),
            ("channel\nn/a\n3", "line 2 has \"n/a\""),
            ("-4", "line 1 has \"-4\""),
            ("9-7", "line 1 has \"9-7\""),
            ("1\ndead", "line 2 has \"dead\""),
            ("channel,run\n3,12", "line 2 is \"3,12\"; expected one column"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
