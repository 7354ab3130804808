//! Fits a ramp to each date's image, and subtracts it.

use std::sync::Arc;

use faer::{Col, Mat, Side};
use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, vectorized};

use super::algebra::{Kernels, Matrix, Sum, pseudo_inverse};
use super::masks::{COHERENCE, CONNECTED, GOOD, Image};
use super::one_to_one;
use super::project::Inputs;
use super::scene::{Held, Raster, Scene};
use crate::inversion::product::FileAttributes;

/// A term's powers of the row and of the column.
type Term = (usize, usize);

const RAMPS: [(&str, &[Term]); 7] = [
    ("no", &[]),
    ("linear", &[(0, 0), (1, 0), (0, 1)]),
    ("linear_range", &[(0, 0), (0, 1)]),
    ("linear_azimuth", &[(0, 0), (1, 0)]),
    ("quadratic", &[(0, 0), (1, 0), (0, 1), (2, 0), (0, 2), (1, 1)]),
    ("quadratic_range", &[(0, 0), (0, 1), (0, 2)]),
    ("quadratic_azimuth", &[(0, 0), (1, 0), (2, 0)]),
];
/// With more pixels than this, MintPy fits only a grid of them.
const MOST_PIXELS: f64 = 1e6;
/// An eigenvalue of a normal matrix below this share of the largest is rounding.
const NEGLIGIBLE: f64 = 1e-14;

pub(super) struct RampRules {
    name: &'static str,
    terms: &'static [Term],
    mask: Option<Image>,
}

impl RampRules {
    /// Nothing if the key asks for no ramp.
    pub fn read(
        inputs: &Inputs,
        key: &str,
        mask_key: &str,
        default: &'static str,
        cx: &Context,
    ) -> Result<Option<Self>> {
        let chosen = inputs.settings.choice(key, &RAMPS.map(|ramp| ramp.0), default)?;
        let Some(&(name, terms)) = RAMPS[1..].iter().find(|ramp| ramp.0 == chosen) else {
            return Ok(None);
        };
        let mask = inputs.image(mask_key, GOOD, &[CONNECTED, COHERENCE, GOOD], cx)?;
        Ok(Some(Self { name, terms, mask }))
    }
}

/// Which of a scene's series a ramp is of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Series,
    Residuals,
}

impl Target {
    fn of(self, scene: &Scene) -> Result<&Raster> {
        let rasters = if self == Self::Series { &scene.series } else { &scene.residuals };
        rasters.last().context("there are no residuals; put a DemError before this node")
    }
}

/// For one date, sums over the fitted pixels. Rows and columns are scaled to below 1.
#[derive(Clone, Default)]
struct Moments {
    /// Only every so many rows and columns are fitted.
    stride: usize,
    /// Of each power of the row, times each of the column.
    places: [[f64; 5]; 5],
    /// Likewise, times the value.
    values: [[f64; 3]; 3],
}

/// The powers of the scaled columns.
type Powers = [Vec<f64>; 5];

/// For each of the first powers of the column, the sum of a row's terms times that.
#[inline(always)]
fn row_sums<const N: usize>(terms: &[f32], powers: &Powers) -> [f64; N] {
    let mut sums = [0.0; N];
    for (total, powers) in sums.iter_mut().zip(powers) {
        let mut sum = Sum::default();
        sum.add(terms, powers, |term, power| f64::from(term) * power);
        *total = sum.total();
    }
    sums
}

impl Moments {
    #[inline(always)]
    fn add_row(&mut self, y: f64, row: Row, powers: &Powers, scratch: &mut [f32]) {
        let mut places = row.places;
        let mut has_gap = false;
        for ((term, &value), &is_fitted) in scratch.iter_mut().zip(row.values).zip(row.is_fitted) {
            has_gap |= (is_fitted != 0.0) & !value.is_finite();
            *term = if (is_fitted != 0.0) & value.is_finite() { value } else { 0.0 };
        }
        let values = row_sums::<3>(scratch, powers);
        if has_gap {
            for ((term, &value), &is_fitted) in
                scratch.iter_mut().zip(row.values).zip(row.is_fitted)
            {
                *term = if value.is_finite() { is_fitted } else { 0.0 };
            }
            places = row_sums(scratch, powers);
        }
        let mut power = 1.0;
        for order in 0..5 {
            self.places[order].iter_mut().zip(places).for_each(|(sum, own)| *sum += power * own);
            if let Some(sums) = self.values.get_mut(order) {
                sums.iter_mut().zip(values).for_each(|(sum, own)| *sum += power * own);
            }
            power *= y;
        }
    }

