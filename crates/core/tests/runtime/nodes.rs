//! Scriptable nodes, and ways to build and run graphs of them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::Duration;

use serde_json::{Value, json};
use wcflow_core::prelude::*;
use wcflow_core::{
    Data, Description, Item, Node, Outbox, Placement, Plan, Port, Ports, Report, RunOptions, clock,
};

/// What the nodes of one test have seen, found by the `log` key.
#[derive(Default)]
pub struct Log {
    pub received: Mutex<HashMap<String, Vec<u64>>>,
    pub inside: AtomicUsize,
    pub most_inside: AtomicUsize,
    pub most_alive: AtomicUsize,
    token: Arc<()>,
}

pub fn log(name: &str) -> Arc<Log> {
    static LOGS: LazyLock<Mutex<HashMap<String, Arc<Log>>>> = LazyLock::new(Mutex::default);
    LOGS.lock().unwrap().entry(name.into()).or_default().clone()
}

#[derive(Clone)]
struct Number(u64, #[allow(dead_code)] Arc<()>);

impl Data for Number {
    const KIND: &str = "number";

    fn bytes(&self) -> usize {
        8
    }
}

/// A source counts; any other node gives the sum of its inputs on every output.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Step {
    log: String,
    inputs: usize,
    outputs: usize,
    count: u64,
    /// An input that is constant.
    constant: Option<usize>,
    /// Keeps items back until it has this many.
    hold: usize,
    sleep_us: u64,
    /// Pieces of a parallel loop, each burning 10 ms of CPU time.
    spin: usize,
    /// Waits until so many calls are under way at once.
    meet: usize,
    alone: bool,
    fail_at: Option<u64>,
    panic_at: Option<u64>,
    table: Option<Ref<u64>>,
    #[serde(skip)]
    calls: u64,
    #[serde(skip)]
    held: Vec<u64>,
}

impl Step {
    fn work(&self, log: &Log, cx: &Context) {
        log.most_inside.fetch_max(log.inside.fetch_add(1, SeqCst) + 1, SeqCst);
        while log.most_inside.load(SeqCst) < self.meet {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_micros(self.sleep_us));
        cx.for_each(0..self.spin, |_| {
            let end = clock::thread_cpu() + Duration::from_millis(10);
            while clock::thread_cpu() < end {}
        });
        let panics = self.panic_at == Some(self.calls);
        cx.for_each(0..4, |piece| assert!(!panics || piece != 2, "as planned"));
        log.inside.fetch_sub(1, SeqCst);
    }
}

impl Node for Step {
    fn ports(&self) -> Ports {
        let input = |port| Port { constant: self.constant == Some(port), ..Port::of::<Number>() };
        let inputs = (0..self.inputs).map(input).collect();
        Ports { inputs, outputs: vec![Port::of::<Number>(); self.outputs] }
    }

    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        if self.inputs == 0 && self.calls == self.count {
            out.end();
            return Ok(());
        }
        let log = log(&self.log);
        log.most_alive.fetch_max(Arc::strong_count(&log.token), SeqCst);
        if self.alone {
            cx.alone(|| self.work(&log, cx))
        } else {
            self.work(&log, cx)
        }
        ensure!(self.fail_at != Some(self.calls), "as planned");
        let mut value: u64 = inputs.into_iter().map(|item| item.take::<Number>().unwrap().0).sum();
        value += if self.inputs == 0 { self.calls + 1 } else { 0 };
        value += self.table.as_ref().map_or(0, |table| *cx.get(table).unwrap());
        self.calls += 1;
        log.received.lock().unwrap().entry(cx.label().into()).or_default().push(value);
        self.held.push(value);
        if self.held.len() >= self.hold { self.finish(out, cx) } else { Ok(()) }
    }

    fn finish(&mut self, out: &mut Outbox, _: &Context) -> Result<()> {
        for value in self.held.drain(..) {
            (0..self.outputs)
                .for_each(|port| out.send(port, Number(value, log(&self.log).token.clone())));
        }
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
struct Table {
    value: u64,
    plus: Option<Ref<u64>>,
}

impl Component for Table {
    type Loaded = u64;

    fn load(&self, cx: &Context) -> Result<u64> {
        Ok(self.value
            + self.plus.as_ref().map_or(Ok(0), |other| cx.get(other).map(|value| *value))?)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Discard {}

impl Sink for Discard {
    type In = Tensor;

    fn take(&mut self, _: Tensor, _: &Context) -> Result<()> {
        Ok(())
    }
}

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.node::<Step>("Step").alias("OldStep");
    registry.component::<Table>("Table");
    registry.sink::<Discard>("Discard");
    registry
}

/// A configuration under construction.
pub struct Sketch {
    pub log: String,
    pub entries: Vec<Value>,
    pub edges: Vec<Value>,
}

impl Sketch {
    pub fn new(log: impl Into<String>) -> Self {
        Self { log: log.into(), entries: vec![], edges: vec![] }
    }

    /// Adds a step fed by output 0 of each of `from`; `outputs` is 1 unless `keys` says otherwise.
    pub fn step(mut self, name: &str, from: &[&str], mut keys: Value) -> Self {
        keys["log"] = self.log.as_str().into();
        keys["inputs"] = from.len().into();
        keys.as_object_mut().unwrap().entry("outputs").or_insert(1.into());
        self.entries.push(json!({"type": "Step", "name": name, "data": keys}));
        for (port, tail) in from.iter().enumerate() {
            let tail = format!("Step:{tail}");
            let head = format!("Step:{name}");
            self.edges.push(json!({"tail": {"node": tail}, "head": {"node": head, "port": port}}));
        }
        self
    }

    pub fn sink(self, name: &str, from: &[&str]) -> Self {
        self.step(name, from, json!({"outputs": 0}))
    }

    pub fn with(mut self, entry: Value) -> Self {
        self.entries.push(entry);
        self
    }

    pub fn plan<'r>(&self, registry: &'r Registry) -> Plan<'r> {
        let app = json!({"type": "Pgrapher", "data": {"edges": self.edges}});
        let description =
            Description::from_json([&self.entries[..], &[app]].concat().into()).unwrap();
        Plan::new(description, &["Pgrapher".into()], &Placement::default(), registry)
    }

    /// Runs it, failing the test if it hangs.
    pub fn run(&self, threads: usize) -> (Report, Result<(), String>) {
        let graph = self.plan(&registry()).into_graph(true).unwrap();
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let (report, outcome) =
                wcflow_core::run(graph, RunOptions { threads, ..Default::default() });
            sender.send((report, outcome.map_err(|error| format!("{error:#}")))).ok();
        });
        receiver
            .recv_timeout(Duration::from_secs(60))
            .unwrap_or_else(|_| panic!("{} hangs", self.log))
    }

    pub fn received(&self, name: &str) -> Vec<u64> {
        log(&self.log)
            .received
            .lock()
            .unwrap()
            .get(&format!("Step:{name}"))
            .cloned()
            .unwrap_or_default()
    }
}
