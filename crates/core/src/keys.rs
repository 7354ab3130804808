//! Checks a component's keys against the struct that declares them.

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::metadata::brief;
use crate::{Usual, did_you_mean};

/// The schema keyword that marks a [`Ref`](crate::Ref); its value names the loaded type.
pub(crate) const REFERENCE: &str = "x-component";
/// Marks an [`OptionalRef`](crate::OptionalRef).
pub(crate) const OPTIONAL: &str = "x-optional";
/// Holds the type that a [`NameRef`](crate::NameRef) leaves out.
pub(crate) const IMPLIED_TYPE: &str = "x-implied-type";

/// A key that names another component.
pub(crate) struct Reference {
    pub key: String,
    pub target: String,
    pub loaded_type: String,
    /// Whether it is a default that need not be listed.
    pub may_be_absent: bool,
}

/// What [`survey`] finds.
#[derive(Default)]
pub(crate) struct Survey {
    /// A message for each key that the schema lacks.
    pub unknown: Vec<String>,
    /// A message for each key whose value is far from the [`Usual`] ones.
    pub unusual: Vec<String>,
    pub references: Vec<Reference>,
}

/// Walks `data` beside its schema, which is taken to allow the `common` keys too.
pub(crate) fn survey(data: &Value, schema: &Value, common: &[&str]) -> Survey {
    let mut schema = schema.clone();
    for &key in common {
        if schema["properties"].get(key).is_none() {
            schema["properties"][key] = true.into();
        }
    }
    let mut found = Survey::default();
    walk(data, &schema, "", &mut found);
    found
}

fn walk(data: &Value, schema: &Value, path: &str, found: &mut Survey) {
    for choice in schema["anyOf"].as_array().into_iter().flatten() {
        walk(data, choice, path, found);
    }
    if let Some(Ok(usual)) = schema.get(Usual::KEYWORD).map(Usual::deserialize) {
        let values = data.as_array().map_or(std::slice::from_ref(data), Vec::as_slice);
        let mut numbers = values.iter().filter_map(Value::as_f64);
        found.unusual.extend(numbers.find_map(|number| usual.doubt(path, number)));
    }
    match (data, &schema[REFERENCE]) {
        (Value::String(target), Value::String(loaded_type)) => {
            let is_optional = schema[OPTIONAL] == true;
            if is_optional && target.is_empty() {
                return;
            }
            let implied = schema[IMPLIED_TYPE].as_str();
            found.references.push(Reference {
                key: path.into(),
                target: implied.map_or_else(|| target.clone(), |kind| format!("{kind}:{target}")),
                loaded_type: loaded_type.clone(),
                may_be_absent: is_optional && schema["default"] == *data,
            });
        }
        (Value::Array(items), _) if schema["items"].is_object() => {
            for (index, item) in items.iter().enumerate() {
                walk(item, &schema["items"], &format!("{path}[{index}]"), found);
            }
        }
        (Value::Object(fields), _) if is_of_object(schema) => {
            let known = &schema["properties"];
            let absent = known.as_object().into_iter().flatten();
            let absent =
                absent.filter(|(key, own)| !fields.contains_key(*key) && has_reference(own));
            for (key, value) in fields.iter().chain(absent.map(|(key, own)| (key, &own["default"])))
            {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                match known
                    .get(key)
                    .or(by_prefix(schema, key))
                    .or(schema.get("additionalProperties"))
                {
                    Some(schema) => walk(value, schema, &path, found),
                    None => {
                        let names = known.as_object().into_iter().flat_map(|known| known.keys());
                        let hint = did_you_mean(key, names);
                        found.unknown.push(format!("unknown key {path:?}{hint}"));
                    }
                }
            }
        }
        _ => {}
    }
}

/// The schema of a key that `patternProperties` allows. Its patterns are of the form `^(a|b)`.
fn by_prefix<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    let fits = |pattern: &str| {
        pattern.trim_matches(['^', '(', ')']).split('|').any(|prefix| key.starts_with(prefix))
    };
    let mut patterns = schema["patternProperties"].as_object()?.iter();
    patterns.find(|(pattern, _)| fits(pattern)).map(|(_, own)| own)
}

fn has_reference(schema: &Value) -> bool {
    schema[REFERENCE].is_string() || schema["items"][REFERENCE].is_string()
}

fn is_of_object(schema: &Value) -> bool {
    schema["properties"].is_object() || schema["type"].to_string().contains("object")
}

/// Drops the keys that are null, which is Jsonnet's way to leave one out.
pub(crate) fn prepare(data: crate::Metadata) -> Value {
    let mut data = data.into_iter().filter(|(_, value)| !value.is_null()).collect();
    normalise(&mut data);
    data
}

/// JSON does not tell `3.0` from `3`, but `serde` does.
fn normalise(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|x| x.fract() == 0.0 && x.abs() < 9e15);
            *number = whole.map_or(number.clone(), |x| (x as i64).into());
        }
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(fields) => fields.values_mut().for_each(normalise),
        _ => {}
    }
}

/// Fills the struct, or says which key has which wrong value.
pub(crate) fn parse<T: DeserializeOwned>(data: &Value) -> Result<T> {
    serde_path_to_error::deserialize(data).map_err(|error| {
        let mut value = error.path().iter().fold(data, |value, segment| match segment {
            Segment::Seq { index } => &value[index],
            Segment::Map { key } => &value[key],
            _ => value,
        });
        let mut path = error.path().to_string();
        let message = error.inner().to_string();
        let mut quoted = message.split('`').skip(1).step_by(2);
        if message.starts_with("missing field") {
            let inside = if path == "." { String::new() } else { format!("{path}.") };
            return anyhow!("key \"{inside}{}\" is required", quoted.next().unwrap_or_default());
        }
        if let Some(key) = flattened_culprit::<T>(data, &message).filter(|_| path == ".") {
            path = key.clone();
            value = &data[key];
        }
        let hint = match value.as_str() {
            Some(word) if message.starts_with("unknown variant") => {
                did_you_mean(word, quoted.skip(1))
            }
            _ => String::new(),
        };
        let reason = match message.rsplit_once(", expected ") {
            Some((_, expected)) => format!("expected {}", plain_words(expected)),
            None => message,
        };
        let subject = if path == "." { "the data".into() } else { format!("key {path:?}") };
        anyhow!("{subject} is {}{hint}; {reason}", brief(value))
    })
}

/// `serde` loses the path inside a flattened struct; the key at fault is the one whose absence
/// changes the message.
fn flattened_culprit<'a, T: DeserializeOwned>(
    data: &'a Value,
    message: &str,
) -> Option<&'a String> {
    let fields = data.as_object()?;
    fields.keys().find(|&key| {
        let mut others = fields.clone();
        others.remove(key);
        T::deserialize(Value::Object(others)).map_or_else(
            |error| error.to_string() != message && !error.to_string().starts_with("missing"),
            |_| true,
        )
    })
}

/// `serde` speaks of Rust's types; users write JSON.
fn plain_words(expected: &str) -> String {
    match expected {
        "usize" | "u64" | "u32" | "u16" | "u8" => "a whole number, 0 or more".into(),
        "i64" | "i32" | "i16" => "a whole number".into(),
        "f32" | "f64" => "a number".into(),
        "a nonzero usize" => "a whole number, 1 or more".into(),
        "a sequence" => "a list".into(),
        "a boolean" => "true or false".into(),
        "string or map" | "path string" => "a string".into(),
        other if other == "a map" || other.starts_with("struct ") => "an object".into(),
        other => other.replace('`', ""),
    }
}
