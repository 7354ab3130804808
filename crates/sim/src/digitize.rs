//! The analogue-to-digital converter.

use wcflow_core::prelude::*;
use wcflow_core::vectorized;
use wcflow_signal::frame::Frame;
use wcflow_signal::geometry::{Anode, unnamed_anode};
use wcflow_signal::usual;

/// Turns a frame of voltages into ADC counts. The defaults are ProtoDUNE-HD's.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Digitize {
    /// Gives each channel's plane.
    anode: Ref<Anode>,
    /// The voltage without signal, by plane.
    #[serde(default = "baselines")]
    #[schemars(extend("x-usual" = usual::voltage()))]
    baselines: Vec<f64>,
    /// The voltages of the least and of the greatest count.
    #[serde(default = "full_scale")]
    #[schemars(extend("x-usual" = usual::voltage()))]
    fullscale: [f64; 2],
    /// Bits per sample.
    #[serde(default = "resolution")]
    resolution: u32,
}

fn baselines() -> Vec<f64> {
    vec![1003.4e-9, 1003.4e-9, 507.7e-9]
}

fn full_scale() -> [f64; 2] {
    [200e-9, 1600e-9]
}

fn resolution() -> u32 {
    14
}

impl Digitize {
    /// Each count is of `gain` times the voltage, and is rounded down after adding `bias`.
    fn convert(&self, mut frame: Frame, gain: f64, bias: f64, cx: &Context) -> Result<Frame> {
        let anode = cx.get(&self.anode)?;
        let [low, high] = self.fullscale;
        let most = f64::from((1 << self.resolution) - 1);
        let per_volt = most / (high - low);
        for block in frame.blocks.iter_mut().filter(|block| !block.samples.is_empty()) {
            let baseline = |plane: usize| {
                let own = self.baselines.get(plane);
                own.with_context(|| format!("key \"baselines\" has none for plane {plane}"))
            };
            let conductors = anode.conductors_of(&block.channels)?;
            let baselines =
                conductors.iter().map(|own| baseline(own.plane)).collect::<Result<Vec<_>>>()?;
            let len = block.samples.shape()[1];
            let rows = block.samples.make_mut::<f32>()?.chunks_exact_mut(len).zip(baselines);
            let are_numbers = cx.collect(rows, |(row, baseline)| {
                let count =
                    |x: f32| ((gain * f64::from(x) + (baseline - low)) * per_volt + bias).floor();
                vectorized(
                    #[inline(always)]
                    || {
                        row.iter_mut().for_each(|x| *x = count(*x).clamp(0.0, most) as f32);
                        row.iter().fold(true, |all, x| all & !x.is_nan())
                    },
                )
            });
            if let Some(row) = are_numbers.iter().position(|&own| !own) {
                bail!("event {}: channel {} holds NaN", frame.ident, block.channels[row]);
            }
        }
        Ok(frame)
    }
}

impl Map for Digitize {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        let Self { fullscale, resolution, .. } = self;
        ensure!(
            fullscale[0] < fullscale[1],
            "key \"fullscale\" is {fullscale:?}; expected the lower first"
        );
        ensure!(
            (1..=24).contains(resolution),
            "key \"resolution\" is {resolution}; expected 1 to 24"
        );
        Ok(())
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        self.convert(frame, 1.0, 0.0, cx)
    }
}

/// Sums a frame of voltages by channel, and turns it into untagged ADC counts.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Digitizer {
    /// Gives each channel's plane.
    anode: Ref<Anode>,
    /// Bits per sample.
    resolution: u32,
    /// A factor on the voltage.
    gain: f64,
    /// The voltages of the least and of the greatest count.
    #[schemars(extend("x-usual" = usual::voltage()))]
    fullscale: [f64; 2],
    /// The voltage without signal, by plane.
    #[schemars(extend("x-usual" = usual::voltage()))]
    baselines: Vec<f64>,
    /// Whether a count is the nearest, not the one below.
    round: bool,
    /// If not empty, the output's frame tag.
    frame_tag: String,
    /// Not used.
    lsb_voltage: Option<f64>,
    /// Not used.
    valid_range: Option<f64>,
}

impl Default for Digitizer {
    fn default() -> Self {
        Self {
            anode: unnamed_anode(),
            resolution: 12,
            gain: 1.0,
            fullscale: [0.0, 2e-6],
            baselines: vec![9e-7, 9e-7, 2e-7],
            round: false,
            frame_tag: String::new(),
            lsb_voltage: None,
            valid_range: None,
        }
    }
}

impl Digitizer {
    fn converter(&self) -> Digitize {
        // Wire-Cell keeps them in float32.
        let baselines = self.baselines.iter().map(|&own| f64::from(own as f32)).collect();
        Digitize {
            anode: self.anode.clone(),
            baselines,
            fullscale: self.fullscale,
            resolution: self.resolution,
        }
    }
}

impl Map for Digitizer {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        self.converter().check()
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let bias = if self.round { 0.5 } else { 0.0 };
        let mut frame = self.converter().convert(frame.summed(cx)?, self.gain, bias, cx)?;
        frame.tags.extend(Some(self.frame_tag.clone()).filter(|tag| !tag.is_empty()));
        Ok(frame)
    }
}
