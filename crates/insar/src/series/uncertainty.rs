//! The standard deviations of a fit's coefficients.

use faer::Mat;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Dataset, File};

use super::algebra::{Kernels, Matrix, pseudo_inverse};
use super::dates::Date;
use super::geometry::read_floats;
use super::project::Inputs;
use super::scene::Scene;
use super::time_functions::Recorded;
use crate::inversion::tiles::pieces;

const SEED: u64 = 0;
/// Draws that may lose rank for each one that is kept.
const PATIENCE: usize = 100;
/// Values of a covariance that are read at once, unless one row has more.
const HELD: usize = 1 << 22;

pub(super) enum Method {
    Residue,
    Covariance(Box<Covariance>),
    /// With this many draws.
    Bootstrap(usize),
}

pub(super) struct Covariance {
    /// (dates, dates, length, width), or (dates, length, width) for the diagonal.
    values: Dataset,
    /// The file's, if it has any.
    dates: Option<Vec<String>>,
}

impl Method {
    pub fn read(inputs: &Inputs, cx: &Context) -> Result<(Self, Recorded)> {
        let settings = &inputs.settings;
        let names = ["residue", "covariance", "bootstrap"];
        let name = settings.choice("timeFunc.uncertaintyQuantification", &names, "residue")?;
        let draws = settings.count("timeFunc.bootstrapCount", 0, 1_000_000, 400)?;
        let file = settings.file("timeFunc.timeSeriesCovFile", None);
        let open =
            |path: &_, cx: &Context| Covariance::open(&File::open(path, cx)?, inputs.stack.image());
        let (method, name) = match (name, &file) {
            ("covariance", Some(file)) => (
                file.read(cx, open)?.map_or(Self::Residue, |own| Self::Covariance(own.into())),
                name,
            ),
            ("covariance", None) => {
                cx.warn("mintpy.timeFunc.timeSeriesCovFile is not set, so the uncertainty is by residue");
                (Self::Residue, "residue")
            }
            ("bootstrap", _) if draws >= 2 => (Self::Bootstrap(draws), name),
            _ => (Self::Residue, "residue"),
        };
        let recorded = vec![
            ("uncertaintyQuantification", name.into()),
            ("timeSeriesCovFile", file.map_or("None".into(), |file| file.name)),
            ("bootstrapCount", draws.to_string()),
        ];
        Ok((method, recorded))
    }
}

impl Covariance {
    fn open(file: &File, image: [usize; 2]) -> Result<Self> {
        let values = file.dataset("timeseries")?;
        let shape = values.shape();
        let is_square = matches!(shape, [_, _, _]) || matches!(shape, [a, b, _, _] if a == b);
        ensure!(
            is_square && shape.ends_with(&image),
            "{values} has shape {shape:?}; expected one or two axes of dates, and then {image:?}"
        );
        let dates =
            file.has_dataset("date").then(|| file.dataset("date")?.read_text()).transpose()?;
        Ok(Self { values, dates })
    }

    /// Refuses one that is of other dates.
    pub fn check(&self, dates: &[Date]) -> Result<()> {
        let Self { values, dates: own } = self;
        let is_same = |own: &Vec<String>| own.iter().eq(dates.iter().map(|date| &date.text));
        let count = values.shape()[0];
        ensure!(
            count == dates.len() && own.as_ref().is_none_or(is_same),
            "{values} has {count} dates, which are not the {} of the series",
            dates.len()
        );
        Ok(())
    }

