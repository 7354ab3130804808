//! PDHDFEMBNoiseSub.

use std::collections::BTreeMap;

use wcflow_core::prelude::*;

use super::statistics::{Moments, runs};
use super::{Flagged, GroupFilter, Line, OnGroups};
use crate::geometry::{Anode, Conductor, unnamed_anode};

/// Masks as `femb_noise` the long negative pulses that the planes of a front-end board share. No
/// sample is changed.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Keys {
    /// Gives each channel's plane.
    anode: Ref<Anode>,
    /// A dip lasts more ticks than this.
    width: usize,
    /// The ticks that are masked on each side of it.
    pad_nticks: usize,
    /// Its least depth, in standard deviations of the channels' sum.
    nsigma: f64,
}

impl Default for Keys {
    fn default() -> Self {
        Self { anode: unnamed_anode(), width: 50, pad_nticks: 0, nsigma: 3.5 }
    }
}

impl Component for Keys {
    type Loaded = OnGroups;

    fn load(&self, cx: &Context) -> Result<OnGroups> {
        let conductors = cx.get(&self.anode)?.conductors();
        Ok(OnGroups(Box::new(Board { keys: self.clone(), conductors })))
    }
}

struct Board {
    keys: Keys,
    conductors: BTreeMap<i32, Conductor>,
}

impl Board {
    /// The ticks to mask round each dip of these lines' sum.
    fn dips(&self, lines: &[&Line]) -> Vec<[i32; 2]> {
        let Keys { width, pad_nticks, nsigma, .. } = self.keys;
        let len = lines.first().map_or(0, |line| line.samples.len());
        let mut sum = vec![0.0; len];
        for line in lines {
            sum.iter_mut().zip(line.samples.iter()).for_each(|(y, x)| *y += x);
        }
        let Moments { mean, deviation } = Moments::clipped(&sum);
        let is_low: Vec<_> =
            sum.iter().map(|&x| f64::from(x) < mean - nsigma * deviation).collect();
        let long = runs(&is_low).into_iter().filter(|run| run.len() > width);
        let padded = long.map(|run| {
            [
                run.start.saturating_sub(pad_nticks),
                (run.end - 1).saturating_add(pad_nticks).min(len - 1),
            ]
        });
        padded.map(|ends| ends.map(|tick| tick as i32)).collect()
    }
}

fn ranges(lines: &[&Line], dips: &[[i32; 2]]) -> Vec<[i32; 3]> {
    let of_line =
        |line: &&Line| Vec::from_iter(dips.iter().map(|&[from, to]| [line.channel, from, to]));
    lines.iter().flat_map(of_line).collect()
}

impl GroupFilter for Board {
    fn apply(&self, lines: &mut [Line]) -> Result<Option<Flagged>> {
        let all: Vec<_> = lines.iter().collect();
        let shared = self.dips(&all);
        if shared.is_empty() {
            return Ok(None);
        }
        let by_plane = (0..3).map(|plane| {
            let is_own = |line: &&Line| {
                self.conductors.get(&line.channel).is_some_and(|own| own.plane == plane)
            };
            let own: Vec<_> = lines.iter().filter(is_own).collect();
            ranges(&own, &self.dips(&own))
        });
        let dipping: Vec<_> = by_plane.filter(|ranges| !ranges.is_empty()).collect();
        let ranges = match dipping.len() {
            3 => ranges(&all, &shared),
            2 => dipping.concat(),
            _ => return Ok(None),
        };
        Ok(Some(Flagged { label: "femb_noise", ranges }))
    }
}
