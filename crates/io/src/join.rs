//! Joins the parts of an output that shards have written.

use std::collections::BTreeMap;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;

use crate::ArrayWriter;
use crate::zip_writer::ZipWriter;
use crate::{ArchiveWriter, ArrayFile, Container, TarEvent, TarReader, ZipReader, hdf5, npy};

type Axes = BTreeMap<String, usize>;

/// The bytes of a dataset that are copied at once.
const SLAB: usize = 32 << 20;

/// Writes `whole` from its parts, which have its format. The arrays named in `axes` continue from
/// part to part, and any others beside them are the same in each; if there are none, each part
/// adds members of its own.
pub fn join(whole: &Path, parts: &[PathBuf], axes: &Axes, cx: &Context) -> Result<()> {
    match (parts, Container::of(whole).ok()) {
        ([only], _) => {
            Ok(std::io::copy(&mut cx.open(only)?, &mut cx.create(whole)?.file).map(drop)?)
        }
        _ if crate::is_hdf5(whole) => datasets(whole, parts, axes, cx),
        (_, Some(Container::Zip)) => zip(whole, parts, axes, cx),
        (_, Some(Container::Tar(_))) => tar(whole, parts, axes, cx),
        (_, None) => {
            let read = |part: &PathBuf| ArrayFile::open(part, cx)?.read("in0", cx);
            let arrays = parts.iter().map(read).collect::<Result<Vec<_>>>()?;
            let (name, &axis) = axes.first_key_value().context("no axis to join along")?;
            let mut writer = ArrayWriter::create(whole, 0, cx)?;
            writer.write_whole(name, &Array::concatenate(&arrays, axis, cx)?, cx)?;
            writer.finish()
        }
    }
}

/// The type and shape of arrays laid end to end.
fn joined(parts: Vec<(DType, Vec<usize>)>, axis: usize) -> Result<(DType, Vec<usize>)> {
    let across = |(dtype, shape): &(DType, Vec<usize>)| {
        Some((*dtype, [shape.get(..axis)?, shape.get(axis + 1..)?].concat()))
    };
    let fit = |part| across(part).is_some_and(|own| across(&parts[0]) == Some(own));
    ensure!(parts.iter().all(fit), "the parts {parts:?} do not join along axis {axis}");
    let (dtype, mut shape) = parts[0].clone();
    shape[axis] = parts.iter().map(|(_, shape)| shape[axis]).sum();
    Ok((dtype, shape))
}

struct Bytes(Array);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

fn zip(whole: &Path, parts: &[PathBuf], axes: &Axes, cx: &Context) -> Result<()> {
    let first = ZipReader::open(&parts[0], cx)?;
    let deflated = first.members.iter().any(|m| m.method != rawzip::CompressionMethod::STORE);
    let mut zip = ZipWriter::new(BufWriter::new(cx.create(whole)?.file), deflated.into());
    if axes.is_empty() {
        parts.iter().try_for_each(|part| zip.copy_all(&ZipReader::open(part, cx)?))?;
        return zip.finish();
    }
    for (index, member) in first.names().enumerate() {
        let name = member.trim_end_matches(".npy");
        let open = |part: &PathBuf| ArrayFile::open(part, cx);
        let (axis, parts) = match axes.get(name) {
            Some(&axis) => (axis, parts),
            None => (0, &parts[..1]),
        };
        let shapes = parts.iter().map(|part| open(part)?.describe(index, cx));
        let (dtype, shape) = joined(shapes.collect::<Result<_>>()?, axis)?;
        let header = npy::header(dtype, &shape);
        let arrays = parts.iter().map(|part| open(part)?.read(name, cx));
        if axis == 0 {
            zip.add(member, &header, arrays.map(|array| array.map(Bytes)), cx)?;
        } else {
            let array = Array::concatenate(&arrays.collect::<Result<Vec<_>>>()?, axis, cx);
            zip.add(member, &header, [array.map(Bytes)], cx)?;
        }
    }
    zip.finish()
}

fn tar(whole: &Path, parts: &[PathBuf], axes: &Axes, cx: &Context) -> Result<()> {
    let mut writer = ArchiveWriter::create(whole, 1, cx)?;
    let mut blocks = BTreeMap::new();
    for (index, part) in parts.iter().enumerate() {
        let mut tar = TarReader::open(part, cx)?;
        while let TarEvent::Member(member, Some(array)) = tar.next(|_| true, cx)? {
            let name = member.trim_end_matches(".npy");
            match axes.get_key_value(name) {
                Some(entry) => blocks.entry(entry).or_insert_with(Vec::new).push(array),
                None if index == 0 || axes.is_empty() => writer.add_array(name, &array, cx)?,
                None => {}
            }
        }
    }
    for ((name, &axis), blocks) in blocks {
        writer.add_array(name, &Array::concatenate(&blocks, axis, cx)?, cx)?;
    }
    writer.finish()
}

fn datasets(whole: &Path, parts: &[PathBuf], axes: &Axes, cx: &Context) -> Result<()> {
    let writer = hdf5::Writer::create(whole, cx)?;
    let open = |part| hdf5::File::open(part, cx);
    for (name, value) in open(&parts[0])?.attributes("/")? {
        writer.set_attribute("/", &name, &value)?;
    }
    for part in if axes.is_empty() { parts } else { &parts[..1] } {
        let part = open(part)?;
        let is_whole = |name: &String| {
            !axes.keys().any(|path| path.trim_start_matches('/').split('/').next() == Some(name))
        };
        part.members("/")?.into_iter().filter(is_whole).try_for_each(|m| writer.copy(&part, &m))?;
    }
    for (name, &axis) in axes {
        let describe = |dataset: hdf5::Dataset| Ok((dataset.dtype()?, dataset.shape().to_vec()));
        let shapes = parts.iter().map(|part| describe(open(part)?.dataset(name)?));
        let (dtype, shape) = joined(shapes.collect::<Result<_>>()?, axis)?;
        let step = (SLAB * shape[axis] / Array::size_of(dtype, &shape)?.max(1)).max(1);
        let reserved = writer.reserve(name, dtype, &shape)?;
        let mut start = vec![0; shape.len()];
        for part in parts {
            let dataset = open(part)?.dataset(name)?;
            let mut slab: Vec<_> = dataset.shape().iter().map(|&len| 0..len).collect();
            let len = dataset.shape()[axis];
            for first in (0..len).step_by(step) {
                slab[axis] = first..len.min(first + step);
                reserved.write(&start, &dataset.read_slab(&slab, cx)?)?;
                start[axis] += slab[axis].len();
            }
        }
    }
    writer.finish()
}
