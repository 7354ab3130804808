//! Sources and sinks for plain named arrays in `.npz`, `.npy` and HDF5 files.

use std::collections::HashSet;
use std::path::PathBuf;

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Place, Port, Ports, Shard, ShardRange};

use crate::{ArrayFile, ArrayWriter};

/// The metadata key that marks the stand-in for an optional array that a file lacks.
const ABSENT: &str = "absent";

/// The stand-in for an optional array that is not there.
pub fn absent() -> Result<Tensor> {
    let mut tensor = Tensor::from(Array::zeros(DType::F32, &[0])?);
    tensor.metadata.insert(ABSENT.into(), true.into());
    Ok(tensor)
}

/// Whether a tensor stands in for an optional array that its file lacks.
pub fn is_absent(tensor: &Tensor) -> bool {
    tensor.size() == 0 && tensor.metadata.contains_key(ABSENT)
}

/// Gives the named arrays of a file once, one on each output.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ArraySource {
    /// The file: `.npz`, `.npy`, HDF5 or `.mat`.
    filename: PathBuf,
    /// The array for each output.
    arrays: Vec<String>,
    /// Those of `arrays` that the file may lack. Such an output gives an empty array whose
    /// metadata has the key `absent`.
    #[serde(default)]
    optional: Vec<String>,
    /// Lets the job run in shards.
    batch: Option<Batch>,
    #[serde(skip)]
    file: Option<ArrayFile>,
    #[serde(skip)]
    share: Option<ShardRange>,
}

/// Arrays whose first axis counts frames that the graph treats apart.
#[derive(Deserialize, JsonSchema)]
struct Batch {
    /// The arrays that each shard takes its frames of.
    arrays: Vec<String>,
    /// The number of axes of the first of them. With another number it is a single frame.
    rank: usize,
}

impl ArraySource {
    fn read(&self, file: &ArrayFile, name: &str, cx: &Context) -> Result<Tensor> {
        let batched = self.batch.iter().any(|batch| batch.arrays.iter().any(|own| own == name));
        let Some(ShardRange { range, total }) = self.share.as_ref().filter(|_| batched) else {
            return Ok(file.read(name, cx)?.into());
        };
        let (_, shape) = file.describe(file.find(name)?, cx)?;
        ensure!(
            shape.first() == Some(total),
            "{name} has shape {shape:?}; expected {total} frames"
        );
        let slab = [range.clone()].into_iter().chain(shape[1..].iter().map(|&len| 0..len));
        let mut tensor = Tensor::from(file.read_slab(name, &slab.collect::<Vec<_>>(), cx)?);
        tensor.place = Some(Place { axis: 0, start: range.start, total: *total });
        Ok(tensor)
    }
}

impl Node for ArraySource {
    fn ports(&self) -> Ports {
        Ports { inputs: vec![], outputs: vec![Port::of::<Tensor>(); self.arrays.len()] }
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let file = self.file.insert(ArrayFile::open(&self.filename, cx)?);
        let mut required = self.arrays.iter().filter(|name| !self.optional.contains(name));
        required.try_for_each(|name| file.find(name).map(drop))
    }

    fn take_share(&mut self, shard: Shard, cx: &Context) -> Result<Option<ShardRange>> {
        let (Some(file), Some(Batch { arrays, rank })) = (&self.file, &self.batch) else {
            return Ok(None);
        };
        let first = arrays.first().context("key \"batch.arrays\" is empty")?;
        let (_, shape) = file.describe(file.find(first)?, cx)?;
        self.share = shape.first().filter(|_| shape.len() == *rank).map(|&n| shard.share(n));
        Ok(Some(self.share.clone().unwrap_or(shard.share(1))))
    }

    fn call(&mut self, _: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let file = self.file.take().context("not open")?;
        let read = |name: &String| file.has(name).then(|| self.read(&file, name, cx)).transpose();
        let tensors = cx.collect(&self.arrays, read);
        for (port, tensor) in tensors.into_iter().enumerate() {
            out.send(port, tensor?.map_or_else(absent, Ok)?);
        }
        out.end();
        Ok(())
    }
}

/// Gives the arrays `<prefix>0`, `<prefix>1`, ... of a file once, as a tensor set.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ArraySetSource {
    /// The file: `.npz`, `.npy`, HDF5 or `.mat`.
    filename: PathBuf,
    /// What the arrays' names start with.
    prefix: String,
    #[serde(skip)]
    file: Option<ArrayFile>,
}

impl Source for ArraySetSource {
    type Out = TensorSet;

