//! What the noise filters know of each channel.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;
use wcflow_core::prelude::*;

use crate::frame::Channels;
use crate::geometry::{Anode, unnamed_anode};

#[derive(Deserialize, JsonSchema)]
struct Point {
    /// A channel's length in cm.
    l: f64,
    /// The cut there.
    v: f64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number, {l0, v0, l1, v1} or {points}")]
#[schemars(with = "Value")]
enum Cut {
    Fixed(f64),
    Linear { l0: f64, v0: f64, l1: f64, v1: f64 },
    Piecewise { points: Vec<Point> },
}

impl Cut {
    /// For a channel of this length in cm. The ends hold their values.
    fn at(&self, length: f64) -> Result<f32> {
        let mut points = match *self {
            Self::Fixed(value) => vec![[0.0, value]],
            Self::Linear { l0, v0, l1, v1 } => vec![[l0, v0], [l1, v1]],
            Self::Piecewise { ref points } => points.iter().map(|own| [own.l, own.v]).collect(),
        };
        points.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let (below, above) = points.split_at(points.partition_point(|own| own[0] <= length));
        Ok(match (below.last(), above.first()) {
            (Some([l0, v0]), Some([l1, v1])) => v0 + (v1 - v0) * (length - l0) / (l1 - l0),
            (a, b) => a.or(b).context("a cut has no points")?[1],
        } as f32)
    }
}

/// Sets the gain of some bins of a spectrum, both ends included.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected {value, lobin, hibin} or {value, flo, fhi}")]
#[schemars(with = "Value")]
pub(super) enum FrequencyMask {
    Bins { value: f32, lobin: usize, hibin: usize },
    Frequencies { value: f32, flo: f64, fhi: f64 },
}

#[derive(Deserialize, JsonSchema)]
struct Response {
    /// Its samples.
    waveform: Option<Vec<f64>>,
    /// The first waveform with this number serves all later entries with it.
    waveformid: Option<i64>,
    /// Not implemented.
    wpid: Option<i32>,
}

/// Declares the plain values of a channel, and an entry that may set each of them.
macro_rules! values {
    ($($(#[$doc:meta])* $name:ident: $default:expr,)*) => {
        #[derive(Clone)]
        pub(super) struct Values {
            $(pub $name: f64,)*
        }

        #[derive(Deserialize, JsonSchema)]
        struct Changes {
            $($(#[$doc])* $name: Option<f64>,)*
        }

        impl Values {
            const DEFAULT: Self = Self { $($name: $default,)* };

            fn change(&mut self, changes: &Changes) {
                $(self.$name = changes.$name.unwrap_or(self.$name);)*
            }
        }
    };
}

values! {
    /// The ticks that are protected before a signal; 0.
    pad_window_front: 0.0,
    /// Those after it; 0.
    pad_window_back: 0.0,
    /// A signal is so many standard deviations from the common wave's mean; 5.
    protection_factor: 5.0,
    /// But at least so many counts; 0.
    adc_limit: 0.0,
    /// And at most so many; 50.
    min_adc_limit: 50.0,
    /// The least signal in the deconvolved common wave; 0.02.
    decon_limit: 0.02,
    /// The least in a deconvolved channel; 0.08.
    decon_limit1: 0.08,
    /// The deepest dip of such a signal, over its peak; 0.8.
    roi_min_max_ratio: 0.8,
    /// The ticks that a deconvolved wave is rolled by; 0, which turns the response off.
    response_offset: 0.0,
}

#[derive(Deserialize, JsonSchema)]
struct Entry {
    /// A number, a list, `{first, last}` with both ends included, or `{wpid}`.
    channels: Channels,
    /// A channel with less noise is masked; 0.5. It may depend on the channel's length in cm, as
    /// `{l0, v0, l1, v1}` or `{points: [{l, v}]}`.
    min_rms_cut: Option<Cut>,
    /// Likewise one with more; 10.
    max_rms_cut: Option<Cut>,
    /// Each is `{value, lobin, hibin}` or `{value, flo, fhi}`, and sets the gain of those bins.
    freqmasks: Option<Vec<FrequencyMask>>,
    /// What a signal is deconvolved by; `{}` is none.
    response: Option<Response>,
    #[serde(flatten)]
    changes: Changes,
    #[serde(flatten)]
    _unused: Unused,
}

#[derive(Deserialize, JsonSchema)]
#[allow(dead_code)]
struct Unused {
    /// Not used.
    nominal_baseline: Option<Value>,
    /// Not used.
    gain_correction: Option<Value>,
    /// Not used.
    decon_lf_cutoff: Option<Value>,
    /// Not used: the RC tail stays.
    rcrc: Option<Value>,
    /// Not used.
    rc_layers: Option<Value>,
    /// Not used.
    reconfig: Option<Value>,
}

/// One channel's settings.
#[derive(Clone)]
pub(super) struct Settings {
    pub plane: usize,
    pub values: Values,
    pub min_rms: f32,
    pub max_rms: f32,
    pub frequency_masks: Arc<[FrequencyMask]>,
    pub response: Option<Arc<[f64]>>,
}

pub(super) struct NoiseDatabase {
    pub tick: f64,
    pub groups: Vec<Vec<i32>>,
    pub bad: BTreeSet<i32>,
    channels: BTreeMap<i32, Settings>,
}

impl NoiseDatabase {
    pub fn of(&self, channel: i32) -> Result<&Settings> {
        self.channels
            .get(&channel)
            .with_context(|| format!("the noise database's anode has no channel {channel}"))
    }

    /// The gains of bins 0 to `len/2`.
    pub fn gains(&self, masks: &[FrequencyMask], len: usize) -> Vec<f32> {
        let mut gains = vec![1.0; len / 2 + 1];
        let bin = |frequency: f64| (frequency * self.tick * len as f64) as usize;
        for mask in masks {
            let (value, low, high) = match *mask {
                FrequencyMask::Bins { value, lobin, hibin } => (value, lobin, hibin),
                FrequencyMask::Frequencies { value, flo, fhi } => (value, bin(flo), bin(fhi)),
            };
            gains.iter_mut().take(high.saturating_add(1)).skip(low).for_each(|gain| *gain = value);
        }
        gains
    }
}

/// The default of the filters' keys named `noisedb`.
pub(super) fn unnamed_database() -> Ref<NoiseDatabase> {
    Ref::to("OmniChannelNoiseDB")
}

/// The settings of the noise filters for each channel of an anode.
#[derive(Deserialize, JsonSchema)]
pub(super) struct OmniChannelNoiseDb {
    /// Whose channels they are.
    #[serde(default = "unnamed_anode")]
    anode: Ref<Anode>,
    /// The sample period; 500.
    tick: Option<f64>,
    /// Lists of channels that share noise.
    #[serde(default)]
    groups: Vec<Vec<i32>>,
    /// The channels that are zeroed and masked.
    #[serde(default)]
    bad: Vec<i32>,
    /// Each sets the values that it names; later ones win. Defaults follow the semicolons.
    #[serde(default)]
    channel_info: Vec<Entry>,
    /// Not used: the frame's length serves.
    #[serde(rename = "nsamples")]
    _nsamples: Option<Value>,
    /// Not used.
    #[serde(rename = "field_response")]
    _field_response: Option<Value>,
    /// Not used.
    #[serde(rename = "femb_negpulse_groups")]
    _femb_negpulse_groups: Option<Value>,
}

impl Entry {
    fn channels(&self, anode: &Anode, all: &[i32]) -> Result<Vec<i32>> {
        let is_foreign = |channel: &i32| all.binary_search(channel).is_err();
        let foreign = match &self.channels {
            Channels::OfPlane(wpid) => return anode.channels(&[*wpid]),
            Channels::All => None,
            Channels::Listed(list) => list.iter().copied().find(is_foreign),
            Channels::Between([first, last]) => (*first..=*last).find(is_foreign),
        };
        if let Some(channel) = foreign {
            bail!("anode {} has no channel {channel}", anode.ident);
        }
        Ok(all.iter().copied().filter(|&channel| self.channels.contains(channel)).collect())
    }
}

impl Response {
    fn waveform(&self, known: &mut HashMap<i64, Arc<[f64]>>) -> Result<Option<Arc<[f64]>>> {
        ensure!(self.wpid.is_none(), "a response by \"wpid\" is not implemented");
        let Some(own) = self.waveform.as_deref() else { return Ok(None) };
        Ok(Some(match self.waveformid {
            Some(id) => known.entry(id).or_insert_with(|| own.into()).clone(),
            None => own.into(),
        }))
    }
}

impl Component for OmniChannelNoiseDb {
    type Loaded = NoiseDatabase;

    fn load(&self, cx: &Context) -> Result<NoiseDatabase> {
        let anode = cx.get(&self.anode)?;
        let conductors = anode.conductors();
        let all: Vec<_> = conductors.keys().copied().collect();
        let usual = |plane| Settings {
            plane,
            values: Values::DEFAULT,
            min_rms: 0.5,
            max_rms: 10.0,
            frequency_masks: Arc::default(),
            response: None,
        };
        let mut channels: BTreeMap<_, _> =
            conductors.iter().map(|(&channel, own)| (channel, usual(own.plane))).collect();
        let mut waveforms = HashMap::new();
        let mut apply = |entry: &Entry| {
            let masks = entry.freqmasks.as_deref().map(Arc::<[_]>::from);
            let response =
                entry.response.as_ref().map(|own| own.waveform(&mut waveforms)).transpose()?;
            for channel in entry.channels(&anode, &all)? {
                let own = channels.get_mut(&channel).expect("it is the anode's");
                let centimetres = conductors[&channel].length / 10.0;
                let cut = |cut: &Option<Cut>, old| {
                    cut.as_ref().map_or(Ok(old), |cut| cut.at(centimetres))
                };
                own.values.change(&entry.changes);
                own.min_rms = cut(&entry.min_rms_cut, own.min_rms)?;
                own.max_rms = cut(&entry.max_rms_cut, own.max_rms)?;
                own.frequency_masks = masks.as_ref().unwrap_or(&own.frequency_masks).clone();
                own.response = response.as_ref().unwrap_or(&own.response).clone();
            }
            anyhow::Ok(())
        };
        for (index, entry) in self.channel_info.iter().enumerate() {
            apply(entry).with_context(|| format!("key \"channel_info[{index}]\""))?;
        }
        let bad = self.bad.iter().copied().collect();
        Ok(NoiseDatabase {
            tick: self.tick.unwrap_or(500.0),
            groups: self.groups.clone(),
            bad,
            channels,
        })
    }
}