    /// The variance of each coefficient at each pixel. `fit` takes the `used` dates to those.
    pub fn variances(
        &self,
        scene: &Scene,
        fit: &Matrix,
        used: &[usize],
        kernels: Kernels,
        cx: &Context,
    ) -> Result<Vec<Vec<f64>>> {
        let leading = &self.values.shape()[..self.values.shape().len() - 2];
        let entries: Vec<_> = match *leading {
            [dates, _] => (0..used.len().pow(2))
                .map(|index| (index / used.len(), index % used.len()))
                .map(|(a, b)| (a, b, used[a] * dates + used[b]))
                .collect(),
            _ => used.iter().enumerate().map(|(a, &stored)| (a, a, stored)).collect(),
        };
        let weight =
            |row: usize, entry: usize| fit[(row, entries[entry].0)] * fit[(row, entries[entry].1)];
        let weights = Mat::from_fn(fit.nrows(), entries.len(), weight);
        let stored = Vec::from_iter(entries.iter().map(|entry| entry.2));
        let images: usize = leading.iter().product();
        let mut variances = vec![Vec::new(); fit.nrows()];
        for rows in pieces(scene.rows.len(), HELD.div_ceil(images * scene.width())) {
            let pixels = rows.len() * scene.width();
            let rows = scene.rows.start + rows.start..scene.rows.start + rows.end;
            let slab =
                Vec::from_iter(leading.iter().map(|&len| 0..len).chain([rows, 0..scene.width()]));
            let values = read_floats(&self.values, &slab, cx)?.reshape(&[images, pixels])?;
            let own = (kernels.project)(&weights, &picked(&values, &stored)?, cx)?;
            variances
                .iter_mut()
                .zip(own.as_slice::<f64>()?.chunks(pixels))
                .for_each(|(all, own)| all.extend(own));
        }
        Ok(variances)
    }
}

/// Some images of a float32 series, in ascending order.
pub(super) fn picked(series: &Array, dates: &[usize]) -> Result<Array> {
    if dates.len() == series.shape()[0] {
        return Ok(series.clone());
    }
    let pixels = series.len() / series.shape()[0];
    let values = series.as_slice::<f32>()?;
    let mut out = Array::blank(DType::F32, &[dates.len(), pixels])?;
    for (image, date) in out.make_mut::<f32>()?.chunks_mut(pixels).zip(dates) {
        image.copy_from_slice(&values[date * pixels..][..pixels]);
    }
    Ok(out)
}

/// What the fits to many draws of the dates come to. Each fit is linear in the series, so their mean
/// is one matrix, and their variance a quadratic form.
pub(super) struct Draws {
    pub mean: Matrix,
    /// For each coefficient, the covariance over the draws of the weights that the dates get.
    pub spreads: Vec<Matrix>,
}

impl Draws {
    pub fn new(design: &Matrix, count: usize) -> Result<Self> {
        let (dates, unknowns) = design.shape();
        let mut random = Xoshiro256PlusPlus::seed_from_u64(SEED);
        let draw = || {
            let mut times = vec![0.0f64; dates];
            (0..dates).for_each(|_| times[random.random_range(0..dates)] += 1.0);
            // A date that is drawn twice has twice the weight.
            let weighted = Mat::from_fn(dates, unknowns, |k, i| times[k].sqrt() * design[(k, i)]);
            let inverse = pseudo_inverse(&weighted)?;
            Some(Mat::from_fn(unknowns, dates, |i, k| times[k].sqrt() * inverse[(i, k)]))
        };
        let mut mean = Mat::zeros(unknowns, dates);
        let mut spreads = vec![Mat::<f64>::zeros(dates, dates); unknowns];
        let mut drawn = 0.0;
        // Welford's updates, which need no second pass.
        for fit in std::iter::repeat_with(draw).take(PATIENCE * count).flatten().take(count) {
            drawn += 1.0;
            let change = fit - &mean;
            for (spread, change) in spreads.iter_mut().zip(change.row_iter()) {
                *spread += change.transpose()
                    * change
                    * faer::Scale((drawn - 1.0) / (drawn * count as f64));
            }
            mean += change * faer::Scale(1.0 / drawn);
        }
        ensure!(
            drawn == count as f64,
            "too few draws of the {dates} dates fix the {unknowns} coefficients; set \
             mintpy.timeFunc.uncertaintyQuantification to residue"
        );
        Ok(Self { mean, spreads })
    }
}
