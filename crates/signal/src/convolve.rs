//! Convolution of images with a kernel, by FFT.

use std::sync::Arc;

use wcflow_array::fft::{
    Form, Framing, PlaneFilter, SPECTRA, check_finite, check_length, faster_size, filter_lines,
};
use wcflow_array::metadata::{self, Relabel};
use wcflow_array::transform::subtract_median;
use wcflow_array::working_float;
use wcflow_core::prelude::*;
use wcflow_core::{Fusion, c64};

use crate::response::{Delay, Kernel, Spectrum, Unused};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Padding {
    #[default]
    Tail,
    Head,
    None,
}

/// What is done along one axis.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Axis {
    /// Whether to transform along it.
    dft: bool,
    /// Whether to subtract the median along it first.
    baseline: bool,
    /// Whether it wraps round, and so is not padded.
    cyclic: bool,
    /// Where zeros go: `tail`, `head` or `none`.
    padding: Padding,
    /// Samples to roll the result by.
    roll: i64,
    /// `decon` adds the kernel's natural size to `roll`.
    roll_mode: String,
    /// A DriftDelay, whose ticks are added to `roll`.
    delay: Option<Ref<Delay>>,
    /// The output's length: 0 as padded, -1 that of the full convolution, -2 the input's.
    crop: i64,
    /// If not empty, the metadata key that holds the output's length, in place of `crop`.
    crop_to: String,
}

impl Default for Axis {
    fn default() -> Self {
        Self {
            dft: true,
            baseline: false,
            cyclic: false,
            padding: Padding::Tail,
            roll: 0,
            roll_mode: String::new(),
            delay: None,
            crop: 0,
            crop_to: String::new(),
        }
    }
}

impl Axis {
    fn framing(
        &self,
        input: usize,
        kernel: usize,
        faster: bool,
        metadata: &Metadata,
        cx: &Context,
    ) -> Result<Framing> {
        let pads = self.padding != Padding::None && !self.cyclic && kernel > 0;
        let full = if pads { input.saturating_add(kernel - 1) } else { input };
        check_length(full)?;
        let padded = if pads && faster { faster_size(full) } else { full };
        let mut roll =
            self.roll as i128 + if self.roll_mode == "decon" { kernel as i128 } else { 0 };
        if let Some(delay) = &self.delay {
            roll += i128::from(cx.get(delay)?.ticks);
        }
        Ok(Framing {
            input,
            lead: if self.padding == Padding::Head { padded - input } else { 0 },
            padded,
            roll: roll.rem_euclid(padded as i128) as usize,
            output: match self.crop {
                _ if !self.crop_to.is_empty() => metadata::length(metadata, &self.crop_to)?,
                0 => padded,
                -1 => full,
                -2 => input,
                crop => crop as usize,
            },
        })
    }
}

/// Convolves each (channel, tick) image with a kernel. The output is float32, or float64 for
/// float64 input.
#[derive(Deserialize, JsonSchema)]
pub struct KernelConvolve {
    /// The kernel.
    kernel: Ref<Kernel>,
    /// Whether padded lengths are rounded up to have no prime factor above 7.
    #[serde(default)]
    faster: bool,
    /// Two entries: channels, then ticks.
    axis: Vec<Axis>,
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub relabel: Relabel,
    #[serde(flatten)]
    _unused: Unused,
    #[serde(skip)]
    cached: Option<(Convolution, Arc<Engine>)>,
    /// The forms of its input's rows and of its output's.
    #[serde(skip)]
    forms: [Form; 2],
}

/// What a [`KernelConvolve`] does with one input. If only channels are transformed, the image is
/// transposed first and last, so that rows always are; everything here is in that order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Convolution {
    /// Across rows, then along them.
    pub framing: [Framing; 2],
    /// Whether the transform goes across rows too.
    pub across: bool,
    /// Whether rows are ticks.
    pub transposed: bool,
    /// Whether the median is subtracted along channels, and then along ticks.
    pub baseline: [bool; 2],
    /// The type of the arithmetic and of the output.
    pub dtype: DType,
}

enum Engine {
    /// A separable filter on rows that keep their places.
    Rows([Vec<f64>; 2]),
    Planes(Box<PlaneFilter>),
}

impl Convolution {
    /// The values across rows, at one bin along them, by which a real image's spectrum is
    /// multiplied. Along one axis only, taking the real part makes a kernel act as its even part.
    pub fn column(&self, spectrum: &Spectrum, bin: usize, out: &mut [c64]) {
        let height = out.len();
        let mirror = |row: usize| (height - row) % height;
        match spectrum {
            _ if self.across => spectrum.column(bin, out),
            Spectrum::Separable([channels, ticks]) if self.transposed => {
                out.iter_mut().zip(ticks).for_each(|(y, gain)| *y = (gain * channels[bin]).into());
            }
            _ => {
                let mut whole = vec![c64::ZERO; self.framing[usize::from(self.transposed)].padded];
                let values: Vec<_> = if self.transposed {
                    let value = |tick| {
                        spectrum.column(tick, &mut whole);
                        whole[bin]
                    };
                    (0..height).map(value).collect()
                } else {
                    spectrum.column(bin, &mut whole);
                    whole
                };
                out.iter_mut()
                    .enumerate()
                    .for_each(|(row, y)| *y = (values[row] + values[mirror(row)]) / 2.0);
            }
        }
    }

    /// The shape of the output for a batch of this shape.
    pub fn output_shape(&self, batch: &[usize]) -> Vec<usize> {
        let mut image = self.framing.map(|framing| framing.output);
        image.rotate_left(self.transposed.into());
        [batch, &image].concat()
    }

