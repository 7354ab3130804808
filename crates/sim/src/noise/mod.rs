//! Electronics noise.

mod groups;
mod nodes;
mod spectra;
mod waves;

use std::collections::HashMap;
use std::path::PathBuf;

pub use nodes::{AddNoise, CoherentAddNoise, WireNoise};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use waves::{DeviceKernel, Wave};
use wcflow_core::prelude::*;

pub(crate) fn register(registry: &mut Registry) {
    registry.component::<spectra::AnalyticNoise>("AnalyticNoise").reusable();
    registry.component::<spectra::NoiseFile>("NoiseFile").reusable();
    registry.component::<spectra::EmpiricalNoiseModel>("EmpiricalNoiseModel").reusable();
    registry.component::<spectra::StaticChannelStatus>("StaticChannelStatus").reusable();
    registry.component::<groups::GroupNoiseModel>("GroupNoiseModel").reusable();
    registry.map::<AddNoise>("AddNoise").alias("IncoherentAddNoise");
    registry.map::<CoherentAddNoise>("CoherentAddNoise");
    registry.map::<WireNoise>("WireNoise");
}

/// The noise of some channels, for waves of one length.
pub struct NoiseModel {
    /// That length.
    pub len: usize,
    /// Each has the mean magnitudes of the bins 0 to `len/2` of an unnormalised DFT.
    pub spectra: Vec<Vec<f32>>,
    /// Each channel's place in those.
    spectrum_of: HashMap<i32, usize>,
    /// Whether each spectrum is that of one group, and other channels have no noise.
    is_by_group: bool,
}

/// The name of a JSON file, or the list that one would hold.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a file's name or a list")]
#[schemars(with = "Value")]
enum FileOrList {
    File(PathBuf),
    List(Vec<Value>),
}

impl FileOrList {
    /// `kind` names the type `T` in the cache.
    fn read<T: serde::Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        cx: &Context,
    ) -> Result<Vec<T>> {
        match self {
            Self::File(name) => {
                wcflow_signal::cache::read_json(&wcflow_signal::find_data(name, cx)?, kind, cx)
            }
            Self::List(entries) => entries.iter().map(|entry| Ok(T::deserialize(entry)?)).collect(),
        }
    }
}

/// The place of the first key from `x` up, after that of the one before, and then its weight. The
/// keys should ascend, but the lengths in a published noise file do not.
fn bracket(keys: &[f64], x: f64) -> (usize, usize, f64) {
    let above = keys.iter().position(|&key| key >= x).unwrap_or(keys.len());
    if above == 0 || above == keys.len() {
        return (above.min(keys.len() - 1), above.min(keys.len() - 1), 0.0);
    }
    (above - 1, above, (x - keys[above - 1]) / (keys[above] - keys[above - 1]))
}

/// The line through these points at `x`. The ends hold their values.
fn interpolate(keys: &[f64], values: &[f64], x: f64) -> f64 {
    let (low, high, weight) = bracket(keys, x);
    values[low] + weight * (values[high] - values[low])
}

fn check_spectrum(index: usize, freqs: &[f64], amps: &[f64], nsamples: f64) -> Result<()> {
    ensure!(
        !freqs.is_empty() && freqs.len() == amps.len() && freqs.is_sorted() && nsamples > 0.0,
        "spectrum {index} needs ascending freqs, as many amps, and nsamples above 0"
    );
    Ok(())
}
