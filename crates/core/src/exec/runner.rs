//! Makes one task's calls: transfers, timers, panics and error context.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};

use super::blocks::{Admission, Blocks, Receiver, Results};
use super::live_timers::LiveTimers;
use super::record::{Event, Record};
use super::schedule::Step;
use super::transfers::Transfers;
use crate::component_cache::ComponentCache;
use crate::context::{Environment, Meter};
use crate::graph::{Load, Unit, Work};
use crate::pool::{self, Pool};
use crate::{
    Backend, Context, Device, Extent, Item, LoadReport, NodeReport, Outbox, Report, Shard,
    ShardRange, catch_panic, clock,
};

/// A call with more host reads than this may be reading element by element.
const MANY_READS: u64 = 64;

/// What every call needs.
#[derive(Clone, Copy)]
pub(super) struct Runtime<'a> {
    pub pool: &'a Pool,
    pub environment: &'a Environment<'a>,
    pub components: &'a ComponentCache,
    pub backend: Option<&'a dyn Backend>,
    /// When the job began, by [`clock::monotonic`].
    pub started: Duration,
    pub live: Option<&'a LiveTimers>,
}

pub(super) struct Runner {
    unit: Unit,
    meter: Meter,
    timers: NodeReport,
    record: Record,
    transfers: Transfers,
    blocks: Blocks,
    reads: ReadWatch,
}

enum Action {
    Call(Vec<Item>, Results),
    /// The inputs have ended; for a component, loading.
    Finish,
    /// More blocks must come first.
    Wait,
}

/// A step whose inputs are ready for the node.
struct Prepared {
    action: Action,
    /// The size of the inputs.
    bytes: u64,
    /// By port, the inputs that the next step gets again.
    unread: Vec<(usize, Item)>,
}

/// Notices host reads that grow with the data.
#[derive(Default)]
struct ReadWatch {
    /// The bytes and reads of the smallest call so far.
    smallest: Option<(u64, u64)>,
    warned: bool,
}

impl ReadWatch {
    fn note(&mut self, bytes: u64, reads: u64, cx: &Context) {
        let (few_bytes, few_reads) = *self.smallest.get_or_insert((bytes, reads));
        self.smallest = self.smallest.min(Some((bytes, reads)));
        let grows =
            bytes.cmp(&few_bytes) == reads.cmp(&few_reads) && reads.abs_diff(few_reads) >= 4;
        if (grows || reads > MANY_READS) && !std::mem::replace(&mut self.warned, true) {
            cx.warn(format_args!(
                "{reads} host reads in one call on {bytes} bytes; each one waits for the device, \
                 so their number should not grow with the data"
            ));
        }
    }
}

impl Runner {
    pub fn new(mut unit: Unit, tasks: usize) -> Self {
        let timers = NodeReport {
            kind: unit.id.kind.clone(),
            name: unit.id.name.clone(),
            device: unit.device.to_string(),
            stand_in: unit.stand_in.map(String::from),
            fused: unit.fused.map(String::from),
            requested_device: (unit.wanted != unit.device).then(|| unit.wanted.to_string()),
            ..NodeReport::default()
        };
        let transfers = Transfers::new(unit.id.clone(), std::mem::take(&mut unit.senders));
        Self {
            unit,
            meter: Meter::default(),
            timers,
            record: Record::new(tasks),
            transfers,
            blocks: Blocks::default(),
            reads: ReadWatch::default(),
        }
    }

    pub fn label(&self) -> &str {
        &self.unit.label
    }

    /// A node's line of the report, before any call.
    pub fn heading(&self) -> Option<NodeReport> {
        matches!(self.unit.work, Work::Node(..)).then(|| self.timers.clone())
    }

    /// Opens a node's files, and gives a source's share of a sharded job.
    pub fn open(&mut self, shard: Option<Shard>, runtime: Runtime) -> Result<Option<ShardRange>> {
        let Unit { work: Work::Node(node, ports), label, device, .. } = &mut self.unit else {
            return Ok(None);
        };
        let Runtime { pool, environment, .. } = runtime;
        let cx = Context { pool, environment, meter: &self.meter, label, device: *device };
        let opened = catch_panic(|| {
            node.open(&cx)?;
            let Some(shard) = shard.filter(|_| ports.inputs.is_empty()) else { return Ok(None) };
            let share = node.take_share(shard, &cx)?;
            share.context("cannot be split, so this graph cannot run in shards").map(Some)
        });
        opened.with_context(|| label.clone())
    }

    pub fn extent(&self) -> Option<Extent> {
        match &self.unit.work {
            Work::Node(node, _) => node.extent(),
            Work::Load(..) => None,
        }
    }

    pub fn step(&mut self, task: usize, step: Step, runtime: Runtime) -> Result<Outbox> {
        let outcome = catch_panic(|| {
            let start = clock::monotonic();
            let core_before = clock::thread_cpu_at(start);
            let Prepared { action, bytes, unread } = self.prepare(step, runtime)?;
            // Copies cost the receiver CPU time, but their real time is the edge's.
            let start = if runtime.backend.is_some() { clock::monotonic() } else { start };
            let start = start.saturating_sub(runtime.started);
            if let Some(live) = runtime.live {
                live.begin(task, start);
            }
            let out = self.call(action, bytes, runtime);
            let now = clock::monotonic();
            let end = now.saturating_sub(runtime.started);
            let taken = |counter: &AtomicU64| Duration::from_nanos(counter.swap(0, Relaxed));
            let start = end.min(start + taken(&self.meter.waited_ns));
            let own_core = clock::thread_cpu_at(now).saturating_sub(core_before);
            let core = own_core + taken(&self.meter.helper_ns);
            tracing::debug!(target: "flow", "{}: {bytes} bytes in, {:.6} s", self.unit.label, (end - start).as_secs_f64());
            let event = Event { start, end, core, worker: pool::worker() };
            if let Some(live) = runtime.live {
                live.end(task, &event, self.timers.calls);
            }
            self.record.add(event);
            Ok(Outbox { unread, ..out? })
        });
        outcome.with_context(|| self.unit.label.clone())
    }

