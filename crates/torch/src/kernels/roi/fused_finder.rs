//! Launches `finder.cu`.

use serde_json::json;
use wcflow_tpc::roi::{Limits, RoiFinder};

use super::fused_baseline::baseline_bytes;
use super::fused_search::{Baseline, Ending, NOISE, REGIONS, Searching, trial_image};
use crate::fused::prelude::*;
use crate::kernels::lines::MEDIAN_BYTES;

pub(crate) const FAMILY: Family = Family { source: "finder.cu", layouts: &[NOISE, REGIONS], trial };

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
    let grid = Grid::of(rows).sharing(baseline_bytes(program, len) + Searching::median_bytes(len));
    if !program.fits(grid) {
        return Ok(None);
    }
    let mut searching = Searching::start(program, x, masked, cx)?;
    for (index, pass) in keys.passes.iter().enumerate() {
        let window = keys.window(pass, len);
        let baseline =
            Baseline { window, rate: keys.wander / window as f32, has_regions: index > 0 };
        searching.measure("find_residuals", grid, Some(baseline), cx)?;
        searching.measure("find_ratio", Grid::of(1).sharing(MEDIAN_BYTES), None, cx)?;
        let ending = Ending {
            limits: Limits { seed: pass.seed, grow: pass.grow, share: 0.0 },
            growth: keys.growth(len),
            min_noise: Some(keys.min_noise()),
            is_last: index + 1 == keys.passes.len(),
        };
        searching.end_pass(ending, cx)?;
    }
    Ok(Some(searching.into_mask()))
}

fn trial(_: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let pass = |window, seed| json!({"window": window, "seed": seed, "grow": 1.0});
    let mut node: super::RoiFinder = Dice::node(json!({
        "passes": [pass(100_000, 4.0), pass(15_000, 3.0)],
        "margin": 1000,
        "channel_margin": 1,
        "wander": 1,
        "cyclic": true,
    }))?;
    Ok(vec![unwrap(&node.map(trial_image(dice)?, cx)?)?])
}
