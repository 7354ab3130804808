//! Chooses the views to score by, and says so unless they are beyond doubt.

use wcflow_core::prelude::*;

use super::balance::{Inferred, MAX_IMBALANCE, Profiles, ties};
use crate::views::{Layout, Sizes, runs};

/// Up to this imbalance, a built-in detector's views are not compared with any others.
const CLEAR_IMBALANCE: f64 = 0.002;

pub(super) struct ViewChoice {
    pub layout: Layout,
    /// Channels that may belong to the next view. Ascending.
    pub uncertain: Vec<i32>,
}

impl ViewChoice {
    fn certain(layout: Layout, truth: &Profiles, cx: &Context) -> Self {
        let imbalance = truth.imbalance(&layout);
        if imbalance > MAX_IMBALANCE {
            cx.warn(format_args!(
                "the views {layout} differ in true charge by {:.0}%, so they may be wrong; \
                 --views sets them",
                100.0 * imbalance
            ));
        }
        Self { layout, uncertain: Vec::new() }
    }

    fn inferred(Inferred { layout, uncertain, .. }: Inferred, cx: &Context) -> Self {
        cx.notice(format_args!("taking the views {layout}, which hold the same true charge"));
        if !uncertain.is_empty() {
            let channels = runs(&uncertain);
            cx.notice(format_args!(
                "channels {channels} have too little charge to show their view"
            ));
        }
        Self { layout, uncertain }
    }

    /// The views of these sizes.
    pub fn given(sizes: Sizes, truth: &Profiles, cx: &Context) -> Result<Self> {
        let layout = Layout::with_sizes(&truth.channels(), sizes)?;
        Ok(Self::certain(layout, truth, cx))
    }

    /// A built-in detector's views, or else those that the charge gives.
    pub fn find(truth: &Profiles, cx: &Context) -> Result<Self> {
        let channels = truth.channels();
        let is_whole = |layout: &Layout| layout.channel_count() == channels.len();
        let candidates = Layout::candidates(&channels);
        let whole = candidates.iter().find(|layout| is_whole(layout)).cloned();
        if let Some(layout) = whole {
            // Another detector may have as many channels as a built-in one.
            let imbalance = truth.imbalance(&layout);
            let other = if imbalance > CLEAR_IMBALANCE { truth.infer() } else { None };
            return Ok(match other.filter(|other| !ties(imbalance, other.imbalance)) {
                Some(other) => Self::inferred(other, cx),
                None => Self::certain(layout, truth, cx),
            });
        }

        // A truth may leave out channels, for instance those with no charge.
        let balances = |layout: &&Layout| {
            let has_each_view = layout.views.iter().all(|view| {
                view.channels.iter().any(|channel| channels.binary_search(channel).is_ok())
            });
            has_each_view && truth.imbalance(layout) <= CLEAR_IMBALANCE
        };
        if let Some(layout) = candidates.iter().find(balances) {
            cx.notice(format_args!("taking the views {layout}, which hold the same true charge"));
            return Ok(Self { layout: layout.clone(), uncertain: Vec::new() });
        }
        let inferred = truth.infer().with_context(|| {
            format!(
                "its channels, {}, are not a built-in detector's, and their charge does not show \
                 the views; give --views U,V,W",
                runs(&channels)
            )
        })?;
        Ok(Self::inferred(inferred, cx))
    }
}
