//! Reads the settings in a file, with messages that name them.

use std::f64::consts::FRAC_PI_2;

use wcflow_core::prelude::*;
use wcflow_io::hdf5;
use wcflow_io::mat::Numbers;

/// The most numbers in one setting. A pulse at 250 MHz for each of 1000 transmits has 2 million.
const MAX_NUMBERS: usize = 1 << 25;

/// A small array of real numbers. It is row-major, so MATLAB's axes are reversed.
pub struct Member {
    /// Its file and name.
    pub label: String,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Member {
    pub fn read(numbers: Numbers, cx: &Context) -> Result<Self> {
        let label = numbers.to_string();
        let shape = numbers.shape().to_vec();
        let count = Array::size_of(DType::U8, &shape).with_context(|| label.clone())?;
        ensure!(
            count <= MAX_NUMBERS,
            "{label} has shape {shape:?}; expected at most {MAX_NUMBERS} numbers"
        );
        let values = numbers.read(cx)?.cast(DType::F64, cx).with_context(|| label.clone())?;
        Ok(Self { label, shape, values: values.as_slice()?.to_vec() })
    }

    pub fn expected(&self, shape: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{} has shape {:?}; expected {shape}", self.label, self.shape)
    }

    pub fn finite(self) -> Result<Self> {
        match self.values.iter().find(|value| !value.is_finite()) {
            Some(value) => bail!("{} has {value}; expected finite numbers", self.label),
            None => Ok(self),
        }
    }

    /// Its one number, which may be infinite.
    pub fn only(&self) -> Result<f64> {
        match self.values[..] {
            [value] if value.is_nan() => bail!("{} is NaN; expected a number", self.label),
            [value] => Ok(value),
            _ => Err(self.expected("one number")),
        }
    }

    /// Its one finite number.
    pub fn scalar(self) -> Result<f64> {
        self.finite()?.only()
    }

    pub fn positive(self) -> Result<f64> {
        let value = self.only()?;
        ensure!(
            value > 0.0 && value.is_finite(),
            "{} is {value}; expected a positive number",
            self.label
        );
        Ok(value)
    }

    /// Its numbers as indices from 0, which MATLAB counts from 1. A 0 gives `None`.
    pub fn indices(&self, count: usize) -> Result<Vec<Option<usize>>> {
        let index = |&value: &f64| {
            let is_index = value.fract() == 0.0 && (0.0..=count as f64).contains(&value);
            ensure!(is_index, "{} has {value}; expected a whole number up to {count}", self.label);
            Ok((value as usize).checked_sub(1))
        };
        self.values.iter().map(index).collect()
    }

    /// One number for each of `count` things, which a single one serves too.
    pub fn each(&self, count: usize, things: &str) -> Result<Vec<f64>> {
        match self.values[..] {
            [value] => Ok(vec![value; count]),
            _ if self.values.len() == count => Ok(self.values.clone()),
            _ => Err(self.expected(format_args!("a number for each of the {count} {things}"))),
        }
    }

    /// Its rows, of which there must be `count`, of `len` numbers. One may be stored as a vector.
    pub fn rows(&self, count: usize, len: usize) -> Result<Vec<&[f64]>> {
        let fits = self.shape == [count, len] || (count == 1 && self.values.len() == len);
        ensure!(fits && len > 0, self.expected(format_args!("[{count}, {len}]")));
        Ok(self.values.chunks(len).collect())
    }

    /// The first `N` numbers of each column. Rows after the first `required` are 0 if missing.
    pub fn columns<const N: usize>(&self, required: usize) -> Result<Vec<[f64; N]>> {
        let [_, count] = self.shape[..] else { return Err(self.expected("two axes")) };
        ensure!(self.shape[0] >= required, self.expected(format_args!("at least {required} rows")));
        let column = |at: usize| {
            std::array::from_fn(|row| self.values.get(row * count + at).copied().unwrap_or(0.0))
        };
        Ok((0..count).map(column).collect())
    }

    /// Refuses a steering that cannot be in radians.
    pub fn steering(self) -> Result<Self> {
        // A right angle in float32 is a little more than one.
        match self.values.iter().find(|angle| angle.abs() > FRAC_PI_2 + 1e-6) {
            Some(angle) => bail!(
                "{} has {angle}, more than a right angle; expected radians, not degrees",
                self.label
            ),
            None => self.finite(),
        }
    }
}

/// A group of an HDF5 file, or one element of a MATLAB struct.
pub trait Members {
    /// The member of this name, unless it is missing or empty.
    fn optional(&self, name: &str) -> Result<Option<Member>>;

    /// The error for a member that is missing.
    fn lacks(&self, name: &str) -> anyhow::Error;

    fn required(&self, name: &str) -> Result<Member> {
        self.optional(name)?.ok_or_else(|| self.lacks(name))
    }

    fn scalar(&self, name: &str) -> Result<Option<f64>> {
        self.optional(name)?.map(Member::scalar).transpose()
    }

    /// A rate or a speed, for which files put 0 or NaN where it is not known.
    fn if_known(&self, name: &str) -> Result<Option<f64>> {
        let is_known =
            |member: &Member| !matches!(member.values[..], [x] if x == 0.0 || x.is_nan());
        self.optional(name)?.filter(is_known).map(Member::positive).transpose()
    }
}

/// A group of an HDF5 file, which need not exist.
#[derive(Clone)]
pub struct Group<'a> {
    pub file: &'a hdf5::File,
    /// Its path, without a slash at the end.
    pub name: String,
    pub cx: &'a Context<'a>,
}

impl Group<'_> {
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    pub fn group(&self, name: &str) -> Self {
        Self { name: self.path(name), ..self.clone() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.file.has(&self.path(name))
    }

    pub fn has_dataset(&self, name: &str) -> bool {
        self.file.has_dataset(&self.path(name))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        self.file.members(&self.path(""))
    }

    /// Opens a large array.
    pub fn numbers(&self, name: &str) -> Result<Numbers> {
        Numbers::of_dataset(self.file.dataset(&self.path(name))?)
    }
}

impl Members for Group<'_> {
    fn optional(&self, name: &str) -> Result<Option<Member>> {
        let member = self.has(name).then(|| Member::read(self.numbers(name)?, self.cx));
        Ok(member.transpose()?.filter(|member| !member.values.is_empty()))
    }

    fn lacks(&self, name: &str) -> anyhow::Error {
        anyhow!("{:?} has no {}", self.file.path(), self.path(name))
    }
}
