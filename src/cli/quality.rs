//! `wcflow quality`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::{Map, json};
use wcflow_core::Context;
use wcflow_tpc::quality::{ChargeFile, Figures, Request, Scores, compare};
use wcflow_tpc::views::NAMES;

/// Score processed frames against the true charge; over several events, each figure's mean
#[derive(Args)]
#[command(after_help = "Figures, per view:
  bias    recovered charge / true charge - 1
  spread  68th percentile of |bias| over channels with at least 5000 true electrons
  shape   sum of |signal - truth| / true charge, in bins of 4 ticks, at the best delay within a tick
  fake    |signal| more than 2 channels and 20 ticks from any true charge / true charge
With several anodes, each gets its own lines first, and then they are taken together.
The last line holds the figures of all anodes as JSON.

Example:
  wcflow quality spng.npz truth.npz")]
pub(super) struct Quality {
    /// A frame file of processed events
    signal: PathBuf,
    /// A frame file of the same events' true charge
    truth: PathBuf,
    /// The numbers of U, V and W channels in one anode [default: found from the truth]
    #[arg(long, value_name = "U,V,W", value_delimiter = ',')]
    views: Vec<usize>,
    /// The tag of the signal's traces [default: the untagged, or else the only tag, or else gauss]
    #[arg(long, value_name = "TAG")]
    signal_tag: Option<String>,
    /// The tag of the truth's traces [default: the untagged, or else the only tag, or else gauss]
    #[arg(long, value_name = "TAG")]
    truth_tag: Option<String>,
}

/// The lines of U, V and W, each after `prefix`.
fn lines(prefix: &str, views: &[Figures; 3]) -> String {
    let line = |(view, Figures { bias, spread, shape, fake }): (&str, &Figures)| {
        format!(
            "{prefix}{view} bias {bias:+.4}  spread {spread:+.4}  shape {shape:+.4}  fake {fake:+.4}\n"
        )
    };
    NAMES.into_iter().zip(views).map(line).collect()
}

fn text(scores: &Scores) -> String {
    let mut text = String::new();
    if scores.anodes.len() > 1 {
        for (anode, views) in &scores.anodes {
            text += &lines(&format!("anode {anode} "), views);
        }
    }
    text += &lines("", &scores.pooled);
    let by_view = NAMES.into_iter().zip(scores.pooled);
    let by_view: Map<_, _> = by_view.map(|(view, figures)| (view.into(), json!(figures))).collect();
    format!("{text}{}\n", json!(by_view))
}

impl Quality {
    pub fn run(self) -> Result<()> {
        let request = Request {
            signal: ChargeFile {
                path: &self.signal,
                tag: self.signal_tag.as_deref(),
                tag_flag: "--signal-tag",
            },
            truth: ChargeFile {
                path: &self.truth,
                tag: self.truth_tag.as_deref(),
                tag_flag: "--truth-tag",
            },
            views: super::view_sizes(&self.views)?,
        };
        let scores = Context::standalone(super::processors(), |cx| compare(&request, cx))?;
        super::print(&text(&scores))
    }
}
