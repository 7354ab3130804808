//! MATLAB's `.mat` files: version 5, which `save` also calls `-v6` and `-v7`, and version 7.3.
//!
//! Large arrays stay in the file until they are asked for, and can be read in parts.

mod numbers;
mod stream;
mod v5;
mod v73;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use numbers::Numbers;
use wcflow_core::prelude::*;

use crate::Signature;

/// A `.mat` file open for reading.
pub struct MatFile {
    path: Arc<Path>,
    names: Vec<String>,
    format: Format,
}

enum Format {
    V5(Vec<stream::Variable>),
    V73(v73::Object),
}

/// The place of a name, in any case unless it is there as spelt.
fn find(names: &[String], name: &str) -> Option<usize> {
    let exact = names.iter().rposition(|own| own == name);
    exact.or_else(|| names.iter().position(|own| own.eq_ignore_ascii_case(name)))
}

impl MatFile {
    /// Opens the file and lists its variables.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        let (names, format) = match Signature::of(path, cx)? {
            Signature::Mat5 => {
                let variables = v5::list(cx.open(path)?).with_context(|| format!("{path:?}"))?;
                let (names, variables) = variables.into_iter().unzip();
                (names, Format::V5(variables))
            }
            Signature::Mat73 => {
                let root = v73::Object::root(path, cx)?;
                (root.members()?, Format::V73(root))
            }
            _ => bail!("{path:?} is not a little-endian MAT file of version 5 to 7.3"),
        };
        Ok(Self { path: path.into(), names, format })
    }

    /// The name that it was opened under.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The variables' names.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether it has a variable of this name, in any case.
    pub fn has(&self, name: &str) -> bool {
        find(&self.names, name).is_some()
    }

    /// The variable of this name, in any case.
    pub fn variable(&self, name: &str) -> Result<Option<Value>> {
        let Some(at) = find(&self.names, name) else { return Ok(None) };
        let name = self.names[at].clone();
        let stored = match &self.format {
            Format::V5(variables) => {
                let matrix = v5::parse(&variables[at]);
                Stored::V5(matrix.with_context(|| format!("{:?}: {name}", self.path))?)
            }
            Format::V73(root) => Stored::V73(root.member(&name)),
        };
        Ok(Some(Value { path: self.path.clone(), name, stored }))
    }
}

/// A variable, or a part of one. It displays as its file and name, for messages.
#[derive(Clone)]
pub struct Value {
    path: Arc<Path>,
    /// As MATLAB would spell it: `Receive(3).startSample`.
    name: String,
    stored: Stored,
}

#[derive(Clone)]
enum Stored {
    V5(v5::Matrix),
    V73(v73::Object),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}", self.path, self.name)
    }
}

impl Value {
    fn part(&self, suffix: String, stored: Stored) -> Self {
        Self { path: self.path.clone(), name: self.name.clone() + &suffix, stored }
    }

    fn expected(&self, kind: &str) -> anyhow::Error {
        anyhow!("{self} is not {kind}")
    }

    /// Whether it has no elements, as `[]` has.
    pub fn is_empty(&self) -> Result<bool> {
        match &self.stored {
            Stored::V5(matrix) => Ok(matches!(matrix, v5::Matrix::Empty)),
            Stored::V73(object) => object.is_empty(),
        }
    }

    /// A field of each element of a struct array; nothing if there is no such field. The name may
    /// be in any case.
    pub fn field(&self, name: &str) -> Result<Vec<Value>> {
        let stored: Vec<_> = match &self.stored {
            Stored::V5(v5::Matrix::Struct(fields)) => {
                let Some(at) = find(&fields.names, name) else { return Ok(Vec::new()) };
                let own = fields.values.iter().skip(at).step_by(fields.names.len());
                own.cloned().map(Stored::V5).collect()
            }
            Stored::V73(object) if object.is_struct() => {
                let names = object.members()?;
                let Some(at) = find(&names, name) else { return Ok(Vec::new()) };
                object.member(&names[at]).elements()?.into_iter().map(Stored::V73).collect()
            }
            _ => return Err(self.expected("a struct")),
        };
        let is_scalar = stored.len() == 1;
        let part = |(index, stored): (usize, Stored)| match is_scalar {
            true => self.part(format!(".{name}"), stored),
            false => self.part(format!("({}).{name}", index + 1), stored),
        };
        Ok(stored.into_iter().enumerate().map(part).collect())
    }

    /// The elements of a cell array, or `None` for anything else.
    pub fn cells(&self) -> Result<Option<Vec<Value>>> {
        let stored: Vec<_> = match &self.stored {
            Stored::V5(v5::Matrix::Cells(cells)) => cells.iter().cloned().map(Stored::V5).collect(),
            Stored::V73(object) if object.class()?.as_deref() == Some("cell") => {
                object.referred()?.into_iter().map(Stored::V73).collect()
            }
            _ => return Ok(None),
        };
        let part = |(index, stored): (usize, _)| self.part(format!("{{{}}}", index + 1), stored);
        Ok(Some(stored.into_iter().enumerate().map(part).collect()))
    }

    /// Its characters.
    pub fn text(&self, cx: &Context) -> Result<String> {
        let text = match &self.stored {
            Stored::V5(v5::Matrix::Text(text)) => Some(text.to_string()),
            Stored::V5(_) => None,
            Stored::V73(object) => object.text(cx)?,
        };
        text.ok_or_else(|| self.expected("text"))
    }

    /// Opens its numbers.
    pub fn numbers(&self) -> Result<Numbers> {
        let numbers = match &self.stored {
            Stored::V5(v5::Matrix::Numeric(numeric)) => {
                Some(Numbers::streamed(self.to_string(), numeric.clone()))
            }
            Stored::V5(_) => None,
            Stored::V73(object) => object.numbers()?.map(Numbers::of_dataset).transpose()?,
        };
        numbers.ok_or_else(|| self.expected("an array of numbers"))
    }
}