    fn engine(&self, spectrum: Spectrum, cx: &Context) -> Result<Engine> {
        let Framing { input, .. } = self.framing[0];
        let column = |bin, out: &mut [c64]| self.column(&spectrum, bin, out);
        Ok(match &spectrum {
            Spectrum::Separable(gains)
                if !self.across && self.framing[0] == Framing::plain(input, input, input) =>
            {
                ensure!(!gains.iter().flatten().any(|gain| gain.is_nan()), "the kernel holds NaN");
                Engine::Rows(
                    [self.transposed, !self.transposed]
                        .map(|axis| gains[usize::from(axis)].clone()),
                )
            }
            _ => Engine::Planes(Box::new(PlaneFilter::new(
                self.dtype,
                self.framing,
                self.across,
                &column,
                cx,
            )?)),
        })
    }

    fn apply(
        &self,
        engine: &Engine,
        images: Array,
        [from, to]: [Form; 2],
        cx: &Context,
    ) -> Result<Array> {
        let mut images = images.cast(self.dtype, cx)?;
        let channels = images.shape().len() - 2;
        let ticks = images.shape().len() - 1;
        // Along rows, the median is taken as each row is loaded.
        let baseline = self.baseline[1] && !self.transposed;
        for (axis, wanted) in [(channels, self.baseline[0]), (ticks, self.baseline[1] && !baseline)]
        {
            if wanted {
                check_finite(&images)?;
                images = subtract_median(images, axis, None, cx)?;
            }
        }
        let turn = |array: Array| {
            if self.transposed { array.swap_axes(channels, ticks, cx) } else { Ok(array) }
        };
        let images = turn(images)?;
        let from = if baseline { Form::OnBaseline } else { from };
        turn(match engine {
            Engine::Rows([across, along]) => {
                filter_lines(&images, from, self.framing[1], [across, along], cx)?
            }
            Engine::Planes(filter) => filter.apply(&images, [from, to], cx)?,
        })
    }
}

impl KernelConvolve {
    /// Checks an input against the keys. Nothing for one without channels or ticks.
    pub fn plan(&self, input: &Tensor, cx: &Context) -> Result<Option<Convolution>> {
        let (&[channels, ticks] | &[_, channels, ticks]) = input.shape() else {
            bail!("the input has shape {:?}; expected ([batch,] channels, ticks)", input.shape());
        };
        ensure!(
            !input.dtype().is_complex(),
            "the input is {}; expected a real type",
            input.dtype()
        );
        if channels == 0 || ticks == 0 {
            return Ok(None);
        }
        let natural =
            cx.get(&self.kernel)?.natural_shape().with_context(|| self.kernel.to_string())?;
        let frame = |axis: usize, len| {
            self.axis[axis].framing(len, natural[axis], self.faster, &input.metadata, cx)
        };
        let mut framing = [frame(0, channels)?, frame(1, ticks)?];
        let transposed = !self.axis[1].dft;
        framing.rotate_left(transposed.into());
        Ok(Some(Convolution {
            framing,
            across: self.axis[0].dft && self.axis[1].dft,
            transposed,
            baseline: [self.axis[0].baseline, self.axis[1].baseline],
            dtype: working_float(input.dtype()),
        }))
    }

    /// The forms of its input's rows and of its output's.
    #[doc(hidden)]
    pub fn forms(&self) -> [Form; 2] {
        self.forms
    }

    /// The kernel's spectrum at the shape of a plan.
    pub fn spectrum(&self, plan: &Convolution, cx: &Context) -> Result<Spectrum> {
        let mut shape = plan.framing.map(|framing| framing.padded);
        shape.rotate_left(plan.transposed.into());
        cx.get(&self.kernel)?.spectrum(shape).with_context(|| self.kernel.to_string())
    }
}

impl Map for KernelConvolve {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        ensure!(self.axis.len() == 2, "key \"axis\" has {} entries; expected 2", self.axis.len());
        for (index, Axis { crop, .. }) in self.axis.iter().enumerate() {
            ensure!(*crop >= -2, "key \"axis[{index}].crop\" is {crop}; expected -2 or more");
        }
        Ok(())
    }

    fn fusion(&self) -> Option<Fusion> {
        let [channels, ticks] = self.axis.first_chunk().filter(|[_, ticks]| ticks.dft)?;
        let is_kept = (ticks.roll, ticks.crop) == (0, 0)
            && ticks.roll_mode.is_empty()
            && ticks.delay.is_none()
            && ticks.crop_to.is_empty();
        let is_unpadded = ticks.cyclic || ticks.padding == Padding::None;
        if channels.dft {
            is_kept.then_some(Fusion::Gives(SPECTRA))
        } else {
            let is_plain = is_unpadded && !channels.baseline && !ticks.baseline;
            is_plain.then_some(Fusion::Takes(SPECTRA))
        }
    }

    fn fuse(&mut self) {
        self.forms[usize::from(self.axis[0].dft)] = Form::Spectra;
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let cuts_batch = cut.rank() == 3 && cut.axis == 0;
        if cuts_batch { cut.keeps_axis() } else { Separability::NeedsWhole }
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let Some(plan) = self.plan(&input, cx)? else { return self.relabel.apply(input) };
        let engine = match self.cached.take().filter(|(cached, _)| *cached == plan) {
            Some((_, engine)) => engine,
            None => {
                cx.derived(&self.kernel, plan, || plan.engine(self.spectrum(&plan, cx)?, cx))?
            }
        };
        let (plan, engine) = self.cached.insert((plan, engine));
        self.relabel.apply(input.map_host(|images| plan.apply(engine, images, self.forms, cx))?)
    }
}
