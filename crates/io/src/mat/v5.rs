//! The structure of a version 5 file. Everything in it is an *element*: a type, a size and bytes.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use wcflow_core::prelude::*;

use super::stream::{Cursor, Variable};
use crate::MAX_RATIO;

const HEADER_BYTES: u64 = 128;
/// The types of element that hold a whole array.
const MATRIX: u32 = 14;
const PACKED: u32 = 15;

const MAX_VARIABLES: usize = 1 << 16;
/// The limits on one variable: how deep its cells and structs go, and how many values they hold.
const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 1 << 22;
/// The most bytes of a shape, a list of names or a text.
const MAX_TEXT: u64 = 1 << 20;
/// Arrays up to the first size are read while parsing, until they add up to the second.
const SMALL: u64 = 1 << 16;
const MAX_HELD: u64 = 256 << 20;

/// Any value.
#[derive(Clone)]
pub(super) enum Matrix {
    Empty,
    Numeric(Arc<Numeric>),
    Text(Arc<str>),
    Cells(Arc<[Matrix]>),
    Struct(Arc<Fields>),
    /// An object, a function or a sparse array.
    Other,
}

pub(super) struct Fields {
    pub names: Vec<String>,
    /// By element, then by name.
    pub values: Vec<Matrix>,
}

pub(super) struct Numeric {
    /// MATLAB's, with the first axis fastest.
    pub shape: Vec<usize>,
    /// The type that MATLAB shows. The parts may be stored in narrower ones.
    pub class: DType,
    pub is_complex: bool,
    pub variable: Variable,
    /// Where the element of the real part is. That of the imaginary part follows it.
    pub bytes: Range<u64>,
    /// A copy of those bytes, if they are few.
    pub held: Option<Vec<u8>>,
}

/// The start of an element.
pub(super) struct Tag {
    kind: u32,
    pub data: Range<u64>,
    /// Where the next element starts.
    pub next: u64,
}

impl Tag {
    /// From the eight bytes at `at`. The element must end by `end`.
    pub fn parse(bytes: [u8; 8], at: u64, end: u64) -> Result<Self> {
        let [first, second]: [u32; 2] = bytemuck::cast(bytes);
        // Up to four bytes may be kept inside the tag.
        let tag = match u64::from(first >> 16) {
            0 => {
                let data = at + 8..at + 8 + u64::from(second);
                Self { kind: first, next: at + (data.end - at).next_multiple_of(8), data }
            }
            len @ 1..=4 => Self { kind: first & 0xffff, data: at + 4..at + 4 + len, next: at + 8 },
            len => bail!("it is damaged: a small element claims {len} bytes"),
        };
        ensure!(tag.data.end <= end, "it is cut short or damaged: an element does not fit");
        Ok(tag)
    }

    pub fn len(&self) -> u64 {
        self.data.end - self.data.start
    }

    /// The type of its numbers.
    pub fn dtype(&self) -> Result<DType> {
        Ok(match self.kind {
            1 => DType::I8,
            2 => DType::U8,
            3 => DType::I16,
            4 => DType::U16,
            5 => DType::I32,
            6 => DType::U32,
            7 => DType::F32,
            9 => DType::F64,
            12 => DType::I64,
            13 => DType::U64,
            kind => bail!("it is damaged: numbers have the unknown type {kind}"),
        })
    }
}

/// What every matrix starts with.
struct Header {
    flags: u32,
    shape: Vec<usize>,
    name: String,
    /// The rest of the matrix.
    body: Range<u64>,
}

/// An element that has been read.
struct Short {
    kind: u32,
    bytes: Vec<u8>,
}

impl Short {
    fn words(&self) -> impl Iterator<Item = u32> {
        self.bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
    }

    fn first_word(&self) -> Result<u32> {
        self.words().next().context("it is damaged: an element is empty")
    }

    fn text(&self) -> String {
        match self.kind {
            4 | 17 => encoding_rs::UTF_16LE.decode_without_bom_handling(&self.bytes).0.into(),
            18 => self.words().filter_map(char::from_u32).collect(),
            _ => crate::text::decode(self.bytes.clone()),
        }
    }
}

struct Parser {
    cursor: Cursor,
    values: usize,
    held_bytes: u64,
}

impl Parser {
    /// The parser of a variable, and the bytes of its matrix.
    fn start(variable: &Variable) -> Result<(Self, Range<u64>)> {
        let mut parser = Self { cursor: Cursor::new(variable), values: 0, held_bytes: 0 };
        let ratio = if variable.is_packed { MAX_RATIO } else { 1 };
        let matrix =
            parser.next_matrix(&mut (0..(variable.bytes.end - variable.bytes.start) * ratio))?;
        Ok((parser, matrix))
    }

    /// Takes an element off the front of `rest`, and gives its tag and the tag's own bytes.
    fn next_tag(&mut self, rest: &mut Range<u64>) -> Result<(Tag, [u8; 8])> {
        let mut bytes = [0; 8];
        self.cursor.read_at(rest.start, &mut bytes)?;
        let tag = Tag::parse(bytes, rest.start, rest.end)?;
        rest.start = tag.next;
        Ok((tag, bytes))
    }

    fn next_matrix(&mut self, rest: &mut Range<u64>) -> Result<Range<u64>> {
        let (tag, _) = self.next_tag(rest)?;
        ensure!(tag.kind == MATRIX, "it is damaged: an array has the type {}", tag.kind);
        Ok(tag.data)
    }

