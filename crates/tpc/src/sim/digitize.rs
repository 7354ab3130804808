//! The analogue-to-digital converter.

use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use crate::frame::Frame;
use crate::geometry::Anode;

/// Turns a frame of voltages into ADC counts. The defaults are ProtoDUNE-HD's.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Digitize {
    /// Gives each channel's plane.
    anode: Ref<Anode>,
    /// The voltage without signal, by plane.
    #[serde(default = "baselines")]
    #[schemars(extend("x-usual" = crate::usual::voltage()))]
    baselines: Vec<f64>,
    /// The voltages of the least and of the greatest count.
    #[serde(default = "full_scale")]
    #[schemars(extend("x-usual" = crate::usual::voltage()))]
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

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        let anode = cx.get(&self.anode)?;
        let [low, high] = self.fullscale;
        let most = ((1 << self.resolution) - 1) as f64;
        for block in frame.blocks.iter_mut().filter(|block| !block.samples.is_empty()) {
            let baseline = |plane: usize| {
                self.baselines
                    .get(plane)
                    .with_context(|| format!("key \"baselines\" has none for plane {plane}"))
            };
            let conductors = anode.conductors_of(&block.channels)?;
            let baselines = conductors
                .iter()
                .map(|conductor| baseline(conductor.plane))
                .collect::<Result<Vec<_>>>()?;
            let len = block.samples.shape()[1];
            cx.for_each(
                block.samples.make_mut::<f32>()?.chunks_exact_mut(len).zip(baselines),
                |(row, baseline)| {
                    let gain = most / (high - low);
                    let offset = baseline - low;
                    vectorized(
                        #[inline(always)]
                        || {
                            row.iter_mut().for_each(|x| {
                                *x = ((*x as f64 + offset) * gain).floor().clamp(0.0, most) as f32
                            })
                        },
                    )
                },
            );
        }
        Ok(frame)
    }
}
