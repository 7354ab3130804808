//! The two kinds of header.

use std::collections::HashMap;

use wcflow_core::listed;
use wcflow_core::prelude::*;

/// How a raster's bands are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interleave {
    /// One band after another.
    Bsq,
    /// A line of each band in turn.
    Bil,
    /// A sample of each band in turn.
    Bip,
}

const INTERLEAVES: [(&str, Interleave); 3] =
    [("bsq", Interleave::Bsq), ("bil", Interleave::Bil), ("bip", Interleave::Bip)];

/// What a header says of its raster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The number of rows.
    pub lines: usize,
    /// The number of columns.
    pub samples: usize,
    /// The number of bands.
    pub bands: usize,
    /// Float32 or float64.
    pub dtype: DType,
    /// The bytes before the first sample.
    pub offset: u64,
    /// Whether the bytes of each number are in the other order than this machine's.
    pub swapped: bool,
    /// How the bands are laid out.
    pub interleave: Interleave,
}

/// Keys, whatever their case and spacing, and their values.
#[derive(Default)]
struct Fields(HashMap<String, String>);

fn plain(key: &str) -> String {
    key.split_whitespace().collect::<String>().to_lowercase()
}

impl Fields {
    fn set(&mut self, key: &str, value: &str) {
        self.0.insert(plain(key), value.trim().into());
    }

    fn get<T>(
        &self,
        key: &str,
        default: Option<T>,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<T> {
        match self.0.get(&plain(key)) {
            None => default.with_context(|| format!("key {key:?} is missing")),
            Some(value) => parse(value)
                .with_context(|| format!("key {key:?} is {value:?}; expected {expected}")),
        }
    }

    fn count(&self, key: &str, default: Option<usize>) -> Result<usize> {
        self.get(key, default, "a whole number, 1 or more", |v| v.parse().ok().filter(|&n| n > 0))
    }

    fn choice<T: Copy>(&self, key: &str, default: Option<T>, of: &[(&str, T)]) -> Result<T> {
        let find = |value: &str| Some(of.iter().find(|c| c.0.eq_ignore_ascii_case(value))?.1);
        self.get(key, default, &format!("one of {}", listed(of.iter().map(|c| c.0))), find)
    }

    fn swapped(&self, key: &str, little: &str, big: &str) -> Result<bool> {
        let is_big = self.choice(key, Some(false), &[(little, false), (big, true)])?;
        Ok(is_big != cfg!(target_endian = "big"))
    }
}

impl Header {
    /// Parses an ENVI `.hdr` file.
    pub fn envi(text: &str) -> Result<Self> {
        let mut lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
        let first = lines.next().unwrap_or_default().to_uppercase();
        ensure!(first.starts_with("ENVI"), "not an ENVI header: the first line is not \"ENVI\"");
        let mut fields = Fields::default();
        while let Some(line) = lines.next() {
            let Some((key, value)) = line.split_once('=').filter(|_| !line.starts_with(';')) else {
                continue;
            };
            if value.trim_start().starts_with('{') && !value.contains('}') {
                let closed = lines.any(|line| line.contains('}'));
                ensure!(closed, "the value of key {:?} has no closing brace", key.trim());
            }
            fields.set(key, value);
        }
        let dtype = |code: &str| match code {
            "4" => Some(DType::F32),
            "5" => Some(DType::F64),
            _ => None,
        };
        Ok(Self {
            lines: fields.count("lines", None)?,
            samples: fields.count("samples", None)?,
            bands: fields.count("bands", Some(1))?,
            dtype: fields.get("data type", None, "4 (float32) or 5 (float64)", dtype)?,
            offset: fields
                .get("header offset", Some(0), "a number of bytes", |v| v.parse().ok())?,
            swapped: fields.swapped("byte order", "0", "1")?,
            interleave: fields.choice("interleave", Some(Interleave::Bsq), &INTERLEAVES)?,
        })
    }

    /// Parses an ISCE `.xml` file.
    pub fn isce(text: &str) -> Result<Self> {
        let document = roxmltree::Document::parse(text.trim_start()).context("not XML")?;
        let root = document.root_element();
        let is =
            |node: &roxmltree::Node, tag: &str| node.tag_name().name().eq_ignore_ascii_case(tag);
        ensure!(is(&root, "imageFile"), "not an ISCE header: the root is not <imageFile>");
        let mut fields = Fields::default();
        for property in root.children().filter(|node| is(node, "property")) {
            let value = property.children().find(|node| is(node, "value"));
            if let Some((key, value)) = property.attribute("name").zip(value) {
                fields.set(key, value.text().unwrap_or_default());
            }
        }
        let dtypes = [("FLOAT", DType::F32), ("DOUBLE", DType::F64)];
        Ok(Self {
            lines: fields.count("LENGTH", None)?,
            samples: fields.count("WIDTH", None)?,
            bands: fields.count("NUMBER_BANDS", Some(1))?,
            dtype: fields.choice("DATA_TYPE", None, &dtypes)?,
            offset: 0,
            swapped: fields.swapped("BYTE_ORDER", "l", "b")?,
            interleave: fields.choice("SCHEME", Some(Interleave::Bsq), &INTERLEAVES)?,
        })
    }
}
