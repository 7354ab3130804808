//! From one call of an operator of libtorch to layers. Anything unusual is an error, which leaves
//! the model to libtorch.

use serde::de::DeserializeOwned;
use serde_json::Value;
use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_network::{Builder, Convolution, Image, Layer, Sampling};

use crate::convert::shape_of;

/// An operator's arguments, by their names in its schema.
pub(super) struct Call<'a> {
    pub arguments: Value,
    pub constant: &'a dyn Fn(usize) -> tch::Tensor,
}

fn image(value: &Value) -> Result<Image> {
    Ok(Image(value["image"].as_u64().context("an input is not an image")? as usize))
}

fn floats(tensor: &tch::Tensor) -> Result<Vec<f32>> {
    Ok(Vec::try_from(tensor.f_detach()?.f_contiguous()?.f_view(-1)?)?)
}

/// What each of `outputs` places takes from `inputs`, by libtorch's rules in float32.
fn samplings(
    inputs: usize,
    outputs: usize,
    factor: Option<f64>,
    corners: Option<bool>,
) -> Vec<Sampling> {
    let step = factor.map_or(inputs as f32 / outputs as f32, |factor| factor.recip() as f32);
    let sampling = |index: usize| {
        let place = match corners {
            _ if inputs == outputs => index as f32,
            None if outputs == 2 * inputs => (index / 2) as f32,
            None => (index as f32 * step).floor(),
            Some(true) => (inputs - 1) as f32 / (outputs.max(2) - 1) as f32 * index as f32,
            Some(false) => (step * (index as f32 + 0.5) - 0.5).max(0.0),
        };
        let first = (place as usize).min(inputs - 1);
        let second = (first + usize::from(corners.is_some())).min(inputs - 1);
        Sampling { between: [first, second], share: (place - first as f32).clamp(0.0, 1.0) }
    };
    (0..outputs).map(sampling).collect()
}

