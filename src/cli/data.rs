//! The commands that look at data files.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use wcflow_array::transform::subtract_median;
use wcflow_core::{Array, Context, DType, c32, did_you_mean, listed};
use wcflow_io::{ArrayFile, Container, TarEvent, TarReader};
use wcflow_report::plot::{Axis, Picture};

use super::{emit, print, processors};

/// An array's name, with its type and shape if it holds numbers.
type Listing = Vec<(String, Option<(DType, Vec<usize>)>)>;

/// A file of arrays. A tar can only be read from its start.
enum DataFile<'a> {
    Indexed(Box<ArrayFile>),
    Tar(&'a Path),
}

fn member_name(path: &str) -> Option<&str> {
    path.rsplit('/').next()?.strip_suffix(".npy").filter(|name| !name.starts_with("._"))
}

impl<'a> DataFile<'a> {
    fn open(path: &'a Path, cx: &Context) -> Result<Self> {
        Ok(match Container::of(path) {
            Ok(Container::Tar(_)) => Self::Tar(path),
            _ => Self::Indexed(Box::new(ArrayFile::open(path, cx)?)),
        })
    }

    fn list(&self, cx: &Context) -> Result<Listing> {
        let mut tar = match self {
            Self::Tar(path) => TarReader::open(path, cx)?,
            Self::Indexed(file) => {
                return Ok(file
                    .names()
                    .enumerate()
                    .map(|(index, name)| (name.into(), file.describe(index, cx).ok()))
                    .collect());
            }
        };
        let mut listing = Vec::new();
        while let TarEvent::Member(name, array) =
            tar.next(|name| member_name(name).is_some(), cx)?
        {
            listing.push((
                member_name(&name).unwrap_or(&name).into(),
                array.map(|a| (a.dtype(), a.shape().into())),
            ));
        }
        Ok(listing)
    }

    fn read(&self, name: &str, slab: &[Range<usize>], cx: &Context) -> Result<Array> {
        let mut tar = match self {
            Self::Indexed(file) => return file.read_slab(name, slab, cx),
            Self::Tar(path) => TarReader::open(path, cx)?,
        };
        while let TarEvent::Member(_, array) =
            tar.next(|path| member_name(path) == Some(name), cx)?
        {
            if let Some(array) = array {
                return slab
                    .iter()
                    .cloned()
                    .enumerate()
                    .try_fold(array, |array, (axis, range)| array.slice(axis, range, cx));
            }
        }
        anyhow::bail!("there is no array {name:?}")
    }
}

/// List the arrays of a data file: .npy, .npz, any frame file, or HDF5
#[derive(Args)]
#[command(after_help = "Example:\n  wcflow info spng.npz")]
pub(super) struct Info {
    /// The file
    file: PathBuf,
}

impl Info {
    pub fn run(self) -> Result<()> {
        let listing =
            Context::standalone(processors(), |cx| DataFile::open(&self.file, cx)?.list(cx))?;
        let row = |(name, numbers): (String, Option<(DType, Vec<usize>)>)| match numbers {
            Some((dtype, shape)) => vec![name, dtype.to_string(), format!("{shape:?}")],
            None => vec![name, "not numbers".into(), String::new()],
        };
        let header = ["array", "type", "shape"].map(String::from).to_vec();
        print(&wcflow_report::align(
            &[header].into_iter().chain(listing.into_iter().map(row)).collect::<Vec<_>>(),
            0,
        ))
    }
}

/// Draw a frame as an event display, or any two axes of an array
///
/// Complex values are drawn as magnitudes. Raw ADC frames have each channel's median taken off.
#[derive(Args)]
#[command(after_help = "Examples:
  wcflow plot spng.npz -o event.png
  wcflow plot timeseries.h5 --array timeseries --slice=-1,:,100:400 -o last.png")]
pub(super) struct Plot {
    /// The file
    file: PathBuf,
    /// The PNG to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The array [default: `image`, or else the first of the largest]
    #[arg(long, value_name = "NAME")]
    array: Option<String>,
    /// As in NumPy, an index or START:END for each axis, leaving two [default: the last of each
    /// leading axis]
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    slice: Vec<String>,
    /// The values at the ends of the colour bar
    #[arg(long, value_name = "LOW,HIGH", value_delimiter = ',', allow_hyphen_values = true)]
    range: Vec<f64>,
}

/// The range that one word of `--slice` takes of an axis, and whether the axis stays.
fn cut(word: &str, len: usize) -> Result<(Range<usize>, bool)> {
    let place = |text: &str, default: usize| match text.trim() {
        "" => Ok(default as i64),
        text => text
            .parse::<i64>()
            .map(|at| if at < 0 { at + len as i64 } else { at })
            .with_context(|| format!("--slice has {word:?}")),
    };
    let (range, stays) = match word.split_once(':') {
        Some((start, end)) => (place(start, 0)?.max(0)..place(end, len)?.min(len as i64), true),
        None => place(word, 0).map(|at| (at..at.saturating_add(1), false))?,
    };
    ensure!(
        range.start >= 0 && !range.is_empty() && range.end <= len as i64,
        "--slice has {word:?}, but that axis has length {len}"
    );
    Ok((range.start as usize..range.end as usize, stays))
}

