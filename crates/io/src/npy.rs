//! NumPy's `.npy` format, versions 1 to 3.

use wcflow_core::Buffer;
use wcflow_core::prelude::*;

const MAGIC: &[u8] = b"\x93NUMPY";

/// What an `.npy` file says of its array.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// The element type.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Whether the first axis varies fastest.
    pub fortran_order: bool,
    /// Whether the bytes of each number are in the other order than this machine's.
    pub swapped: bool,
    /// Where the elements start.
    pub data_offset: usize,
}

/// The text after `'key':` in a Python dictionary.
fn field<'a>(text: &'a str, key: &str) -> Result<&'a str> {
    let after = |quote| Some(text.split_once(&format!("{quote}{key}{quote}"))?.1);
    let value = after('\'').or(after('"')).and_then(|rest| rest.trim_start().strip_prefix(':'));
    value.map(str::trim_start).with_context(|| format!("the .npy header has no {key:?}"))
}

fn parse_dtype(value: &str) -> Result<(DType, bool)> {
    ensure!(!value.starts_with('['), "the array holds records; expected plain numbers");
    let descr = value.split(['\'', '"']).nth(1).unwrap_or(value);
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let mut letters = code.chars();
    let dtype = letters.next().and_then(|kind| DType::of(kind, letters.as_str().parse().ok()?));
    let dtype = dtype.or((code == "?").then_some(DType::Bool));
    let dtype =
        dtype.with_context(|| format!("the array has dtype {descr:?}; expected numbers"))?;
    Ok((dtype, descr.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' })))
}

fn parse_shape(value: &str) -> Option<Vec<usize>> {
    let (lengths, _) = value.strip_prefix('(')?.split_once(')')?;
    let lengths = lengths.split(',').map(str::trim).filter(|length| !length.is_empty());
    // Python 2 wrote long integers with an L.
    lengths.map(|length| length.trim_end_matches('L').parse().ok()).collect()
}

/// The text of the header, and where the elements start.
fn dictionary(bytes: &[u8]) -> Result<(String, usize)> {
    let rest = bytes.strip_prefix(MAGIC).context("not an .npy array")?;
    let (len, start) = match *rest {
        [1, _, a, b, ..] => (u16::from_le_bytes([a, b]) as usize, 10),
        [2 | 3, _, a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]) as usize, 12),
        [version @ (0 | 4..), ..] => bail!("unknown .npy version {version}"),
        _ => bail!("the .npy header is cut short"),
    };
    let text = bytes.get(start..start + len).context("the .npy header is cut short")?;
    let text = String::from_utf8_lossy(text);
    Ok((text.into(), start + len))
}

impl Header {
    /// Reads the header at the start of a file's bytes.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (text, data_offset) = dictionary(bytes)?;
        let (dtype, swapped) = parse_dtype(field(&text, "descr")?)?;
        let shape =
            parse_shape(field(&text, "shape")?).context("the .npy header has a bad shape")?;
        let fortran_order = match field(&text, "fortran_order")? {
            value if value.starts_with("True") => true,
            value if value.starts_with("False") => false,
            _ => bail!("the .npy header has a bad fortran_order"),
        };
        Ok(Self { dtype, shape, fortran_order, swapped, data_offset })
    }
}

/// The header for a row-major array in this machine's byte order.
pub fn header(dtype: DType, shape: &[usize]) -> Vec<u8> {
    let native = if cfg!(target_endian = "little") { '<' } else { '>' };
    let order = if dtype.size() == 1 { '|' } else { native };
    header_of(&format!("{order}{}{}", dtype.kind(), dtype.size()), shape)
}

fn header_of(descr: &str, shape: &[usize]) -> Vec<u8> {
    let lengths = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let text =
        format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({lengths}{comma}), }}");
    let len = (10 + text.len() + 1).next_multiple_of(64) - 10;
    let text = format!("{text:<width$}\n", width = len - 1);
    [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), text.as_bytes()].concat()
}

/// The array in a file's bytes, row-major and in this machine's byte order.
pub fn decode(file: Buffer, cx: &Context) -> Result<Array> {
    let (array, fortran_order) = decode_as_stored(file, cx)?;
    in_row_order(array, fortran_order, cx)
}

/// Undoes the reversal of [`decode_as_stored`].
pub fn in_row_order(array: Array, fortran_order: bool, cx: &Context) -> Result<Array> {
    let reversed: Vec<_> = (0..array.shape().len()).rev().collect();
    if fortran_order { array.permute(&reversed, cx) } else { Ok(array) }
}

