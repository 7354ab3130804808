//! Runs TorchScript models, on the host or on a node's device.

use tch::{CModule, Kind};
use wcflow_array::model::{self, Model, Service};
use wcflow_core::prelude::*;
use wcflow_core::{Device, Request, axis_index};

use crate::backend::tidy;
use crate::convert::{self, dtype_of};
use crate::precision::{FullPrecision, HalfPrecision};
use crate::script::{Module, Script};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct TensorForwardTS(model::TensorForwardTS);

/// A copy of a batch of images, with each pixel's channels side by side in memory.
fn by_pixels(images: &tch::Tensor) -> Result<tch::Tensor> {
    Ok(convert::copy(&images.f_permute([0, 2, 3, 1])?)?.f_permute([0, 3, 1, 2])?)
}

impl Component for TensorForwardTS {
    type Loaded = Model;

    fn load(&self, cx: &Context) -> Result<Model> {
        Ok(Model(Box::new(Script::load(&self.0, cx)?)))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct TensorForward {
    keys: model::TensorForward,
    /// Whether to try the model on channels-last images; unknown until the first call.
    #[serde(skip)]
    channels_last: Option<bool>,
}

/// The model of one call.
#[derive(Clone, Copy)]
struct Callee<'a> {
    script: &'a Script,
    module: &'a Module,
    cx: &'a Context<'a>,
}

impl TensorForward {
    fn call_libtorch(&mut self, module: &CModule, piece: &tch::Tensor) -> Result<tch::Tensor> {
        if self.channels_last == Some(true) && piece.dim() == 4 {
            // A model that takes a `view` across channels refuses them.
            match module.forward_ts(&[by_pixels(piece)?]) {
                Ok(result) => return Ok(result),
                Err(_) => self.channels_last = Some(false),
            }
        }
        let result = module.forward_ts(&[piece]);
        result.with_context(|| format!("{} on shape {:?}", self.keys.forward, piece.size()))
    }

    fn call(&mut self, callee: Callee, piece: &tch::Tensor) -> Result<tch::Tensor> {
        let Callee { script, module, cx } = callee;
        let half = self.keys.half_precision.then(|| HalfPrecision::begin(cx.device())).flatten();
        let may_be_native = self.keys.native && half.is_none() && cx.device() == Device::Cpu;
        if may_be_native && let Some(result) = module.run_natively(piece, cx)? {
            return Ok(result);
        }
        let result = if script.threaded && !cx.device().is_gpu() && cx.threads() > 1 {
            cx.alone(|| {
                tch::set_num_threads(cx.threads() as i32);
                let result = self.call_libtorch(&module.inner, piece);
                tch::set_num_threads(1);
                result
            })
        } else {
            self.call_libtorch(&module.inner, piece)
        }?;
        let is_narrowed = half.is_some() && matches!(result.kind(), Kind::Half | Kind::BFloat16);
        Ok(if is_narrowed { result.f_to_kind(Kind::Float)? } else { result })
    }

    fn run(&mut self, callee: Callee, mut x: tch::Tensor) -> Result<tch::Tensor> {
        let model::TensorForward { nbatch, ndims, batch_dimension: batch, .. } = self.keys;
        let _no_grad = tch::no_grad_guard();
        let _precision = FullPrecision::begin();
        // The optimiser changes a model's arithmetic after its first calls, and so its results.
        tch::jit::f_set_graph_executor_optimize(false)?;
        if x.dim() == ndims {
            x = x.f_unsqueeze(
                axis_index(batch, ndims + 1).context("key \"batch_dimension\"")? as i64
            )?;
        }
        let len = x.size()[axis_index(batch, x.dim()).context("key \"batch_dimension\"")?] as usize;
        let unbatch = |x: tch::Tensor| if nbatch == 0 { x.f_squeeze_dim(batch) } else { Ok(x) };
        let mut results = Vec::new();
        let pieces = x.f_split(len.div_ceil(nbatch.max(1)).max(1) as i64, batch)?;
        let count = pieces.len();
        for piece in pieces {
            let piece = unbatch(piece)?;
            let piece = if piece.dim() == 5 { piece.f_squeeze_dim(1)? } else { piece };
            let result = self.call(callee, &piece)?;
            // The call for the next piece may overwrite it.
            let is_last = results.len() + 1 == count;
            results.push(if is_last { result } else { convert::copy(&result)? });
        }
        Ok(unbatch(if results.len() == 1 {
            results.remove(0)
        } else {
            tch::Tensor::f_cat(&results, batch)?
        })?)
    }

    /// A model may keep and change both its input and its result, so it shares neither with a node.
    fn forward(&mut self, callee: Callee, input: Tensor) -> Result<Tensor> {
        callee.module.using(callee.cx, || {
            if input.device() == Device::Cpu {
                return input.map_host(|array| {
                    let result = self.run(callee, convert::give(array)?)?;
                    convert::download(&result, dtype_of(&result)?, Device::Cpu)
                });
            }
            let result = self.run(callee, convert::copy(&convert::unwrap(&input)?)?)?;
            convert::map_device(input, dtype_of(&result)?, |_| convert::copy(&result))
        })
    }
}

impl Map for TensorForward {
    type In = Tensor;
    type Out = Tensor;

    fn separability(&self, cut: &Cut) -> Separability {
        self.keys.along(cut)
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let model = cx.get(&self.keys.forward)?;
        self.apply(model.0.downcast_ref().context("the model is not TorchScript")?, input, cx)
    }
}

impl TensorForward {
    fn apply(&mut self, script: &Script, input: Tensor, cx: &Context) -> Result<Tensor> {
        let module = script.on(cx.device(), cx)?;
        let is_faster_by_pixels = cx.device() == Device::Cpu || self.keys.half_precision;
        self.channels_last.get_or_insert(script.channels_last && is_faster_by_pixels);
        let out = self.forward(Callee { script, module: &module, cx }, input);
        self.keys.relabel.apply(out.map_err(tidy)?)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct TorchService(model::TorchService);

impl Component for TorchService {
    type Loaded = Service;

    fn load(&self, cx: &Context) -> Result<Service> {
        let device = match self.0.device.as_deref().unwrap_or("cpu").parse()? {
            Request::Exactly(device) if device.is_gpu() => device,
            Request::Auto if tch::Cuda::is_available() => Device::Cuda(0),
            _ => Device::Cpu,
        };
        let ts_filename = self.0.model.clone();
        let keys = model::TensorForwardTS { ts_filename, threaded: None, channels_last: None };
        let script = Script::load(&keys, cx)?;
        script
            .on(device, cx)
            .map_err(tidy)
            .with_context(|| format!("key \"device\" is {device}"))?;
        Ok(Service(Box::new(move |array, cx| {
            let keys = serde_json::json!({"forward": "the model", "nbatch": 1});
            let mut node = TensorForward::deserialize(keys)?;
            if device == Device::Cpu {
                return node.apply(&script, array.into(), cx)?.into_host();
            }
            let input = convert::to_device_array(&array, device, cx)?;
            convert::to_array(node.apply(&script, input.into(), &cx.on(device))?.on_device()?, cx)
        })))
    }
}
