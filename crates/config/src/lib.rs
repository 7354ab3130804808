//! Evaluates Jsonnet and JSON configurations, with Wire-Cell's arguments and search path.

mod diagnostics;
mod jsonnet;
mod nesting;
mod set;
mod tap;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
pub use jsonnet::parameters;
use serde_json::Value;
pub use set::Setting;
pub use tap::Tap;
use wcflow_core::{Context, Description, Registry, SearchPath, did_you_mean, listed};

/// The value of an argument or an external variable.
#[derive(Clone, Debug)]
pub enum Argument {
    /// A string.
    Text(String),
    /// Jsonnet code.
    Code(String),
}

/// Finds and evaluates configurations.
#[derive(Clone, Default)]
pub struct Loader<'a> {
    /// Where configurations and imports are looked for.
    pub search: SearchPath,
    /// The names and texts of files that are found when nothing on the search path is.
    pub built_in: &'a [(&'a str, &'a str)],
    /// Top-level arguments.
    pub arguments: BTreeMap<String, Argument>,
    /// Values for `std.extVar`.
    pub variables: BTreeMap<String, Argument>,
    /// Answers `std.native('ports')`.
    pub registry: Option<&'a Registry>,
}

/// Where a file's text comes from.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Origin {
    File(PathBuf),
    BuiltIn(usize),
}

impl Loader<'_> {
    fn find_built_in(&self, name: &str) -> Option<Origin> {
        self.built_in.iter().position(|(own, _)| *own == name).map(Origin::BuiltIn)
    }

    fn find(&self, name: &str) -> Option<Origin> {
        self.search.find(name).map(Origin::File).or_else(|| self.find_built_in(name))
    }

    fn name(&self, origin: &Origin) -> String {
        match origin {
            Origin::File(path) => path.display().to_string(),
            Origin::BuiltIn(index) => self.built_in[*index].0.into(),
        }
    }

    fn text(&self, origin: &Origin) -> Result<String> {
        match origin {
            Origin::File(path) => Context::standalone(1, |cx| wcflow_io::text::read(path, cx)),
            Origin::BuiltIn(index) => Ok(self.built_in[*index].1.into()),
        }
    }

    /// Evaluates one file to JSON.
    pub fn evaluate(&self, name: &str) -> Result<Value> {
        let bare = || self.find_built_in(&format!("{name}.jsonnet"));
        let Some(origin) = self.find(name).or_else(bare) else {
            let graphs =
                || self.built_in.iter().map(|file| file.0).filter(|n| n.ends_with(".jsonnet"));
            let missing = self.search.require(name).err().context("the file has just appeared")?;
            let hint = did_you_mean(name, graphs());
            bail!("{missing}, nor is it a built-in graph{hint}; those are {}", listed(graphs()));
        };
        let ending = Path::new(name).extension().map(|ending| ending.to_ascii_lowercase());
        if ending.is_none_or(|ending| ending == "jsonnet" || ending == "libsonnet") {
            return jsonnet::evaluate(self, &origin);
        }
        serde_json::from_str(&self.text(&origin)?).with_context(|| format!("{name} is not JSON"))
    }

    /// Evaluates several configurations and joins them in order.
    pub fn load(&self, names: &[String]) -> Result<Description> {
        let mut entries = Vec::new();
        for name in names {
            entries.extend(Description::from_json(self.evaluate(name)?).context(name.clone())?.0);
        }
        Ok(Description(entries))
    }
}