    fn next_short(&mut self, rest: &mut Range<u64>) -> Result<Short> {
        let start = rest.start;
        let (tag, own) = self.next_tag(rest)?;
        self.held_bytes += tag.len();
        ensure!(
            tag.len() <= MAX_TEXT && self.held_bytes <= 2 * MAX_HELD,
            "its names and texts are too long, one of them with {} bytes",
            tag.len()
        );
        let mut bytes = vec![0; tag.len() as usize];
        if tag.data.start == start + 4 {
            bytes.copy_from_slice(&own[4..][..tag.len() as usize]);
        } else {
            self.cursor.read_at(tag.data.start, &mut bytes)?;
        }
        Ok(Short { kind: tag.kind, bytes })
    }

    fn header(&mut self, mut rest: Range<u64>) -> Result<Header> {
        const OPAQUE: u32 = 17;
        let flags = self.next_short(&mut rest)?.first_word()?;
        let mut shape = Vec::new();
        if flags & 0xff != OPAQUE {
            shape.extend(self.next_short(&mut rest)?.words().map(|len| len as usize));
        }
        let name = self.next_short(&mut rest)?.text();
        Ok(Header { flags, shape, name, body: rest })
    }

    fn children(
        &mut self,
        count: usize,
        mut rest: Range<u64>,
        depth: usize,
    ) -> Result<Vec<Matrix>> {
        self.values = self.values.saturating_add(count);
        ensure!(self.values <= MAX_VALUES, "it has over {MAX_VALUES} cells and fields");
        ensure!(depth < MAX_DEPTH, "its cells and structs are over {MAX_DEPTH} deep");
        let child = |_| {
            let bytes = self.next_matrix(&mut rest)?;
            self.matrix(bytes, depth + 1)
        };
        (0..count).map(child).collect()
    }

    fn fields(&mut self, count: usize, mut rest: Range<u64>, depth: usize) -> Result<Fields> {
        let width = self.next_short(&mut rest)?.first_word()?.max(1) as usize;
        let name = |padded: &[u8]| {
            crate::text::decode(padded.iter().copied().take_while(|&byte| byte != 0).collect())
        };
        let names: Vec<_> = self.next_short(&mut rest)?.bytes.chunks(width).map(name).collect();
        let values = self.children(count.saturating_mul(names.len()), rest, depth)?;
        Ok(Fields { names, values })
    }

    fn numeric(&mut self, class: DType, header: Header) -> Result<Numeric> {
        const COMPLEX: u32 = 0x800;
        const LOGICAL: u32 = 0x200;
        let Header { flags, shape, body, .. } = header;
        let len = body.end.saturating_sub(body.start);
        let mut held = None;
        if len <= SMALL && self.held_bytes < MAX_HELD {
            self.held_bytes += len;
            self.cursor.read_at(body.start, held.insert(vec![0; len as usize]))?;
        }
        Ok(Numeric {
            shape,
            class: if flags & LOGICAL == 0 { class } else { DType::Bool },
            is_complex: flags & COMPLEX != 0,
            variable: self.cursor.variable().clone(),
            bytes: body,
            held,
        })
    }

    fn matrix(&mut self, bytes: Range<u64>, depth: usize) -> Result<Matrix> {
        use DType::*;
        const CLASSES: [DType; 10] = [F64, F32, I8, U8, I16, U16, I32, U32, I64, U64];
        if bytes.is_empty() {
            return Ok(Matrix::Empty);
        }
        let mut header = self.header(bytes)?;
        let count = Array::size_of(U8, &header.shape)?;
        let is_short = header.body.end.saturating_sub(header.body.start) <= SMALL;
        Ok(match header.flags as usize & 0xff {
            _ if count == 0 => Matrix::Empty,
            1 => Matrix::Cells(self.children(count, header.body, depth)?.into()),
            2 => Matrix::Struct(self.fields(count, header.body, depth)?.into()),
            4 if is_short => Matrix::Text(self.next_short(&mut header.body)?.text().into()),
            class @ 6..=15 => Matrix::Numeric(self.numeric(CLASSES[class - 6], header)?.into()),
            _ => Matrix::Other,
        })
    }
}

/// The variables of a file, with their names.
pub(super) fn list(file: File) -> Result<Vec<(String, Variable)>> {
    let end = file.metadata()?.len();
    let whole = Variable { file: Arc::new(file), bytes: 0..end, is_packed: false };
    let mut parser = Parser { cursor: Cursor::new(&whole), values: 0, held_bytes: 0 };
    let mut variables = Vec::new();
    let mut at = HEADER_BYTES;
    while at < end {
        ensure!(variables.len() < MAX_VARIABLES, "it has over {MAX_VARIABLES} variables");
        let (tag, _) = parser.next_tag(&mut (at..end))?;
        let is_packed = tag.kind == PACKED;
        let bytes = if is_packed { tag.data.clone() } else { at..tag.data.end };
        let variable = Variable { bytes, is_packed, ..whole.clone() };
        let (mut own, matrix) = Parser::start(&variable)?;
        variables.push((own.header(matrix)?.name, variable));
        // Packed elements have no padding.
        at = if is_packed { tag.data.end } else { tag.next };
    }
    // MATLAB keeps the contents of its objects in a variable without a name.
    variables.retain(|(name, _)| !name.is_empty());
    Ok(variables)
}

/// All of a variable but its large arrays.
pub(super) fn parse(variable: &Variable) -> Result<Matrix> {
    let (mut parser, bytes) = Parser::start(variable)?;
    let matrix = parser.matrix(bytes.clone(), 0)?;
    // The checksum of a large array is tested when it has been read.
    if bytes.end <= 2 * SMALL || matches!(matrix, Matrix::Struct(_)) {
        parser.cursor.verify()?;
    }
    Ok(matrix)
}
