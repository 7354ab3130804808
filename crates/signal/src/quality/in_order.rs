//! Scores two files that hold the same events, channels and ticks, in the same order.

use std::path::Path;

use wcflow_core::prelude::*;

use super::{Figures, score};
use crate::frame::{Frame, FrameSource};

/// A frame file and the tag of the blocks to take from it; empty for the untagged.
pub type Input<'a> = (&'a Path, &'a str);

/// Scores every event of two frame files. `views` are the numbers of channels in each view, in
/// ascending order of channel.
pub fn score_files(
    signal: Input,
    truth: Input,
    views: &[usize],
    cx: &Context,
) -> Result<Vec<Vec<Figures>>> {
    let mut sources =
        [FrameSource::opened(signal.0, signal.1, cx)?, FrameSource::opened(truth.0, truth.1, cx)?];
    let mut events = Vec::new();
    let files = format!("{:?} and {:?}", signal.0, truth.0);
    loop {
        let (found, wanted): (Frame, Frame) = match [sources[0].next(cx)?, sources[1].next(cx)?] {
            [Some(found), Some(wanted)] => (found, wanted),
            [None, None] if !events.is_empty() => return Ok(events),
            _ => bail!("{files} do not both have an event after the first {}", events.len()),
        };
        let ident = found.ident;
        ensure!(
            ident == wanted.ident,
            "{files} have events {ident} and {} in the same place",
            wanted.ident
        );
        let (channels, found) = found.image(signal.1, cx)?;
        let (others, wanted) = wanted.image(truth.1, cx)?;
        let shape = found.shape();
        let other = wanted.shape();
        ensure!(
            channels == others && shape == other,
            "event {ident} has other channels or ticks in {files}: {shape:?} and {other:?}"
        );
        let fits = views.iter().sum::<usize>() == shape[0] && !views.contains(&0) && shape[1] > 0;
        ensure!(
            fits,
            "event {ident} has shape {shape:?}, which does not fit views of {views:?} channels"
        );
        let mut start = 0;
        let view = |&rows: &usize| {
            start += rows;
            score(&found.rows(start - rows..start)?, &wanted.rows(start - rows..start)?, cx)
        };
        events.push(views.iter().map(view).collect::<Result<_>>()?);
    }
}
