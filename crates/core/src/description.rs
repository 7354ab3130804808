//! A graph as plain data: the configuration sequence.

use std::fmt;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::Registry;
use crate::graph::RUNTIME_TYPES;
use crate::metadata::{Metadata, brief};

/// The most nodes and components of one configuration.
const MAX_ENTRIES: usize = 100_000;

/// Identifies a component: its type and its name together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id {
    /// The type.
    pub kind: String,
    /// The name, often empty.
    pub name: String,
}

impl Id {
    /// Reads `Type:name` or `Type`. The name may hold further colons.
    pub fn parse(reference: &str) -> Self {
        let (kind, name) = reference.split_once(':').unwrap_or((reference, ""));
        Self { kind: kind.into(), name: name.into() }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name.as_str() {
            "" => f.write_str(&self.kind),
            name => write!(f, "{}:{name}", self.kind),
        }
    }
}

/// One `{type, name, data}` element.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Its type and name, as written.
    pub id: Id,
    /// Its keys.
    pub data: Metadata,
}

/// The elements of one or more configurations, in order.
#[derive(Clone, Debug, Default)]
pub struct Description(pub Vec<Entry>);

impl Description {
    /// Reads an evaluated configuration.
    pub fn from_json(json: Value) -> Result<Self> {
        let Value::Array(elements) = json else {
            bail!("expected an array of {{type, name, data}}, not {}", brief(&json));
        };
        let count = elements.len();
        ensure!(count <= MAX_ENTRIES, "{count} entries are more than the limit, {MAX_ENTRIES}");
        let elements = elements.into_iter().enumerate().filter(|(_, element)| !element.is_null());
        elements.map(|(index, element)| entry(index, element)).collect::<Result<_>>().map(Self)
    }

    /// The list that [`Description::from_json`] reads.
    pub fn into_json(self) -> Value {
        let element = |Entry { id, data }| json!({"type": id.kind, "name": id.name, "data": data});
        self.0.into_iter().map(element).collect()
    }

    /// Whether a registry knows every type in it.
    pub fn has_only_types_of(&self, registry: &Registry) -> bool {
        let is_known = |kind: &str| registry.get(kind).is_some() || RUNTIME_TYPES.contains(&kind);
        self.0.iter().all(|entry| is_known(&entry.id.kind))
    }
}

fn entry(index: usize, mut element: Value) -> Result<Entry> {
    let Some(kind) = element.get("type").and_then(Value::as_str).map(String::from) else {
        bail!("element {index} has no \"type\" that is a string: {}", brief(&element));
    };
    let name = match element["name"].take() {
        Value::Null => String::new(),
        Value::String(name) => name,
        // As Wire-Cell reads it.
        Value::Number(number) => number.to_string(),
        other => {
            bail!("element {index} ({kind}): \"name\" is {}; expected a string", brief(&other))
        }
    };
    let id = Id { kind, name };
    match element["data"].take() {
        Value::Null => Ok(Entry { id, data: Metadata::new() }),
        Value::Object(data) => Ok(Entry { id, data }),
        other => bail!("{id}: \"data\" is {}; expected an object", brief(&other)),
    }
}
