//! PDHDOneChannelNoise.

use std::sync::Arc;

use wcflow_array::fft::ColumnFft;
use wcflow_core::c32;
use wcflow_core::prelude::*;

use super::database::{NoiseDatabase, unnamed_database};
use super::statistics::{Moments, quantiles, spread};
use super::{ChannelFilter, Flagged, Line, OnChannels};

/// The ticks before a signal's sample that are not taken for noise; one fewer follow it.
const SIGNAL_MARGIN: usize = 8;

/// Applies a channel's frequency masks and takes off its baseline. A channel with too little or too
/// much noise is zeroed, and masked as `noisy`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Keys {
    /// Gives the masks and the cuts.
    #[serde(default = "unnamed_database")]
    noisedb: Ref<NoiseDatabase>,
    /// Not used: the database has it.
    #[serde(rename = "anode")]
    _anode: Option<String>,
    /// Must be false.
    #[serde(default)]
    adaptive_baseline: bool,
}

impl Component for Keys {
    type Loaded = OnChannels;

    fn check(&self) -> Result<()> {
        ensure!(
            !self.adaptive_baseline,
            "key \"adaptive_baseline\" is true, which is not implemented"
        );
        Ok(())
    }

    fn load(&self, cx: &Context) -> Result<OnChannels> {
        Ok(OnChannels(Box::new(OneChannel(cx.get(&self.noisedb)?))))
    }
}

struct OneChannel(Arc<NoiseDatabase>);

fn subtract(samples: &mut [f32], level: f32) {
    samples.iter_mut().for_each(|x| *x -= level);
}

/// Takes off the baseline, and gives the noise beside the signals.
fn level(samples: &mut [f32]) -> f32 {
    let Moments { mean, deviation } = Moments::of(samples);
    let mean = mean as f32;
    let limit = 6.0 * deviation as f32;
    let mut copy: Vec<_> =
        samples.iter().map(|&x| if (x - mean).abs() > limit { mean } else { x }).collect();
    subtract(samples, quantiles(&mut copy, [0.5])[0]);

    copy.copy_from_slice(samples);
    let limit = 4.0 * spread(&mut copy);
    copy.clear();
    let mut start = 0;
    for (tick, _) in samples.iter().enumerate().filter(|(_, x)| x.abs() > limit) {
        copy.extend(samples.get(start..tick.saturating_sub(SIGNAL_MARGIN)).unwrap_or_default());
        start = tick + SIGNAL_MARGIN;
    }
    copy.extend(samples.get(start..).unwrap_or_default());
    spread(&mut copy)
}

impl OneChannel {
    /// Filters neighbours that share their frequency masks, and gives the ranges to mask.
    fn filter(&self, lines: &mut [Line], fft: &ColumnFft) -> Result<Vec<[i32; 3]>> {
        let len = lines[0].samples.len();
        // The pedestal goes first, so that the transform does not round it.
        for Line { samples, .. } in lines.iter_mut() {
            subtract(samples, Moments::of(samples).mean as f32);
        }
        let gains = self.0.gains(&self.0.of(lines[0].channel)?.frequency_masks, len);
        if gains.iter().any(|&gain| gain != 1.0) {
            let mut samples: Vec<_> = lines.iter_mut().map(|line| &mut *line.samples).collect();
            fft.filter(&mut samples, &Vec::from_iter(gains.iter().map(c32::from)));
        }
        let mut ranges = Vec::new();
        for Line { channel, samples } in lines {
            let settings = self.0.of(*channel)?;
            if !(settings.min_rms..=settings.max_rms).contains(&level(samples)) {
                samples.fill(0.0);
                ranges.push([*channel, 0, len as i32]);
            }
        }
        Ok(ranges)
    }
}

impl ChannelFilter for OneChannel {
    fn apply(&self, lines: &mut [Line], cx: &Context) -> Result<Flagged> {
        let fft = ColumnFft::new(lines[0].samples.len())?;
        let count = lines.len();
        let masks = |line: &Line| {
            self.0.of(line.channel).ok().map(|own| own.frequency_masks.as_ptr().addr())
        };
        let alike = lines.chunk_by_mut(|a, b| masks(a) == masks(b));
        let batches = alike.flat_map(|lines| lines.chunks_mut(ColumnFft::LANES));
        let ranges = cx.collect(batches, |lines| self.filter(lines, &fft));
        let ranges = ranges.into_iter().collect::<Result<Vec<_>>>()?.concat();
        if 2 * ranges.len() > count {
            cx.warn(format_args!(
                "{} of {count} channels are zeroed, since their noise is outside min_rms_cut to max_rms_cut",
                ranges.len()
            ));
        }
        Ok(Flagged { label: "noisy", ranges })
    }
}
