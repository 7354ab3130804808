//! Launches `refiner.cu`.

use serde_json::json;
use wcflow_tpc::roi::{Refinement, RoiFinder, Search};

use super::fused_baseline::baseline_bytes;
use super::fused_search::{Ending, NOISE, REGIONS, Searching, trial_image};
use super::refiner::Refined;
use crate::fused::prelude::*;
use crate::kernels::lines::{MEDIAN_BYTES, marks_bytes, words_for};

/// The measures of noise: one for each lag, and then two for a pass.
const LAGS: usize = Refinement::LAGS.len();
const OF_PASS: usize = 2;

arguments! {
    struct Refine<'a> {
        x: In<'a>,
        masked: In<'a>,
        jitter: In<'a>,
        first_regions: In<'a>,
        views: In<'a>,
        regions: Out<'a>,
        agreement: Out<'a>,
        is_spoilt: Out<'a>,
        keys: Out<'a>,
        deviations: Out<'a>,
        residuals: Out<'a>,
        rows: i32,
        len: i32,
        images: i32,
        cyclic: i32,
        row_step: i32,
        columns: i32,
        first_measure: i32,
        window: i32,
        agreement_window: i32,
        max_depth: i32,
        min_jitter: f32,
        sigma_per_median: f32,
        bonus: f32,
        jump: f32,
    }
}

pub(crate) const FAMILY: Family =
    Family { source: "refiner.cu", layouts: &[NOISE, REGIONS, Refine::LAYOUT], trial };

/// The image must have two ticks.
pub(super) fn refine(
    program: &Program,
    plan: &Refinement,
    [x, first_regions, views]: [&tch::Tensor; 3],
    masked: Option<&tch::Tensor>,
    cx: &Context,
) -> Result<Option<Refined>> {
    let shape = shape_of(x);
    let rows = shape[0];
    let len = shape[1];
    let row_step = Refinement::row_step(rows);
    let columns = len.div_ceil(Refinement::TICK_STEP).max(2);
    let baseline_grid = Grid::of(rows).sharing(baseline_bytes(program, len) + marks_bytes(len));
    if !program.fits(baseline_grid) {
        return Ok(None);
    }
    let images = views.numel() / x.numel();
    let first_regions = Packed::new(first_regions, Kind::Bool)?;
    let views = Packed::new(views, Kind::Bool)?;
    let agreement = program.blank(Kind::Int, &[rows, words_for(len)])?;
    let is_spoilt = program.zeros(Kind::Bool, &[1])?;
    let keys = program.blank(Kind::Int, &[LAGS + OF_PASS, rows.div_ceil(row_step), columns])?;
    let deviations = program.blank(Kind::Float, &[LAGS + OF_PASS])?;
    let mut searching = Searching::start(program, x, masked, cx)?;

    // Without a search, it is the work on the lags.
    let launch = |kernel, grid, searching: &Searching, search: Option<&Search>| {
        let arguments = Refine {
            x: searching.x.input(),
            masked: In::optional(&searching.masked),
            jitter: searching.jitter.input(),
            first_regions: first_regions.input(),
            views: views.input(),
            regions: searching.latest.output(),
            agreement: agreement.output(),
            is_spoilt: is_spoilt.output(),
            keys: keys.output(),
            deviations: deviations.output(),
            residuals: searching.residuals.output(),
            rows: rows as i32,
            len: len as i32,
            images: images as i32,
            cyclic: plan.growth.cyclic.into(),
            row_step: row_step as i32,
            columns: columns as i32,
            first_measure: search.map_or(0, |_| LAGS as i32),
            window: search.map_or(0, |own| own.window as i32),
            agreement_window: search.map_or(0, |own| own.agreement_window as i32),
            max_depth: plan.max_depth as i32,
            min_jitter: plan.min_jitter,
            sigma_per_median: RoiFinder::SIGMA_PER_MEDIAN,
            bonus: search.map_or(0.0, |own| own.bonus),
            jump: plan.jump,
        };
        // SAFETY: the plan has checked the inputs' shapes, and the rest are made above.
        unsafe { program.launch(kernel, grid, &arguments, cx) }
    };
    let medians = |count| Grid::of(count).sharing(MEDIAN_BYTES);
    launch("prepare", Grid::of(rows), &searching, None)?;
    launch("find_deviations", medians(LAGS), &searching, None)?;
    for (index, search) in plan.searches.iter().enumerate() {
        launch("subtract_baseline", baseline_grid, &searching, Some(search))?;
        launch("find_deviations", medians(OF_PASS), &searching, Some(search))?;
        launch("weigh", Grid::of(rows).sharing(2 * marks_bytes(len)), &searching, Some(search))?;
        let is_last = index + 1 == plan.searches.len();
        let ending =
            Ending { limits: search.limits, growth: plan.growth, min_noise: None, is_last };
        searching.end_pass(ending, cx)?;
    }
    Ok(Some(Refined { mask: searching.into_mask(), is_spoilt: is_spoilt.into_tensor() }))
}

fn trial(_: &Variant, dice: &mut Dice, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let mut node: super::RoiRefiner = Dice::node(json!({
        "passes": [
            {"window": 100_000, "seed": 3.5, "grow": 0.8, "bonus": 0.5, "share": 0.2},
            {"window": 15_000, "seed": 3.0, "grow": 1.0},
        ],
        "margin": 1000,
        "unconfirmed": 8000,
        "jump": 1,
        "cyclic": true,
    }))?;
    let image = trial_image(dice)?;
    let shape = image.shape().to_vec();
    let regions = dice.tensor(DType::Bool, &shape, |_, i| f64::from(i % 400 < 60))?;
    let views = dice.sparse(DType::Bool, &[2, shape[0], shape[1]], 0.05)?;
    Ok(vec![unwrap(&node.join(vec![image, regions, views], cx)?)?])
}
