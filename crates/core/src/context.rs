//! What a node can ask of the runtime during a call.

use std::any::Any;
use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::backlog::{DeviceTime, LateChecks};
use crate::derived::DerivedCache;
use crate::pool::Pool;
use crate::threads::Threads;
use crate::{Device, OptionalRef, OutputFile, Outputs, Place, Ref, SearchPath, ShardRange, clock};

/// What loading a component gives.
pub(crate) type Loaded = Arc<dyn Any + Send + Sync>;

/// Holds a component once it is loaded.
pub(crate) type Slot = Arc<OnceLock<Loaded>>;

/// What all nodes of a run share.
#[derive(Clone, Default)]
pub(crate) struct Environment<'a> {
    pub search: SearchPath,
    pub outputs: Arc<Outputs>,
    /// What the sources give, in a sharded run.
    pub share: OnceLock<ShardRange>,
    /// By every spelling that some key uses.
    pub components: Arc<HashMap<String, Slot>>,
    /// The keys of those components, likewise.
    pub component_keys: Arc<HashMap<String, Arc<Value>>>,
    pub derived: Arc<DerivedCache>,
    /// The caller's flag.
    pub cancel: Option<&'a AtomicBool>,
    pub has_failed: Arc<AtomicBool>,
    /// None outside a graph, where nothing would come back to them.
    pub late_checks: Option<Arc<LateChecks>>,
    /// Whether some node is placed off the host.
    pub uses_device: bool,
    /// See [`Context::shared`].
    pub shared: Arc<Mutex<HashMap<String, Loaded>>>,
}

impl Environment<'_> {
    pub fn is_cancel_requested(&self) -> bool {
        self.cancel.is_some_and(|flag| flag.load(Relaxed))
    }
}

/// What one node has used besides its own thread's time.
#[derive(Default)]
pub(crate) struct Meter {
    pub helper_ns: AtomicU64,
    pub waited_ns: AtomicU64,
    /// None for a node that is not Python's.
    pub gil_wait: Mutex<Option<Duration>>,
    pub host_reads: AtomicU64,
    pub device_ops: AtomicU64,
    pub device_time: Mutex<DeviceTime>,
    pub fused_calls: AtomicU64,
    pub chain_calls: AtomicU64,
    warnings: AtomicU64,
}

fn add_time(counter: &AtomicU64, time: Duration) {
    counter.fetch_add(time.as_nanos() as u64, Relaxed);
}

/// A node's view of the runtime: threads, files, components and its device.
///
/// ```
/// # use wcflow_core::Context;
/// let mut image = vec![1.0f32; 1000 * 600];
/// Context::standalone(4, |cx| {
///     // Idle workers join in, each with some rows of 600 samples.
///     cx.for_chunks(&mut image, 600, |_first_row, rows| rows.iter_mut().for_each(|x| *x *= 2.0));
/// });
/// assert!(image.iter().all(|&x| x == 2.0));
/// ```
pub struct Context<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) environment: &'a Environment<'a>,
    pub(crate) meter: &'a Meter,
    pub(crate) label: &'a str,
    pub(crate) device: Device,
}

/// A node's wait for something outside the run; see [`Context::begin_wait`]. Dropping ends it.
pub struct Wait<'a> {
    cx: &'a Context<'a>,
    start: Instant,
    gives_way: bool,
}

impl Wait<'_> {
    /// Ends a wait that was for Python's interpreter lock, which the report shows apart.
    pub fn end_with_gil(self) {
        *self.cx.meter.gil_wait.lock().get_or_insert_default() += self.start.elapsed();
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        if self.gives_way {
            self.cx.pool.end_wait();
        }
        add_time(&self.cx.meter.waited_ns, self.start.elapsed());
    }
}

/// Elements per piece in [`Context::for_chunks`]: enough to hide the cost of handing one out.
const GRAIN: usize = 1 << 15;
/// Warnings shown per node.
const MAX_WARNINGS: u64 = 20;

