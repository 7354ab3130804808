//! The elements of MATLAB's struct arrays.

use std::cell::RefCell;
use std::collections::HashMap;

use wcflow_core::prelude::*;
use wcflow_io::mat::{MatFile, Value};

use super::members::{Member, Members};

/// A struct, or an array of them.
pub struct Structs<'a> {
    value: Value,
    /// Each field that has been asked for, in every element.
    fields: RefCell<HashMap<String, Vec<Value>>>,
    cx: &'a Context<'a>,
}

/// One of them.
#[derive(Clone, Copy)]
pub struct Struct<'a> {
    all: &'a Structs<'a>,
    index: usize,
}

impl<'a> Structs<'a> {
    fn new(value: Value, cx: &'a Context<'a>) -> Self {
        Self { value, fields: RefCell::default(), cx }
    }

    pub fn variable(file: &MatFile, name: &str, cx: &'a Context<'a>) -> Result<Self> {
        let value = file.variable(name)?;
        Ok(Self::new(value.with_context(|| format!("{:?} has no {name}", file.path()))?, cx))
    }

    fn with_field<R>(&self, name: &str, work: impl FnOnce(&[Value]) -> R) -> Result<R> {
        let mut fields = self.fields.borrow_mut();
        if !fields.contains_key(name) {
            fields.insert(name.into(), self.value.field(name)?);
        }
        Ok(work(&fields[name]))
    }

    /// The number of elements, going by a field that they must have.
    pub fn count(&self, field: &str) -> Result<usize> {
        let count = self.with_field(field, <[Value]>::len)?;
        ensure!(count > 0, "{} has no field {field}", self.value);
        Ok(count)
    }

    pub fn at(&'a self, index: usize) -> Struct<'a> {
        Struct { all: self, index }
    }
}

impl<'a> Struct<'a> {
    /// A field, unless it is missing or empty.
    pub fn field(&self, name: &str) -> Result<Option<Value>> {
        let value = self.all.with_field(name, |all| all.get(self.index).cloned())?;
        let Some(value) = value else { return Ok(None) };
        Ok((!value.is_empty()?).then_some(value))
    }

    pub fn structs(&self, name: &str) -> Result<Option<Structs<'a>>> {
        Ok(self.field(name)?.map(|value| Structs::new(value, self.all.cx)))
    }

    pub fn text(&self, name: &str) -> Result<String> {
        self.field(name)?.ok_or_else(|| self.lacks(name))?.text(self.all.cx)
    }
}

impl Members for Struct<'_> {
    fn optional(&self, name: &str) -> Result<Option<Member>> {
        self.field(name)?.map(|value| Member::read(value.numbers()?, self.all.cx)).transpose()
    }

    fn lacks(&self, name: &str) -> anyhow::Error {
        match self.index {
            0 => anyhow!("{} has no field {name}", self.all.value),
            index => anyhow!("{}({}) has no field {name}", self.all.value, index + 1),
        }
    }
}