    /// The coefficients of the scaled terms. `scales` turn those into the unscaled terms'.
    fn solve(&self, terms: &[Term], scales: &[f64]) -> Result<Col<f64>> {
        let count = terms.len();
        let entry =
            |i: usize, j: usize| self.places[terms[i].0 + terms[j].0][terms[i].1 + terms[j].1];
        let eigen = Mat::from_fn(count, count, entry).self_adjoint_eigen(Side::Lower);
        let eigen = eigen.map_err(|_| anyhow!("the ramp cannot be fitted"))?;
        let values = eigen.S().column_vector();
        let free = values.iter().take_while(|&&own| own <= NEGLIGIBLE * values[count - 1]).count();
        let sums = Col::from_fn(count, |i| self.values[terms[i].0][terms[i].1]);
        let mut solution = Col::zeros(count);
        for index in free..count {
            let direction = eigen.U().col(index);
            solution += faer::Scale(direction.transpose() * &sums / values[index]) * direction;
        }
        // Along the directions that the pixels leave free, take the smallest unscaled coefficients.
        let unscaled = Mat::from_fn(count, free, |i, j| eigen.U()[(i, j)] * scales[i]);
        if let Some(inverse) = (free > 0).then(|| pseudo_inverse(&unscaled)).flatten() {
            let shift = inverse * Col::from_fn(count, |i| solution[i] * scales[i]);
            solution -= eigen.U().subcols(0, free) * shift;
        }
        Ok(solution)
    }
}

/// One row of one date.
#[derive(Clone, Copy)]
struct Row<'a> {
    values: &'a [f32],
    /// 1 or 0.
    is_fitted: &'a [f32],
    /// The sums of each power of the column over the fitted pixels.
    places: [f64; 5],
}

/// A fit under way. Each date adds its rows in order, so no result depends on blocks or threads.
pub(super) struct Fit {
    target: Target,
    dates: Vec<Moments>,
}

impl Fit {
    pub fn new(target: Target, dates: usize) -> Self {
        Self { target, dates: vec![Moments { stride: 1, ..Moments::default() }; dates] }
    }

    pub fn add(&mut self, scene: &Scene, rules: &RampRules, cx: &Context) -> Result<()> {
        let [length, width] = scene.product.shape;
        let scaled =
            |order: usize| (0..width).map(move |x| (x as f64 / width as f64).powi(order as i32));
        let powers: Powers = std::array::from_fn(|order| scaled(order).collect());
        let inside = scene.inside(&rules.mask, cx)?;
        let series = self.target.of(scene)?.values.load()?;
        let series = series.as_slice::<f32>()?;
        let strides =
            std::collections::BTreeSet::from_iter(self.dates.iter().map(|own| own.stride));
        for stride in strides {
            let is_on_grid = |index: usize| index % stride == stride / 2;
            let mut rows = Vec::new();
            for (row, y) in scene.rows.clone().enumerate().filter(|&(_, y)| is_on_grid(y)) {
                let pixels =
                    inside[row * width..][..width].iter().zip(&scene.is_live[row * width..]);
                let is_fitted = |(x, (inside, &is_live)): (usize, (&Bool, &bool))| {
                    f32::from(inside.get() && is_live && (stride == 1 || is_on_grid(x)))
                };
                let is_fitted = Vec::from_iter(pixels.enumerate().map(is_fitted));
                let places = vectorized(
                    #[inline(always)]
                    || row_sums(&is_fitted, &powers),
                );
                rows.push((row, y as f64 / length as f64, is_fitted, places));
            }
            let dates = self.dates.iter_mut().zip(series.chunks(inside.len()));
            cx.for_each_init(
                dates.filter(|(moments, _)| moments.stride == stride),
                || vec![0.0; width],
                |scratch, (moments, image)| {
                    vectorized(
                        #[inline(always)]
                        || {
                            for (row, y, is_fitted, places) in &rows {
                                let values = &image[row * width..][..width];
                                moments.add_row(
                                    *y,
                                    Row { values, is_fitted, places: *places },
                                    &powers,
                                    scratch,
                                );
                            }
                        },
                    )
                },
            );
        }
        Ok(())
    }

