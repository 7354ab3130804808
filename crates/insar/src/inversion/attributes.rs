//! A stack's attributes, which MintPy keeps as text.

use std::collections::BTreeMap;
use std::f64::consts::PI;
use std::fmt::Debug;
use std::path::PathBuf;

use wcflow_core::prelude::*;
use wcflow_io::hdf5::{File, Value};

/// MintPy's, in metres.
const EARTH_RADIUS: f64 = 6_371_008.8;

/// A float as Python prints it.
pub(crate) fn python_float(value: impl Debug) -> String {
    let text = format!("{value:?}").to_lowercase();
    match text.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>())) {
        Some((digits, Ok(power))) => format!("{digits}e{power:+03}"),
        _ => text,
    }
}

pub(crate) fn python_bool(value: bool) -> String {
    if value { "True" } else { "False" }.into()
}

fn text(value: Value, cx: &Context) -> Result<String> {
    fn each<T: Real>(array: Array, cx: &Context, show: fn(T) -> String) -> Result<Vec<String>> {
        Ok(array.cast(T::DTYPE, cx)?.as_slice()?.iter().copied().map(show).collect())
    }
    let words = match value {
        Value::Text(text) => vec![text],
        Value::Texts(texts) => texts,
        Value::Numbers(array) => match array.dtype() {
            DType::Bool => each(array, cx, |x: Bool| python_bool(x.get()))?,
            DType::F16 | DType::F32 => each::<f32>(array, cx, python_float)?,
            DType::F64 => each::<f64>(array, cx, python_float)?,
            DType::U64 => each(array, cx, |x: u64| x.to_string())?,
            _ => each(array, cx, |x: i64| x.to_string())?,
        },
    };
    Ok(if words.len() == 1 { words.concat() } else { format!("[{}]", words.join(" ")) })
}

pub(crate) struct Attributes {
    path: PathBuf,
    pub all: BTreeMap<String, String>,
}

impl Attributes {
    pub fn read(file: &File, cx: &Context) -> Result<Self> {
        let path = file.path().to_owned();
        let mut all = BTreeMap::new();
        for (name, value) in file.attributes("/")? {
            let text = text(value, cx).with_context(|| format!("{path:?}: attribute {name}"))?;
            all.insert(name, text);
        }
        Ok(Self { path, all })
    }

    pub fn has(&self, name: &str) -> bool {
        self.all.contains_key(name)
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        let value = self.all.get(name).map(|value| value.trim());
        value.with_context(|| format!("{:?} has no attribute {name}", self.path))
    }

    /// A number that passes the test, which `expected` describes.
    pub fn number(&self, name: &str, expected: &str, test: impl Fn(f64) -> bool) -> Result<f64> {
        let value = self.get(name)?;
        let number = value.parse().ok().filter(|&x: &f64| x.is_finite() && test(x));
        number.with_context(|| {
            format!("{:?}: attribute {name} is {value:?}; expected {expected}", self.path)
        })
    }

    pub fn any(&self, name: &str) -> Result<f64> {
        self.number(name, "a number", |_| true)
    }

    pub fn positive(&self, name: &str) -> Result<f64> {
        self.number(name, "a number above 0", |x| x > 0.0)
    }

    pub fn earth_radius(&self) -> Result<f64> {
        if self.has("EARTH_RADIUS") { self.positive("EARTH_RADIUS") } else { Ok(EARTH_RADIUS) }
    }

    /// The row and column of the reference pixel.
    pub fn reference_pixel(&self, [length, width]: [usize; 2]) -> Result<[usize; 2]> {
        let index = |name, len: usize| {
            let inside = |x: f64| x.fract() == 0.0 && (0.0..len as f64).contains(&x);
            self.number(name, &format!("a pixel of the image, 0 to {}", len - 1), inside)
        };
        Ok([index("REF_Y", length)? as usize, index("REF_X", width)? as usize])
    }

    /// The number of independent looks.
    pub fn looks(&self) -> Result<f64> {
        let looks = if self.has("NCORRLOOKS") {
            self.any("NCORRLOOKS")?
        } else {
            self.positive("ALOOKS")? * self.positive("RLOOKS")? / 1.94
        };
        Ok(looks.round_ties_even().max(1.0))
    }

    /// Metres per unit of a dataset.
    pub fn scale(&self, dataset: &str) -> Result<f64> {
        let path = &self.path;
        match dataset {
            _ if dataset.starts_with("unwrapPhase") => Ok(-self.any("WAVELENGTH")? / (4.0 * PI)),
            _ if self.get("PROCESSOR").is_ok_and(|name| name == "cosicorr") => Ok(1.0),
            "rangeOffset" => Ok(-self.any("RANGE_PIXEL_SIZE")? / self.positive("RLOOKS")?),
            _ => {
                ensure!(
                    !self.has("X_FIRST"),
                    "{path:?} has attribute X_FIRST; {dataset} needs a stack that is not geocoded"
                );
                let size = self.any("AZIMUTH_PIXEL_SIZE")? / self.positive("ALOOKS")?;
                match self.get("PROCESSOR")? {
                    "gamma" => Ok(size),
                    // These give the size at the satellite's height, not on the ground.
                    "isce" | "roipac" => {
                        let radius = self.earth_radius()?;
                        Ok(size * radius / (radius + self.any("HEIGHT")?))
                    }
                    other => bail!(
                        "{path:?}: attribute PROCESSOR is {other:?}; {dataset} needs isce, roipac, \
                         gamma or cosicorr"
                    ),
                }
            }
        }
    }
}
