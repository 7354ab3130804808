//! What nodes do with the JSON that travels with tensors.

use serde_json::Value;
use wcflow_core::listed;
use wcflow_core::prelude::*;

/// The keys with which a numeric node names its output.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Relabel {
    /// If not empty, replaces the metadata's `tag`.
    tag: String,
    /// If not empty, becomes the metadata's `datapath`, each `{key}` replaced by that value.
    datapath_format: String,
}

impl Relabel {
    /// Gives the output of a node its own labels.
    pub fn apply(&self, mut tensor: Tensor) -> Result<Tensor> {
        let metadata = &mut tensor.metadata;
        if !self.tag.is_empty() {
            metadata.insert("tag".into(), self.tag.as_str().into());
        }
        if let Some(path) = metadata.get("datapath").cloned() {
            metadata.insert("derived_from".into(), path);
        }
        if !self.datapath_format.is_empty() {
            let path =
                format_path(&self.datapath_format, metadata).context("key \"datapath_format\"")?;
            metadata.insert("datapath".into(), path.into());
        }
        Ok(tensor)
    }
}

/// A value as paths and patterns see it: a string without its quotes.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Replaces each `{key}` by that metadata value.
pub fn format_path(format: &str, metadata: &Metadata) -> Result<String> {
    let mut path = String::new();
    let mut rest = format;
    while let Some((before, after)) = rest.split_once('{') {
        let (key, after) =
            after.split_once('}').with_context(|| format!("{format:?} lacks a }}"))?;
        let value = metadata.get(key).with_context(|| {
            format!("{format:?} names {key:?}, but the metadata has {}", listed(metadata.keys()))
        })?;
        path = path + before + &as_text(value);
        rest = after;
    }
    Ok(path + rest)
}

/// The length that a tensor's metadata holds under `key`.
pub fn length(metadata: &Metadata, key: &str) -> Result<usize> {
    let length = metadata.get(key).and_then(Value::as_u64);
    Ok(length.with_context(|| format!("the input's metadata has no length {key:?}"))? as usize)
}

/// Lays `later` over `merged`; objects merge key by key.
pub fn merge(merged: &mut Metadata, later: &Metadata) {
    for (key, value) in later {
        match (merged.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(later)) => merge(inner, later),
            _ => drop(merged.insert(key.clone(), value.clone())),
        }
    }
}

/// An ECMAScript regular expression that must match a whole string.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Pattern {
    text: String,
    regex: regress::Regex,
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // Alone first, so that `a)(b` is not made valid by the brackets around it.
        let regex =
            regress::Regex::new(&text).and_then(|_| regress::Regex::new(&format!("^(?:{text})$")));
        Ok(Self {
            regex: regex.map_err(|error| format!("not a regular expression: {error}"))?,
            text,
        })
    }
}

impl Pattern {
    /// Whether it matches the whole of `text`.
    pub fn matches(&self, text: &str) -> bool {
        self.regex.find(text).is_some()
    }

    /// The pattern as written.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_new_tag_and_the_old_path_feed_the_new_path() {
        let relabel: Relabel =
            from_value(json!({"tag": "b", "datapath_format": "/{tag}/{n}"})).unwrap();
        let metadata =
            from_value(json!({"tag": "a", "datapath": "/old", "n": 3, "list": [1]})).unwrap();
        let tensor = Tensor::from(Array::zeros(DType::F32, &[0]).unwrap());
        let want =
            json!({"tag": "b", "datapath": "/b/3", "n": 3, "list": [1], "derived_from": "/old"});
        let got = relabel.apply(tensor.clone().with_metadata(metadata)).unwrap();
        assert_eq!(Value::from(got.metadata), want);
        assert!(relabel.apply(tensor).is_err_and(|e| format!("{e:#}").contains("names \"n\"")));
    }

    #[test]
    fn objects_merge_recursively() {
        let mut merged = from_value(json!({"a": {"x": 1, "y": 1}, "b": [1]})).unwrap();
        merge(&mut merged, &from_value(json!({"a": {"y": 2}, "b": [2]})).unwrap());
        assert_eq!(Value::from(merged), json!({"a": {"x": 1, "y": 2}, "b": [2]}));
    }

    #[test]
    fn a_pattern_matches_whole_strings_only() {
        let pattern = Pattern::try_from(String::from(r"a|/f/\d+")).unwrap();
        assert!(pattern.matches("/f/12") && !pattern.matches("/f/12/x") && !pattern.matches("ab"));
    }
}
