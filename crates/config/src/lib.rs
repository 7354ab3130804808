//! Evaluates Jsonnet and JSON configurations, with Wire-Cell's arguments and search path.

mod diagnostics;
mod jsonnet;
mod nesting;
mod pipes;
mod set;
mod tap;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
pub use jsonnet::parameters;
pub use pipes::Pipes;
use serde_json::Value;
pub use set::Setting;
pub use tap::Tap;
use wcflow_core::{Context, Description, Registry, SearchPath, did_you_mean, listed};

/// The most entries of all configurations together.
const MAX_ENTRIES: usize = 100_000;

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
    /// Where configurations and imports are looked for. Those that are read become inputs of its
    /// [files](SearchPath::files).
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

/// Parses JSON, and names the parser's own limit.
fn parse_json(text: &str, name: &str) -> Result<Value> {
    serde_json::from_str(text).map_err(|error| {
        if error.to_string().starts_with("recursion limit") {
            anyhow!("{name}: its lists and objects are nested past the limit, 127 levels")
        } else {
            anyhow!("{name} is not JSON: {error}")
        }
    })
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

    fn bytes(&self, origin: &Origin, pipes: &Pipes) -> Result<Vec<u8>> {
        match origin {
            Origin::File(path) => {
                Context::writing(1, self.search.files(), |cx| pipes.read(path, cx))
            }
            Origin::BuiltIn(index) => Ok(self.built_in[*index].1.into()),
        }
    }

    fn text(&self, origin: &Origin, pipes: &Pipes) -> Result<String> {
        match origin {
            Origin::File(path) => Context::writing(1, self.search.files(), |cx| {
                let bytes = pipes.read(path, cx)?;
                wcflow_io::text::unpack(bytes, cx).with_context(|| format!("{path:?}"))
            }),
            Origin::BuiltIn(index) => Ok(self.built_in[*index].1.into()),
        }
    }

    /// Evaluates one file to JSON.
    pub fn evaluate(&self, name: &str) -> Result<Value> {
        self.evaluate_with(name, &Pipes::default())
    }

    fn evaluate_with(&self, name: &str, pipes: &Pipes) -> Result<Value> {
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
            return jsonnet::evaluate(self, pipes, &origin);
        }
        parse_json(&self.text(&origin, pipes)?, name)
    }

    /// Evaluates several configurations and joins them in order.
    pub fn load(&self, names: &[String]) -> Result<Description> {
        self.load_with(names, &Pipes::default())
    }

    /// Like [`Loader::load`]. A pipe that is among `pipes` is not read again, and others are added.
    pub fn load_with(&self, names: &[String], pipes: &Pipes) -> Result<Description> {
        let mut entries = Vec::new();
        for name in names {
            let json = self.evaluate_with(name, pipes)?;
            entries.extend(Description::from_json(json).context(name.clone())?.0);
            let count = entries.len();
            ensure!(
                count <= MAX_ENTRIES,
                "{name}: with it, {count} entries are more than the limit, {MAX_ENTRIES}"
            );
        }
        Ok(Description(entries))
    }
}