impl Plot {
    fn choose<'a>(&self, listing: &'a Listing) -> Result<(&'a str, &'a [usize])> {
        let images = || {
            listing
                .iter()
                .filter_map(|(name, numbers)| Some((name.as_str(), &numbers.as_ref()?.1[..])))
                .filter(|a| a.1.len() >= 2)
        };
        let names = || images().map(|(name, _)| name);
        let wanted = self.array.as_deref().map(|name| name.trim_start_matches('/'));
        let named = images().find(|(name, _)| *name == wanted.unwrap_or("image"));
        let largest = || {
            images()
                .rev()
                .max_by_key(|(_, shape)| shape.iter().fold(1usize, |n, &len| n.saturating_mul(len)))
        };
        named.or_else(|| largest().filter(|_| wanted.is_none())).with_context(|| {
            let name = wanted
                .map(|name| format!(" {name:?}{}", did_you_mean(name, names())))
                .unwrap_or_default();
            format!(
                "{:?} has no array{name} of two or more axes; those are {}",
                self.file,
                listed(names())
            )
        })
    }

    fn draw(&self, cx: &Context) -> Result<Vec<u8>> {
        let file = DataFile::open(&self.file, cx)?;
        let listing = file.list(cx)?;
        let (name, shape) = self.choose(&listing)?;
        ensure!(
            self.slice.len() <= shape.len(),
            "--slice has {} axes, but {name:?} has shape {shape:?}",
            self.slice.len()
        );
        let long = |axis: usize| {
            shape[axis + 1..].iter().filter(|&&len| len > 1).count() < 2
                && (shape[axis] > 1 || shape.len() == 2)
        };
        let default = |axis: usize| {
            if long(axis) || (!self.slice.is_empty() && shape.len() - axis <= 2) {
                ":"
            } else {
                "-1"
            }
        };
        let words: Vec<_> = (0..shape.len())
            .map(|axis| self.slice.get(axis).map_or(default(axis), String::as_str))
            .collect();
        let cuts = words
            .iter()
            .zip(shape)
            .map(|(word, &len)| cut(word, len))
            .collect::<Result<Vec<_>>>()?;
        let kept = cuts.iter().enumerate().filter(|(_, cut)| cut.1);
        let axes = kept.map(|(axis, (range, _))| Axis {
            label: format!("axis {axis}"),
            start: range.start as f64,
            len: range.len(),
        });
        let mut axes: [Axis; 2] = Vec::from_iter(axes).try_into().ok().with_context(|| {
            format!("{name:?} has shape {shape:?}; give a --slice that leaves two axes")
        })?;

        let slab: Vec<_> = cuts.into_iter().map(|cut| cut.0).collect();
        let mut image = file.read(name, &slab, cx)?.reshape(&[axes[0].len, axes[1].len])?;
        let mut title =
            if shape.len() > 2 { format!("{name}[{}]", words.join(", ")) } else { name.into() };
        if image.dtype().is_complex() {
            (image, title) =
                (image.cast(DType::C32, cx)?.map(cx, |z: c32| z.norm())?, format!("|{title}|"));
        }
        let mut image = image.cast(DType::F32, cx)?;

        let part = |kind: &str, range: &Range<usize>| {
            let part = name.replacen("frame_", kind, 1);
            let array = listing
                .iter()
                .any(|(own, _)| *own == part && part != name)
                .then(|| file.read(&part, std::slice::from_ref(range), cx));
            Some(array?.ok()?.cast(DType::F64, cx).ok()?.as_slice::<f64>().ok()?.to_vec())
        };
        let frame = part("channels_", &slab[0])
            .zip(part("tickinfo_", &(2..3)))
            .filter(|_| shape.len() == 2);
        if let Some((channels, tbin)) = &frame {
            let consecutive = channels.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
            axes[0].label = if consecutive { "channel" } else { "row" }.into();
            axes[0].start = if consecutive { channels[0] } else { axes[0].start };
            (axes[1].label, axes[1].start) = ("tick".into(), axes[1].start + tbin[0]);
            image = subtract_median(image, 1, None, cx)?;
        }
        ensure!(
            matches!(self.range.len(), 0 | 2),
            "--range has {} numbers; expected LOW,HIGH",
            self.range.len()
        );
        let title = format!("{}: {title}", self.file.file_name().unwrap_or_default().display());
        Picture {
            title,
            values: image.as_slice()?,
            axes,
            range: self.range.first_chunk().copied(),
            sparse: frame.is_some(),
        }
        .png()
    }

    pub fn run(self) -> Result<()> {
        let is_png =
            self.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("png"));
        ensure!(is_png, "{:?} does not end in .png", self.output);
        emit(
            Some(&self.output),
            &[&self.file],
            &Context::standalone(processors(), |cx| self.draw(cx))?,
        )
    }
}