    fn open(&mut self, cx: &Context) -> Result<()> {
        let file = self.file.insert(ArrayFile::open(&self.filename, cx)?);
        file.find(&format!("{}0", self.prefix)).map(drop)
    }

    fn next(&mut self, cx: &Context) -> Result<Option<TensorSet>> {
        let Some(file) = self.file.take() else { return Ok(None) };
        let names = (0..).map(|index| format!("{}{index}", self.prefix));
        let names: Vec<_> = names.take_while(|name| file.has(name)).collect();
        Ok(Some(TensorSet { tensors: file.read_all(&names, cx)?, ..TensorSet::default() }))
    }
}

/// The keys and state that both sinks have.
#[derive(Deserialize, JsonSchema)]
struct ArrayOutput {
    /// The file: `.npz`, `.npy`, `.h5`, or any container of frame files.
    filename: PathBuf,
    /// From 0, none, to 9.
    #[serde(default)]
    compression: u32,
    #[serde(skip)]
    writer: Option<ArrayWriter>,
}

impl ArrayOutput {
    fn create(&self, cx: &Context) -> Result<ArrayWriter> {
        ArrayWriter::create(&self.filename, self.compression, cx)
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer = Some(self.create(cx)?);
        Ok(())
    }

    fn write(&mut self, named: impl Iterator<Item = (String, Tensor)>, cx: &Context) -> Result<()> {
        let writer = self.writer.as_mut().context("not open")?;
        for (name, tensor) in named {
            writer.write(&name, &tensor, cx)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.writer.take().context("not open")?.finish()
    }
}

/// Writes each input as a named array. Later items of the stream get `_1`, `_2`, ... added.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ArraySink {
    /// The array's name for each input.
    arrays: Vec<String>,
    #[serde(flatten)]
    output: ArrayOutput,
}

impl Node for ArraySink {
    fn ports(&self) -> Ports {
        Ports { inputs: vec![Port::of::<Tensor>(); self.arrays.len()], outputs: vec![] }
    }

    fn check(&self) -> Result<()> {
        let mut seen = HashSet::new();
        for name in &self.arrays {
            ensure!(seen.insert(name), "key \"arrays\" has {name:?} twice");
        }
        Ok(())
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let writer = self.output.create(cx)?;
        let has_one_input = self.arrays.len() == 1;
        self.output.writer = Some(if has_one_input { writer.one_at_a_time() } else { writer });
        Ok(())
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.output.filename.clone())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn call(&mut self, inputs: Vec<Item>, _: &mut Outbox, cx: &Context) -> Result<()> {
        let tensors = inputs.into_iter().map(Item::take).collect::<Result<Vec<_>>>()?;
        self.output.write(self.arrays.iter().cloned().zip(tensors), cx)
    }

    fn finish(&mut self, _: &mut Outbox, _: &Context) -> Result<()> {
        self.output.finish()
    }
}

/// Writes a set as the arrays `<prefix>0`, `<prefix>1`, ... Later sets get `_1`, `_2`, ... added.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ArraySetSink {
    /// What the arrays' names start with.
    prefix: String,
    #[serde(flatten)]
    output: ArrayOutput,
}

impl Sink for ArraySetSink {
    type In = TensorSet;

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.output.open(cx)
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn take(&mut self, set: TensorSet, cx: &Context) -> Result<()> {
        let names = (0..).map(|index| format!("{}{index}", self.prefix));
        self.output.write(names.zip(set.tensors), cx)
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.output.finish()
    }
}

/// Writes items of any kind, for `--tap`: their tensors as `out0`, `out1`, ..., in port order.
/// Later items of the stream get `_1`, `_2`, ... added, and blocks of one array are joined.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Tap {
    /// The number of inputs.
    multiplicity: std::num::NonZeroU16,
    #[serde(flatten)]
    output: ArrayOutput,
}

impl Node for Tap {
    fn ports(&self) -> Ports {
        Ports { inputs: vec![Port::ANY; self.multiplicity.get().into()], outputs: vec![] }
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.output.open(cx)
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn call(&mut self, mut inputs: Vec<Item>, _: &mut Outbox, cx: &Context) -> Result<()> {
        for item in &inputs {
            self.output
                .write(item.arrays()?.into_iter().map(|(name, array)| (name, array.into())), cx)?;
        }
        let tensors = inputs.iter_mut().flat_map(|item| item.tensors_mut().to_vec());
        self.output.write((0..).map(|index| format!("out{index}")).zip(tensors), cx)
    }

    fn finish(&mut self, _: &mut Outbox, _: &Context) -> Result<()> {
        self.output.finish()
    }
}
