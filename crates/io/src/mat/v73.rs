//! The structure of a version 7.3 file, which is HDF5.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use wcflow_core::prelude::*;

use crate::hdf5::{self, Dataset, Value};

/// The group of everything that a cell or a struct array refers to.
const REFERRED: &str = "#refs#";

struct Shared {
    file: hdf5::File,
    /// The names in that group, by address.
    referred: OnceLock<HashMap<u64, String>>,
}

/// A group or a dataset.
#[derive(Clone)]
pub(super) struct Object {
    shared: Arc<Shared>,
    name: String,
}

impl Object {
    pub fn root(path: &Path, cx: &Context) -> Result<Self> {
        let shared = Shared { file: hdf5::File::open(path, cx)?, referred: OnceLock::new() };
        Ok(Self { shared: Arc::new(shared), name: String::new() })
    }

    pub fn member(&self, name: &str) -> Self {
        Self { shared: self.shared.clone(), name: format!("{}/{name}", self.name) }
    }

    /// The names in a group, without MATLAB's own.
    pub fn members(&self) -> Result<Vec<String>> {
        let mut names = self.shared.file.members(&format!("{}/", self.name))?;
        names.retain(|name| !name.starts_with('#'));
        Ok(names)
    }

    pub fn is_struct(&self) -> bool {
        !self.shared.file.has_dataset(&self.name)
    }

    pub fn class(&self) -> Result<Option<String>> {
        Ok(self.shared.file.attribute(&self.name, "MATLAB_class")?.and_then(Value::into_text))
    }

    pub fn is_empty(&self) -> Result<bool> {
        let flag = self.shared.file.attribute(&self.name, "MATLAB_empty")?;
        Ok(matches!(flag, Some(Value::Numbers(flag)) if flag.bytes().iter().any(|&byte| byte != 0)))
    }

    /// What a dataset of references refers to.
    pub fn referred(&self) -> Result<Vec<Self>> {
        let Shared { file, referred } = &*self.shared;
        if self.is_empty()? {
            return Ok(Vec::new());
        }
        let dataset = file.dataset(&self.name)?;
        let names = match referred.get() {
            Some(names) => names,
            None => {
                let names = file.names_by_address(REFERRED)?;
                referred.get_or_init(|| names)
            }
        };
        let object = |address| {
            let name = names.get(&address);
            let name =
                name.with_context(|| format!("{dataset} refers to nothing in {REFERRED}"))?;
            Ok(Self { shared: self.shared.clone(), name: format!("/{REFERRED}/{name}") })
        };
        dataset.read_addresses()?.into_iter().map(object).collect()
    }

    /// For a struct's field, its value in each element of the struct.
    pub fn elements(self) -> Result<Vec<Self>> {
        let is_list = !self.is_struct()
            && self.class()?.is_none()
            && self.shared.file.dataset(&self.name)?.has_references();
        if is_list { self.referred() } else { Ok(vec![self]) }
    }

    pub fn text(&self, cx: &Context) -> Result<Option<String>> {
        if self.class()?.as_deref() != Some("char") {
            return Ok(None);
        }
        let units = self.shared.file.dataset(&self.name)?.read(cx)?.cast(DType::U16, cx)?;
        Ok(Some(String::from_utf16_lossy(units.as_slice()?)))
    }

    /// `None` for a class that is not numeric. Objects and texts are stored as numbers too.
    pub fn numbers(&self) -> Result<Option<Dataset>> {
        let is_numeric = self.class()?.is_none_or(|class| {
            let is_integer = class.trim_start_matches('u').starts_with("int");
            is_integer || ["double", "single", "logical"].contains(&class.as_str())
        });
        let is_array = is_numeric && !self.is_struct() && !self.is_empty()?;
        is_array.then(|| self.shared.file.dataset(&self.name)).transpose()
    }
}
