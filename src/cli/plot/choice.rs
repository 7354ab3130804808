//! Chooses the array to draw.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail, ensure};
use wcflow_core::{Context, did_you_mean, listed};
use wcflow_insar::series::figures::MapFacts;
use wcflow_tpc::tag_choice;

use super::Plot;
use super::block::BlockName;
use crate::cli::data_file::{DataFile, Entry};

/// The first of the largest. Any with two axes comes before those with one.
fn largest<'a>(entries: impl DoubleEndedIterator<Item = &'a Entry>) -> Option<&'a Entry> {
    let size = |entry: &Entry| entry.shape.iter().fold(1usize, |n, &len| n.saturating_mul(len));
    entries.rev().max_by_key(|entry| (entry.shape.len() >= 2, size(entry)))
}

fn choose_array<'a>(wanted: Option<&str>, file: &'a DataFile) -> Result<&'a Entry> {
    let arrays = || file.entries.iter().filter(|entry| !entry.shape.is_empty());
    let names = || arrays().map(|entry| &entry.name);
    if let Some(cause) = file.broken_link(wanted.unwrap_or("image")) {
        bail!(cause);
    }
    let Some(wanted) = wanted.map(|name| name.trim_start_matches('/')) else {
        let image = arrays().find(|entry| entry.name == "image" && entry.shape.len() >= 2);
        return image.or_else(|| largest(arrays())).with_context(|| {
            let cause = file.entries.iter().find_map(|entry| file.broken_link(&entry.name));
            cause.unwrap_or_else(|| format!("{:?} has no array of numbers with an axis", file.path))
        });
    };
    arrays().find(|entry| entry.name == wanted).with_context(|| {
        let hint = did_you_mean(wanted, names());
        format!("{:?} has no array {wanted:?}{hint} to draw; it has {}", file.path, listed(names()))
    })
}

/// The blocks of the event and the tag that were asked for.
fn matching_blocks<'a>(plot: &Plot, file: &'a DataFile) -> Result<Vec<BlockName<'a>>> {
    let mut blocks: Vec<_> =
        file.entries.iter().filter_map(|entry| BlockName::of(entry, file)).collect();
    if let Some(event) = plot.event.filter(|_| !blocks.is_empty()) {
        let events: BTreeSet<_> = blocks.iter().filter_map(|block| block.event).collect();
        ensure!(
            events.contains(&event),
            "--event is {event}, but the events of {:?} are {}",
            file.path,
            listed(events)
        );
        blocks.retain(|block| block.event == Some(event));
    }
    if let Some(tag) = plot.tag.as_ref().filter(|_| !blocks.is_empty()) {
        let present = blocks.iter().map(|block| block.tag.to_string()).collect();
        let tags = tag_choice::named(&present, tag)
            .with_context(|| format!("--tag for {:?}", file.path))?;
        blocks.retain(|block| tags.iter().any(|tag| tag == block.tag));
    }
    Ok(blocks)
}

pub(super) fn choose<'a>(plot: &Plot, file: &'a DataFile, cx: &Context) -> Result<&'a Entry> {
    if plot.array.is_some() || plot.frame_flag().is_none() {
        let kind = MapFacts::read(file.path, cx).map(|facts| facts.kind);
        let main = kind.filter(|kind| file.entries.iter().any(|entry| entry.name == *kind));
        return choose_array(plot.array.as_deref().or(main.as_deref()), file);
    }
    let blocks = matching_blocks(plot, file)?;
    let Some(default) = largest(blocks.iter().map(|block| block.entry)) else {
        return choose_array(None, file);
    };
    let Some(wanted) = plot.channels() else { return Ok(default) };

    // Wire-Cell writes a block for each anode, so the channel may be in another one of the event.
    let event = BlockName::of(default, file).and_then(|block| block.event);
    let mut blocks: Vec<_> = blocks.iter().filter(|block| block.event == event).collect();
    blocks.sort_by_key(|block| block.entry.name != default.name);
    if blocks.len() > 1 {
        for block in blocks {
            if block.read_channels(file, cx)?.iter().any(|&channel| wanted.contains(channel.into()))
            {
                return Ok(block.entry);
            }
        }
    }
    Ok(default)
}
