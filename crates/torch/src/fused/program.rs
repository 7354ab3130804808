//! A variant that is compiled and loaded for one device.

use std::path::Path;

use tch::Kind;
use wcflow_core::Device;
use wcflow_core::prelude::*;
use wcflow_io::cache;

use super::{Arguments, Packed, Variant, cuda, emulator, nvrtc};
use crate::{dims, shim, to_device};

/// The oldest architecture that has the kernels' warp reductions and `mma`.
const MIN_ARCHITECTURE: u32 = 80;
/// The most blocks along each axis of a grid.
const MAX_BLOCKS: [usize; 3] = [i32::MAX as usize, 65535, 65535];

/// The line of a compiler's log that says what is wrong.
pub(super) fn first_error(log: &str) -> &str {
    log.lines().find(|line| line.contains("error")).unwrap_or(log.trim())
}

/// What runs kernels.
#[derive(Clone)]
pub(super) enum Target {
    Card(cuda::Card),
    Emulator,
}

impl Target {
    /// None for a device that the kernels do not serve.
    pub fn of(device: Device) -> Result<Option<Self>> {
        Ok(match device {
            Device::Cuda(index) => {
                let card = cuda::Card::open(index)?;
                (card.architecture >= MIN_ARCHITECTURE).then_some(Self::Card(card))
            }
            Device::TorchCpu => Some(Self::Emulator),
            Device::Cpu | Device::Mps => None,
        })
    }

    /// All that compiled code depends on, besides its source.
    fn compiler(&self) -> Result<String> {
        Ok(match self {
            Self::Card(card) => {
                format!("sm_{} {:?} {:?}", card.architecture, nvrtc::version()?, nvrtc::OPTIONS)
            }
            Self::Emulator => format!("{} {:?}", std::env::consts::ARCH, emulator::OPTIONS),
        })
    }

    /// All that a verdict depends on, besides the code.
    fn identity(&self) -> &str {
        match self {
            Self::Card(card) => &card.identity,
            Self::Emulator => "emulator",
        }
    }
}

enum Module {
    Card(cuda::Module),
    Emulated(emulator::Module),
}

/// The blocks of a launch, and the shared memory of each.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub blocks: [usize; 3],
    pub shared_bytes: usize,
}

impl Grid {
    pub fn of(blocks: usize) -> Self {
        Self { blocks: [blocks, 1, 1], shared_bytes: 0 }
    }

    pub fn plane(across: usize, down: usize) -> Self {
        Self { blocks: [across, down, 1], shared_bytes: 0 }
    }

    pub fn sharing(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }
}

pub(crate) struct Program {
    pub variant: Variant,
    /// Of a block.
    pub threads: usize,
    pub(super) device: Device,
    /// The name of its self-check's verdict in the cache.
    pub(super) verdict_name: String,
    max_shared: usize,
    module: Module,
}

impl Program {
    /// Compiles a variant, unless the folder `cache` has it.
    pub(super) fn load(
        variant: &Variant,
        target: &Target,
        device: Device,
        cache: Option<&Path>,
    ) -> Result<Self> {
        let threads = variant.size("THREADS")?;
        let key = cache::key([&target.compiler()?[..], &variant.text].concat().as_bytes());
        let entry = cache.map(|folder| folder.join(format!("kernel-{key}")));
        let code = match entry.as_deref().and_then(cache::load) {
            Some(code) => code,
            None => {
                let _range = shim::Range::new(&format!("compile {}", variant.name));
                let code = match target {
                    Target::Card(card) => nvrtc::compile(&variant.text, card.architecture)?.cubin,
                    Target::Emulator => emulator::compile(&variant.text)?,
                };
                entry.inspect(|entry| cache::store(entry, &code));
                code
            }
        };
        let (module, max_shared) = match target {
            Target::Card(card) => (Module::Card(cuda::Module::load(card, &code)?), card.max_shared),
            Target::Emulator => {
                (Module::Emulated(emulator::Module::load(&code)?), emulator::MAX_SHARED)
            }
        };
        let trial =
            format!("{} {} {}", target.identity(), variant.tolerance, env!("CARGO_PKG_VERSION"));
        let verdict_name = format!("kernel-{key}.{}", cache::key(trial.as_bytes()));
        Ok(Self { variant: variant.clone(), threads, device, verdict_name, max_shared, module })
    }

    /// The warps of a block.
    pub fn warps(&self) -> usize {
        self.threads / 32
    }

    /// Whether the device can launch a grid.
    pub fn fits(&self, grid: Grid) -> bool {
        let axes_fit = grid.blocks.iter().zip(MAX_BLOCKS).all(|(n, most)| (1..=most).contains(n));
        axes_fit && grid.shared_bytes <= self.max_shared
    }

    /// An array for a kernel to fill.
    pub fn blank(&self, kind: Kind, shape: &[usize]) -> Result<Packed> {
        let array = tch::Tensor::f_empty(dims(shape), (kind, to_device(self.device)))?;
        let array = Packed::new(&array, kind)?;
        let whole = array.input();
        if matches!(self.module, Module::Emulated(_)) && whole.bytes > 0 {
            // NaN in every float, so that whatever is left unwritten shows.
            // SAFETY: the bytes are the new tensor's, on the host.
            unsafe { whole.data.write_bytes(0xff, whole.bytes) };
        }
        Ok(array)
    }

    /// An array of zeros.
    pub fn zeros(&self, kind: Kind, shape: &[usize]) -> Result<Packed> {
        Packed::new(&tch::Tensor::f_zeros(dims(shape), (kind, to_device(self.device)))?, kind)
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// `A` must be the struct that the kernel takes. Its arrays must be on this program's device,
    /// and as long as its counts and the grid say: only the emulator checks that.
    pub unsafe fn launch<A: Arguments>(
        &self,
        kernel: &'static str,
        grid: Grid,
        arguments: &A,
        cx: &Context,
    ) -> Result<()> {
        ensure!(self.fits(grid), "kernel {kernel}: {:?} blocks do not fit the device", grid.blocks);
        cx.count_device_work(1, 0);
        let pointer = std::ptr::from_ref(arguments).cast();
        let outcome = match &self.module {
            // SAFETY: the caller's promise.
            Module::Card(module) => unsafe { module.launch(kernel, grid, self.threads, pointer) },
            Module::Emulated(module) => {
                let mut outputs = Vec::new();
                arguments.list_outputs(&mut outputs);
                // SAFETY: likewise, and the device is the host.
                unsafe { module.launch(kernel, grid, self.threads, pointer, &outputs) }
            }
        };
        outcome.with_context(|| format!("kernel {kernel}"))
    }
}