/// Like [`decode`], but an array in Fortran order comes with its axes reversed, and with `true`.
pub fn decode_as_stored(file: Buffer, cx: &Context) -> Result<(Array, bool)> {
    let Header { dtype, mut shape, fortran_order, swapped, data_offset } = Header::parse(&file)?;
    let size = Array::size_of(dtype, &shape)?;
    let there = file.len() - data_offset;
    ensure!(
        size <= there,
        "cut short: a {dtype} array of shape {shape:?} is {size} bytes, not {there}"
    );
    // `numpy.save` can add arrays to an open file, and `numpy.load` then gives the first.
    let rest = &file[data_offset + size..];
    ensure!(
        rest.is_empty() || rest.starts_with(MAGIC),
        "longer than its header says: a {dtype} array of shape {shape:?} is {size} bytes, not {there}"
    );
    if fortran_order {
        shape.reverse();
    }
    let mut array = Array::from_memory(dtype, &shape, file, data_offset)?;
    if swapped {
        let word = dtype.size() / if dtype.is_complex() { 2 } else { 1 };
        let swap = |_, bytes: &mut [u8]| bytes.chunks_exact_mut(word).for_each(<[u8]>::reverse);
        cx.for_chunks(array.bytes_mut()?, word, swap);
    }
    if dtype == DType::Bool {
        array.bytes_mut()?.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok((array, fortran_order))
}

/// The strings in a file's bytes, of NumPy's type `U` or `S`.
pub fn decode_strings(file: &[u8]) -> Result<Vec<String>> {
    let (text, start) = dictionary(file)?;
    let descr = field(&text, "descr")?.split(['\'', '"']).nth(1).unwrap_or_default();
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let letters = code.strip_prefix(['U', 'S']).and_then(|count| count.parse::<u16>().ok());
    let letters = letters.filter(|&count| count > 0);
    let letters =
        letters.with_context(|| format!("the array has dtype {descr:?}; expected strings"))?;
    let width = if code.starts_with('U') { 4 } else { 1 };
    let letter = |bytes: &[u8]| {
        let push = |code: u32, &byte: &u8| code << 8 | u32::from(byte);
        let big = descr.starts_with('>');
        let code = if big { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) };
        char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    let word = |bytes: &[u8]| bytes.chunks(width).map(letter).take_while(|&c| c != '\0').collect();
    let shape = parse_shape(field(&text, "shape")?).context("the .npy header has a bad shape")?;
    let count = Array::size_of(DType::U8, &shape)?;
    let words = file[start..].chunks_exact(usize::from(letters) * width);
    ensure!(words.len() >= count, "cut short: it has {} of {count} strings", words.len());
    Ok(words.take(count).map(word).collect())
}

/// The bytes of a file that holds a list of strings.
pub fn encode_strings(words: &[String]) -> Vec<u8> {
    let letters = words.iter().map(|word| word.chars().count()).max().unwrap_or(0).max(1);
    let mut file = header_of(&format!("<U{letters}"), &[words.len()]);
    for word in words {
        let padded = word.chars().chain(std::iter::repeat('\0')).take(letters);
        file.extend(padded.flat_map(|c| u32::from(c).to_le_bytes()));
    }
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Array> {
        let mut buffer = Buffer::new(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Context::standalone(1, |cx| decode(buffer, cx))
    }

    #[test]
    fn every_type_survives_a_round_trip() {
        for &dtype in DType::ALL {
            for shape in [&[][..], &[3], &[0, 2], &[2, 1, 4]] {
                let mut array = Array::zeros(dtype, shape).unwrap();
                array.bytes_mut().unwrap().iter_mut().step_by(3).for_each(|byte| *byte = 1);
                let header = header(dtype, shape);
                assert_eq!(header.len() % 64, 0);
                assert_eq!(read(&[&header, array.bytes()].concat()).unwrap(), array);
            }
        }
    }

    #[test]
    fn big_endian_fortran_version_two_is_read() {
        let text = br#"{"shape": (2L, 3L), "fortran_order": True, "descr": ">i2"}"#;
        let data = [1i16, 4, 2, 5, 3, 6].map(i16::to_be_bytes).concat();
        let file = [MAGIC, &[2, 0], &(text.len() as u32).to_le_bytes(), text, &data].concat();
        assert_eq!(
            read(&file).unwrap(),
            Array::from_slice(&[2, 3], &[1i16, 2, 3, 4, 5, 6]).unwrap()
        );
    }

    #[test]
    fn every_truncation_is_an_error() {
        let file = [header(DType::F32, &[2, 2]), vec![0; 16]].concat();
        (0..file.len()).for_each(|len| assert!(read(&file[..len]).is_err(), "{len}"));
    }
}
