//! The coupling capacitor between the amplifier and the digitiser.

use wcflow_core::prelude::*;

use crate::frame::Frame;
use crate::usual;

/// Applies or undoes an RC high-pass, which follows each pulse with a long undershoot.
///
/// The traces must have no pedestal. Its response is that of Wire-Cell's RCResponse.
#[derive(Deserialize, JsonSchema)]
pub(super) struct RcFilter {
    /// The time constant.
    #[schemars(extend("x-usual" = usual::decay_time()))]
    width: f64,
    /// Whether to take the undershoot out of traces that have it.
    #[serde(default)]
    undo: bool,
}

impl RcFilter {
    fn filter(&self, trace: &mut [f32], tick: f64) {
        let rate = tick / self.width;
        let decay = (-rate).exp();
        // The undershoot that a sample leaves on itself; on each later one it is `decay` times less.
        let first = rate * (-rate / 2.0).exp();
        let gain = 1.0 / (1.0 - first);
        let mut undershoot = 0.0;
        for sample in trace {
            let given = f64::from(*sample);
            let input = if self.undo { (given + undershoot) * gain } else { given };
            undershoot += first * input;
            *sample = if self.undo { input } else { input - undershoot } as f32;
            undershoot *= decay;
        }
    }
}

impl Map for RcFilter {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        crate::require_positive("width", self.width)
    }

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        let tick = frame.require_tick()?;
        for block in frame.blocks.iter_mut().filter(|block| !block.samples.is_empty()) {
            let len = block.samples.shape()[1];
            let traces = block.samples.make_mut::<f32>()?.chunks_exact_mut(len);
            cx.for_each(traces, |trace| self.filter(trace, tick));
        }
        Ok(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impulse_gives_the_undershoot_and_undoing_gives_the_impulse() {
        let mut trace = [1.0, 0.0, 0.0, 0.0];
        RcFilter { width: 5000.0, undo: false }.filter(&mut trace, 500.0);
        for (index, got) in trace.iter().enumerate() {
            let want = f32::from(index == 0) - 0.1 * (-(index as f32 + 0.5) * 0.1).exp();
            assert!((got - want).abs() < 1e-6, "{trace:?}");
        }
        RcFilter { width: 5000.0, undo: true }.filter(&mut trace, 500.0);
        assert!(
            trace.iter().zip([1.0, 0.0, 0.0, 0.0]).all(|(got, want)| (got - want).abs() < 1e-6)
        );
    }
}
