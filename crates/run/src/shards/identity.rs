//! What all shards of one job have in common.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wcflow_core::{Description, Plan};
use xxhash_rust::xxh3::xxh3_128;

use super::stamp::hex;

/// The release, the evaluated graph, and the flags that change what it computes.
pub struct Identity {
    entries: Vec<(String, Value)>,
    flags: Value,
}

fn add_strings<'a>(value: &'a Value, to: &mut BTreeSet<&'a str>) {
    match value {
        Value::String(text) => to.extend([text.as_str()]),
        Value::Array(items) => items.iter().for_each(|item| add_strings(item, to)),
        Value::Object(fields) => fields.values().for_each(|field| add_strings(field, to)),
        _ => {}
    }
}

impl Identity {
    pub fn new(description: &Description) -> Self {
        let entries = description.0.iter();
        let entries = entries.map(|entry| (entry.id.to_string(), entry.data.clone().into()));
        Self { entries: entries.collect(), flags: Value::Null }
    }

    /// Adds which nodes run, where, and how they round.
    pub fn planned(self, plan: &Plan, is_fused: bool) -> Self {
        let nodes = plan.outline().nodes;
        let devices: Vec<_> = nodes.iter().map(|node| (node.id(), &node.device)).collect();
        let simd = std::env::var("WCFLOW_SIMD").ok();
        Self { flags: json!({"devices": devices, "fused": is_fused, "simd": simd}), ..self }
    }

    pub(super) fn checksum(&self) -> String {
        let text = json!([env!("CARGO_PKG_VERSION"), self.entries, self.flags]).to_string();
        hex(xxh3_128(text.as_bytes()))
    }

    /// The values of all keys that are strings, any of which may name a file.
    pub(super) fn strings(&self) -> impl Iterator<Item = &str> {
        let mut strings = BTreeSet::new();
        self.entries.iter().for_each(|(_, data)| add_strings(data, &mut strings));
        strings.into_iter()
    }
}
