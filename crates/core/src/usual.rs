//! The range in which a physical key usually lies, for catching a value in the wrong unit.

use serde::{Deserialize, Serialize};

/// The usual magnitudes of a key. A graph that gives it another gets a warning, and still runs.
///
/// ```
/// use wcflow_core::Usual;
/// use wcflow_core::prelude::*;
///
/// #[derive(Deserialize, JsonSchema)]
/// struct Shaper {
///     /// In ns.
///     #[schemars(extend("x-usual" = Usual::new(0.1, 20.0, "µs", 1000.0)))]
///     shaping: f64,
/// }
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usual {
    low: f64,
    high: f64,
    unit_name: String,
    unit: f64,
    allows_zero: bool,
}

impl Usual {
    /// The schema keyword that holds it.
    pub(crate) const KEYWORD: &str = "x-usual";

    /// From `low` to `high` of a unit, which is `unit` in the key's own terms.
    pub fn new(low: f64, high: f64, unit_name: &str, unit: f64) -> Self {
        Self { low, high, unit_name: unit_name.into(), unit, allows_zero: false }
    }

    /// The same, for a key that 0 turns off.
    pub fn or_zero(self) -> Self {
        Self { allows_zero: true, ..self }
    }

    /// What to tell the user, if `value` is unusual.
    pub(crate) fn doubt(&self, key: &str, value: f64) -> Option<String> {
        let Self { low, high, unit_name, unit, allows_zero } = self;
        let in_units = value / unit;
        if (*low..=*high).contains(&in_units.abs()) || (*allows_zero && value == 0.0) {
            return None;
        }
        Some(format!(
            "key {key:?} is {value:?}, which means {in_units:.1e} {unit_name}; real values are \
             {low} to {high} {unit_name}, and one {unit_name} is written {unit:.3e}"
        ))
    }
}
