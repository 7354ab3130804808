//! The nodes that add noise.

use std::collections::HashMap;

use serde_json::Value;
use wcflow_core::OptionalRef;
use wcflow_core::prelude::*;
use wcflow_signal::frame::{Block, Frame, Groups, group_numbers};
use wcflow_signal::geometry::Anode;

use super::spectra::{NoiseSpectra, Sampling, length_step};
use super::{DeviceKernel, NoiseModel, Wave};
use crate::random::{Key, Purpose, Seeds, unnamed_random};

impl NoiseModel {
    /// Adds to each trace the wave that `wave` gives for its channel and spectrum.
    fn add_to(
        &self,
        block: &mut Block,
        mut wave: impl FnMut(i32, usize) -> Wave,
        weight: f32,
        on_device: Option<DeviceKernel>,
        cx: &Context,
    ) -> Result<()> {
        let len = block.samples.shape()[1];
        ensure!(
            len <= self.len,
            "a trace has {len} ticks, but the noise only {}; raise the key \"nsamples\"",
            self.len
        );
        let mut waves = Vec::new();
        let mut traces = Vec::new();
        for (trace, &channel) in
            block.samples.make_mut::<f32>()?.chunks_exact_mut(len).zip(&block.channels)
        {
            let Some(&spectrum) = self.spectrum_of.get(&channel) else {
                ensure!(self.is_by_group, "the anode has no channel {channel}");
                continue;
            };
            waves.push(wave(channel, spectrum));
            traces.push(trace);
        }
        self.add(&waves, &mut traces, weight, on_device, cx)
    }
}

/// Adds noise to every trace of a frame of voltages.
#[derive(Deserialize, JsonSchema)]
pub struct WireNoise {
    /// Gives each channel's plane and length.
    anode: Ref<Anode>,
    /// The spectra.
    spectra: Ref<NoiseSpectra>,
    /// The same seed gives the same noise.
    #[serde(default)]
    seed: u64,
    /// Groups of channels that also share some noise: each entry is a list of channels, or
    /// `{first, count, size}`.
    #[serde(default)]
    groups: Vec<Groups>,
    /// The amplitude of that shared noise over a channel's own; its spectrum is the same.
    #[serde(default)]
    coherent: f32,
    #[serde(skip)]
    model: Option<(Sampling, NoiseModel)>,
    /// What draws in place of the host's kernel.
    #[serde(skip)]
    pub on_device: Option<DeviceKernel>,
}

impl Map for WireNoise {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        let own = Key::of(Purpose::Noise, self.seed, frame.ident);
        let shared = Key::of(Purpose::CoherentNoise, self.seed, frame.ident);
        for block in frame.blocks.iter_mut().filter(|block| !block.samples.is_empty()) {
            let sampling = Sampling {
                len: block.samples.shape()[1],
                tick: frame.tick,
                length_step: length_step(),
            };
            let model = match self.model.take().filter(|(made_for, _)| *made_for == sampling) {
                Some((_, model)) => model,
                None => cx.get(&self.spectra)?.model(&*cx.get(&self.anode)?, sampling, None, cx)?,
            };
            let (_, model) = self.model.insert((sampling, model));
            let group_of = group_numbers(&self.groups, &block.channels);
            let wave = |channel: i32, spectrum| Wave {
                spectrum,
                key: own.and(channel as u64),
                shared: group_of.get(&channel).map(|&group| shared.and(group as u64)),
            };
            model
                .add_to(block, wave, self.coherent, self.on_device, cx)
                .with_context(|| self.anode.to_string())?;
        }
        Ok(frame)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a noise model or a list of them")]
enum Models {
    One(Ref<NoiseModel>),
    Several(Vec<Ref<NoiseModel>>),
}

/// Adds noise of its own to every trace of a frame of voltages. Tags and masks are dropped.
#[derive(Deserialize, JsonSchema)]
pub struct AddNoise {
    /// A noise model, or a list of them.
    model: Option<Models>,
    /// Further ones.
    models: Option<Models>,
    /// The Random whose seeds are used.
    #[serde(default = "unnamed_random")]
    rng: OptionalRef<Seeds>,
    /// Not used.
    #[serde(rename = "nsamples")]
    _nsamples: Option<Value>,
    /// Not used: no random number serves twice.
    #[serde(rename = "replacement_percentage")]
    _replacement_percentage: Option<Value>,
    /// How often each ident has come, so that a repeat gets other noise.
    #[serde(skip)]
    repeats: HashMap<i32, u64>,
    /// What draws in place of the host's kernel.
    #[serde(skip)]
    pub on_device: Option<DeviceKernel>,
}

/// Counts one more of `key`.
fn count(counts: &mut HashMap<i32, u64>, key: i32) -> u64 {
    *counts.entry(key).and_modify(|count| *count += 1).or_default()
}

impl AddNoise {
    fn models(&self) -> impl Iterator<Item = &Ref<NoiseModel>> {
        self.model.iter().chain(&self.models).flat_map(|own| match own {
            Models::One(model) => std::slice::from_ref(model),
            Models::Several(models) => models,
        })
    }

    fn add(&mut self, frame: Frame, is_coherent: bool, cx: &Context) -> Result<Frame> {
        let mut frame = Frame { masks: Default::default(), ..frame.untagged() };
        let key = Key::of_node(&self.rng, cx)?
            .and(frame.ident as u64)
            .and(count(&mut self.repeats, frame.ident));
        for (name, index) in self.models().zip(0..) {
            let model = cx.get(name)?;
            ensure!(
                model.is_by_group || !is_coherent,
                "{name} has no groups; expected a GroupNoiseModel"
            );
            let key = key.and(index);
            let mut traces = HashMap::new();
            let mut wave = |channel: i32, spectrum: usize| {
                let own = || key.and(channel as u64);
                let key = if is_coherent {
                    key.and(spectrum as u64)
                } else {
                    own().and(count(&mut traces, channel))
                };
                Wave { spectrum, key, shared: None }
            };
            for block in frame.blocks.iter_mut().filter(|block| !block.samples.is_empty()) {
                model
                    .add_to(block, &mut wave, 0.0, self.on_device, cx)
                    .with_context(|| name.to_string())?;
            }
        }
        Ok(frame)
    }
}

impl Map for AddNoise {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        ensure!(self.models().next().is_some(), "key \"model\" is required");
        Ok(())
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        self.add(frame, false, cx)
    }
}

/// Adds one wave of noise to all traces of each group of a GroupNoiseModel. Tags and masks are
/// dropped.
#[derive(Deserialize, JsonSchema)]
pub struct CoherentAddNoise {
    /// The same keys.
    #[serde(flatten)]
    pub keys: AddNoise,
}

impl Map for CoherentAddNoise {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        self.keys.check()
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        self.keys.add(frame, true, cx)
    }
}
