//! `wcflow nodes`: the node reference, from the structs that declare the keys.

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::Value;
use wcflow_core::{Registration, Registry, did_you_mean};
use wcflow_report::align;
use wcflow_run::Session;

use super::plugins::{self, Plugins};
use super::{handover, print};

/// List the node and component types, or give one's ports, keys, defaults and devices
#[derive(Args)]
#[command(after_help = "Examples:\n  wcflow nodes\n  wcflow nodes Rebaseliner")]
pub(super) struct Nodes {
    /// A type, under any of its names
    #[arg(value_name = "TYPE")]
    kind: Option<String>,
    /// Print the whole reference as Markdown
    #[arg(long, conflicts_with = "kind")]
    markdown: bool,
    /// Load Python nodes from a .py file, a module or an entry point
    #[arg(short, long, value_name = "NAME")]
    plugin: Vec<String>,
}

/// The paragraphs of a doc comment, each on one line.
fn paragraphs(schema: &Value) -> Vec<String> {
    let text = schema["description"].as_str().unwrap_or_default();
    text.split("\n\n").map(|paragraph| paragraph.replace('\n', " ")).collect()
}

/// A row of name, default and meaning for each key, and for the keys inside them.
fn keys(schema: &Value, prefix: &str, rows: &mut Vec<Vec<String>>) {
    schema["anyOf"].as_array().into_iter().flatten().for_each(|choice| keys(choice, prefix, rows));
    if schema["items"].is_object() {
        keys(&schema["items"], &format!("{prefix}[]"), rows);
    }
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        let name = if prefix.is_empty() { key.clone() } else { format!("{prefix}.{key}") };
        let required =
            schema["required"].as_array().is_some_and(|all| all.contains(&key.as_str().into()));
        let default = match &inner["default"] {
            _ if required => "required".into(),
            Value::Null => String::new(),
            value => value.to_string(),
        };
        let named =
            inner["oneOf"].as_array().into_iter().flatten().flat_map(|choice| choice.get("const"));
        let choices: Vec<_> = inner["enum"]
            .as_array()
            .into_iter()
            .flatten()
            .chain(named)
            .flat_map(Value::as_str)
            .collect();
        let mut meaning = paragraphs(inner).join(" ");
        if !choices.iter().all(|choice| meaning.contains(choice)) {
            meaning += &format!(" One of {}.", choices.join(", "));
        }
        rows.push(vec![name.clone(), default, meaning]);
        keys(inner, &name, rows);
    }
}

/// What is said of a type before its keys, and the table of those.
fn describe(registration: &Registration) -> (Vec<String>, Vec<String>, Vec<Vec<String>>) {
    let mut facts = vec![format!("Ports: {}", registration.signature())];
    facts.extend(registration.devices().map(|devices| format!("Devices: {devices}")));
    facts.extend(registration.stand_in().map(|difference| format!("A stand-in: {difference}")));
    if !registration.aliases().is_empty() {
        facts.push(format!("Also named: {}", registration.aliases().join(", ")));
    }
    let mut rows = vec![["key", "default", "meaning"].map(String::from).to_vec()];
    keys(registration.schema(), "", &mut rows);
    rows.truncate(if rows.len() > 1 { rows.len() } else { 0 });
    (paragraphs(registration.schema()), facts, rows)
}

fn markdown(registry: &Registry) -> String {
    let mut text =
        String::from("# Node reference\n\nThis page is the output of `wcflow nodes --markdown`.\n");
    for (name, registration) in registry.types() {
        let (about, facts, rows) = describe(registration);
        text += &format!("\n## {name}\n\n{}\n\n- {}\n", about.join("\n\n"), facts.join("\n- "));
        for (index, row) in rows.iter().enumerate() {
            let [key, default, meaning] = [0, 1, 2].map(|column| row[column].replace('|', "\\|"));
            text += &match index {
                0 => format!("\n| {key} | {default} | {meaning} |\n|---|---|---|\n"),
                _ => format!("| `{key}` | {default} | {meaning} |\n"),
            };
        }
    }
    text
}

impl Nodes {
    pub fn run(self, session: &Session) -> Result<()> {
        // Only the program with libtorch knows which types have device kernels.
        if session.registry().backend().is_none() && (self.markdown || self.kind.is_some()) {
            handover::if_possible()?;
        }
        let plugins = Plugins { named: &self.plugin, installed: true };
        let registry = plugins::load(session, plugins)?.registry();
        let Some(kind) = self.kind else {
            let summary = |(name, registration): (&str, &Registration)| {
                let about = paragraphs(registration.schema()).swap_remove(0);
                vec![name.into(), about.split_inclusive(". ").next().unwrap_or_default().into()]
            };
            return print(&if self.markdown {
                markdown(registry)
            } else {
                align(&Vec::from_iter(registry.types().map(summary)), 0)
            });
        };
        let hint = || did_you_mean(&kind, registry.types().map(|(name, _)| name));
        let (about, facts, rows) = describe(
            registry.get(&kind).with_context(|| format!("unknown type {kind:?}{}", hint()))?,
        );
        print(&format!("{}\n\n{}\n\n{}", about.join("\n\n"), facts.join("\n"), align(&rows, 0)))
    }
}
