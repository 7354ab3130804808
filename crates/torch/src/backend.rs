//! Finds devices, copies to and from them, and frames each node's call.

use std::sync::{Once, OnceLock};

use wcflow_core::prelude::*;
use wcflow_core::{Backend, Device, DeviceArray, KernelCheck};

use crate::fused::{self, Kernels};
use crate::precision::FullPrecision;
use crate::streams::Event;
use crate::{convert, shim};

/// libtorch as a [`Backend`].
pub struct Torch {
    /// None for those that the environment asks for.
    kernels: Option<Kernels>,
}

impl Torch {
    /// Sets libtorch up, once per process: on one thread, and with wcflow's memory pool.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        static SET_UP: Once = Once::new();
        SET_UP.call_once(|| {
            shim::wcflow_use_pool();
            tch::set_num_threads(1);
        });
        Self::guest()
    }

    /// Leaves libtorch's threads and memory as they are, for a process that has it for its own use.
    pub fn guest() -> Self {
        Self { kernels: None }
    }

    /// With these fused kernels, whatever `WCFLOW_KERNELS` says.
    #[doc(hidden)]
    pub fn with_kernels(self, kernels: Kernels) -> Self {
        Self { kernels: Some(kernels) }
    }

    fn kernels(&self) -> Result<&Kernels> {
        self.kernels.as_ref().map_or_else(|| Kernels::usual(), Ok)
    }
}

/// The line of a libtorch error that says what is wrong, without its stack traces.
pub(crate) fn gist(text: &str) -> String {
    if let Some((_, rest)) = text.split_once("out of memory. Tried to allocate ") {
        let size = rest.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
        return format!("out of device memory: cannot allocate {}", size.trim_end_matches('.'));
    }
    let from_script = text.lines().rev().find_map(|line| Some(line.split_once("Error: ")?.1));
    let first = text.lines().next().unwrap_or_default();
    let line = from_script.filter(|_| text.contains("TorchScript")).unwrap_or(first);
    line.trim_start_matches("Internal torch error: ").into()
}

/// The same error, with libtorch's part cut to its gist.
pub(crate) fn tidy(error: anyhow::Error) -> anyhow::Error {
    let part = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref() {
        Some(tch::TchError::Torch(text)) => gist(text),
        _ => cause.to_string(),
    };
    anyhow!(error.chain().map(part).collect::<Vec<_>>().join(": "))
}

/// The cards' names, as the driver lists them.
fn card_names() -> String {
    let cards = std::fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
    let texts =
        cards.filter_map(|card| std::fs::read_to_string(card.path().join("information")).ok());
    let model = |text: String| {
        Some(text.lines().find_map(|line| line.strip_prefix("Model:"))?.trim().to_string())
    };
    let names: std::collections::BTreeSet<_> = texts.filter_map(model).collect();
    if names.is_empty() { "an NVIDIA GPU".into() } else { Vec::from_iter(names).join(" or ") }
}

fn gpus() -> Vec<(Device, String)> {
    if let Err(error) = shim::load_cuda()
        && std::path::Path::new("/dev/nvidiactl").exists()
    {
        tracing::warn!("cannot load libtorch's CUDA half ({error:#}); run scripts/setup --gpu");
    }
    let cuda =
        (0..tch::Cuda::device_count() as usize).map(|index| (Device::Cuda(index), card_names()));
    cuda.chain(tch::utils::has_mps().then(|| (Device::Mps, "Apple's GPU".into()))).collect()
}

impl Backend for Torch {
    fn devices(&self, with_gpus: bool) -> Vec<(Device, String)> {
        static GPUS: OnceLock<Vec<(Device, String)>> = OnceLock::new();
        let stand_in =
            (Device::TorchCpu, "libtorch on the host, for testing device kernels".into());
        let gpus = with_gpus.then(|| GPUS.get_or_init(gpus).clone());
        [stand_in].into_iter().chain(gpus.into_iter().flatten()).collect()
    }

    fn upload(&self, array: &Array, device: Device) -> Result<DeviceArray> {
        Context::standalone(1, |cx| self.upload_with(array, device, cx))
    }

    fn upload_with(&self, array: &Array, device: Device, cx: &Context) -> Result<DeviceArray> {
        convert::to_device_array(array, device, cx).map_err(tidy)
    }

    fn download(&self, array: &DeviceArray) -> Result<Array> {
        Context::standalone(1, |cx| self.download_with(array, cx))
    }

    fn download_with(&self, array: &DeviceArray, cx: &Context) -> Result<Array> {
        convert::to_array(array, cx).map_err(tidy)
    }

    fn call(&self, cx: &Context, call: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _counting = shim::Call::begin(cx);
        let _no_grad = tch::no_grad_guard();
        let device = cx.device();
        if device == Device::Cpu {
            return call().map_err(tidy);
        }
        let _precision = FullPrecision::begin();
        let start = Event::record(device)?;
        fused::using(self.kernels()?, call).map_err(tidy)?;
        let end = Event::record(device)?;
        match device {
            Device::Cuda(_) => cx.time_later(move || end.since(&start))?,
            Device::Mps => ensure!(shim::wcflow_synchronize_mps(), "cannot wait for the GPU"),
            Device::Cpu | Device::TorchCpu => {}
        }
        Ok(())
    }

    fn check_kernels(&self, device: Device) -> Result<Vec<KernelCheck>> {
        let _no_grad = tch::no_grad_guard();
        let _precision = FullPrecision::begin();
        self.kernels()?.check_all(device)
    }
}

#[cfg(test)]
mod tests {
    use super::gist;

    #[test]
    fn a_cuda_memory_error_gives_the_size() {
        let text =
            "CUDA out of memory. Tried to allocate 2.50 GiB. GPU 0 has a total\nframe #0: c10";
        assert_eq!(gist(text), "out of device memory: cannot allocate 2.50 GiB");
    }
}
