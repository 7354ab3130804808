//! MintPy's templates: lines of `key = value`.

use std::collections::BTreeMap;
use std::path::Path;

use wcflow_core::prelude::*;

/// A value, and the words that name it in a message.
pub(crate) type Given = (String, String);

#[derive(Clone, Default)]
pub(crate) struct Template {
    pub values: BTreeMap<String, Given>,
}

impl Template {
    /// The run depends on the environment variables that the `used` keys name.
    pub fn read(path: &Path, used: &[String], cx: &Context) -> Result<Self> {
        let text = wcflow_io::text::read(path, cx)?;
        ensure!(!text.contains('\0'), "{path:?} is not a template: it is not text");
        let lines = text.split(['\n', '\r']).map(str::trim);
        let settings = lines.filter(|line| !line.starts_with(['#', '%', '!'])).filter_map(|line| {
            let (key, value) = line.split_once('=')?;
            let value = value.split('#').next()?.trim();
            let is_used = used.iter().any(|own| own == key.trim());
            let variable = |name: &str| {
                let value =
                    if is_used { cx.files().variable(name) } else { std::env::var_os(name) };
                value?.into_string().ok()
            };
            let value =
                shellexpand::full_with_context_no_errors(value, || variable("HOME"), variable);
            let origin = format!("{path:?}: {}", key.trim());
            (!value.is_empty()).then(|| (key.trim().to_string(), (value.into_owned(), origin)))
        });
        let values: BTreeMap<_, _> = settings.collect();
        if values.is_empty() {
            cx.warn(format_args!("the template {path:?} sets nothing"));
        }
        Ok(Self { values })
    }

    /// Warns of keys that are one of `known` but for their case, which MintPy ignores too.
    pub fn warn_of_case(&self, known: &[String], cx: &Context) {
        for (key, (_, origin)) in self.values.iter().filter(|(key, _)| !known.contains(key)) {
            if let Some(meant) = known.iter().find(|own| own.eq_ignore_ascii_case(key)) {
                cx.warn(format_args!("{origin} is ignored; did you mean {meant}?"));
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<Given> {
        self.values.get(key).cloned()
    }
}
