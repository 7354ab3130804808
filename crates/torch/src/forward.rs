//! Runs TorchScript models, on the host or on a node's device.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tch::CModule;
use wcflow_array::model::{self, Model};
use wcflow_core::prelude::*;
use wcflow_core::{Device, axis_index};

use crate::backend::tidy;
use crate::convert::{self, dtype_of};

/// A model in a file over this size is worth stopping other nodes for.
const LARGE_MODEL: usize = 1 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct TensorForwardTS(model::TensorForwardTS);

struct Script {
    file: Vec<u8>,
    threaded: bool,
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

impl Component for TensorForwardTS {
    type Loaded = Model;

    fn load(&self, cx: &Context) -> Result<Model> {
        let path = cx.search().require(&self.0.ts_filename)?;
        let file = wcflow_io::text::read_bytes(&path, cx)?;
        let threaded = self.0.threaded.unwrap_or(file.len() > LARGE_MODEL);
        let script = Script { file, threaded, modules: Mutex::default() };
        script
            .on(Device::Cpu)
            .map_err(tidy)
            .with_context(|| format!("{path:?} is not a TorchScript model"))?;
        Ok(Model(Box::new(script)))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct TensorForward(model::TensorForward);

impl TensorForward {
    fn run(&self, module: &CModule, mut x: tch::Tensor) -> Result<tch::Tensor> {
        let model::TensorForward { nbatch, ndims, batch_dimension: batch, .. } = self.0;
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
            let result = module.forward_ts(&[&piece]);
            results.push(
                result
                    .with_context(|| format!("{} on shape {:?}", self.0.forward, piece.size()))?,
            );
        }
        Ok(unbatch(if results.len() == 1 {
            results.remove(0)
        } else {
            tch::Tensor::f_cat(&results, batch)?
        })?)
    }

    /// A model may change its input in place, so it gets one that no other node holds.
    fn forward(&self, module: &CModule, input: Tensor) -> Result<Tensor> {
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
        let model = cx.get(&self.0.forward)?;
        let script: &Script = model.0.downcast_ref().context("the model is not TorchScript")?;
        let module = script.on(cx.device())?;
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
        self.0.relabel.apply(out.map_err(tidy)?)
    }
}
