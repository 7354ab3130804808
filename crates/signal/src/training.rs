//! The tensor nodes of Wire-Cell's jobs that make training data.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::Value;
use wcflow_array::metadata::{as_text, format_path};
use wcflow_core::prelude::*;
use wcflow_io::hdf5::Writer;
use wcflow_io::{ArchiveWriter, Container};

use crate::frame::Matches;

pub(crate) fn register(registry: &mut Registry) {
    registry.map::<TdmToTensorSet>("TdmToTensorSet").alias("SPNGTdmToTensorSet");
    registry.sink::<TensorFileSink>("TensorFileSink");
    registry.sink::<HioTensorSink>("HioTensorSink");
}

/// Keeps chosen tensors of a set, and brings them to the host.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct TdmToTensorSet {
    /// Match objects, as for TdmToFrame, for the tensors to keep, in that order. By default all.
    include_rules: Matches,
    /// Likewise for those of them to drop.
    exclude_rules: Matches,
}

impl Map for TdmToTensorSet {
    type In = TensorSet;
    type Out = TensorSet;

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn map(&mut self, set: TensorSet, cx: &Context) -> Result<TensorSet> {
        let mut places = if self.include_rules.is_empty() {
            (0..set.tensors.len()).collect()
        } else {
            self.include_rules.places(&set)
        };
        let mut barred = HashSet::<usize>::from_iter(self.exclude_rules.places(&set));
        places.retain(|&place| barred.insert(place));
        if places.is_empty() {
            cx.warn(format_args!("no tensor of set {} is kept", set.ident));
        }
        Ok(TensorSet { tensors: places.iter().map(|&at| set.tensors[at].clone()).collect(), ..set })
    }
}

/// Writes each set to an archive: its metadata, and each tensor's metadata and array.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct TensorFileSink {
    /// The file: `.npz`, `.zip`, or `.tar`, plain or compressed.
    outname: PathBuf,
    /// What the name of every member starts with.
    prefix: String,
    /// Whether to write no members.
    dump_mode: bool,
    #[serde(skip)]
    writer: Option<ArchiveWriter>,
    #[serde(skip)]
    idents: HashSet<i64>,
}

impl Default for TensorFileSink {
    fn default() -> Self {
        Self {
            outname: "tensors.npz".into(),
            prefix: String::new(),
            dump_mode: false,
            writer: None,
            idents: HashSet::new(),
        }
    }
}

fn to_json(metadata: &Metadata) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Some(metadata).filter(|own| !own.is_empty()))?)
}

impl Sink for TensorFileSink {
    type In = TensorSet;

    fn check(&self) -> Result<()> {
        Container::of(&self.outname).map(drop).context("key \"outname\"")
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer = Some(ArchiveWriter::create(&self.outname, 1, cx)?);
        Ok(())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn take(&mut self, set: TensorSet, cx: &Context) -> Result<()> {
        if self.dump_mode {
            return Ok(());
        }
        let TensorSet { ident, metadata, tensors } = set;
        if !self.idents.insert(ident) {
            cx.warn(format_args!("set {ident} comes again; NumPy will see only the last"));
        }
        let prefix = &self.prefix;
        let writer = self.writer.as_mut().context("not open")?;
        writer.add(
            &format!("{prefix}tensorset_{ident}_metadata.json"),
            &[],
            &to_json(&metadata)?,
            cx,
        )?;
        for (index, tensor) in tensors.iter().enumerate() {
            let name = format!("{prefix}tensor_{ident}_{index}");
            writer.add(&format!("{name}_metadata.json"), &[], &to_json(&tensor.metadata)?, cx)?;
            if !tensor.shape().is_empty() {
                writer.add_array(&format!("{name}_array"), tensor.host()?, cx)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.writer.take().context("not open")?.finish()
    }
}

/// Writes each set as a group of an HDF5 file. Its tensors are the datasets `0`, `1` and so on, and
/// metadata becomes attributes.
#[derive(Deserialize, JsonSchema)]
struct HioTensorSink {
    /// The file.
    filename: PathBuf,
    /// The group's path, with each `{key}` replaced by the set's `ident` or metadata.
    #[serde(default = "by_ident")]
    datapath_pattern: String,
    /// The deflate level; 0 is off.
    #[serde(default)]
    gzip: u8,
    /// The shape of a chunk, for the tensors with so many axes.
    #[serde(default)]
    chunks: Vec<usize>,
    /// Unless false, a set or tensor that has a `datapath` is also linked there.
    links: Option<bool>,
    #[serde(skip)]
    writer: Option<Writer>,
}

fn by_ident() -> String {
    "tensorsets/{ident}".into()
}

/// A chunk's length along an axis for which none is given.
const CHUNK: usize = 256;

impl HioTensorSink {
    fn describe(&self, writer: &Writer, path: &str, metadata: &Metadata) -> Result<()> {
        for (key, value) in metadata {
            let number = match (value, value.as_i64(), value.as_f64()) {
                (Value::Null, ..) => continue,
                (Value::Bool(flag), ..) => Array::from_slice(&[], &[u8::from(*flag)])?,
                (_, Some(whole), _) => Array::from_slice(&[], &[whole])?,
                (_, _, Some(real)) => Array::from_slice(&[], &[real])?,
                _ => {
                    writer.set_fixed_text(path, key, &as_text(value))?;
                    continue;
                }
            };
            writer.set_attribute(path, key, &number.into())?;
        }
        let link = metadata.get("datapath").and_then(Value::as_str).filter(|link| !link.is_empty());
        let is_new = |link: &&str| link.trim_matches('/') != path.trim_matches('/');
        if let Some(link) = link.filter(is_new).filter(|_| self.links != Some(false)) {
            ensure!(!writer.has(link), "the datapath {link:?} comes twice; see key \"links\"");
            writer.link(path, link)?;
        }
        Ok(())
    }
}

impl Sink for HioTensorSink {
    type In = TensorSet;

    fn check(&self) -> Result<()> {
        ensure!(self.gzip <= 9, "key \"gzip\" is {}; expected 0 to 9", self.gzip);
        Ok(())
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer = Some(Writer::create(&self.filename, cx)?);
        Ok(())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn take(&mut self, mut set: TensorSet, _: &Context) -> Result<()> {
        let writer = self.writer.as_ref().context("not open")?;
        set.metadata.insert("ident".into(), set.ident.into());
        let group = format_path(&self.datapath_pattern, &set.metadata)
            .context("key \"datapath_pattern\"")?;
        ensure!(
            !writer.has(&group),
            "the group {group:?} comes twice; see key \"datapath_pattern\""
        );
        writer.group(&group)?;
        self.describe(writer, &group, &set.metadata)?;
        for (index, tensor) in set.tensors.iter().enumerate() {
            let shape = tensor.shape();
            let wanted = if self.chunks.len() == shape.len() {
                self.chunks.clone()
            } else {
                vec![CHUNK; shape.len()]
            };
            let chunk: Vec<_> =
                wanted.iter().zip(shape).map(|(&own, &len)| own.min(len).max(1)).collect();
            let level = if shape.is_empty() { 0 } else { self.gzip };
            let path = format!("{group}/{index}");
            writer.write_filtered(&path, tensor.host()?, &chunk, false, level)?;
            self.describe(writer, &path, &tensor.metadata)?;
        }
        Ok(())
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.writer.take().context("not open")?.finish()
    }
}
