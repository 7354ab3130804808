//! Scores a file of signal against a file of truth, whose events, anodes and ticks may differ.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use wcflow_core::listed;
use wcflow_core::prelude::*;

use super::balance::Profiles;
use super::figures::{Figures, Sums};
use super::grid::Grid;
use super::reader::{ChargeFile, Reader, channels};
use super::view_choice::ViewChoice;
use crate::frame::Frame;
use crate::views::{Sizes, View, runs};

/// Signal on channels of an uncertain view may be this share of a view's true charge.
const MAX_UNCERTAIN_SIGNAL: f64 = 0.005;

/// What to compare.
pub struct Request<'a> {
    /// Processed events.
    pub signal: ChargeFile<'a>,
    /// The same events' true charge.
    pub truth: ChargeFile<'a>,
    /// The sizes of one anode's views, in place of those that would be found.
    pub views: Option<Sizes>,
}

/// The figures of U, V and W, each the mean over events.
pub struct Scores {
    /// With each event's anodes taken together.
    pub pooled: [Figures; 3],
    /// By the anode's ident.
    pub anodes: BTreeMap<i32, [Figures; 3]>,
}

/// The figures of U, V and W in each event.
type EventFigures = [Vec<Figures>; 3];

/// Gathers the figures of pairs of events.
struct Scorer {
    views: ViewChoice,
    pooled: EventFigures,
    anodes: BTreeMap<i32, EventFigures>,
    /// The sum of |signal| on the channels whose view is uncertain.
    uncertain_signal: f64,
    /// Each warning with its events, since most hold for the whole file.
    warnings: BTreeMap<String, Vec<i32>>,
}

impl Scorer {
    fn new(views: ViewChoice) -> Self {
        Self {
            views,
            pooled: EventFigures::default(),
            anodes: BTreeMap::new(),
            uncertain_signal: 0.0,
            warnings: BTreeMap::new(),
        }
    }

    fn warn(&mut self, event: i32, warning: String) {
        self.warnings.entry(warning).or_default().push(event);
    }

    fn add(&mut self, signal: &Frame, truth: &Frame, cx: &Context) -> Result<()> {
        let grid = Grid::new(signal, truth)?;
        let signal_channels = channels(signal);
        let truth_channels = channels(truth);
        let has = |channels: &BTreeSet<i32>, views: &[View; 3]| {
            views.iter().flat_map(|view| &view.channels).any(|channel| channels.contains(channel))
        };

        let mut pooled: [Sums; 3] = Default::default();
        let mut scored = BTreeSet::new();
        let mut absent_anodes = Vec::new();
        for views in self.views.layout.anodes().iter().filter(|views| has(&truth_channels, views)) {
            if !has(&signal_channels, views) {
                absent_anodes.push(views[0].anode);
                continue;
            }
            for View { anode, index, channels } in views {
                let sums = Sums::of(&grid.signal(channels)?, &grid.truth(channels)?, cx)?;
                self.anodes.entry(*anode).or_default()[*index].push(sums.figures());
                pooled[*index].add(&sums);
                scored.extend(channels);
            }
        }
        ensure!(
            !scored.is_empty(),
            "they share no channel: the signal has {}, and the truth {}",
            runs(&Vec::from_iter(signal_channels)),
            runs(&Vec::from_iter(truth_channels))
        );
        self.pooled.iter_mut().zip(&pooled).for_each(|(events, sums)| events.push(sums.figures()));
        self.uncertain_signal += grid.signal_on(&self.views.uncertain)?;

        let mut warnings = grid.warnings();
        if !absent_anodes.is_empty() {
            let anodes = listed(absent_anodes);
            warnings
                .push(format!("the truth's anodes that the signal lacks are not scored: {anodes}"));
        }
        let lacking = Vec::from_iter(&(&truth_channels & &scored) - &signal_channels);
        if !lacking.is_empty() {
            warnings
                .push(format!("channels that the signal lacks count as zero: {}", runs(&lacking)));
        }
        let extra = Vec::from_iter(&signal_channels - &scored);
        if !extra.is_empty() {
            warnings
                .push(format!("channels that the truth lacks are not scored: {}", runs(&extra)));
        }
        warnings.into_iter().for_each(|warning| self.warn(signal.ident, warning));
        Ok(())
    }

    fn finish(self, cx: &Context) -> Scores {
        for (warning, events) in &self.warnings {
            let plural = if events.len() > 1 { "s" } else { "" };
            cx.warn(format_args!("event{plural} {}: {warning}", listed(events)));
        }
        let mean = |events: &EventFigures| events.each_ref().map(|events| Figures::mean(events));
        Scores {
            pooled: mean(&self.pooled),
            anodes: self.anodes.iter().map(|(&anode, events)| (anode, mean(events))).collect(),
        }
    }
}

/// Scores each event of the signal against the truth's event of the same ident. Whatever only one
/// file has gets a warning.
pub fn compare(request: &Request, cx: &Context) -> Result<Scores> {
    let mut signal = Reader::open(&request.signal, cx)?;
    let mut truth = Reader::open(&request.truth, cx)?;
    let files = format!("{:?} and {:?}", signal.path, truth.path);

    // The views come from all events, since one may have little charge. An ident may repeat.
    let mut profiles = Profiles::default();
    let mut unpaired = BTreeMap::<i32, VecDeque<usize>>::new();
    for position in 0.. {
        let Some(frame) = truth.next(cx)? else { break };
        profiles.add(&frame);
        unpaired.entry(frame.ident).or_default().push_back(position);
    }
    ensure!(!unpaired.is_empty(), "{:?} holds no sample", truth.path);
    let views = match request.views {
        Some(sizes) => ViewChoice::given(sizes, &profiles, cx),
        None => ViewChoice::find(&profiles, cx),
    };
    let mut scorer = Scorer::new(views.with_context(|| format!("{:?}", truth.path))?);

    let mut idents = Vec::new();
    while let Some(frame) = signal.next(cx)? {
        let ident = frame.ident;
        idents.push(ident);
        match unpaired.get_mut(&ident).and_then(VecDeque::pop_front) {
            Some(position) => scorer
                .add(&frame, &truth.at(position, cx)?, cx)
                .with_context(|| format!("event {ident} of {files}"))?,
            None => scorer.warn(ident, format!("not in {:?}, so not scored", truth.path)),
        }
    }
    ensure!(
        !scorer.anodes.is_empty(),
        "{files} share no event: the first has {}, and the second {}",
        listed(idents),
        listed(unpaired.keys())
    );
    for (&ident, _) in unpaired.iter().filter(|(_, positions)| !positions.is_empty()) {
        scorer.warn(ident, format!("absent or empty in {:?}, so not scored", signal.path));
    }
    ensure!(
        scorer.uncertain_signal <= MAX_UNCERTAIN_SIGNAL * profiles.view_charge(),
        "{files}: there is signal on channels {}, whose true charge does not show their view; \
         give --views U,V,W",
        runs(&scorer.views.uncertain)
    );
    Ok(scorer.finish(cx))
}
