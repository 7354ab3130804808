//! Finds and reads the arrays that make up one block of a frame.
//!
//! An archive names them `<kind>_<tag>_<ident>`, and an HDF5 file `<ident>/<kind>_<tag>`.

use anyhow::{Context as _, Result, ensure};
use wcflow_core::{Array, Context, DType};

use crate::cli::data_file::{DataFile, Entry};

/// The parts of an array's name.
struct Parts<'a> {
    /// With its last slash, or empty.
    folder: &'a str,
    /// What follows the kind.
    rest: &'a str,
    tag: &'a str,
    event: Option<i64>,
}

impl<'a> Parts<'a> {
    fn of(name: &'a str, kind: &str) -> Option<Self> {
        let folder = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
        let rest = name[folder.len()..].strip_prefix(kind)?.strip_prefix('_')?;
        let group = folder.rsplit('/').nth(1).and_then(|group| group.parse().ok());
        let suffix =
            rest.rsplit_once('_').and_then(|(tag, ident)| Some((tag, ident.parse().ok()?)));
        Some(match suffix {
            Some((tag, event)) if group.is_none() => Self { folder, rest, tag, event: Some(event) },
            _ => Self { folder, rest, tag: rest, event: group },
        })
    }
}

/// An array of samples that has its channels and its ticks beside it.
pub(super) struct BlockName<'a> {
    pub entry: &'a Entry,
    /// Empty for the untagged.
    pub tag: &'a str,
    pub event: Option<i64>,
    folder: &'a str,
    channels: String,
    tickinfo: String,
}

fn numbers(array: Array, cx: &Context) -> Result<Vec<f64>> {
    Ok(array.cast(DType::F64, cx)?.as_slice::<f64>()?.to_vec())
}

fn integers(array: Array, cx: &Context) -> Result<Vec<i32>> {
    let whole = |x: f64| {
        ensure!(f64::from(x as i32) == x, "{x} is not a 32-bit integer");
        Ok(x as i32)
    };
    numbers(array, cx)?.into_iter().map(whole).collect()
}

impl<'a> BlockName<'a> {
    pub fn of(entry: &'a Entry, file: &DataFile) -> Option<Self> {
        let Parts { folder, rest, tag, event } = Parts::of(&entry.name, "frame")?;
        let is_real_image = entry.shape.len() == 2 && !entry.dtype?.is_complex();
        let sibling =
            |kind: &str| Some(format!("{folder}{kind}_{rest}")).filter(|name| file.has(name));
        is_real_image.then_some(Self {
            entry,
            tag: if tag == "*" { "" } else { tag },
            event,
            folder,
            channels: sibling("channels")?,
            tickinfo: sibling("tickinfo")?,
        })
    }

    pub fn read_channels(&self, file: &DataFile, cx: &Context) -> Result<Vec<i32>> {
        integers(file.read_all(&[&self.channels], cx)?.remove(0), cx)
            .with_context(|| format!("{:?}: {:?}", file.path, self.channels))
    }

    /// The label of a mask of this block's event, if that is what the array is.
    fn mask_label<'b>(&self, name: &'b str) -> Option<&'b str> {
        let mask = Parts::of(name, "chanmask")?;
        (mask.folder == self.folder && mask.event == self.event).then_some(mask.tag)
    }
}

/// The ticks of one channel that a mask covers.
pub(super) struct MaskRange {
    pub channel: i32,
    pub ticks: std::ops::Range<i64>,
}

pub(super) struct ChannelMask {
    pub label: String,
    pub ranges: Vec<MaskRange>,
}

impl ChannelMask {
    fn of(label: &str, array: Array, cx: &Context) -> Result<Self> {
        let shape = array.shape();
        ensure!(matches!(shape, [_, 3] | [0, ..]), "its shape is {shape:?}; expected (ranges, 3)");
        let range = |&[channel, start, end]: &[i32; 3]| MaskRange {
            channel,
            ticks: start.into()..end.into(),
        };
        let ranges = integers(array, cx)?.as_chunks().0.iter().map(range).collect();
        Ok(Self { label: label.into(), ranges })
    }
}

/// A block as its file has it. Sample `k` is at `time + (first_tick + k) × tick` ns.
pub(super) struct Block<'a> {
    pub name: BlockName<'a>,
    /// Float32, a row for each of `channels`.
    pub samples: Array,
    pub channels: Vec<i32>,
    pub time: f64,
    pub tick: f64,
    pub first_tick: i64,
    pub masks: Vec<ChannelMask>,
}

impl<'a> Block<'a> {
    pub fn read(name: BlockName<'a>, file: &DataFile, cx: &Context) -> Result<Self> {
        let about = |array: &str| format!("{:?}: {array:?}", file.path);
        let shape = &name.entry.shape;
        ensure!(
            !shape.contains(&0),
            "{} is empty: its shape is {shape:?}",
            about(&name.entry.name)
        );

        let arrays = file.entries.iter().map(|entry| entry.name.as_str());
        let mut mask_names: Vec<_> =
            arrays.filter(|array| name.mask_label(array).is_some()).collect();
        mask_names.sort_unstable();
        mask_names.dedup();
        let own = [name.entry.name.as_str(), &name.channels, &name.tickinfo];
        let mut arrays = file.read_all(&[&own[..], &mask_names].concat(), cx)?;

        let samples = arrays.remove(0).cast(DType::F32, cx)?;
        let channels = integers(arrays.remove(0), cx).with_context(|| about(&name.channels))?;
        // A name may come twice in a file, and the one that is read need not be the one listed.
        ensure!(
            samples.shape() == shape,
            "{} comes twice, with two shapes",
            about(&name.entry.name)
        );
        ensure!(
            channels.len() == shape[0],
            "{} has {} channels for {} rows",
            about(&name.channels),
            channels.len(),
            shape[0]
        );
        let tickinfo = numbers(arrays.remove(0), cx).with_context(|| about(&name.tickinfo))?;
        let &[time, tick, first_tick] = tickinfo
            .first_chunk()
            .filter(|[_, _, first_tick]| first_tick.abs() <= f64::from(i32::MAX))
            .with_context(|| {
                format!(
                    "{} is {tickinfo:?}; expected time, tick and first tick",
                    about(&name.tickinfo)
                )
            })?;
        let mask = |(array, own): (Array, &str)| {
            let label = name.mask_label(own).unwrap_or(own);
            ChannelMask::of(label, array, cx).with_context(|| about(own))
        };
        let masks = arrays.into_iter().zip(mask_names).map(mask).collect::<Result<_>>()?;
        Ok(Self { name, samples, channels, time, tick, first_tick: first_tick as i64, masks })
    }

    pub fn tick_count(&self) -> usize {
        self.samples.shape()[1]
    }

    pub fn row(&self, row: usize) -> Result<&[f32]> {
        Ok(&self.samples.as_slice()?[row * self.tick_count()..][..self.tick_count()])
    }

    /// Ascending, and each once.
    pub fn distinct_channels(&self) -> Vec<i32> {
        let mut channels = self.channels.clone();
        channels.sort_unstable();
        channels.dedup();
        channels
    }
}
