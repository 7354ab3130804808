//! Misconfigure.

use wcflow_array::fft::{ColumnFft, faster_size, spectrum_of};
use wcflow_core::prelude::*;
use wcflow_core::{c32, c64};
use wcflow_signal::frame::Frame;
use wcflow_signal::response::ColdElecResponse;
use wcflow_signal::{require_positive, usual};

/// Turns voltages from one setting of the cold electronics into those of another, as if the
/// channels had been set wrongly. Traces keep their length; tags and masks are dropped.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Misconfigure {
    /// The electronics that the traces have.
    from: ColdElecResponse,
    /// Those that they get.
    to: ColdElecResponse,
    /// The samples that are taken of each; by default 50.
    nsamples: Option<std::num::NonZeroU16>,
    /// The sample period.
    #[serde(default = "crate::readout::tick")]
    #[schemars(extend("x-usual" = usual::tick()))]
    tick: f64,
    /// Not used.
    #[serde(default, rename = "truncate")]
    _truncate: bool,
}

impl Map for Misconfigure {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        require_positive("tick", self.tick)?;
        self.from.check().context("key \"from\"")?;
        self.to.check().context("key \"to\"")
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let count = self.nsamples.map_or(50, |own| own.get().into());
        let mut frame = Frame { masks: Default::default(), ..frame.untagged() };
        for block in frame.blocks.iter_mut().filter(|block| !block.samples.is_empty()) {
            let ticks = block.samples.shape()[1];
            let len = faster_size(ticks + count);
            let fft = ColumnFft::new(len)?;
            let [from, to] = [&self.from, &self.to].map(|own| {
                spectrum_of((0..count).map(|j| own.at((j as f64 + 0.5) * self.tick)), len)
            });
            let gains: Vec<_> = to
                .iter()
                .zip(from)
                .map(|(to, from)| to / from)
                .map(|c64 { re, im }| c32::new(re as f32, im as f32))
                .collect();
            ensure!(
                gains.iter().all(|gain| gain.is_finite()),
                "key \"from\" passes nothing at some frequency"
            );
            let mut rows: Vec<_> =
                block.samples.make_mut::<f32>()?.chunks_exact_mut(ticks).collect();
            cx.for_each(rows.chunks_mut(ColumnFft::LANES), |rows| fft.filter(rows, &gains));
        }
        Ok(frame)
    }
}
