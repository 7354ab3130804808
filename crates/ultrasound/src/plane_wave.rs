//! The geometry of plane-wave imaging with a linear array.

use std::f64::consts::FRAC_PI_2;

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Port, Ports};

use crate::checks::require_positive;
use crate::das::cone_cosine;

fn soft_tissue() -> f64 {
    1540.0
}

fn straight() -> Vec<f64> {
    vec![0.0]
}

/// Gives DAS's `srcpos`, `dstpos`, `offsets`, `weights` and `srcdir` once, for the channel data on
/// its input. Units are SI and radians.
#[derive(Deserialize, JsonSchema)]
pub struct PlaneWaveDelays {
    /// The sampling rate.
    pub fs: f64,
    /// The spacing of the elements.
    pub pitch: f64,
    /// The lateral positions: `[first, last, count]`.
    pub x: (f64, f64, usize),
    /// The depths: `[first, last, count]`.
    pub z: (f64, f64, usize),
    /// The speed of sound.
    #[serde(default = "soft_tissue")]
    pub sound_speed: f64,
    /// The steering of each transmission; positive is towards +x.
    #[serde(default = "straight")]
    pub angles: Vec<f64>,
    /// The time of sample 0, after the first element fires.
    #[serde(default)]
    pub t0: f64,
    /// Added to every travel time.
    #[serde(default)]
    pub delay: f64,
    /// Depth over the width of the receiving aperture; 0 is the full aperture.
    #[serde(default)]
    pub f_number: f64,
    /// Whether the data have their angles before their channels.
    #[serde(default)]
    pub channels_trailing: bool,
    #[serde(skip)]
    sent: bool,
}

/// A float32 array whose element `i` is `value(i)`.
fn table(shape: &[usize], cx: &Context, value: impl Fn(usize) -> f64 + Sync) -> Result<Array> {
    let mut array = Array::blank(DType::F32, shape)?;
    cx.for_chunks(array.make_mut::<f32>()?, 1, |first, out| {
        (first..).zip(out).for_each(|(i, y)| *y = value(i) as f32)
    });
    Ok(array)
}

/// The first and the last sample that any pixel reads from a centred array. Lengths are in samples.
fn samples_read(half_width: f32, pixels: &[f32], offsets: &[f32]) -> [f32; 2] {
    let mut first = f32::INFINITY;
    let mut last = f32::NEG_INFINITY;
    for (offset, [x, _, z]) in offsets.iter().zip(pixels.as_chunks().0.iter().cycle()) {
        let distance = |across: f32| (across * across + z * z).sqrt();
        first = first.min(offset + distance((x.abs() - half_width).max(0.0)));
        last = last.max(offset + distance(x.abs() + half_width));
    }
    [first, last]
}

impl PlaneWaveDelays {
    /// The five arrays, for an array of this many elements.
    pub fn geometry(&self, channels: usize, cx: &Context) -> Result<[Array; 5]> {
        let scale = self.fs / self.sound_speed;
        let nx = self.x.2;
        let nz = self.z.2;
        let at = |(first, last, count): (f64, f64, usize), i: usize| {
            scale * (first + (last - first) * i as f64 / (count.max(2) - 1) as f64)
        };
        let pixel = |p: usize| [at(self.x, p % nx), 0.0, at(self.z, p / nx % nz)];
        let pitch = scale * self.pitch;
        let middle = (channels as f64 - 1.0) / 2.0;
        let waves: Vec<_> = self.angles.iter().map(|angle| angle.sin_cos()).collect();
        let offset = |i: usize| {
            let [x, _, z] = pixel(i);
            let (sin, cos) = waves[i / nx / nz];
            x * sin + z * cos + sin.abs() * middle * pitch + (self.delay - self.t0) * self.fs
        };
        let cosine = cone_cosine(self.f_number);
        Ok([
            table(&[channels, 3], cx, |i| [((i / 3) as f64 - middle) * pitch, 0.0, 0.0][i % 3])?,
            table(&[nz, nx, 3], cx, |i| pixel(i / 3)[i % 3]).context("keys \"x\" and \"z\"")?,
            table(&[waves.len(), nz, nx], cx, offset)?,
            table(&[waves.len(), nz, nx], cx, |_| 1.0)?,
            table(&[channels, 4], cx, |i| [0.0, 0.0, 1.0, cosine][i % 4])?,
        ])
    }
}

impl PlaneWaveDelays {
    /// The array of each output at the first call, and none later. Only the shape of `rf` is read.
    #[doc(hidden)]
    pub fn outputs(&mut self, rf: &Tensor, cx: &Context) -> Result<Vec<Array>> {
        let &[.., a, b, samples] = rf.shape() else {
            bail!("rf has shape {:?}; expected ([frames,] channels, angles, samples)", rf.shape());
        };
        let (channels, events) = if self.channels_trailing { (b, a) } else { (a, b) };
        ensure!(
            self.angles.len() == events,
            "key \"angles\" has {} values; expected {events}, one for each transmission in rf",
            self.angles.len()
        );
        if std::mem::replace(&mut self.sent, true) {
            return Ok(Vec::new());
        }
        let geometry = self.geometry(channels, cx)?;
        let [elements, pixels, offsets, ..] = geometry.each_ref().map(Array::as_slice::<f32>);
        if let Some(half_width) = elements?.first().map(|x| x.abs()) {
            let [first, last] = samples_read(half_width, pixels?, offsets?);
            let is_early = last < 0.0;
            if first <= last && (is_early || first >= samples as f32) {
                let cause = match is_early {
                    true => r#"are "t0" and "delay" in seconds"#,
                    false => r#"are "x", "z" and "pitch" in metres"#,
                };
                cx.warn(format_args!(
                    "no pixel reads a sample: echoes come at samples {first:.0} to {last:.0}, and rf \
                     has {samples}; {cause}?"
                ));
            }
        }
        Ok(geometry.into())
    }
}

impl Node for PlaneWaveDelays {
    fn ports(&self) -> Ports {
        Ports { inputs: vec![Port::of::<Tensor>()], outputs: vec![Port::of::<Tensor>(); 5] }
    }

    fn check(&self) -> Result<()> {
        for (key, value) in
            [("fs", self.fs), ("pitch", self.pitch), ("sound_speed", self.sound_speed)]
        {
            require_positive(key, value)?;
        }
        for (key, axis) in [("x", self.x), ("z", self.z)] {
            ensure!(axis.2 > 0, "key {key:?} has a count of 0; expected 1 or more");
        }
        if let Some(angle) = self.angles.iter().find(|angle| angle.abs() > FRAC_PI_2) {
            bail!(
                "key \"angles\" has {angle}, more than a right angle; expected radians, not degrees"
            );
        }
        ensure!(self.f_number >= 0.0, "key \"f_number\" is {}; expected 0 or more", self.f_number);
        Ok(())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn call(&mut self, mut inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let rf: Tensor = inputs.pop().context("the call has no input")?.take()?;
        for (port, array) in self.outputs(&rf, cx)?.into_iter().enumerate() {
            out.send(port, Tensor::from(array));
        }
        Ok(())
    }
}
