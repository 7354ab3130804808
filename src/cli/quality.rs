//! `wcflow quality`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::{Map, json};
use wcflow_core::Context;
use wcflow_tpc::quality::{Figures, score_files};

/// Score processed frames against the true charge; over several events, each figure's mean
#[derive(Args)]
#[command(after_help = "Figures, per view:
  bias    recovered charge / true charge - 1
  spread  68th percentile of |bias| over channels with at least 5000 true electrons
  shape   sum of |signal - truth| / true charge, in bins of 4 ticks, at the best delay within a tick
  fake    |signal| more than 2 channels and 20 ticks from any true charge / true charge
The last line holds them as JSON.

Example:
  wcflow quality spng.npz truth.npz")]
pub(super) struct Quality {
    /// A frame file of processed events
    signal: PathBuf,
    /// A frame file of the same events' true charge
    truth: PathBuf,
    /// The numbers of U, V and W channels
    #[arg(long, value_name = "U,V,W", value_delimiter = ',', default_value = "800,800,960")]
    views: Vec<usize>,
    /// The tag of the signal's traces [default: the untagged]
    #[arg(long, value_name = "TAG")]
    signal_tag: Option<String>,
    /// The tag of the truth's traces [default: the untagged]
    #[arg(long, value_name = "TAG")]
    truth_tag: Option<String>,
}

impl Quality {
    pub fn run(self) -> Result<()> {
        anyhow::ensure!(
            self.views.len() == 3,
            "--views has {} numbers; expected 3",
            self.views.len()
        );
        super::logging::LogArgs::default().start()?.release();
        let signal = (&*self.signal, self.signal_tag.as_deref().unwrap_or_default());
        let truth = (&*self.truth, self.truth_tag.as_deref().unwrap_or_default());
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let events =
            Context::standalone(threads, |cx| score_files(signal, truth, &self.views, cx))?;

        let (mut text, mut all) = (String::new(), Map::new());
        for (index, view) in ["U", "V", "W"].into_iter().enumerate() {
            // An event with no charge in a view has no figures for it.
            let mean = |figure: fn(&Figures) -> f64| {
                let values: Vec<_> = events
                    .iter()
                    .map(|event| figure(&event[index]))
                    .filter(|x| !x.is_nan())
                    .collect();
                values.iter().sum::<f64>() / values.len() as f64
            };
            let figures = Figures {
                bias: mean(|f| f.bias),
                spread: mean(|f| f.spread),
                shape: mean(|f| f.shape),
                fake: mean(|f| f.fake),
            };
            let Figures { bias, spread, shape, fake } = figures;
            text += &format!(
                "{view} bias {bias:+.4}  spread {spread:+.4}  shape {shape:+.4}  fake {fake:+.4}\n"
            );
            all.insert(view.into(), json!(figures));
        }
        super::print(&format!("{text}{}\n", json!(all)))
    }
}
