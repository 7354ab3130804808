//! Launches the kernels of `search.h`, which RoiFinder and RoiRefiner share.

use wcflow_tpc::roi::{Growth, Limits, RoiFinder};

use crate::fused::Layout;
use crate::fused::prelude::*;
use crate::kernels::lines::{MEDIAN_BYTES, line_bytes, marks_bytes, words_for};

arguments! {
    struct Noise<'a> {
        x: In<'a>,
        masked: In<'a>,
        jitter: Out<'a>,
        has_masked: Out<'a>,
        ratios: Out<'a>,
        ratio: Out<'a>,
        regions: In<'a>,
        residuals: Out<'a>,
        rows: i32,
        len: i32,
        window: i32,
        rate: f32,
    }

    struct Regions<'a> {
        residuals: In<'a>,
        jitter: In<'a>,
        ratio: In<'a>,
        above: Out<'a>,
        earlier: In<'a>,
        regions: Out<'a>,
        mask: Out<'a>,
        rows: i32,
        len: i32,
        sigma_per_median: f32,
        min_noise: f32,
        seed: f32,
        grow: f32,
        share: f32,
        margin: i32,
        channel_margin: i32,
        cyclic: i32,
    }
}

pub(super) const NOISE: Layout = Noise::LAYOUT;
pub(super) const REGIONS: Layout = Regions::LAYOUT;

/// An image, and the arrays that its passes work in.
pub(super) struct Searching<'a> {
    program: &'a Program,
    pub rows: usize,
    pub len: usize,
    pub x: Packed,
    pub masked: Option<Packed>,
    pub jitter: Packed,
    has_masked: Packed,
    ratios: Packed,
    ratio: Packed,
    pub residuals: Packed,
    above: Packed,
    /// Each step reads the regions of the step before, and so these two take turns.
    pub latest: Packed,
    spare: Packed,
    mask: Packed,
}

/// What ends one pass.
pub(super) struct Ending {
    pub limits: Limits,
    pub growth: Growth,
    /// The least noise; `None` if the residuals are in units of their noise.
    pub min_noise: Option<f32>,
    pub is_last: bool,
}

impl<'a> Searching<'a> {
    /// The shared memory of a block that takes the median of a line.
    pub fn median_bytes(len: usize) -> usize {
        line_bytes(len, 4) + MEDIAN_BYTES
    }

    /// Measures the jitter. The image must have two ticks, and a line's median must fit the device.
    pub fn start(
        program: &'a Program,
        x: &tch::Tensor,
        masked: Option<&tch::Tensor>,
        cx: &Context,
    ) -> Result<Self> {
        let shape = shape_of(x);
        let rows = shape[0];
        let len = shape[1];
        let bits = || program.blank(Kind::Int, &[rows, words_for(len)]);
        let own = Self {
            program,
            rows,
            len,
            x: Packed::new(x, Kind::Float)?,
            masked: Packed::optional(masked, Kind::Bool)?,
            jitter: program.blank(Kind::Float, &[rows])?,
            has_masked: program.zeros(Kind::Bool, &[rows])?,
            ratios: program.blank(Kind::Float, &[rows])?,
            ratio: program.blank(Kind::Float, &[1])?,
            residuals: program.blank(Kind::Float, &shape)?,
            above: bits()?,
            latest: bits()?,
            spare: bits()?,
            mask: program.blank(Kind::Bool, &shape)?,
        };
        own.measure("measure_jitter", Grid::of(rows).sharing(Self::median_bytes(len)), None, cx)?;
        if masked.is_some() {
            own.measure("raise_jitter", Grid::of(1).sharing(MEDIAN_BYTES), None, cx)?;
        }
        Ok(own)
    }

    /// Launches a kernel that takes `Noise`.
    pub fn measure(
        &self,
        kernel: &'static str,
        grid: Grid,
        baseline: Option<Baseline>,
        cx: &Context,
    ) -> Result<()> {
        let Baseline { window, rate, has_regions } = baseline.unwrap_or_default();
        let noise = Noise {
            x: self.x.input(),
            masked: In::optional(&self.masked),
            jitter: self.jitter.output(),
            has_masked: self.has_masked.output(),
            ratios: self.ratios.output(),
            ratio: self.ratio.output(),
            regions: if has_regions { self.latest.input() } else { In::ABSENT },
            residuals: self.residuals.output(),
            rows: self.rows as i32,
            len: self.len as i32,
            window: window as i32,
            rate,
        };
        // SAFETY: every array has the image's rows, and its length in samples or in words.
        unsafe { self.program.launch(kernel, grid, &noise, cx) }
    }

    /// Makes `latest` the regions of the residuals.
    pub fn end_pass(&mut self, ending: Ending, cx: &Context) -> Result<()> {
        let Ending { limits, growth, min_noise, is_last } = ending;
        let grid = Grid::of(self.rows).sharing(2 * marks_bytes(self.len));
        let growing = std::iter::repeat_n("grow_regions", growth.reach.into());
        for kernel in ["plant_seeds"].into_iter().chain(growing).chain(["widen_regions"]) {
            let arguments = Regions {
                residuals: self.residuals.input(),
                jitter: self.jitter.input(),
                ratio: min_noise.map_or(In::ABSENT, |_| self.ratio.input()),
                above: self.above.output(),
                earlier: self.latest.input(),
                regions: self.spare.output(),
                mask: if is_last { self.mask.output() } else { Out::ABSENT },
                rows: self.rows as i32,
                len: self.len as i32,
                sigma_per_median: RoiFinder::SIGMA_PER_MEDIAN,
                min_noise: min_noise.unwrap_or(0.0),
                seed: limits.seed,
                grow: limits.grow,
                share: limits.share,
                margin: growth.margin as i32,
                channel_margin: growth.channel_margin.into(),
                cyclic: growth.cyclic.into(),
            };
            // SAFETY: as in `measure`.
            unsafe { self.program.launch(kernel, grid, &arguments, cx) }?;
            std::mem::swap(&mut self.latest, &mut self.spare);
        }
        Ok(())
    }

    /// The regions of the last pass.
    pub fn into_mask(self) -> tch::Tensor {
        self.mask.into_tensor()
    }
}

/// How RoiFinder takes a pass's baseline.
#[derive(Clone, Copy, Default)]
pub(super) struct Baseline {
    pub window: usize,
    pub rate: f32,
    /// False in the first pass.
    pub has_regions: bool,
}

/// Noise with pulses, one of whose channels is partly masked.
pub(super) fn trial_image(dice: &mut Dice) -> Result<Tensor> {
    const LEN: usize = 1061;
    let mut image = dice.tensor(DType::F32, &[7, LEN], |dice, i| {
        let is_signal = i % (LEN + 330) % 400 < 45;
        dice.number(-1.0, 1.0) + if is_signal { dice.number(0.0, 6.0) } else { 0.0 }
    })?;
    let masked = serde_json::json!({"0": {"rows": 7, "ranges": [[2, 100, 700]]}});
    image.metadata.insert("masked".into(), masked);
    Ok(image)
}
