//! Which anode and view a channel belongs to, for commands that have a frame file and no wires.
//!
//! A detector numbers an anode's channels consecutively from `ident × (channels an anode)`: U, then
//! V, then W. ProtoDUNE's anode 1 has U from 2560, V from 3360 and W from 4160 to 5119.

use std::collections::BTreeSet;
use std::fmt;

use wcflow_core::listed;
use wcflow_core::prelude::*;

/// The views' names, in the order of their channels.
pub const NAMES: [&str; 3] = ["U", "V", "W"];

/// The numbers of channels in one anode's U, V and W.
pub type Sizes = [usize; 3];

struct Detector {
    name: &'static str,
    sizes: Sizes,
    anodes: i32,
}

const DETECTORS: [Detector; 4] = [
    // ProtoDUNE-SP has six anodes. ProtoDUNE-HD and `generated` have the first four.
    Detector { name: "ProtoDUNE", sizes: [800, 800, 960], anodes: 6 },
    Detector { name: "SBND", sizes: [1984, 1984, 1670], anodes: 2 },
    Detector { name: "MicroBooNE", sizes: [2400, 2400, 3456], anodes: 1 },
    Detector { name: "DUNE vertical drift", sizes: [298, 298, 304], anodes: 36 },
];

/// The least share of its anodes' channels by which a detector is recognised: a board or two may
/// be absent.
const MIN_COVERAGE: f64 = 0.96;
/// The same, if the first and the last channel are there, so that the gaps are not a smaller anode.
const MIN_COVERAGE_WITH_ENDS: f64 = 0.75;

/// One view of one anode.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    /// The anode's ident.
    pub anode: i32,
    /// Its place in [`NAMES`].
    pub index: usize,
    /// Ascending, and never empty.
    pub channels: Vec<i32>,
}

/// The views of a file's anodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// The name of the built-in detector, if it is one.
    pub detector: Option<&'static str>,
    /// The same for every anode.
    pub sizes: Sizes,
    /// Three for each anode, in ascending order of channel.
    pub views: Vec<View>,
}

impl Layout {
    /// Cuts ascending channels into anodes with views of these sizes, if they fill whole anodes.
    pub fn cut(channels: &[i32], sizes: Sizes) -> Option<Self> {
        let per_anode = sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size))?;
        if sizes.contains(&0) || channels.is_empty() || !channels.len().is_multiple_of(per_anode) {
            return None;
        }
        let mut views = Vec::new();
        for mut rest in channels.chunks_exact(per_anode) {
            let anode = rest[0].div_euclid(per_anode as i32);
            for (index, &size) in sizes.iter().enumerate() {
                views.push(View { anode, index, channels: rest[..size].into() });
                rest = &rest[size..];
            }
        }
        Some(Self { detector: None, sizes, views })
    }

    /// The views that `--views` gives these ascending channels. Only a built-in detector's may have
    /// channels absent.
    pub fn with_sizes(channels: &[i32], sizes: Sizes) -> Result<Self> {
        let nearly_whole = Self::recognise(channels).filter(|own| own.sizes == sizes);
        nearly_whole.or_else(|| Self::cut(channels, sizes)).with_context(|| {
            let [u, v, w] = sizes;
            format!("its {} channels are not whole anodes of --views {u},{v},{w}", channels.len())
        })
    }

    /// The whole anodes of each built-in detector that has all these channels, smallest first.
    pub fn candidates(channels: &[i32]) -> Vec<Self> {
        let whole_anodes = |detector: &Detector| {
            let per_anode = detector.sizes.iter().sum::<usize>() as i32;
            let anodes: BTreeSet<_> = channels.iter().map(|c| c.div_euclid(per_anode)).collect();
            if anodes.iter().any(|anode| !(0..detector.anodes).contains(anode)) {
                return None;
            }
            let all: Vec<_> =
                anodes.iter().flat_map(|a| a * per_anode..(a + 1) * per_anode).collect();
            Some(Self { detector: Some(detector.name), ..Self::cut(&all, detector.sizes)? })
        };
        let mut layouts: Vec<_> = DETECTORS.iter().filter_map(whole_anodes).collect();
        layouts.sort_by_key(Self::channel_count);
        layouts
    }

    /// The built-in detector whose anodes these ascending channels fill, or nearly fill.
    pub fn recognise(channels: &[i32]) -> Option<Self> {
        Self::candidates(channels).into_iter().find(|layout| {
            let has_ends = layout.channels().next() == channels.first().copied()
                && layout.channels().last() == channels.last().copied();
            let least = if has_ends { MIN_COVERAGE_WITH_ENDS } else { MIN_COVERAGE };
            channels.len() as f64 >= least * layout.channel_count() as f64
        })
    }

    fn channels(&self) -> impl Iterator<Item = i32> {
        self.views.iter().flat_map(|view| view.channels.iter().copied())
    }

    /// The number of channels in all its anodes.
    pub fn channel_count(&self) -> usize {
        self.views.iter().map(|view| view.channels.len()).sum()
    }

    /// Each anode's U, V and W.
    pub fn anodes(&self) -> &[[View; 3]] {
        self.views.as_chunks().0
    }

    /// The view that has this channel.
    pub fn view_of(&self, channel: i32) -> Option<&View> {
        let after = self.views.partition_point(|view| view.channels[0] <= channel);
        self.views[..after].last().filter(|view| view.channels.binary_search(&channel).is_ok())
    }
}