impl Call<'_> {
    /// `None` if the operator has no such argument, or it is `None`.
    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Option::deserialize(&self.arguments[name]).with_context(|| format!("argument {name}"))
    }

    /// One number for rows and one for columns, which a single one serves.
    fn pair(&self, name: &str) -> Result<Option<[usize; 2]>> {
        match self.get::<Vec<usize>>(name)?.unwrap_or_default()[..] {
            [] => Ok(None),
            [both] => Ok(Some([both; 2])),
            [down, across] => Ok(Some([down, across])),
            _ => bail!("{name} is not for an image"),
        }
    }

    fn require(&self, name: &str, usual: usize) -> Result<()> {
        ensure!(
            self.pair(name)?.is_none_or(|pair| pair == [usual; 2]),
            "{name} is {}",
            self.arguments[name]
        );
        Ok(())
    }

    fn require_off(&self, name: &str) -> Result<()> {
        ensure!(self.get::<bool>(name)? != Some(true), "{name} is on");
        Ok(())
    }

    fn input(&self) -> Result<Image> {
        image(self.arguments.get("input").unwrap_or(&self.arguments["self"]))
    }

    /// A float32 tensor of the model's own.
    fn weights(&self, name: &str) -> Result<Option<tch::Tensor>> {
        if self.arguments[name].is_null() {
            return Ok(None);
        }
        let index = self.arguments[name]["constant"].as_u64();
        let tensor =
            (self.constant)(index.with_context(|| format!("{name} is not a constant"))? as usize);
        ensure!(tensor.f_kind()? == Kind::Float, "{name} is not float32");
        Ok(Some(tensor))
    }

    /// A number for each of so many channels, or else the default.
    fn by_channel(&self, name: &str, channels: usize, default: Option<f32>) -> Result<Vec<f32>> {
        let own = self.weights(name)?.as_ref().map(floats).transpose()?;
        let values = own.or(default.map(|value| vec![value; channels]));
        values
            .filter(|values| values.len() == channels)
            .with_context(|| format!("{name} does not fit"))
    }

    fn convolve(&self, builder: &mut Builder, is_transposed: bool) -> Result<Image> {
        self.require("dilation", 1)?;
        self.require("output_padding", 0)?;
        ensure!(self.get::<usize>("groups")? == Some(1), "it has groups");
        let weights = self.weights("weight")?.context("it has no weights")?;
        let [first, second, down, across] = shape_of(&weights)[..] else {
            bail!("it is not for images")
        };
        let size = [down, across];
        ensure!(weights.numel() > 0, "it is empty");
        if is_transposed {
            // Where its windows do not overlap, each pixel of a window is a convolution of 1 × 1.
            self.require("padding", 0)?;
            ensure!(self.pair("stride")? == Some(size), "its windows overlap");
            let convolution = Convolution {
                weights: floats(&weights.f_permute([2, 3, 1, 0])?)?,
                bias: self.by_channel("bias", second, Some(0.0))?.repeat(down * across),
                inputs: first,
                size: [1, 1],
                padding: [0, 0],
            };
            let pixels = builder.add(Layer::Convolve(convolution), &[self.input()?])?;
            return builder.add(Layer::Spread(size), &[pixels]);
        }
        self.require("stride", 1)?;
        let padding = match self.arguments["padding"].as_str() {
            Some("same") if down * across % 2 == 1 => size.map(|len| len / 2),
            Some("valid") => [0, 0],
            _ => self.pair("padding")?.unwrap_or_default(),
        };
        let bias = self.by_channel("bias", first, Some(0.0))?;
        let convolution =
            Convolution { weights: floats(&weights)?, bias, inputs: second, size, padding };
        builder.add(Layer::Convolve(convolution), &[self.input()?])
    }

    fn norm(&self, channels: usize) -> Result<Layer> {
        self.require_off("training")?;
        let eps = self.get::<f64>("eps")?.unwrap_or(0.0);
        let gains = self.by_channel("weight", channels, Some(1.0))?;
        let offsets = self.by_channel("bias", channels, Some(0.0))?;
        let means = self.by_channel("running_mean", channels, None)?;
        let variances = self.by_channel("running_var", channels, None)?;
        let channel = |at: usize| {
            let factor = f64::from(gains[at]) / (f64::from(variances[at]) + eps).sqrt();
            [factor, f64::from(offsets[at]) - factor * f64::from(means[at])].map(|x| x as f32)
        };
        Ok(Layer::Affine((0..channels).map(channel).collect()))
    }

    fn pool(&self) -> Result<Layer> {
        self.require("padding", 0)?;
        self.require("dilation", 1)?;
        self.require_off("ceil_mode")?;
        let size = self
            .pair("kernel_size")?
            .filter(|size| !size.contains(&0))
            .context("it has no size")?;
        ensure!(
            self.pair("stride")?.is_none_or(|stride| stride == size),
            "its stride is not its size"
        );
        Ok(Layer::Pool(size))
    }

    /// `align_corners` is an argument of bilinear sampling alone.
    fn resize(&self, lens: [usize; 2]) -> Result<Layer> {
        let factors = match self.get::<[f64; 2]>("scale_factors")? {
            Some(factors) => factors.map(Some),
            None => [self.get("scales_h")?, self.get("scales_w")?],
        };
        let size = self.pair("output_size")?;
        let corners = self.get("align_corners")?;
        Ok(Layer::Resize([0, 1].map(|axis| {
            let scaled = (lens[axis] as f64 * factors[axis].unwrap_or(0.0)) as usize;
            samplings(lens[axis], size.map_or(scaled, |size| size[axis]), factors[axis], corners)
        })))
    }

    /// `None` if it adds nothing.
    fn pad(&self) -> Result<Option<Layer>> {
        let margins = match self.get::<Vec<isize>>("pad")?.unwrap_or_default()[..] {
            [left, right] => [[0, 0], [left, right]],
            [left, right, top, bottom] => [[top, bottom], [left, right]],
            _ => bail!("it pads channels"),
        };
        let mode = self.get::<String>("mode")?;
        ensure!(mode.as_ref().is_none_or(|mode| mode == "constant"), "its mode is {mode:?}");
        let value = self.get("value")?.unwrap_or(0.0);
        Ok((margins != [[0; 2]; 2]).then_some(Layer::Pad { margins, value }))
    }

    /// Adds the layers of the operator of this name, and gives its result.
    pub fn add_to(&self, builder: &mut Builder, name: &str) -> Result<Image> {
        // A name that ends in `_` works in place, which `record.cpp` sees to.
        let name = name.trim_start_matches("aten::").trim_matches('_');
        if let "cat" | "concat" = name {
            ensure!(matches!(self.get::<i64>("dim")?, Some(1 | -3)), "it does not join channels");
            let inputs = self.arguments["tensors"].as_array().into_iter().flatten().map(image);
            return builder.add(Layer::Concatenate, &inputs.collect::<Result<Vec<_>>>()?);
        }
        let input = self.input().context("it is not one of the known layers")?;
        let shape = builder.shape(input);
        let layer = match name {
            "conv2d" | "convolution" | "convolution_mode" => {
                return self.convolve(builder, self.get("transposed")?.unwrap_or(false));
            }
            "conv_transpose2d" => return self.convolve(builder, true),
            "add" => {
                ensure!(self.get::<f64>("alpha")? == Some(1.0), "it has a factor");
                return builder.add(Layer::Add, &[input, image(&self.arguments["other"])?]);
            }
            "dropout" | "feature_dropout" => self.require_off("train").map(|()| None)?,
            "contiguous" | "detach" | "clone" => None,
            "pad" | "constant_pad_nd" => self.pad()?,
            "batch_norm" => Some(self.norm(shape.channels)?),
            "relu" => Some(Layer::Rectify(0.0)),
            "leaky_relu" => self.get("negative_slope")?.map(Layer::Rectify),
            "sigmoid" => Some(Layer::Sigmoid),
            "max_pool2d" => Some(self.pool()?),
            "upsample_bilinear2d" | "upsample_nearest2d" => {
                Some(self.resize([shape.height, shape.width])?)
            }
            _ => bail!("it is not one of the known layers"),
        };
        layer.map_or(Ok(input), |layer| builder.add(layer, &[input]))
    }
}
