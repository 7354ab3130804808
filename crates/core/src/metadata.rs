//! JSON objects: the keys of a node, and what travels with a tensor.

use serde_json::Value;

/// The JSON object that travels with a tensor or a set.
pub type Metadata = serde_json::Map<String, Value>;

/// A value as JSON, cut short for a message.
pub(crate) fn brief(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