    /// The ramp of all `scenes`, which have been added.
    pub fn finish(mut self, scenes: &[Scene], rules: &RampRules, cx: &Context) -> Result<Ramp> {
        let count = |moments: &Moments| moments.places[0][0];
        if self.dates.iter().any(|moments| count(moments) > MOST_PIXELS) {
            for moments in &mut self.dates {
                let stride = (count(moments) / MOST_PIXELS).sqrt().ceil().max(1.0) as usize;
                *moments = Moments { stride, ..Moments::default() };
            }
            for scene in scenes {
                ensure!(!cx.is_cancelled(), "cancelled");
                self.add(scene, rules, cx)?;
            }
        }
        let mask = rules.mask.as_ref().map(|mask| mask.name.clone());
        if self.dates.iter().all(|moments| count(moments) == 0.0) {
            let mask = mask.as_deref().unwrap_or("the image");
            cx.warn(format_args!("no pixel of {mask} has a series, so no ramp is subtracted"));
        }
        let [length, width] = scenes[0].product.shape.map(|len| len as f64);
        let scale = |&(y, x): &Term| 1.0 / (length.powi(y as i32) * width.powi(x as i32));
        let scales = Vec::from_iter(rules.terms.iter().map(scale));
        let solutions = self.dates.iter().map(|moments| moments.solve(rules.terms, &scales));
        let solutions = solutions.collect::<Result<Vec<_>>>()?;
        let mut attributes = FileAttributes::new();
        if self.target == Target::Series {
            attributes.insert("mintpy.deramp".into(), rules.name.into());
            attributes.insert("mintpy.deramp.maskFile".into(), mask.unwrap_or("False".into()));
        }
        // The constant goes with the ramp's value at the reference pixel.
        let coefficient = |date: usize, term: usize| solutions[date][term + 1] * scales[term + 1];
        Ok(Ramp {
            target: self.target,
            terms: &rules.terms[1..],
            coefficients: Mat::from_fn(solutions.len(), scales.len() - 1, coefficient),
            attributes,
        })
    }
}

/// A ramp for each date.
pub(super) struct Ramp {
    target: Target,
    terms: &'static [Term],
    /// By date and term.
    coefficients: Matrix,
    attributes: FileAttributes,
}

impl Ramp {
    /// A scene's series less the ramps, which are shifted to 0 at the reference pixel.
    pub fn subtracted(&self, scene: &Scene, kernels: Kernels, cx: &Context) -> Result<Array> {
        let [reference_y, reference_x] = scene.survey.reference()?;
        let width = scene.width();
        let mut terms = Array::blank(DType::F64, &[self.terms.len(), scene.is_live.len()])?;
        let images = terms.make_mut::<f64>()?.chunks_mut(scene.is_live.len());
        for (image, &(of_y, of_x)) in images.zip(self.terms) {
            let power =
                |index: usize, order: usize| [1.0, index as f64, (index * index) as f64][order];
            let at_reference = power(reference_y, of_y) * power(reference_x, of_x);
            let across = Vec::from_iter((0..width).map(|x| power(x, of_x)));
            let rows = image.chunks_mut(width).zip(scene.is_live.chunks(width));
            for ((row, is_live), y) in rows.zip(scene.rows.clone()) {
                let down = power(y, of_y);
                for ((term, &is_live), across) in row.iter_mut().zip(is_live).zip(&across) {
                    *term = if is_live { down * across - at_reference } else { 0.0 };
                }
            }
        }
        (kernels.subtract)(&self.target.of(scene)?.values.load()?, &self.coefficients, &terms, cx)
    }
}

/// Fits the ramps that `mintpy.deramp` asks for, and holds the stream on disk until it has them.
#[derive(Deserialize, JsonSchema)]
pub struct FitRamp {
    #[serde(flatten)]
    held: Held,
    #[serde(skip)]
    fit: Option<Fit>,
}

impl Node for FitRamp {
    one_to_one!(Scene => Scene);

    fn call(&mut self, mut inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let scene: Scene = inputs.remove(0).take()?;
        let survey = scene.survey.clone();
        let Some(rules) = &survey.project.ramp else {
            out.send(0, scene);
            return Ok(());
        };
        self.fit
            .get_or_insert_with(|| Fit::new(Target::Series, survey.dates.len()))
            .add(&scene, rules, cx)?;
        self.held.add(scene)
    }

    fn finish(&mut self, out: &mut Outbox, cx: &Context) -> Result<()> {
        let Some(fit) = self.fit.take() else { return Ok(()) };
        let scenes = &self.held.scenes;
        let rules = scenes[0].survey.project.ramp.as_ref().context("no ramp is asked for")?;
        let ramp = Arc::new(fit.finish(scenes, rules, cx)?);
        self.held.release(out, |scene| scene.ramp = Some(ramp.clone()));
        Ok(())
    }
}

/// Subtracts the ramps that the `FitRamp` or `ResidualRms` before it has fitted, if any.
#[derive(Deserialize, JsonSchema)]
pub struct Deramp {
    /// Replaced by the node's twin on a device.
    #[serde(skip)]
    pub kernels: Kernels,
}

impl Map for Deramp {
    type In = Scene;
    type Out = Scene;

    fn map(&mut self, mut scene: Scene, cx: &Context) -> Result<Scene> {
        let Some(ramp) = scene.ramp.take() else { return Ok(scene) };
        let values = ramp.subtracted(&scene, self.kernels, cx)?;
        let raster = ramp.target.of(&scene)?.followed_by("ramp", &ramp.attributes, values);
        match ramp.target {
            Target::Series => scene.series.push(raster),
            Target::Residuals => scene.residuals.push(raster),
        }
        Ok(scene)
    }
}
