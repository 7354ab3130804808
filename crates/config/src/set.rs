//! `--set 'Type[:name].key=value'`.

use std::str::FromStr;

use anyhow::{Context as _, Result, bail};
use serde_json::Value;
use wcflow_core::{Description, Id, Registry, did_you_mean};

/// A change to one key of some components.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// `Type:name`, or `Type` for every instance.
    target: String,
    key: String,
    value: Value,
}

impl FromStr for Setting {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts =
            text.split_once('=').and_then(|(left, value)| Some((left.rsplit_once('.')?, value)));
        let ((target, key), value) = parts
            .filter(|((target, key), _)| !target.is_empty() && !key.is_empty())
            .context("expected Type.key=value or Type:name.key=value")?;
        let value = serde_json::from_str(value).unwrap_or_else(|_| value.into());
        Ok(Self { target: target.into(), key: key.into(), value })
    }
}

impl Setting {
    /// Makes the change. A type matches under any of its names.
    pub fn apply(&self, description: &mut Description, registry: &Registry) -> Result<()> {
        let target = registry.plain(&Id::parse(&self.target));
        let any_name = !self.target.contains(':');
        let mut matched = false;
        for entry in &mut description.0 {
            let id = registry.plain(&entry.id);
            if id.kind == target.kind && (any_name || id.name == target.name) {
                entry.data.insert(self.key.clone(), self.value.clone());
                matched = true;
            }
        }
        if !matched {
            let ids = description.0.iter().flat_map(|e| [e.id.clone(), registry.plain(&e.id)]);
            let spellings = ids.map(|id| if any_name { id.kind } else { id.to_string() });
            let hint = did_you_mean(&self.target, spellings);
            bail!("--set: {:?}{hint} matches nothing in the graph", self.target);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(text: &str) -> Result<Vec<Value>> {
        let entries = json!([{"type": "T", "name": "a.npz"}, {"type": "T"}, {"type": "U"}]);
        let mut description = Description::from_json(entries)?;
        text.parse::<Setting>()?.apply(&mut description, &Registry::default())?;
        Ok(description.0.into_iter().map(|entry| entry.data.into()).collect())
    }

    #[test]
    fn the_key_follows_the_last_dot_before_the_first_equals_sign() {
        assert_eq!(set("T:a.npz.k=x.y=z").unwrap(), [json!({"k": "x.y=z"}), json!({}), json!({})]);
        assert_eq!(set("T.k=[1]").unwrap(), [json!({"k": [1]}), json!({"k": [1]}), json!({})]);
        assert_eq!(set("T:.k=1").unwrap(), [json!({}), json!({"k": 1}), json!({})]);
    }

    #[test]
    fn matching_nothing_is_an_error() {
        assert!(set("T:a.npy.k=1").unwrap_err().to_string().contains("did you mean \"T:a.npz\""));
        assert!(set("T=1").is_err());
    }
}
