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

/// ENVI keys that would move the samples, unless all their numbers are 0.
const LAYOUT_KEYS: [&str; 3] = ["major frame offsets", "minor frame offsets", "file compression"];

/// ENVI keys that would change each band's values, and the number with which they do not.
const SCALING_KEYS: [(&str, f64); 5] = [
    ("data gain values", 1.0),
    ("data offset values", 0.0),
    ("data reflectance gain values", 1.0),
    ("data reflectance offset values", 0.0),
    ("reflectance scale factor", 1.0),
];

/// Words in an ENVI `file type` whose data file is not raw samples.
const OTHER_FORMATS: [&str; 7] = ["tiff", "hdf", "netcdf", "nitf", "jpeg", "meta", "virtual"];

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

/// Keys, whatever their case, spacing and underscores, and their values.
#[derive(Default)]
struct Fields(HashMap<String, String>);

fn plain(key: &str) -> String {
    key.replace(|c: char| c.is_whitespace() || c == '_', "").to_lowercase()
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

    /// Refuses a list whose first `count` numbers are not all `neutral`.
    fn require_neutral(&self, key: &str, neutral: f64, count: usize) -> Result<()> {
        let check = |value: &str| {
            let numbers = value.split(['{', '}', ',', ' ', '\t']).filter(|word| !word.is_empty());
            numbers.take(count).all(|number| number.parse() == Ok(neutral)).then_some(())
        };
        self.get(key, Some(()), &format!("{neutral}, since only plain samples are read"), check)
    }

    /// Refuses the ENVI keys that say that the file is more than plain samples.
    fn require_plain_samples(&self) -> Result<()> {
        for key in LAYOUT_KEYS {
            self.require_neutral(key, 0.0, usize::MAX)?;
        }
        for (key, neutral) in SCALING_KEYS {
            // Only the first band is read.
            self.require_neutral(key, neutral, 1)?;
        }
        let is_raw = |value: &str| !OTHER_FORMATS.iter().any(|f| value.to_lowercase().contains(f));
        self.get("file type", Some(()), "ENVI Standard", |value| is_raw(value).then_some(()))?;
        let is_empty = |value: &str| value.trim_matches(['{', '}', ' ', ',']).is_empty();
        self.get("read procedures", Some(()), "none", |value| is_empty(value).then_some(()))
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
            let mut value = value.trim().to_string();
            let mut is_open = value.starts_with('{') && !value.contains('}');
            while is_open {
                let unclosed = || format!("the value of key {:?} has no closing brace", key.trim());
                let more = lines.next().with_context(unclosed)?;
                value.extend([" ", more]);
                is_open = !more.contains('}');
            }
            fields.set(key, &value);
        }
        fields.require_plain_samples()?;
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
            // ISCE takes a name or a value as an element or an attribute, and a value as text too.
            let part = |tag| {
                let element = property.children().find(|node| is(node, tag));
                element.map(|node| node.text().unwrap_or_default()).or(property.attribute(tag))
            };
            if let Some(key) = part("name") {
                fields.set(key, part("value").or(property.text()).unwrap_or_default());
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
