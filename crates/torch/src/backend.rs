//! Finds devices, copies to and from them, and frames each node's call.

use std::sync::{Once, OnceLock};

use wcflow_core::prelude::*;
use wcflow_core::{Backend, Device, DeviceArray};

use crate::{convert, shim};

/// libtorch as a [`Backend`].
pub struct Torch(());

impl Torch {
    /// Sets libtorch up, once per process: on one thread, and with wcflow's memory pool.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        static SET_UP: Once = Once::new();
        SET_UP.call_once(|| {
            shim::wcflow_use_pool();
            tch::set_num_threads(1);
        });
        Self(())
    }

    /// Leaves libtorch's threads and memory as they are, for a process that has it for its own use.
    pub fn guest() -> Self {
        Self(())
    }
}

/// The line of a libtorch error that says what is wrong, without its stack traces.
fn gist(text: &str) -> String {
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
        tracing::warn!("cannot load libtorch's CUDA half ({error}); run scripts/setup --gpu");
    }
    let cuda =
        (0..tch::Cuda::device_count() as usize).map(|index| (Device::Cuda(index), card_names()));
    cuda.chain(tch::utils::has_mps().then(|| (Device::Mps, "Apple's GPU".into()))).collect()
}

fn synchronize(device: Device) -> Result<()> {
    match device {
        Device::Cuda(index) => tch::Cuda::synchronize(index as i64),
        Device::Mps => ensure!(shim::wcflow_synchronize_mps(), "cannot wait for the GPU"),
        Device::Cpu | Device::TorchCpu => {}
    }
    Ok(())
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
        convert::wrap(convert::upload(array, device).map_err(tidy)?, array.dtype(), device)
    }

    fn download(&self, array: &DeviceArray) -> Result<Array> {
        convert::download(&convert::handle(array)?, array.dtype).map_err(tidy)
    }

    fn call(&self, cx: &Context, call: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _counting = shim::Call::begin(cx);
        let _no_grad = tch::no_grad_guard();
        call().map_err(tidy)?;
        synchronize(cx.device())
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
