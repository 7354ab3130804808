//! Which fused kernels are used, and those that have been loaded.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use wcflow_core::prelude::*;
use wcflow_core::{Device, KernelCheck, listed};

use super::program::Target;
use super::{Program, Variant, check, table};
use crate::streams::Event;

/// The values of `WCFLOW_KERNELS`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    /// Fused kernels on a card, with a warning and the chain for any that fails.
    Auto,
    /// Only chains.
    Chain,
    /// Fused kernels, emulated on `torch-cpu`. One that fails is an error.
    Fused,
}

/// A variant on a device: None if that is not served, or else its program or why it failed.
type Loaded = Result<Option<Arc<Program>>>;

struct Library {
    choice: Choice,
    /// Whether `torch-cpu` runs the emulator.
    emulates: bool,
    cache: Option<PathBuf>,
    variants: Vec<Variant>,
    /// By the variant's place and the device.
    loaded: Mutex<HashMap<(usize, Device), Slot>>,
}

type Slot = Arc<OnceLock<Loaded>>;

/// The fused kernels of a back end. Clones share what has been loaded.
#[derive(Clone)]
pub struct Kernels(Arc<Library>);

impl Kernels {
    /// Files in `folder` replace the built-in sources and table, and `torch-cpu` then emulates
    /// them under [`Choice::Auto`] too. `cache` keeps compiled code and verdicts between runs.
    pub fn new(choice: Choice, folder: Option<&Path>, cache: Option<PathBuf>) -> Result<Self> {
        Ok(Self(Arc::new(Library {
            choice,
            emulates: choice == Choice::Fused || folder.is_some(),
            cache,
            variants: table::variants(folder)?,
            loaded: Mutex::default(),
        })))
    }

    fn from_environment() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let name = variable("WCFLOW_KERNELS").unwrap_or("auto".into());
        let choice = match name.to_str() {
            Some("auto") => Choice::Auto,
            Some("chain") => Choice::Chain,
            Some("fused") => Choice::Fused,
            _ => bail!("WCFLOW_KERNELS is {name:?}; expected auto, chain or fused"),
        };
        let folder = variable("WCFLOW_KERNEL_DIR").map(PathBuf::from);
        Self::new(choice, folder.as_deref(), wcflow_io::cache::folder())
            .with_context(|| format!("WCFLOW_KERNEL_DIR is {:?}", folder.unwrap_or_default()))
    }

    /// Those that the environment asks for, shared by the whole process.
    pub(crate) fn usual() -> Result<&'static Self> {
        static USUAL: LazyLock<Result<Kernels>> = LazyLock::new(Kernels::from_environment);
        USUAL.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// The table, by name.
    pub fn variants(&self) -> &[Variant] {
        &self.0.variants
    }

    fn load(&self, variant: &Variant, device: Device, trusts_verdict: bool) -> Loaded {
        let Some(target) = Target::of(device)? else { return Ok(None) };
        let cache = self.0.cache.as_deref();
        let program = Arc::new(Program::load(variant, &target, device, cache)?);
        check::check(&program, cache, trusts_verdict)?;
        Ok(Some(program))
    }

    fn slot(&self, index: usize, device: Device) -> Arc<OnceLock<Loaded>> {
        self.0.loaded.lock().entry((index, device)).or_default().clone()
    }

    /// A variant's checked program for a node's device; None if the node is to use its chain.
    pub(super) fn program(&self, name: &str, cx: &Context) -> Result<Option<Arc<Program>>> {
        let Library { choice, emulates, variants, .. } = &*self.0;
        let device = cx.device();
        if *choice == Choice::Chain || device == Device::TorchCpu && !emulates {
            return Ok(None);
        }
        let Some(index) = variants.iter().position(|variant| variant.name == name) else {
            let names = listed(variants.iter().map(|variant| &variant.name));
            bail!("variants.json has no {name:?}; it has {names}");
        };
        let slot = self.slot(index, device);
        let mut is_first = false;
        let loaded = slot.get_or_init(|| {
            is_first = true;
            self.load(&variants[index], device, true)
        });
        let failure = match loaded {
            Ok(program) => return Ok(program.clone()),
            Err(error) => format!("the fused kernel {name} has failed on {device}: {error:#}"),
        };
        ensure!(*choice == Choice::Auto, "{failure} (WCFLOW_KERNELS=fused allows no fall-back)");
        if is_first {
            let is_alive = Event::record(device).and_then(|event| event.wait()).is_ok();
            ensure!(
                is_alive,
                "{failure}. That has ended CUDA here; the next run will use the chain"
            );
            cx.warn(format_args!("{failure}. Using its chain of libtorch operations instead"));
        }
        Ok(None)
    }

    /// Runs every variant's self-check afresh.
    pub(crate) fn check_all(&self, device: Device) -> Result<Vec<KernelCheck>> {
        ensure!(
            Target::of(device)?.is_some(),
            "{device} has no fused kernels; they need an NVIDIA card of compute capability 8.0"
        );
        let check = |(index, variant): (usize, &Variant)| {
            let loaded = self.load(variant, device, false);
            let outcome = loaded.as_ref().map(drop).map_err(|error| anyhow!("{error:#}"));
            self.slot(index, device).get_or_init(|| loaded);
            KernelCheck { name: variant.name.clone(), outcome }
        };
        Ok(self.variants().iter().enumerate().map(check).collect())
    }
}
