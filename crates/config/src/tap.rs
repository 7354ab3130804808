//! `--tap NODE=FILE`.

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use wcflow_core::{Description, Entry, Id, Registry, did_you_mean, listed};

/// A request to save what a node gives.
#[derive(Clone, Debug)]
pub struct Tap {
    /// `NODE=FILE`. Either may hold an equals sign, so only the graph tells where they part.
    text: String,
}

impl FromStr for Tap {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(text.contains('='), "expected NODE=FILE");
        Ok(Self { text: text.into() })
    }
}

/// A node with an output.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Tail {
    id: Id,
    /// The entry that lists its edges.
    app: usize,
}

fn tails(description: &Description, registry: &Registry) -> BTreeSet<Tail> {
    let mut tails = BTreeSet::new();
    for (app, entry) in description.0.iter().enumerate() {
        let edges = entry.data.get("edges").and_then(Value::as_array).into_iter().flatten();
        let names = edges.filter_map(|edge| edge["tail"]["node"].as_str());
        tails.extend(names.map(|name| Tail { id: registry.plain(&Id::parse(name)), app }));
    }
    tails
}

/// The nodes that `node` may mean: a `Type:name`, a type or a name.
fn matching<'a>(node: &str, tails: &'a BTreeSet<Tail>, registry: &Registry) -> Vec<&'a Tail> {
    let wanted = registry.plain(&Id::parse(node));
    if let Some(exact) = tails.iter().rfind(|tail| tail.id == wanted) {
        return vec![exact];
    }
    let is_close = |id: &Id| id.name == node || (id.kind == wanted.kind && !node.contains(':'));
    tails.iter().filter(|tail| is_close(&tail.id)).collect()
}

impl Tap {
    /// The node and the file, parted at the last equals sign that has a node before it.
    fn resolve<'a>(
        &self,
        tails: &'a BTreeSet<Tail>,
        registry: &Registry,
    ) -> Result<(&'a Tail, &str)> {
        let mut node = "";
        for (at, _) in self.text.rmatch_indices('=') {
            node = &self.text[..at];
            match &matching(node, tails, registry)[..] {
                [] => {}
                [only] => return Ok((only, &self.text[at + 1..])),
                several => {
                    bail!("--tap: {node:?} could be {}", listed(several.iter().map(|t| &t.id)))
                }
            }
        }
        let known = tails.iter().flat_map(|tail| [tail.id.to_string(), tail.id.kind.clone()]);
        bail!("--tap: {node:?}{} is no node with an output", did_you_mean(node, known))
    }

    /// Adds a sink, and an edge to it from each of the node's outputs.
    pub fn apply(&self, description: &mut Description, registry: &Registry) -> Result<()> {
        let tails = tails(description, registry);
        let (Tail { id, app }, file) = self.resolve(&tails, registry)?;
        let entry = description.0.iter().rfind(|entry| registry.plain(&entry.id) == *id);
        // A node that is at fault has no ports; checking the graph will say why.
        let Some(ports) =
            entry.and_then(|entry| registry.ports(&id.kind, &entry.data.clone().into()))
        else {
            return Ok(());
        };
        let (kind, data) = match &ports.outputs[..] {
            // Unlike `Tap`, this sink works in shards.
            [only] if only.kind == "frame" && !wcflow_io::is_hdf5(Path::new(file)) => {
                ("FrameSink", json!({"outname": file, "all_tags": true}))
            }
            outputs => ("Tap", json!({"filename": file, "multiplicity": outputs.len()})),
        };
        let sink = Id { kind: kind.into(), name: format!("tap {file}") };
        ensure!(
            description.0.iter().all(|entry| entry.id != sink),
            "--tap: {file:?} is named twice"
        );
        let end = |node: &Id, port: usize| json!({"node": node.to_string(), "port": port});
        let edge = |port| json!({"tail": end(id, port), "head": end(&sink, port)});
        if let Some(Value::Array(edges)) = description.0[*app].data.get_mut("edges") {
            edges.extend((0..ports.outputs.len()).map(edge));
        }
        description.0.push(Entry { id: sink, data: serde_json::from_value(data)? });
        Ok(())
    }
}
