//! MintPy's `ifgramStack.h5`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use jiff::civil::DateTime;
use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Dataset, File};

use super::Network;
use super::attributes::Attributes;

const SECONDS_PER_YEAR: f64 = 365.25 * 86_400.0;

/// Parses `YYYYMMDD`, `YYYYMMDDTHHMM` or `YYYYMMDDTHHMMSS`.
pub(crate) fn parse_date(text: &str) -> Option<DateTime> {
    let text = text.trim().to_uppercase();
    let (day, time) = text.split_once('T').unwrap_or((&text, "0000"));
    let digits = format!("{day}{time:0<6}");
    let fits = day.len() == 8 && matches!(time.len(), 4 | 6);
    (fits && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(())?;
    let two = |at: usize| digits[at..at + 2].parse().ok();
    DateTime::new(digits[..4].parse().ok()?, two(4)?, two(6)?, two(8)?, two(10)?, two(12)?, 0).ok()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    Displacement,
    Ionosphere,
    Troposphere,
    Tides,
}

pub(crate) struct Stack {
    pub file: File,
    pub attributes: Attributes,
    /// Pairs, dropped ones included; length; width.
    pub shape: [usize; 3],
    /// The stored number of each kept pair.
    pub kept: Vec<usize>,
    pub network: Network,
    /// The dates of the kept pairs.
    pub dates: Vec<String>,
    /// The first and last date of all pairs.
    pub span: [String; 2],
    /// Rasters that stay open, since opening one lists all its chunks.
    opened: Mutex<BTreeMap<String, Arc<Dataset>>>,
}

/// A dataset with a number for each stored pair.
pub(crate) fn per_pair(file: &File, name: &str, pairs: usize, cx: &Context) -> Result<Vec<f32>> {
    let dataset = file.dataset(name)?;
    let shape = dataset.shape();
    ensure!(shape == [pairs], "{dataset} has shape {shape:?}; expected [{pairs}]");
    let values = dataset.read(cx)?.cast(DType::F32, cx).with_context(|| dataset.to_string())?;
    Ok(values.as_slice()?.to_vec())
}

impl Stack {
    /// Opens the file; `observations` names the dataset that gives it its size.
    pub fn open(path: &Path, observations: &str, cx: &Context) -> Result<Self> {
        Self::keeping(path, observations, None, cx)
    }

    /// Like [`Stack::open`]. Given `keeps`, that tells the kept pairs, and `dropIfgram` does not.
    pub fn keeping(
        path: &Path,
        observations: &str,
        keeps: Option<&dyn Fn(usize) -> bool>,
        cx: &Context,
    ) -> Result<Self> {
        let file = File::open(path, cx)?;
        let attributes = Attributes::read(&file, cx)?;
        let values = file.dataset(observations)?;
        let &[pairs @ (1..), length @ (1..), width @ (1..)] = values.shape() else {
            bail!("{values} has shape {:?}; expected pairs, length and width", values.shape())
        };
        values.require_written()?;
        for (name, len) in [("LENGTH", length), ("WIDTH", width)] {
            if attributes.has(name) {
                let expected = format!("{len}, as in dataset {observations:?}");
                attributes.number(name, &expected, |x| x == len as f64)?;
            }
        }

        let date = file.dataset("date")?;
        let shape = date.shape();
        ensure!(shape == [pairs, 2], "{date} has shape {shape:?}; expected [{pairs}, 2]");
        let texts = date.read_text()?;
        let parse = |text: &String| {
            let expected = "YYYYMMDD, YYYYMMDDTHHMM or YYYYMMDDTHHMMSS";
            parse_date(text).with_context(|| format!("{date} has {text:?}; expected {expected}"))
        };
        let times = texts.iter().map(parse).collect::<Result<Vec<_>>>()?;
        let kept: Vec<_> = match keeps {
            Some(keeps) => (0..pairs).filter(|&m| keeps(m)).collect(),
            None => {
                let keep = per_pair(&file, "dropIfgram", pairs, cx)?;
                (0..pairs).filter(|&m| keep[m] != 0.0).collect()
            }
        };
        ensure!(!kept.is_empty(), "{path:?}: dataset \"dropIfgram\" keeps no pair");
        if let Some(m) = kept.iter().find(|&m| times[2 * m] == times[2 * m + 1]) {
            bail!("{date}: pair {m} goes from {} to the same date", texts[2 * m]);
        }

        let name = |index: usize| texts[index].trim().to_string();
        let ends = kept.iter().flat_map(|m| [2 * m, 2 * m + 1]);
        let distinct: BTreeMap<_, _> = ends.map(|index| (times[index], name(index))).collect();
        let (sorted, dates): (Vec<_>, Vec<_>) = distinct.into_iter().unzip();
        let number = |index: usize| sorted.partition_point(|&time| time < times[index]);
        let years =
            |two: &[DateTime]| two[1].duration_since(two[0]).as_secs_f64() / SECONDS_PER_YEAR;
        let network = Network::new(
            kept.iter().map(|m| [number(2 * m), number(2 * m + 1)]).collect(),
            sorted.windows(2).map(years).collect(),
        )?;
        let mut order: Vec<_> = (0..times.len()).collect();
        order.sort_by_key(|&index| times[index]);
        let span = [name(order[0]), name(order[order.len() - 1])];
        Ok(Self {
            file,
            attributes,
            shape: [pairs, length, width],
            kept,
            network,
            dates,
            span,
            opened: Mutex::default(),
        })
    }

    /// Length and width.
    pub fn image(&self) -> [usize; 2] {
        [self.shape[1], self.shape[2]]
    }

    /// What it holds, which MintPy tells by the file's name.
    pub fn content(&self) -> Content {
        let name = self.file.path().file_name().unwrap_or_default().as_encoded_bytes();
        match name {
            _ if name.starts_with(b"ion") => Content::Ionosphere,
            _ if name.starts_with(b"tropoStack") => Content::Troposphere,
            _ if name.starts_with(b"setStack") => Content::Tides,
            _ => Content::Displacement,
        }
    }

    /// The kept pairs' perpendicular baselines.
    pub fn baselines(&self, cx: &Context) -> Result<Vec<f32>> {
        let all = per_pair(&self.file, "bperp", self.shape[0], cx)?;
        Ok(self.kept.iter().map(|&m| all[m]).collect())
    }

    /// Like [`Stack::raster`], for one that is read again and again.
    pub fn cached(&self, name: &str) -> Result<Arc<Dataset>> {
        let mut opened = self.opened.lock().map_err(|_| anyhow!("an earlier read failed"))?;
        if !opened.contains_key(name) {
            opened.insert(name.into(), Arc::new(self.raster(name)?));
        }
        Ok(opened[name].clone())
    }

    /// A dataset with an image for each stored pair.
    pub fn raster(&self, name: &str) -> Result<Dataset> {
        let dataset = self.file.dataset(name)?;
        let shape = dataset.shape();
        let dtype = dataset.dtype()?;
        ensure!(shape == self.shape, "{dataset} has shape {shape:?}; expected {:?}", self.shape);
        ensure!(!dtype.is_complex(), "{dataset} is {dtype}; expected real numbers");
        Ok(dataset)
    }
}

/// Part of the images of these stored pairs, which ascend, as float32.
pub(crate) fn read_pairs(
    raster: &Dataset,
    pairs: &[usize],
    part: [Range<usize>; 2],
    cx: &Context,
) -> Result<Array> {
    read_stored_pairs(raster, pairs, part, cx)?.cast(DType::F32, cx)
}

/// Like [`read_pairs`], in the type that they are stored in.
pub(crate) fn read_stored_pairs(
    raster: &Dataset,
    pairs: &[usize],
    [rows, columns]: [Range<usize>; 2],
    cx: &Context,
) -> Result<Array> {
    let first = pairs[0];
    let image = rows.len() * columns.len() * raster.dtype()?.size();
    let mut all = raster.read_slab(&[first..pairs[pairs.len() - 1] + 1, rows, columns], cx)?;
    let bytes = all.bytes_mut()?;
    for (to, from) in pairs.iter().map(|m| m - first).enumerate().filter(|(to, from)| to != from) {
        bytes.copy_within(from * image..(from + 1) * image, to * image);
    }
    all.rows(0..pairs.len())
}
