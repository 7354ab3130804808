//! `--slice`: which part of each axis to draw.

use std::ops::Range;

use anyhow::{Context as _, Result, ensure};

/// What is taken of one axis.
pub(super) struct Cut {
    /// As it was written, or the default.
    pub word: String,
    pub range: Range<usize>,
    /// Whether the axis is drawn: it had a range, not an index.
    pub stays: bool,
}

impl Cut {
    fn parse(word: &str, len: usize) -> Result<Self> {
        let place = |text: &str, default: usize| match text.trim() {
            "" => Ok(default as i64),
            text => text
                .parse::<i64>()
                .map(|at| if at < 0 { at + len as i64 } else { at })
                .with_context(|| format!("--slice has {word:?}")),
        };
        let range = match word.split_once(':') {
            Some((start, end)) => place(start, 0)?.max(0)..place(end, len)?.min(len as i64),
            None => place(word, 0).map(|at| at..at.saturating_add(1))?,
        };
        ensure!(
            range.start >= 0 && !range.is_empty() && range.end <= len as i64,
            "--slice has {word:?}, but that axis has length {len}"
        );
        let range = range.start as usize..range.end as usize;
        Ok(Self { word: word.into(), range, stays: word.contains(':') })
    }
}

/// A cut for each axis of the array `name`, of which one or two stay.
pub(super) fn cuts(words: &[String], name: &str, shape: &[usize]) -> Result<Vec<Cut>> {
    ensure!(
        words.len() <= shape.len(),
        "--slice has {} axes, but {name:?} has shape {shape:?}",
        words.len()
    );
    ensure!(!shape.contains(&0), "{name:?} is empty: its shape is {shape:?}");
    let is_drawn = |axis: usize| {
        let longer_after = shape[axis + 1..].iter().filter(|&&len| len > 1).count();
        let is_long = longer_after < 2 && (shape[axis] > 1 || shape.len() <= 2);
        is_long || (!words.is_empty() && shape.len() - axis <= 2)
    };
    let cut = |(axis, &len): (usize, &usize)| {
        let default = if is_drawn(axis) { ":" } else { "-1" };
        Cut::parse(words.get(axis).map_or(default, String::as_str), len)
    };
    let cuts = shape.iter().enumerate().map(cut).collect::<Result<Vec<_>>>()?;
    ensure!(
        matches!(cuts.iter().filter(|cut| cut.stays).count(), 1 | 2),
        "{name:?} has shape {shape:?}; give a --slice that leaves one or two axes"
    );
    Ok(cuts)
}
