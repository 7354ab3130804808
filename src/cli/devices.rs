//! `wcflow devices`.

use anyhow::{Result, ensure};
use clap::Args;
use wcflow_core::{Backend, Device, KernelCheck, Registry, Request, listed};

use super::{handover, print};

/// List the devices that nodes can run on
#[derive(Args)]
#[command(after_help = "Examples:\n  wcflow devices\n  wcflow devices --check gpu")]
pub(super) struct Devices {
    /// Run the self-check of every fused kernel on this device, and keep the verdicts
    #[arg(long, value_name = "DEVICE")]
    check: Option<Request>,
}

fn check(backend: &dyn Backend, request: Request) -> Result<()> {
    let present: Vec<_> = backend.devices(true).into_iter().map(|(device, _)| device).collect();
    let device = match request {
        Request::Exactly(device) => device,
        Request::Auto => Device::Cuda(0),
    };
    ensure!(present.contains(&device), "--check: {device} is not one of {}", listed(&present));
    let checks = backend.check_kernels(device)?;
    for KernelCheck { name, outcome } in &checks {
        match outcome {
            Ok(()) => print(&format!("{name:<28} passed\n"))?,
            Err(error) => print(&format!("{name:<28} failed: {error:#}\n"))?,
        }
    }
    let failed = checks.iter().filter(|check| check.outcome.is_err()).count();
    ensure!(failed == 0, "{failed} of {} kernels failed on {device}", checks.len());
    Ok(())
}

impl Devices {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let mut text = format!("{:<10} the host: native Rust, with SIMD and threads\n", "cpu");
        match (registry.backend(), self.check) {
            (Some(backend), Some(request)) => return check(backend, request),
            (None, Some(_)) => return Err(handover::to_torch("--check runs device kernels", None)),
            (Some(backend), None) => {
                for (device, about) in backend.devices(true) {
                    text += &format!("{device:<10} {about}\n");
                }
            }
            (None, None) => {
                let why_not =
                    handover::to_torch("Any other device is reached through PyTorch", None);
                text += &format!("\n{why_not:#}\n");
            }
        }
        print(&text)
    }
}
