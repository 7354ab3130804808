//! Devices, and how users name them.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};

use crate::did_you_mean;

/// Where a tensor lives or a node runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Device {
    /// The host, running native Rust.
    #[default]
    Cpu,
    /// libtorch's CPU back end, which stands in for a GPU in tests.
    TorchCpu,
    /// An NVIDIA GPU.
    Cuda(usize),
    /// Apple's GPU.
    Mps,
}

impl Device {
    /// Whether it runs its work apart from the host's threads.
    pub fn is_gpu(self) -> bool {
        matches!(self, Device::Cuda(_) | Device::Mps)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Device::Cpu => f.pad("cpu"),
            Device::TorchCpu => f.pad("torch-cpu"),
            Device::Cuda(index) => f.pad(&format!("cuda:{index}")),
            Device::Mps => f.pad("mps"),
        }
    }
}

/// A device as a user names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// A GPU if there is one, else the host.
    Auto,
    /// This device, which must be present.
    Exactly(Device),
}

impl FromStr for Request {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const NAMES: [&str; 6] = ["cpu", "gpu", "cuda", "mps", "torch-cpu", "auto"];
        let name = text.trim().to_ascii_lowercase();
        let index = name.strip_prefix("cuda:").or(name.strip_prefix("gpu")).unwrap_or(&name);
        Ok(Request::Exactly(match (name.as_str(), index.parse()) {
            ("auto", _) => return Ok(Request::Auto),
            ("cpu", _) => Device::Cpu,
            ("torch-cpu", _) => Device::TorchCpu,
            ("mps", _) => Device::Mps,
            ("gpu" | "cuda", _) => Device::Cuda(0),
            (_, Ok(index)) => Device::Cuda(index),
            _ => bail!(
                "unknown device {text:?}{}; use cpu, gpu, gpuN, cuda, cuda:N, mps, torch-cpu or auto",
                did_you_mean(&name, NAMES)
            ),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_and_typos_do_not_mean_device_zero() {
        for (name, index) in [("gpu", 0), ("cuda", 0), ("gpu2", 2), ("3", 3), ("CUDA:1", 1)] {
            assert_eq!(name.parse::<Request>().unwrap(), Request::Exactly(Device::Cuda(index)));
        }
        for name in ["cuda:", "gpux", "", "cuda:-1"] {
            assert!(name.parse::<Request>().is_err(), "{name}");
        }
        let error = "cdua".parse::<Request>().unwrap_err().to_string();
        assert!(error.contains("did you mean \"cuda\""), "{error}");
    }
}
