//! Copies one node's inputs between devices, and counts the copies.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context as _, Result};

use crate::{Backend, Context, Device, Id, Tensor, TransferReport};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    port: usize,
    from: Device,
    to: Device,
}

pub(super) struct Transfers {
    node: Id,
    /// The node that feeds each input.
    senders: Vec<Id>,
    reports: BTreeMap<Route, TransferReport>,
}

impl Transfers {
    pub fn new(node: Id, senders: Vec<Id>) -> Self {
        Self { node, senders, reports: BTreeMap::new() }
    }

    /// Puts a tensor that came on input `port` on a device.
    pub fn bring(
        &mut self,
        tensor: &mut Tensor,
        port: usize,
        to: Device,
        backend: Option<&dyn Backend>,
        cx: &Context,
    ) -> Result<()> {
        let from = tensor.device();
        if from == to {
            return Ok(());
        }
        let start = Instant::now();
        let bytes = tensor.size();
        let copied = tensor.move_with(to, backend, cx).with_context(|| {
            format!("copying {bytes} bytes of input {port} from {from} to {to}")
        })?;
        if copied {
            let new = || TransferReport {
                from: from.to_string(),
                to: to.to_string(),
                node: self.node.to_string(),
                port,
                sender: self.senders[port].to_string(),
                ..TransferReport::default()
            };
            let report = self.reports.entry(Route { port, from, to }).or_insert_with(new);
            report.count += 1;
            report.bytes += bytes as u64;
            report.wall_s += start.elapsed().as_secs_f64();
        }
        match &cx.environment.late_checks {
            Some(checks) if to == Device::Cpu => checks.settle(),
            _ => Ok(()),
        }
    }

    pub fn into_reports(self) -> impl Iterator<Item = TransferReport> {
        self.reports.into_values()
    }
}
