//! A TorchScript model, loaded on the devices that need it.

use std::collections::HashMap;
use std::ffi::c_void;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tch::CModule;
use wcflow_array::model::TensorForwardTS;
use wcflow_core::Device;
use wcflow_core::prelude::*;
use wcflow_io::ZipReader;

use crate::backend::tidy;
use crate::convert;

/// A model in a file over this size is worth stopping other nodes for.
const LARGE_MODEL: usize = 1 << 20;
/// Operators that read memory as it lies, or give a view in one order and a copy in another.
const ORDER_MATTERS: [&str; 7] =
    ["as_strided", "contiguous", "flatten", "ravel", "reshape", "resize", "set_"];

/// What `script.cpp` finds in a model.
#[repr(C)]
#[derive(Default)]
struct Traits {
    was_training: bool,
    has_state: bool,
}

unsafe extern "C" {
    fn wcflow_prepare_module(module: *mut c_void, traits: &mut Traits) -> bool;
}

/// Puts a model in evaluation mode, and in full precision.
fn prepare(module: &mut CModule) -> Result<Traits> {
    const { assert!(size_of::<CModule>() == size_of::<*mut c_void>()) };
    let mut traits = Traits::default();
    // SAFETY: a `CModule` is one pointer to a `torch::jit::Module`, and this one is exclusive.
    let done = unsafe {
        let pointer = std::ptr::from_mut(module).cast::<*mut c_void>().read();
        wcflow_prepare_module(pointer, &mut traits)
    };
    ensure!(done, "cannot put it in evaluation mode");
    Ok(traits)
}

/// A model on one device.
pub(crate) struct Module {
    pub inner: CModule,
    traits: Traits,
    calling: Mutex<()>,
}

impl Module {
    /// Runs `work`, which calls the model and copies its result. If the model changes its own
    /// attributes, the nodes that share it do so one at a time.
    pub fn using<R>(&self, work: impl FnOnce() -> R) -> R {
        let _lock = self.traits.has_state.then(|| self.calling.lock());
        work()
    }
}

pub(crate) struct Script {
    file: Vec<u8>,
    pub threaded: bool,
    pub channels_last: bool,
    /// Loaded once for each device that some node uses it on.
    modules: Mutex<HashMap<Device, Arc<Module>>>,
}

impl Script {
    pub fn load(keys: &TensorForwardTS, cx: &Context) -> Result<Self> {
        let path = cx.search().require(&keys.ts_filename)?;
        let file = wcflow_io::text::read_bytes(&path, cx)?;
        let threaded = keys.threaded.unwrap_or(file.len() > LARGE_MODEL);
        let mut script = Self { file, threaded, channels_last: false, modules: Mutex::default() };
        let module = script
            .on(Device::Cpu)
            .map_err(tidy)
            .with_context(|| format!("{path:?} is not a TorchScript model"))?;
        if module.traits.was_training {
            cx.warn(format_args!(
                "{path:?} was saved in training mode, and runs in evaluation mode; \
                 call eval() before scripting or tracing it"
            ));
        }
        // A call that fails on channels-last images is repeated, which would change a state twice.
        let suits = || !module.traits.has_state && suits_channels_last(&path, cx).unwrap_or(false);
        script.channels_last = keys.channels_last.unwrap_or_else(suits);
        Ok(script)
    }

    pub fn on(&self, device: Device) -> Result<Arc<Module>> {
        let device = if device.is_gpu() { device } else { Device::Cpu };
        let mut modules = self.modules.lock();
        if let Some(module) = modules.get(&device) {
            return Ok(module.clone());
        }
        let mut inner =
            CModule::load_data_on_device(&mut &self.file[..], convert::to_device(device))?;
        let traits = prepare(&mut inner)?;
        let module = Module { inner, traits, calling: Mutex::default() };
        Ok(modules.entry(device).or_insert(Arc::new(module)).clone())
    }
}

/// Whether a model's code has convolutions, and gives the same for any order of its input's memory.
fn suits_channels_last(path: &Path, cx: &Context) -> Result<bool> {
    let archive = ZipReader::open(path, cx)?;
    let mut code = String::new();
    for (index, _) in archive.names().enumerate().filter(|(_, name)| name.ends_with(".py")) {
        code += &String::from_utf8_lossy(&archive.bytes(index, cx)?);
    }
    let calls = |operator: &str| code.contains(&format!("torch.{operator}"));
    Ok((calls("conv2d") || calls("_convolution")) && !ORDER_MATTERS.into_iter().any(calls))
}