impl Context<'_> {
    /// Calls `work` with a context of its own, for using kernels outside a graph.
    ///
    /// Files that it [creates](Context::create) are discarded.
    pub fn standalone<R>(threads: usize, work: impl FnOnce(&Context) -> R) -> R {
        Self::writing(threads, Arc::default(), work)
    }

    /// Like [`Context::standalone`], with outputs that the caller commits.
    pub fn writing<R>(
        threads: usize,
        outputs: Arc<Outputs>,
        work: impl FnOnce(&Context) -> R,
    ) -> R {
        Self::on_threads(&Threads::default(), threads, outputs, work)
    }

    pub(crate) fn on_threads<R>(
        threads: &Threads,
        count: usize,
        outputs: Arc<Outputs>,
        work: impl FnOnce(&Context) -> R,
    ) -> R {
        let environment = &Environment { outputs, ..Default::default() };
        let meter = &Meter::default();
        Pool::with_helpers(threads, count, |pool| {
            work(&Context { pool, environment, meter, label: "wcflow", device: Device::Cpu })
        })
    }

    /// The same context with another device, for using device kernels outside a graph.
    pub fn on(&self, device: Device) -> Context<'_> {
        Context { device, ..*self }
    }

    /// The node's `Type:name`.
    pub fn label(&self) -> &str {
        self.label
    }

    /// Where the node runs.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Whether any node of the graph runs on a device. A source may then give larger blocks.
    pub fn graph_uses_device(&self) -> bool {
        self.environment.uses_device
    }

    /// The number of workers. Results must not depend on it.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// Whether the run has been cancelled, or another node has failed.
    ///
    /// A node that waits or loops for long should look now and then, and return at once if so.
    /// Whatever it returns, the run fails and leaves no output.
    pub fn is_cancelled(&self) -> bool {
        self.environment.is_cancel_requested() || self.environment.has_failed.load(Relaxed)
    }

    /// A loaded component.
    pub fn get<T: Send + Sync + 'static>(&self, reference: &Ref<T>) -> Result<Arc<T>> {
        let loaded = self.environment.components.get(&reference.target).and_then(|cell| cell.get());
        let typed = loaded.and_then(|loaded| loaded.clone().downcast().ok());
        typed.with_context(|| format!("{reference} is not loaded"))
    }

    /// What `make` computes from a component and `key` alone. Other nodes share it, and so do later
    /// runs while the component is [reused](crate::Registration::reusable).
    pub fn derived<T: Send + Sync + 'static, D: Send + Sync + 'static>(
        &self,
        reference: &Ref<T>,
        key: impl std::fmt::Debug,
        make: impl FnOnce() -> Result<D>,
    ) -> Result<Arc<D>> {
        let component: Loaded = self.get(reference)?;
        let key = format!("{} {key:?}", std::any::type_name::<D>());
        let value =
            self.environment.derived.get_or_make(&component, key, || Ok(Arc::new(make()?)))?;
        value.downcast().ok().context("two types have one name")
    }

    /// For a node, the keys of a component that it names, as the graph gives them.
    pub fn keys_of<T>(&self, reference: &Ref<T>) -> &Value {
        self.environment.component_keys.get(&reference.target).map_or(&Value::Null, Arc::as_ref)
    }

    /// A loaded component, if the key names one.
    pub fn get_if_named<T: Send + Sync + 'static>(
        &self,
        OptionalRef(reference): &OptionalRef<T>,
    ) -> Result<Option<Arc<T>>> {
        let is_named = self.environment.components.contains_key(&reference.target);
        is_named.then(|| self.get(reference)).transpose()
    }

    /// The value that this run's nodes share under `key`. The first to ask makes it.
    pub fn shared<T: Send + Sync + 'static>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let mut shared = self.environment.shared.lock();
        if !shared.contains_key(key) {
            shared.insert(key.into(), Arc::new(make()?));
        }
        shared[key].clone().downcast().ok().with_context(|| format!("{key:?} has another use"))
    }

    /// The folders that data files are looked for in.
    pub fn search(&self) -> &SearchPath {
        &self.environment.search
    }

    /// The run's files. Look for an optional file with [`Outputs::is_file`], so that a shard is
    /// redone when the file appears.
    pub fn files(&self) -> &Arc<Outputs> {
        &self.environment.outputs
    }

    /// Opens an input file; the run will refuse to write over it.
    pub fn open(&self, path: &Path) -> Result<File> {
        self.environment.outputs.open(path)
    }

    /// Starts an output file, which gets its name when the whole run has succeeded.
    pub fn create(&self, path: &Path) -> Result<OutputFile> {
        self.environment.outputs.create(path)
    }

    /// Where a block of the array `name` goes in the output `path`. In a sharded run the file holds
    /// only the shard's part, and `wcflow merge` is told which axis to join it along.
    pub fn place_in(&self, path: &Path, name: &str, place: Option<Place>) -> Result<Option<Place>> {
        let Some(share) = self.environment.share.get() else { return Ok(place) };
        let Some(own) = place.and_then(|place| share.place_within(place)) else {
            ensure!(
                share.is_whole(),
                "{name:?} is not cut as the source is, so it cannot be in shards"
            );
            return Ok(place);
        };
        self.environment.outputs.join_along(path, name, own.axis);
        Ok(Some(own))
    }

    /// Logs a warning that names the node.
    pub fn warn(&self, message: impl Display) {
        match self.meter.warnings.fetch_add(1, Relaxed) {
            MAX_WARNINGS => tracing::warn!("{}: further warnings are not shown", self.label),
            count if count < MAX_WARNINGS => tracing::warn!("{}: {message}", self.label),
            _ => {}
        }
    }

    /// Tells the user something that is not a fault, even if no log was asked for.
    pub fn notice(&self, message: impl Display) {
        tracing::info!(target: "notice", "{}: {message}", self.label);
    }

    /// Counts operations issued to the node's device, and waits for a value from it.
    pub fn count_device_work(&self, operations: u64, host_reads: u64) {
        self.meter.device_ops.fetch_add(operations, Relaxed);
        self.meter.host_reads.fetch_add(host_reads, Relaxed);
    }

    /// Counts a call of a node that has a fused kernel: whether that served, or else the chain.
    pub fn count_kernel(&self, is_fused: bool) {
        let calls = if is_fused { &self.meter.fused_calls } else { &self.meter.chain_calls };
        calls.fetch_add(1, Relaxed);
    }

    /// The calls counted so far as fused.
    pub fn fused_calls(&self) -> u64 {
        self.meter.fused_calls.load(Relaxed)
    }

    /// Puts off a test that must wait for the device. It is made before any node on the host gets
    /// data from a device, and its error names this node. Outside a graph it is made at once.
    pub fn check_later(&self, test: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        match &self.environment.late_checks {
            Some(checks) => checks.add(self.label, Box::new(test)),
            None => test(),
        }
    }

    /// For a back end whose calls return before their work is done. `wait` waits for this call's
    /// work and gives its time on the device. It is called two calls later, or at the stream's end;
    /// outside a graph, at once.
    pub fn time_later(
        &self,
        wait: impl FnOnce() -> Result<Duration> + Send + 'static,
    ) -> Result<()> {
        match self.environment.late_checks {
            Some(_) => self.meter.device_time.lock().add(Box::new(wait)),
            None => wait().map(drop),
        }
    }

    /// The operations and host reads counted so far.
    pub fn device_work(&self) -> (u64, u64) {
        (self.meter.device_ops.load(Relaxed), self.meter.host_reads.load(Relaxed))
    }

    /// Calls `work` on every item, on this thread and on any idle workers.
    ///
    /// Each item should be worth some microseconds. Their time is charged to the node.
    pub fn for_each<I>(&self, items: I, work: impl Fn(I::Item) + Sync)
    where
        I: IntoIterator<IntoIter: Send>,
    {
        self.for_each_init(items, || (), |(), item| work(item));
    }

    /// Like [`Context::for_each`], with scratch space that `init` makes once per thread.
    pub fn for_each_init<I, S>(
        &self,
        items: I,
        init: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, I::Item) + Sync,
    ) where
        I: IntoIterator<IntoIter: Send>,
    {
        let items = items.into_iter();
        let single = items.size_hint().1.is_some_and(|count| count <= 1);
        let items = Mutex::new(items.fuse());
        let next = || items.lock().next();
        let drain = || {
            let mut scratch = None;
            while let Some(item) = next() {
                work(scratch.get_or_insert_with(&init), item);
            }
        };
        if single { drain() } else { add_time(&self.meter.helper_ns, self.pool.share(&drain)) }
    }

    /// Like [`Context::for_each`], on at most as many threads as `scratch` has members, each with
    /// one of them. There must be one at least.
    pub fn for_each_with<I, S: Send>(
        &self,
        scratch: &mut [S],
        items: I,
        work: impl Fn(&mut S, I::Item) + Sync,
    ) where
        I: IntoIterator<IntoIter: Send>,
    {
        let items = Mutex::new(items.into_iter().fuse());
        let next = || items.lock().next();
        self.for_each(scratch, |scratch| {
            std::iter::from_fn(next).for_each(|item| work(scratch, item))
        });
    }

    /// Calls `work` on every item in parallel, and gives the results in the items' order.
    pub fn collect<I, R: Send>(&self, items: I, work: impl Fn(I::Item) -> R + Sync) -> Vec<R>
    where
        I: IntoIterator<IntoIter: Send>,
    {
        let results = Mutex::new(Vec::new());
        self.for_each(items.into_iter().enumerate(), |(index, item)| {
            let result = work(item);
            results.lock().push((index, result));
        });
        let mut results = results.into_inner();
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Calls `work` in parallel on pieces of `data` that are whole rows of `row` elements, with
    /// the number of each piece's first row. The pieces do not depend on the number of threads.
    pub fn for_chunks<T: Send>(
        &self,
        data: &mut [T],
        row: usize,
        work: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let rows = GRAIN.div_ceil(row.max(1));
        let pieces = data.chunks_mut(rows * row.max(1)).enumerate();
        self.for_each(pieces, |(index, piece)| work(index * rows, piece));
    }

    /// Begins a wait for something outside the run, such as a lock or the caller's data. It is not
    /// in the node's wall time. If its type [may wait](crate::Registration::may_wait), another
    /// thread does other nodes' work meanwhile.
    pub fn begin_wait(&self) -> Wait<'_> {
        self.pool.begin_wait();
        Wait { cx: self, start: Instant::now(), gives_way: true }
    }

    /// Like [`Context::begin_wait`], for a wait too short to be worth waking another thread.
    pub fn begin_short_wait(&self) -> Wait<'_> {
        Wait { cx: self, start: Instant::now(), gives_way: false }
    }

    /// Calls `work` while no other node runs, for a library that brings its own
    /// [`threads`](Context::threads). The node is charged all CPU time of the process meanwhile,
    /// and not the wait. Call it from the node's own thread, holding no lock.
    pub fn alone<R>(&self, work: impl FnOnce() -> R) -> R {
        let asked = Instant::now();
        let _alone = self.pool.alone();
        add_time(&self.meter.waited_ns, asked.elapsed());
        let others = || clock::process_cpu().saturating_sub(clock::thread_cpu());
        let before = others();
        let result = work();
        add_time(&self.meter.helper_ns, others().saturating_sub(before));
        result
    }
}
