//! Runs TorchScript models, on the host or on a node's device.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tch::CModule;
use wcflow_array::model::{self, Model};
use wcflow_core::prelude::*;
use wcflow_core::{Device, axis_index};
use wcflow_io::ZipReader;

use crate::backend::tidy;
use crate::convert::{self, dtype_of};

/// A model in a file over this size is worth stopping other nodes for.
const LARGE_MODEL: usize = 1 << 20;
/// Operators that read memory as it lies, or give a view in one order and a copy in another.
const ORDER_MATTERS: [&str; 7] =
    ["as_strided", "contiguous", "flatten", "ravel", "reshape", "resize", "set_"];

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct TensorForwardTS(model::TensorForwardTS);

struct Script {
    file: Vec<u8>,
    threaded: bool,
    channels_last: bool,
    /// Loaded once for each device that some node uses it on.
    modules: Mutex<HashMap<Device, Arc<CModule>>>,
}

impl Script {
    fn on(&self, device: Device) -> Result<Arc<CModule>> {
        let device = if device.is_gpu() { device } else { Device::Cpu };
        let mut modules = self.modules.lock();
        if let Some(module) = modules.get(&device) {
            return Ok(module.clone());
        }
        let module = CModule::load_data_on_device(&mut &self.file[..], convert::to_device(device))?;
        Ok(modules.entry(device).or_insert(Arc::new(module)).clone())
    }
}

/// Whether a model's code has convolutions, and gives the same for any order of its input's memory.
fn suits_channels_last(path: &Path, cx: &Context) -> Result<bool> {
    let (archive, mut code) = (ZipReader::open(path, cx)?, String::new());
    for (index, _) in archive.names().enumerate().filter(|(_, name)| name.ends_with(".py")) {
        code += &String::from_utf8_lossy(&archive.bytes(index, cx)?);
    }
    let calls = |operator: &str| code.contains(&format!("torch.{operator}"));
    Ok((calls("conv2d") || calls("_convolution")) && !ORDER_MATTERS.into_iter().any(calls))
}

/// A copy of a batch of images, with each pixel's channels side by side in memory.
fn by_pixels(images: &tch::Tensor) -> Result<tch::Tensor> {
    let pixels = images.f_permute([0, 2, 3, 1])?;
    let mut copy = tch::Tensor::f_empty(pixels.size(), (pixels.f_kind()?, pixels.device()))?;
    copy.f_copy_(&pixels)?;
    Ok(copy.f_permute([0, 3, 1, 2])?)
}

impl Component for TensorForwardTS {
    type Loaded = Model;

    fn load(&self, cx: &Context) -> Result<Model> {
        let path = cx.search().require(&self.0.ts_filename)?;
        let file = wcflow_io::text::read_bytes(&path, cx)?;
        let threaded = self.0.threaded.unwrap_or(file.len() > LARGE_MODEL);
        let suits = || suits_channels_last(&path, cx).unwrap_or(false);
        let channels_last = self.0.channels_last.unwrap_or_else(suits);
        let script = Script { file, threaded, channels_last, modules: Mutex::default() };
        script
            .on(Device::Cpu)
            .map_err(tidy)
            .with_context(|| format!("{path:?} is not a TorchScript model"))?;
        Ok(Model(Box::new(script)))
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

impl TensorForward {
    fn call(&mut self, module: &CModule, piece: &tch::Tensor) -> Result<tch::Tensor> {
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

    fn run(&mut self, module: &CModule, mut x: tch::Tensor) -> Result<tch::Tensor> {
        let model::TensorForward { nbatch, ndims, batch_dimension: batch, .. } = self.keys;
        let _no_grad = tch::no_grad_guard();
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
        for piece in x.f_split(len.div_ceil(nbatch.max(1)).max(1) as i64, batch)? {
            let piece = unbatch(piece)?;
            let piece = if piece.dim() == 5 { piece.f_squeeze_dim(1)? } else { piece };
            results.push(self.call(module, &piece)?);
        }
        Ok(unbatch(if results.len() == 1 {
            results.remove(0)
        } else {
            tch::Tensor::f_cat(&results, batch)?
        })?)
    }

    /// A model may change its input in place, so it gets one that no other node holds.
    fn forward(&mut self, module: &CModule, input: Tensor) -> Result<Tensor> {
        if input.device() != Device::Cpu {
            let x = convert::unwrap(&input)?;
            let mut own = tch::Tensor::f_empty(x.size(), (x.kind(), x.device()))?;
            own.f_copy_(&x)?;
            let result = self.run(module, own)?;
            return convert::map_device(input, dtype_of(&result)?, |_| Ok(result));
        }
        input.map_host(|array| {
            let mut array = convert::widen(array)?;
            let bytes = array.bytes_mut()?.as_mut_ptr();
            // SAFETY: the array is exclusive, and outlives the result, which may be a view of it.
            let result =
                self.run(module, unsafe { convert::borrow(bytes, array.dtype(), array.shape()) }?)?;
            convert::download(&result, dtype_of(&result)?)
        })
    }
}

impl Map for TensorForward {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let model = cx.get(&self.keys.forward)?;
        let script: &Script = model.0.downcast_ref().context("the model is not TorchScript")?;
        let module = script.on(cx.device())?;
        self.channels_last.get_or_insert(script.channels_last && cx.device() == Device::Cpu);
        let out = if script.threaded && !cx.device().is_gpu() && cx.threads() > 1 {
            cx.alone(|| {
                tch::set_num_threads(cx.threads() as i32);
                let out = self.forward(&module, input);
                tch::set_num_threads(1);
                out
            })
        } else {
            self.forward(&module, input)
        };
        self.keys.relabel.apply(out.map_err(tidy)?)
    }
}
