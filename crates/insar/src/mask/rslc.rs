//! What the mask needs from an RSLC file.

use std::path::Path;

use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Dataset, File};

use super::Swaths;
use super::exceptions::Exceptions;
use super::product::{ProductGrid, epoch};

pub(super) struct Rslc {
    file: File,
    /// The groups of all swaths and of the frequency.
    swaths: String,
    frequency: String,
    times: Vec<f64>,
    ranges: Vec<f64>,
}

fn numbers(dataset: &Dataset, cx: &Context) -> Result<Vec<f64>> {
    let wide = dataset.read(cx)?.cast(DType::F64, cx).with_context(|| dataset.to_string())?;
    Ok(wide.as_slice()?.to_vec())
}

fn scalar(dataset: &Dataset, cx: &Context) -> Result<f64> {
    let shape = dataset.shape();
    ensure!(shape.iter().all(|&len| len == 1), "{dataset} has shape {shape:?}; expected a number");
    Ok(numbers(dataset, cx)?[0])
}

pub(super) fn axis(dataset: Dataset, cx: &Context) -> Result<Vec<f64>> {
    let shape = dataset.shape();
    ensure!(
        matches!(shape, &[len] if len > 0),
        "{dataset} has shape {shape:?}; expected a list of numbers"
    );
    numbers(&dataset, cx)
}

impl Rslc {
    pub fn open(path: &Path, frequency: &str, cx: &Context) -> Result<Self> {
        let file = File::open(path, cx)?;
        let first_of = |above: &str, names: [&str; 2]| {
            let groups = names.map(|name| format!("{above}/{name}"));
            let found = groups.iter().find(|group| file.has(group)).cloned();
            found.with_context(|| format!("{path:?} has neither {} nor {}", groups[0], groups[1]))
        };
        let swaths = first_of(&first_of("/science", ["SSAR", "LSAR"])?, ["RSLC", "SLC"])?;
        let swaths = format!("{swaths}/swaths");
        let frequency = format!("{swaths}/frequency{frequency}");
        ensure!(file.has(&frequency), "{path:?} has no group {frequency:?}");
        let times = axis(file.dataset(&format!("{swaths}/zeroDopplerTime"))?, cx)?;
        let ranges = axis(file.dataset(&format!("{frequency}/slantRange"))?, cx)?;
        Ok(Self { file, swaths, frequency, times, ranges })
    }

    /// Lines and samples.
    pub fn shape(&self) -> [usize; 2] {
        [self.times.len(), self.ranges.len()]
    }

    fn optional(&self, name: &str) -> Result<Option<Dataset>> {
        let name = format!("{}/{name}", self.frequency);
        self.file.has(&name).then(|| self.file.dataset(&name)).transpose()
    }

    fn shaped(&self, name: &str, expected: [usize; 2]) -> Result<Option<Dataset>> {
        let found = self.optional(name)?;
        if let Some(dataset) = &found {
            let shape = dataset.shape();
            ensure!(shape == expected, "{dataset} has shape {shape:?}; expected {expected:?}");
        }
        Ok(found)
    }

    pub fn swaths(&self, cx: &Context) -> Result<Swaths> {
        let [lines, samples] = self.shape();
        let mut count = 1.0;
        if let Some(dataset) = self.optional("numberOfSubSwaths")? {
            count = scalar(&dataset, cx)?;
            let fits = (1.0..=Swaths::MAX_COUNT as f64).contains(&count) && count.fract() == 0.0;
            ensure!(fits, "{dataset} is {count}; expected 1 to {}", Swaths::MAX_COUNT);
        }
        let mut tables = Vec::new();
        for number in 1..=count as usize {
            let Some(table) = self.shaped(&format!("validSamplesSubSwath{number}"), [lines, 2])?
            else {
                tables.push(None);
                break;
            };
            let bounds = numbers(&table, cx)?;
            tables.push(Some(bounds.as_chunks().0.iter().map(|b| b.map(|x| x as i64)).collect()));
        }
        Swaths::new(lines, samples, &tables).with_context(|| format!("{:?}", self.file.path()))
    }

    pub fn exceptions(&self) -> Result<Option<Exceptions>> {
        let found = self.shaped("inputDataExceptionMask", self.shape())?;
        if let Some(dataset) = &found {
            let dtype = dataset.dtype()?;
            ensure!("biu".contains(dtype.kind()), "{dataset} is {dtype}; expected integers");
        }
        Ok(found.map(Exceptions::new))
    }

    /// The first line's time, and the lines in a second.
    fn time_axis(&self, cx: &Context) -> Result<(f64, f64)> {
        let spacing = self.file.dataset(&format!("{}/zeroDopplerTimeSpacing", self.swaths))?;
        let dt = scalar(&spacing, cx)?;
        let t0 = self.times[0];
        ensure!(dt.is_normal() && t0.is_finite(), "{spacing} is {dt}, and the first time {t0}");
        Ok((t0, 1.0 / dt))
    }

    /// The first sample's range, and the metres to the next.
    fn range_axis(&self) -> Result<(f64, f64)> {
        let r0 = self.ranges[0];
        let d = self.ranges.get(1).map_or(0.0, |r1| r1 - r0);
        let path = self.file.path();
        let group = &self.frequency;
        ensure!(d.is_normal(), "{path:?}: dataset \"{group}/slantRange\" has a spacing of {d}");
        Ok((r0, d))
    }

    /// The centres of windows of 2 or more lines. Rounding error decides ties, so to get isce3's
    /// pixels the operations are its own, in its order.
    pub fn azimuth_centres(&self, looks: usize, cx: &Context) -> Result<Vec<f64>> {
        let (t0, p) = self.time_axis(cx)?;
        let n = looks as f64;
        let centre = |k| (((t0 + (0.5 * (n - 1.0)) / p) + k as f64 / (p / n)) - t0) * p;
        Ok((0..self.times.len() / looks).map(|k| centre(k).round_ties_even()).collect())
    }

    /// Likewise for samples.
    pub fn range_centres(&self, looks: usize) -> Result<Vec<f64>> {
        let (r0, d) = self.range_axis()?;
        let n = looks as f64;
        let centre = |k| (((r0 + (0.5 * (n - 1.0)) * d) + k as f64 * (d * n)) - r0) / d;
        Ok((0..self.ranges.len() / looks).map(|k| centre(k).round_ties_even()).collect())
    }

    /// The nearest line to each row of a product, and the nearest sample to each column.
    pub fn indices_of(&self, grid: &ProductGrid, cx: &Context) -> Result<[Vec<f64>; 2]> {
        let path = self.file.path();
        let own_epoch = epoch(&self.file, &self.swaths)?;
        if let (Some(own), Some(other)) = (&own_epoch, &grid.epoch) {
            ensure!(
                own == other,
                "{} counts time from {other}, but {path:?} from {own}",
                grid.label
            );
        }
        let (t0, p) = self.time_axis(cx)?;
        let (r0, d) = self.range_axis()?;
        let rows = Vec::from_iter(grid.times.iter().map(|t| ((t - t0) * p).round_ties_even()));
        let columns = Vec::from_iter(grid.ranges.iter().map(|r| ((r - r0) / d).round_ties_even()));
        for (indices, len) in [&rows, &columns].into_iter().zip(self.shape()) {
            let overlaps = indices.iter().any(|index| (0.0..len as f64).contains(index));
            ensure!(overlaps, "{} lies wholly outside the reference {path:?}", grid.label);
        }
        Ok([rows, columns])
    }
}
