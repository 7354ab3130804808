//! The kernels' sources, and the table of their variants.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde_json::Value;
use wcflow_core::prelude::*;

use super::{Dice, Layout};
use crate::kernels::FAMILIES;

const TABLE: &str = "variants.json";

const OWN_FILES: &[(&str, &str)] = &[
    ("emulator.h", include_str!("emulator.h")),
    ("gpu.h", include_str!("gpu.h")),
    ("lines.h", include_str!("lines.h")),
    (TABLE, include_str!("variants.json")),
];

fn built_in() -> impl Iterator<Item = (&'static str, &'static str)> {
    let crates = [
        OWN_FILES,
        wcflow_insar::CUDA_SOURCES,
        wcflow_optics::CUDA_SOURCES,
        wcflow_tpc::CUDA_SOURCES,
        wcflow_ultrasound::CUDA_SOURCES,
    ];
    crates.into_iter().flatten().copied()
}

/// Writes the built-in sources and table to a folder, as a start for `WCFLOW_KERNEL_DIR`.
pub fn export(folder: &Path) -> Result<()> {
    built_in().try_for_each(|(name, text)| Ok(std::fs::write(folder.join(name), text)?))
}

/// Runs a variant's node on a small input of awkward size, and gives the results.
pub(crate) type Trial = fn(&Variant, &mut Dice, &Context) -> Result<Vec<tch::Tensor>>;

/// What the Rust side knows of one source file.
pub(crate) struct Family {
    pub source: &'static str,
    /// The structs that its kernels take.
    pub layouts: &'static [Layout],
    pub trial: Trial,
}

/// One way to compile a source file: an entry of `variants.json`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    /// Its key in the table, by which nodes ask for it.
    #[serde(skip)]
    pub name: String,
    /// The file.
    pub source: String,
    /// Types and sizes.
    pub macros: BTreeMap<String, Value>,
    /// The most registers that any of its kernels may take.
    pub registers: usize,
    /// How far the self-check lets it be from the chain, as a share of the largest value.
    pub tolerance: f64,
    /// Instructions that its design counts on, as the disassembler spells them.
    #[serde(default)]
    pub instructions: Vec<String>,
    /// The source with its macros and headers, as a compiler gets it.
    #[serde(skip)]
    pub text: String,
}

impl Variant {
    /// A macro that is a size.
    pub(crate) fn size(&self, name: &str) -> Result<usize> {
        let size = self.macros.get(name).and_then(Value::as_u64).filter(|size| *size > 0);
        let size = size.with_context(|| format!("{}: {name} is no positive number", self.name))?;
        Ok(size as usize)
    }

    pub(super) fn family(&self) -> Result<&'static Family> {
        let family = FAMILIES.iter().find(|family| family.source == self.source);
        family.with_context(|| format!("{}: no node uses {:?}", self.name, self.source))
    }

    fn assemble(&self, files: &Files) -> Result<String> {
        let mut text = String::new();
        for (name, value) in &self.macros {
            let value = value.as_str().map_or(value.to_string(), String::from);
            writeln!(text, "#define {name} {value}")?;
        }
        files.include(&self.source, &mut Vec::new(), &mut text)?;
        text.extend(self.family()?.layouts.iter().map(Layout::assertions));
        Ok(text)
    }
}

/// The text of each file, by name.
struct Files(BTreeMap<String, String>);

impl Files {
    fn get(&self, name: &str) -> Result<&str> {
        self.0.get(name).map(String::as_str).with_context(|| format!("there is no file {name:?}"))
    }

    /// Appends a file with its own headers in place, each once. One text is simple to hash, and
    /// NVRTC then needs no folder.
    fn include(&self, name: &str, done: &mut Vec<String>, text: &mut String) -> Result<()> {
        if done.iter().any(|other| other == name) {
            return Ok(());
        }
        done.push(name.into());
        writeln!(text, "#line 1 {name:?}")?;
        for (line, next) in self.get(name)?.lines().zip(2..) {
            match line.strip_prefix("#include \"").and_then(|rest| rest.split_once('"')) {
                Some((header, _)) => {
                    self.include(header, done, text)?;
                    writeln!(text, "#line {next} {name:?}")?;
                }
                None if line.starts_with("#pragma once") => text.push('\n'),
                None => writeln!(text, "{line}")?,
            }
        }
        Ok(())
    }
}

/// All variants. Files in `folder` replace the built-in ones of their names.
pub(super) fn variants(folder: Option<&Path>) -> Result<Vec<Variant>> {
    let mut files = Files(built_in().map(|(name, text)| (name.into(), text.into())).collect());
    for entry in folder.map(std::fs::read_dir).transpose()?.into_iter().flatten() {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if name == TABLE || name.ends_with(".cu") || name.ends_with(".h") {
            let read = |cx: &Context| wcflow_io::text::read(&path, cx);
            files.0.insert(name, Context::standalone(1, read)?);
        }
    }
    let table: BTreeMap<String, Variant> =
        serde_json::from_str(files.get(TABLE)?).context(TABLE)?;
    let complete = |(name, variant): (String, Variant)| {
        let variant = Variant { name, ..variant };
        Ok(Variant { text: variant.assemble(&files)?, ..variant })
    };
    table.into_iter().map(complete).collect()
}
