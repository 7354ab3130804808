//! The archive that PyTorch's `torch.load` reads: a zip of one pickle and each tensor's bytes.

use std::path::PathBuf;

use wcflow_core::prelude::*;

use crate::{ArchiveWriter, Container};

/// Writes all sets as one dictionary of name to tensor, for `torch.load`. Metadata is not stored.
///
/// A name is `exec<call>-tensor<place>-<datatype>-<datapath>`, with `_` for each `/`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct TensorSetPickleSink {
    /// The file.
    filename: PathBuf,
    #[serde(skip)]
    writer: Option<ArchiveWriter>,
    /// The dictionary's entries so far.
    #[serde(skip)]
    entries: Pickle,
    #[serde(skip)]
    calls: usize,
    #[serde(skip)]
    storages: usize,
}

/// Opcodes of pickle protocol 2.
#[derive(Default)]
struct Pickle(Vec<u8>);

impl Pickle {
    fn op(&mut self, opcodes: &[u8]) -> &mut Self {
        self.0.extend(opcodes);
        self
    }

    fn global(&mut self, module: &str, name: &str) -> &mut Self {
        self.op(format!("c{module}\n{name}\n").as_bytes())
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.op(b"X").op(&(text.len() as u32).to_le_bytes()).op(text.as_bytes())
    }

    fn number(&mut self, number: usize) -> &mut Self {
        match i32::try_from(number) {
            Ok(small) => self.op(b"J").op(&small.to_le_bytes()),
            Err(_) => self.op(b"\x8a\x08").op(&(number as u64).to_le_bytes()),
        }
    }

    fn tuple(&mut self, numbers: impl IntoIterator<Item = usize>) -> &mut Self {
        numbers.into_iter().fold(self.op(b"("), Self::number).op(b"t")
    }

    /// `_rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks)`.
    fn tensor(&mut self, storage_class: &str, key: usize, array: &Array) -> &mut Self {
        let shape = array.shape();
        self.global("torch._utils", "_rebuild_tensor_v2").op(b"((");
        self.text("storage").global("torch", storage_class).text(&key.to_string()).text("cpu");
        self.number(array.len()).op(b"tQ").number(0).tuple(shape.iter().copied());
        self.tuple((0..shape.len()).map(|axis| shape[axis + 1..].iter().product()));
        self.op(b"\x89").global("collections", "OrderedDict").op(b")RtR")
    }
}

/// PyTorch's storage class, and the type that it holds; wide unsigned types have none.
fn storage(dtype: DType) -> (&'static str, DType) {
    match dtype {
        DType::Bool => ("BoolStorage", dtype),
        DType::I8 => ("CharStorage", dtype),
        DType::U8 => ("ByteStorage", dtype),
        DType::I16 => ("ShortStorage", dtype),
        DType::U16 | DType::I32 => ("IntStorage", DType::I32),
        DType::U32 | DType::U64 | DType::I64 => ("LongStorage", DType::I64),
        DType::F16 => ("HalfStorage", dtype),
        DType::F32 => ("FloatStorage", dtype),
        DType::F64 => ("DoubleStorage", dtype),
        DType::C32 => ("ComplexFloatStorage", dtype),
        DType::C64 => ("ComplexDoubleStorage", dtype),
    }
}

impl Sink for TensorSetPickleSink {
    type In = TensorSet;

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer = Some(ArchiveWriter::create_as(Container::Zip, &self.filename, 0, cx)?);
        Ok(())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn take(&mut self, set: TensorSet, cx: &Context) -> Result<()> {
        let writer = self.writer.as_mut().context("not open")?;
        for (place, tensor) in set.tensors.into_iter().enumerate() {
            let mut name = format!("exec{}-tensor{place}", self.calls);
            for part in ["datatype", "datapath"].into_iter().filter_map(|key| tensor.text(key)) {
                name = format!("{name}-{}", part.replace('/', "_"));
            }
            let (class, dtype) = storage(tensor.dtype());
            let array = tensor.into_host()?.cast(dtype, cx)?;
            writer.add(&format!("archive/data/{}", self.storages), &[], array.bytes(), cx)?;
            self.entries.text(&name).tensor(class, self.storages, &array);
            self.storages += 1;
        }
        self.calls += 1;
        Ok(())
    }

    fn finish(&mut self, cx: &Context) -> Result<()> {
        let mut writer = self.writer.take().context("not open")?;
        let order = if cfg!(target_endian = "little") { "little" } else { "big" };
        writer.add("archive/data.pkl", b"\x80\x02}(", &self.entries.op(b"u.").0, cx)?;
        writer.add("archive/byteorder", &[], order.as_bytes(), cx)?;
        writer.add("archive/version", &[], b"3\n", cx)?;
        writer.finish()
    }
}
