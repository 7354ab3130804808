//! A TorchScript model, loaded on the devices that need it.

use std::collections::HashMap;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tch::CModule;
use wcflow_array::model::TensorForwardTS;
use wcflow_core::Device;
use wcflow_core::prelude::*;
use wcflow_io::{ZipReader, cache};

use crate::backend::tidy;
use crate::convert;
use crate::layers::Networks;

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

/// The `torch::jit::Module`.
pub(crate) fn pointer(module: &CModule) -> *mut c_void {
    const { assert!(size_of::<CModule>() == size_of::<*mut c_void>()) };
    // SAFETY: a `CModule` is that one pointer.
    unsafe { std::ptr::from_ref(module).cast::<*mut c_void>().read() }
}

/// Puts a model in evaluation mode, and in full precision.
fn prepare(module: &mut CModule) -> Result<Traits> {
    let mut traits = Traits::default();
    // SAFETY: the module is live and exclusive.
    let done = unsafe { wcflow_prepare_module(pointer(module), &mut traits) };
    ensure!(done, "cannot put it in evaluation mode");
    Ok(traits)
}

/// While a node waits here, it does not count as running, and another thread takes its place.
fn lock<'a, T>(mutex: &'a Mutex<T>, cx: &Context) -> MutexGuard<'a, T> {
    mutex.try_lock().unwrap_or_else(|| {
        let _wait = cx.begin_wait();
        mutex.lock()
    })
}

/// A model on one device.
pub(crate) struct Module {
    pub inner: CModule,
    traits: Traits,
    calling: Mutex<()>,
    networks: Mutex<Networks>,
}

impl Module {
    fn load(mut file: &[u8], device: Device) -> Result<Arc<Self>> {
        let mut inner = CModule::load_data_on_device(&mut file, convert::to_device(device))?;
        let traits = prepare(&mut inner)?;
        Ok(Arc::new(Self { inner, traits, calling: Mutex::default(), networks: Mutex::default() }))
    }

    /// Runs `work`, which calls the model and copies its result. If the model changes its own
    /// attributes, the nodes that share it do so one at a time.
    pub fn using<R>(&self, cx: &Context, work: impl FnOnce() -> R) -> R {
        let _lock = self.traits.has_state.then(|| lock(&self.calling, cx));
        work()
    }

    /// Its result without libtorch's kernels, if it is a network that `wcflow-network` runs.
    pub fn run_natively(&self, images: &tch::Tensor, cx: &Context) -> Result<Option<tch::Tensor>> {
        if self.traits.has_state {
            tracing::info!("{}: libtorch runs the model, which may change itself", cx.label());
            return Ok(None);
        }
        // Nodes take turns, each on all threads, so that one image's rows are in memory at a time.
        lock(&self.networks, cx).run(&self.inner, images, cx)
    }
}

pub(crate) struct Script {
    path: PathBuf,
    /// Of the file, which is read again for each device, since it may be large.
    digest: String,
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
        let module = Module::load(&file, Device::Cpu)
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
        Ok(Self {
            digest: cache::key(&file),
            threaded,
            channels_last: keys.channels_last.unwrap_or_else(suits),
            modules: Mutex::new([(Device::Cpu, module)].into()),
            path,
        })
    }

    pub fn on(&self, device: Device, cx: &Context) -> Result<Arc<Module>> {
        let device = if device.is_gpu() { device } else { Device::Cpu };
        let mut modules = self.modules.lock();
        if let Some(module) = modules.get(&device) {
            return Ok(module.clone());
        }
        let file = wcflow_io::text::read_bytes(&self.path, cx)?;
        ensure!(
            cache::key(&file) == self.digest,
            "{:?} has changed since it was loaded",
            self.path
        );
        Ok(modules.entry(device).or_insert(Module::load(&file, device)?).clone())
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
