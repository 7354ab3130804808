//! Keeps what nodes compute from a component, for as long as that component is kept.

use std::any::Any;
use std::sync::{Arc, Weak};

use anyhow::Result;
use parking_lot::Mutex;

use crate::context::Loaded;

/// The values kept for one component, so that events of ever new sizes do not fill the memory.
const PER_COMPONENT: usize = 2;

struct Entry {
    component: Weak<dyn Any + Send + Sync>,
    key: String,
    /// Locked while the value is made, so that it is made once.
    value: Arc<Mutex<Option<Loaded>>>,
}

#[derive(Default)]
pub(crate) struct DerivedCache(Mutex<Vec<Entry>>);

impl DerivedCache {
    pub fn get_or_make(
        &self,
        component: &Loaded,
        key: String,
        make: impl FnOnce() -> Result<Loaded>,
    ) -> Result<Loaded> {
        let component = Arc::downgrade(component);
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.component.strong_count() > 0);
        let own: Vec<_> =
            (0..entries.len()).filter(|&at| entries[at].component.ptr_eq(&component)).collect();
        let value = match own.iter().find(|&&at| entries[at].key == key) {
            Some(&at) => Arc::clone(&entries[at].value),
            None => {
                if own.len() == PER_COMPONENT {
                    entries.remove(own[0]);
                }
                let value = Arc::default();
                entries.push(Entry { component, key, value: Arc::clone(&value) });
                value
            }
        };
        drop(entries);

        let mut value = value.lock();
        let made = value.take().map_or_else(make, Ok)?;
        Ok(Arc::clone(value.insert(made)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_made_once_and_goes_with_its_component_or_when_two_newer_come() {
        let cache = DerivedCache::default();
        let get = |component: &Loaded, key: &str| {
            cache.get_or_make(component, key.into(), || Ok(Arc::new(0u8))).unwrap()
        };
        let [first, second]: [Loaded; 2] = [Arc::new(1), Arc::new(1)];
        let value = get(&first, "a");
        assert!(Arc::ptr_eq(&value, &get(&first, "a")));
        assert!(!Arc::ptr_eq(&value, &get(&second, "a")));
        let newer = [get(&first, "b"), get(&first, "c")];
        assert_eq!(Arc::strong_count(&value), 1);
        drop(first);
        get(&second, "a");
        assert_eq!(Arc::strong_count(&newer[1]), 1);
    }
}
