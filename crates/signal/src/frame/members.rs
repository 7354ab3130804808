//! A frame as the members of a frame file, with every trace as it is.

use std::collections::BTreeMap;

use wcflow_core::prelude::*;

use super::{Block, Frame, Trace, span};

type Members = Vec<(String, Array)>;

impl Frame {
    /// A block for each tag, with a row for each trace by ascending channel. `image` paints rows
    /// over a range of ticks.
    pub(super) fn block_members(
        &self,
        image: impl Fn(&[Vec<Trace>], std::ops::Range<i64>) -> Result<Array>,
    ) -> Result<Members> {
        let mut by_tag = BTreeMap::<_, Vec<_>>::new();
        for trace in self.traces(|_| true) {
            let tag = trace.block.tag.as_str();
            by_tag.entry(if tag.is_empty() { "*" } else { tag }).or_default().push(trace);
        }
        let mut members = Vec::new();
        for (tag, mut traces) in by_tag {
            let ident = self.ident;
            ensure!(
                !tag.contains(['/', '\\']),
                "event {ident} has the tag {tag:?}; in a file, a tag cannot hold a slash"
            );
            let Some(ticks) = span(&traces) else { continue };
            traces.sort_by_key(|trace| trace.channel());
            let rows: Vec<_> = traces.iter().map(|&trace| vec![trace]).collect();
            let has_summary = traces.iter().any(|trace| trace.summary().is_some());
            let summary = traces.iter().map(|trace| trace.summary().unwrap_or(0.0));
            members.extend(self.members_of(Block {
                tag: tag.into(),
                channels: traces.iter().map(|trace| trace.channel()).collect(),
                tbin: ticks.start as i32,
                samples: image(&rows, ticks)?,
                summary: has_summary.then(|| summary.collect()),
            })?);
        }
        Ok(members)
    }

    /// The members that hold one block of this frame.
    pub(super) fn members_of(&self, block: Block) -> Result<Members> {
        let Block { tag, channels, tbin, samples, summary } = block;
        let mut arrays = vec![
            ("frame", samples),
            ("channels", Array::from_slice(&[channels.len()], &channels)?),
            ("tickinfo", Array::from_slice(&[3], &[self.time, self.tick, tbin.into()])?),
        ];
        if let Some(summary) = summary {
            arrays.push(("summary", Array::from_slice(&[summary.len()], &summary)?));
        }
        let named = |(kind, array)| (format!("{kind}_{tag}_{}", self.ident), array);
        Ok(arrays.into_iter().map(named).collect())
    }

    pub(super) fn mask_members(&self) -> Result<Members> {
        let member = |(label, ranges): (&String, Vec<[i32; 3]>)| {
            let array = Array::from_slice(&[ranges.len(), 3], ranges.as_flattened())?;
            Ok((format!("chanmask_{label}_{}", self.ident), array))
        };
        self.sorted_masks().map(member).collect()
    }
}