    /// Joins or cuts the inputs as the node needs them, and brings them to its device.
    fn prepare(&mut self, step: Step, runtime: Runtime) -> Result<Prepared> {
        let Runtime { pool, environment, backend, .. } = runtime;
        let Unit { work, host_twin, label, device, structural, .. } = &self.unit;
        let only = |action| Prepared { action, bytes: 0, unread: Vec::new() };
        let inputs = match step {
            Step::Call(inputs) => inputs,
            Step::Finish => return self.blocks.finish().map(|()| only(Action::Finish)),
            Step::Fail(message) => bail!(message),
        };
        let Work::Node(node, ports) = work else { return Ok(only(Action::Finish)) };
        let cx = &Context { pool, environment, meter: &self.meter, label, device: Device::Cpu };
        let receiver = Receiver {
            node: host_twin.as_deref().unwrap_or(&**node),
            ports,
            cx,
            to_host: &mut |tensor, port| {
                self.transfers.bring(tensor, port, Device::Cpu, backend, cx)
            },
        };
        let Admission { inputs, results, unread } = self.blocks.admit(inputs, receiver)?;
        let Some(mut inputs) = inputs else {
            return Ok(Prepared { unread, ..only(Action::Wait) });
        };
        if !structural {
            for (port, item) in inputs.iter_mut().enumerate() {
                for tensor in item.tensors_mut() {
                    self.transfers.bring(tensor, port, *device, backend, cx)?;
                }
            }
        }
        let bytes = inputs.iter().map(|item| item.bytes() as u64).sum();
        Ok(Prepared { action: Action::Call(inputs, results), bytes, unread })
    }

    fn call(&mut self, action: Action, bytes: u64, runtime: Runtime) -> Result<Outbox> {
        let Runtime { pool, environment, backend, .. } = runtime;
        let Unit { work, label, device, .. } = &mut self.unit;
        let cx = Context { pool, environment, meter: &self.meter, label, device: *device };
        let mut out = Outbox::default();
        let (node, ports) = match work {
            Work::Node(node, ports) => (node, ports),
            Work::Load(Load { loader, recipe, slot }) => {
                let load = loader.take().context("loaded twice")?;
                let loaded = match recipe.take() {
                    Some(recipe) => runtime.components.get_or_load(recipe, &cx, load)?,
                    None => load(&cx)?,
                };
                slot.get_or_init(|| loaded);
                out.end();
                return Ok(out);
            }
        };
        let (mut inputs, results) = match action {
            Action::Call(inputs, results) => (Some(inputs), results),
            Action::Finish => (None, Results::AS_GIVEN),
            Action::Wait => return Ok(out),
        };
        let finishing = inputs.is_none();
        let (_, reads_before) = cx.device_work();
        let mut call = || match inputs.take() {
            Some(inputs) => node.call(inputs, &mut out, &cx),
            None => node.finish(&mut out, &cx),
        };
        match backend {
            Some(backend) => backend.call(&cx, &mut call)?,
            None => call()?,
        }
        results.label(&mut out)?;
        if ports.inputs.is_empty() {
            self.timers.calls += u64::from(!out.items.is_empty());
        } else {
            out.ended = finishing;
            self.timers.calls += u64::from(!finishing);
        }
        if !finishing {
            self.reads.note(bytes, cx.device_work().1 - reads_before, &cx);
        }
        if out.ended {
            self.meter.device_time.lock().wait_until(0)?;
        }
        self.timers.bytes_in += bytes;
        for (port, item) in &out.items {
            let fits = ports.outputs.get(*port).is_some_and(|output| output.kind == item.kind());
            ensure!(fits, "gave a {} on output {port}, which is not one of its ports", item.kind());
            self.timers.bytes_out += item.bytes() as u64;
        }
        Ok(out)
    }

    /// Adds this task's timers to the report.
    pub fn report(self, [starved, blocked]: [Duration; 2], report: &mut Report) {
        let Self { unit, meter, mut timers, record, transfers, .. } = self;
        record.summarise(&mut timers);
        timers.starved_s = starved.as_secs_f64();
        timers.blocked_s = blocked.as_secs_f64();
        timers.gil_wait_s = meter.gil_wait.lock().map(|time| time.as_secs_f64());
        timers.host_reads = meter.host_reads.load(Relaxed);
        timers.device_ops = meter.device_ops.load(Relaxed);
        if unit.device != Device::Cpu {
            let is_fused =
                meter.fused_calls.load(Relaxed) > 0 && meter.chain_calls.load(Relaxed) == 0;
            timers.kernel = Some(if is_fused { "fused" } else { "chain" }.into());
        }
        let device_time = meter.device_time.into_inner();
        if let Some(total) = device_time.total {
            timers.wall_s = total.as_secs_f64();
            timers.slowest_s = device_time.slowest.as_secs_f64();
        }
        report.transfers.extend(transfers.into_reports());
        if let Work::Load(..) = unit.work {
            let NodeReport { kind, name, wall_s, core_s, spans, .. } = timers;
            report.startup_core_s += core_s;
            report.components.push(LoadReport { kind, name, wall_s, core_s, spans });
        } else {
            report.nodes.push(timers);
        }
    }
}