/// For instance `800,800,960 (ProtoDUNE) on anodes 0, 2`.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [u, v, w] = self.sizes;
        let detector = self.detector.map(|name| format!(" ({name})")).unwrap_or_default();
        let plural = if self.anodes().len() > 1 { "s" } else { "" };
        let anodes = listed(self.anodes().iter().map(|views| views[0].anode));
        write!(f, "{u},{v},{w}{detector} on anode{plural} {anodes}")
    }
}

/// Ascending channels as runs, for messages: `0 to 39, 77, 80 to 2559`.
pub fn runs(channels: &[i32]) -> String {
    let runs = channels.chunk_by(|a, b| a.checked_add(1) == Some(*b));
    listed(runs.map(|run| match run {
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recognised(channels: impl Iterator<Item = i32>) -> String {
        let layout = Layout::recognise(&Vec::from_iter(channels));
        layout.map(|layout| layout.to_string()).unwrap_or_default()
    }

    #[test]
    fn any_subset_of_anodes_is_recognised() {
        assert_eq!(
            recognised((0..2560).chain(7680..10240)),
            "800,800,960 (ProtoDUNE) on anodes 0, 3"
        );
        assert_eq!(recognised(5638..11276), "1984,1984,1670 (SBND) on anode 1");
        assert_eq!(recognised(0..8256), "2400,2400,3456 (MicroBooNE) on anode 0");
        assert_eq!(recognised(0..2700), "298,298,304 (DUNE vertical drift) on anodes 0, 1, 2");
    }

    #[test]
    fn absent_boards_are_allowed_but_another_detector_is_not() {
        assert_eq!(recognised(40..2560), "800,800,960 (ProtoDUNE) on anode 0");
        assert_eq!(recognised((0..100).chain(500..2560)), "800,800,960 (ProtoDUNE) on anode 0");
        assert_eq!(recognised(0..2400), "");
        assert_eq!(recognised(-2560..0), "");
    }

    #[test]
    fn a_channel_is_found_by_its_number() {
        let layout = Layout::recognise(&Vec::from_iter(6300..7200)).unwrap();
        let found =
            [6299, 6597, 6598, 7199, 7200].map(|c| layout.view_of(c).map(|view| view.index));
        assert_eq!(found, [None, Some(0), Some(1), Some(2), None]);
        assert_eq!(runs(&[0, 1, 2, 7, 9, 10]), "0 to 2, 7, 9 to 10");
    }
}
