//! Finds one monitor's data in what tidy3d has saved, which may be a whole simulation's.

use serde_json::Value;
use wcflow_core::listed;
use wcflow_core::prelude::*;
use wcflow_io::ArrayFile;

pub(crate) const DESCRIPTION: &str = "JSON_STRING";

/// The data of one monitor.
pub(crate) struct Saved<'a> {
    pub file: &'a ArrayFile,
    /// Their description.
    pub json: Value,
    /// What the names of their arrays start with.
    prefix: String,
}

fn description(file: &ArrayFile, cx: &Context) -> Result<Value> {
    // A long one goes on in JSON_STRING_1 and so on.
    let mut text = file.read_strings(DESCRIPTION, cx)?.concat();
    for name in (1..).map(|i| format!("{DESCRIPTION}_{i}")).take_while(|name| file.has(name)) {
        text += &file.read_strings(&name, cx)?.concat();
    }
    serde_json::from_str(&text).context("JSON_STRING is damaged")
}

impl<'a> Saved<'a> {
    /// `monitor` chooses among a simulation's monitors; without it, only one may have fields.
    pub fn find(file: &'a ArrayFile, monitor: Option<&str>, cx: &Context) -> Result<Self> {
        let json = description(file, cx)?;
        if json["monitor"].is_object() {
            return Ok(Self { file, json, prefix: String::new() });
        }
        let monitors = json["data"].as_array().into_iter().flatten().enumerate();
        let monitors = monitors.map(|(index, own)| (format!("data/{index}/"), own));
        let all = [("modes_raw/".into(), &json["modes_raw"])].into_iter().chain(monitors);
        let all = all.map(|(prefix, json)| Self { file, json: json.clone(), prefix });
        let mut found: Vec<_> = all.filter(Self::has_fields).collect();
        ensure!(
            !found.is_empty(),
            "it holds {}; expected the data of a mode or field monitor",
            json["type"]
        );
        let names = listed(found.iter().map(Self::name));
        if let Some(wanted) = monitor.filter(|_| !json["modes_raw"].is_object()) {
            found.retain(|own| own.name() == wanted);
            ensure!(!found.is_empty(), "monitor is {wanted:?}, but those with fields are {names}");
        }
        ensure!(
            found.len() == 1,
            "it has several monitors with fields: {names}; name one with the argument monitor"
        );
        Ok(found.remove(0))
    }

    fn name(&self) -> &str {
        self.json["monitor"]["name"].as_str().unwrap_or_default()
    }

    /// Whether it has fields by frequency.
    fn has_fields(&self) -> bool {
        ["Ex", "Ey", "Ez"].iter().any(|component| self.has(&format!("{component}/f")))
    }

    pub fn has(&self, name: &str) -> bool {
        self.file.has(&format!("{}{name}", self.prefix))
    }

    pub fn read(&self, name: &str, cx: &Context) -> Result<Array> {
        self.file.read(&format!("{}{name}", self.prefix), cx)
    }

    pub fn map(&self, name: &str, cx: &Context) -> Result<Array> {
        self.file.map(&format!("{}{name}", self.prefix), cx)
    }
}
