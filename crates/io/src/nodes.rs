//! Sources and sinks for plain named arrays in `.npz` files.

use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Port, Ports, did_you_mean, listed};

use crate::{ArchiveWriter, ZipReader, npy};

/// The metadata key that marks the stand-in for an optional array that a file lacks.
const ABSENT: &str = "absent";

/// Whether a tensor stands in for an optional array that its file lacks.
pub fn is_absent(tensor: &Tensor) -> bool {
    tensor.size() == 0 && tensor.metadata.contains_key(ABSENT)
}

/// An `.npz` file's arrays, by name.
pub struct ArrayFile {
    path: PathBuf,
    zip: ZipReader,
}

impl ArrayFile {
    /// Opens the file and lists its arrays.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        Ok(Self { path: path.into(), zip: ZipReader::open(path, cx)? })
    }

    /// The arrays' names, in order, without folders or `.npy`.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let files = self.zip.names().map(|name| name.rsplit('/').next().unwrap_or(name));
        files.map(|name| name.strip_suffix(".npy").unwrap_or(name))
    }

    /// Whether it has an array of this name.
    pub fn has(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// The member's number; of repeated names the last, as in NumPy.
    fn find(&self, name: &str) -> Result<usize> {
        let found = self.names().enumerate().filter(|(_, own)| *own == name).last();
        found.map(|(index, _)| index).with_context(|| {
            let hint = did_you_mean(name, self.names());
            format!("{:?} has no array {name:?}{hint}; it has {}", self.path, listed(self.names()))
        })
    }

    /// Reads one array.
    pub fn read(&self, name: &str, cx: &Context) -> Result<Array> {
        self.zip.array(self.find(name)?, cx)
    }

    /// Reads one array without reordering it; see [`npy::decode_as_stored`].
    pub fn read_as_stored(&self, name: &str, cx: &Context) -> Result<(Array, bool)> {
        self.zip.decode(self.find(name)?, cx, |bytes| npy::decode_as_stored(bytes, cx))
    }

    /// Reads an array of strings.
    pub fn read_strings(&self, name: &str, cx: &Context) -> Result<Vec<String>> {
        self.zip.decode(self.find(name)?, cx, |bytes| npy::decode_strings(&bytes))
    }

    /// Reads several arrays in parallel.
    pub fn read_all(&self, names: &[String], cx: &Context) -> Result<Vec<Tensor>> {
        cx.collect(names, |name| Ok(self.read(name, cx)?.into())).into_iter().collect()
    }
}

/// Gives the named arrays of an `.npz` file once, one on each output.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ArraySource {
    /// The file.
    filename: PathBuf,
    /// The array for each output.
    arrays: Vec<String>,
    /// Those of `arrays` that the file may lack. Such an output gives an empty array whose
    /// metadata has the key `absent`.
    #[serde(default)]
    optional: Vec<String>,
    #[serde(skip)]
    file: Option<ArrayFile>,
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

    fn call(&mut self, _: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let file = self.file.take().context("not open")?;
        let present: Vec<_> = self.arrays.iter().filter(|name| file.has(name)).cloned().collect();
        let mut tensors = file.read_all(&present, cx)?.into_iter();
        let mut absent = Tensor::from(Array::zeros(DType::F32, &[0])?);
        absent.metadata.insert(ABSENT.into(), true.into());
        for (port, name) in self.arrays.iter().enumerate() {
            let tensor = if file.has(name) { tensors.next() } else { None };
            out.send(port, tensor.unwrap_or_else(|| absent.clone()));
        }
        out.end();
        Ok(())
    }
}

/// Gives the arrays `<prefix>0`, `<prefix>1`, ... of an `.npz` file once, as a tensor set.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ArraySetSource {
    /// The file.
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
    /// The file: `.npz`, or any container of frame files.
    filename: PathBuf,
    /// From 0, none, to 9.
    #[serde(default)]
    compression: u32,
    #[serde(skip)]
    writer: Option<ArchiveWriter>,
    #[serde(skip)]
    calls: usize,
}

impl ArrayOutput {
    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer = Some(ArchiveWriter::create(&self.filename, self.compression, cx)?);
        Ok(())
    }

    fn write(&mut self, named: impl Iterator<Item = (String, Tensor)>, cx: &Context) -> Result<()> {
        let writer = self.writer.as_mut().context("not open")?;
        for (name, tensor) in named {
            let name = if self.calls == 0 { name } else { format!("{name}_{}", self.calls) };
            writer.add_array(&name, tensor.host()?, cx)?;
        }
        self.calls += 1;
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
        let repeated = (0..self.arrays.len()).find(|&i| self.arrays[..i].contains(&self.arrays[i]));
        repeated.map_or(Ok(()), |i| bail!("key \"arrays\" has {:?} twice", self.arrays[i]))
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.output.open(cx)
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

    fn take(&mut self, set: TensorSet, cx: &Context) -> Result<()> {
        let names = (0..).map(|index| format!("{}{index}", self.prefix));
        self.output.write(names.zip(set.tensors), cx)
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.output.finish()
    }
}
