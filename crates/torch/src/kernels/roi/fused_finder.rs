//! Launches `finder.cu`.

use serde_json::json;
use wcflow_tpc::roi::RoiFinder;

use super::fused_baseline::baseline_bytes;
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
        margin: i32,
        channel_margin: i32,
        cyclic: i32,
    }
}

pub(crate) const FAMILY: Family =
    Family { source: "finder.cu", layouts: &[Noise::LAYOUT, Regions::LAYOUT], trial };

/// There must be a pass, and the image must have two ticks.
pub(super) fn find(
    program: &Program,
    keys: &RoiFinder,
    x: &tch::Tensor,
    masked: Option<&tch::Tensor>,
    cx: &Context,
) -> Result<Option<tch::Tensor>> {
    let shape = shape_of(x);
    let rows = shape[0];
    let len = shape[1];
    let for_median = line_bytes(len, 4) + MEDIAN_BYTES;
    let jitter_grid = Grid::of(rows).sharing(for_median);
    let residual_grid = Grid::of(rows).sharing(baseline_bytes(program, len) + for_median);
    let region_grid = Grid::of(rows).sharing(2 * marks_bytes(len));
    let one_block = Grid::of(1).sharing(MEDIAN_BYTES);
    if !program.fits(residual_grid) {
        return Ok(None);
    }

    let x = Packed::new(x, Kind::Float)?;
    let masked = Packed::optional(masked, Kind::Bool)?;
    let jitter = program.blank(Kind::Float, &[rows])?;
    let has_masked = program.zeros(Kind::Bool, &[rows])?;
    let ratios = program.blank(Kind::Float, &[rows])?;
    let ratio = program.blank(Kind::Float, &[1])?;
    let residuals = program.blank(Kind::Float, &shape)?;
    let bits = || program.blank(Kind::Int, &[rows, words_for(len)]);
    let above = bits()?;
    // Each step reads the regions of the step before, and so they take turns.
    let [mut latest, mut spare] = [&bits()?, &bits()?];
    let mask = program.blank(Kind::Bool, &shape)?;

    // SAFETY: every array has the image's rows, and its length in samples or in words.
    let measure = |kernel, grid, noise: &Noise| unsafe { program.launch(kernel, grid, noise, cx) };
    let mut noise = Noise {
        x: x.input(),
        masked: In::optional(&masked),
        jitter: jitter.output(),
        has_masked: has_masked.output(),
        ratios: ratios.output(),
        ratio: ratio.output(),
        regions: In::ABSENT,
        residuals: residuals.output(),
        rows: rows as i32,
        len: len as i32,
        window: 0,
        rate: 0.0,
    };
    measure("measure_jitter", jitter_grid, &noise)?;
    if masked.is_some() {
        measure("raise_jitter", one_block, &noise)?;
    }

    let growth = keys.growth(len);
    for (index, pass) in keys.passes.iter().enumerate() {
        noise.window = keys.window(pass, len) as i32;
        noise.rate = keys.wander / noise.window as f32;
        measure("find_residuals", residual_grid, &noise)?;
        measure("find_ratio", one_block, &noise)?;

        let is_last = index + 1 == keys.passes.len();
        let growing = std::iter::repeat_n("grow_regions", growth.reach.into());
        for kernel in ["plant_seeds"].into_iter().chain(growing).chain(["widen_regions"]) {
            let arguments = Regions {
                residuals: residuals.input(),
                jitter: jitter.input(),
                ratio: ratio.input(),
                above: above.output(),
                earlier: latest.input(),
                regions: spare.output(),
                mask: if is_last { mask.output() } else { Out::ABSENT },
                rows: rows as i32,
                len: len as i32,
                sigma_per_median: RoiFinder::SIGMA_PER_MEDIAN,
                min_noise: keys.min_noise(),
                seed: pass.seed,
                grow: pass.grow,
                margin: growth.margin as i32,
                channel_margin: growth.channel_margin.into(),
                cyclic: growth.cyclic.into(),
            };
            // SAFETY: as above.
            unsafe { program.launch(kernel, region_grid, &arguments, cx) }?;
            std::mem::swap(&mut latest, &mut spare);
        }
        noise.regions = latest.input();
    }
    Ok(Some(mask.into_tensor()))
}

fn trial(_: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    const LEN: usize = 1061;
    let pass = |window, seed| json!({"window": window, "seed": seed, "grow": 1.0});
    let mut node: super::RoiFinder = Dice::node(json!({
        "passes": [pass(100_000, 4.0), pass(15_000, 3.0)],
        "margin": 1000,
        "channel_margin": 1,
        "wander": 1,
        "cyclic": true,
    }))?;
    let mut image = dice.tensor(DType::F32, &[7, LEN], |dice, i| {
        let is_signal = i % (LEN + 330) % 400 < 45;
        dice.number(-1.0, 1.0) + if is_signal { dice.number(0.0, 6.0) } else { 0.0 }
    })?;
    image.metadata.insert("masked".into(), json!({"0": {"rows": 7, "ranges": [[2, 100, 700]]}}));
    Ok(vec![unwrap(&node.map(image, cx)?)?])
}
