//! `--tap NODE=FILE`.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::{Value, json};
use wcflow_core::{Description, Entry, Id, Registry, did_you_mean, listed};

/// A request to save what a node gives.
#[derive(Clone, Debug)]
pub struct Tap {
    /// `Type:name`, or a type or a name that only one node has.
    node: String,
    file: String,
}

impl FromStr for Tap {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (node, file) = text.rsplit_once('=').context("expected NODE=FILE")?;
        Ok(Self { node: node.into(), file: file.into() })
    }
}

impl Tap {
    /// Adds a sink, and an edge to it from each of the node's outputs.
    pub fn apply(&self, description: &mut Description, registry: &Registry) -> Result<()> {
        let plain = |reference: &str| registry.plain(&Id::parse(reference));
        let mut tails = BTreeSet::new();
        for (app, entry) in description.0.iter().enumerate() {
            let edges = entry.data.get("edges").and_then(Value::as_array).into_iter().flatten();
            tails.extend(
                edges.filter_map(|edge| Some((plain(edge["tail"]["node"].as_str()?), app))),
            );
        }
        let wanted = plain(&self.node);
        let is_close =
            |id: &Id| id.name == self.node || (id.kind == wanted.kind && !self.node.contains(':'));
        let exact = tails.iter().rfind(|(id, _)| *id == wanted);
        let (id, app) =
            match (exact, &tails.iter().filter(|(id, _)| is_close(id)).collect::<Vec<_>>()[..]) {
                (Some(only), _) | (None, &[only]) => only,
                (None, []) => {
                    let hint = did_you_mean(
                        &self.node,
                        tails.iter().flat_map(|(id, _)| [id.to_string(), id.kind.clone()]),
                    );
                    bail!("--tap: {:?}{hint} is no node with an output", self.node)
                }
                (None, several) => bail!(
                    "--tap: {:?} could be {}",
                    self.node,
                    listed(several.iter().map(|tail| &tail.0))
                ),
            };
        let entry = description.0.iter().rfind(|entry| registry.plain(&entry.id) == *id);
        // A node that is at fault has no ports; checking the graph will say why.
        let Some(ports) =
            entry.and_then(|entry| registry.ports(&id.kind, &entry.data.clone().into()))
        else {
            return Ok(());
        };
        let (kind, data) = match &ports.outputs[..] {
            [only] if only.kind == "frame" => ("FrameSink", json!({"outname": self.file})),
            outputs => ("Tap", json!({"filename": self.file, "multiplicity": outputs.len()})),
        };
        let sink = Id { kind: kind.into(), name: format!("tap {}", self.file) };
        ensure!(
            description.0.iter().all(|entry| entry.id != sink),
            "--tap: {:?} is named twice",
            self.file
        );
        let edge = |port| json!({"tail": {"node": id.to_string(), "port": port}, "head": {"node": sink.to_string(), "port": port}});
        if let Some(Value::Array(edges)) = description.0[*app].data.get_mut("edges") {
            edges.extend((0..ports.outputs.len()).map(edge));
        }
        description.0.push(Entry { id: sink, data: serde_json::from_value(data)? });
        Ok(())
    }
}
