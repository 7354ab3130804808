//! Runs graphs in this process, so that libtorch loads once.

use std::fs::File;
use std::path::Path;
use std::sync::{LazyLock, Mutex, Once};

use serde_json::{Value, json};
use wcflow::{Argument, Events, Job, Session};
use wcflow_core::prelude::*;
use wcflow_core::{Backend, Device, Placement, Report, Request};
use wcflow_io::{ArchiveWriter, ArrayFile, Container};
use wcflow_torch::Torch;
use wcflow_torch::fused::{Choice, Kernels};

pub fn device() -> String {
    std::env::var("WCFLOW_TEST_DEVICE").unwrap_or("torch-cpu".into())
}

pub fn target() -> Device {
    let Ok(Request::Exactly(device)) = device().parse() else { panic!("name one device") };
    device
}

/// Both ways to run a node that has a fused kernel.
pub const CHOICES: [Choice; 2] = [Choice::Chain, Choice::Fused];

/// All tests share their fused kernels, so that each is compiled once.
pub fn backend(choice: Choice) -> Torch {
    static KERNELS: LazyLock<[Kernels; 2]> = LazyLock::new(|| {
        CHOICES.map(|choice| Kernels::new(choice, None, wcflow_io::cache::folder()).unwrap())
    });
    let torch = Torch::new().with_kernels(KERNELS[usize::from(choice == Choice::Fused)].clone());
    assert!(torch.devices(target().is_gpu()).iter().any(|own| own.0 == target()));
    torch
}

pub fn registry_of(backend: Torch) -> Registry {
    let mut registry = wcflow::registry();
    wcflow_torch::register_with(&mut registry, backend);
    registry
}

pub fn registry() -> Registry {
    registry_of(backend(Choice::Chain))
}

pub fn session() -> Session {
    wcflow::session_with(registry())
}

pub fn session_of(choice: Choice) -> Session {
    wcflow::session_with(registry_of(backend(choice)))
}

/// Makes one call as the runtime would, and gives its result, operations and host reads.
pub fn call<R>(torch: &Torch, work: impl Fn(&Context) -> Result<R>) -> (R, (u64, u64)) {
    Context::standalone(1, |cx| {
        let cx = cx.on(target());
        let mut result = None;
        torch.call(&cx, &mut || work(&cx).map(|made| result = Some(made))).unwrap();
        (result.unwrap(), cx.device_work())
    })
}

/// The warnings of all tests so far.
pub fn warnings() -> String {
    use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
    static HEARD: Mutex<String> = Mutex::new(String::new());
    static LISTEN: Once = Once::new();
    struct Listener;
    impl<S: tracing::Subscriber> Layer<S> for Listener {
        fn on_event(&self, event: &tracing::Event, _: Context<S>) {
            if *event.metadata().level() == tracing::Level::WARN {
                *HEARD.lock().unwrap() += &format!("{event:?}\n");
            }
        }
    }
    let subscriber = tracing_subscriber::registry().with(Listener);
    LISTEN.call_once(|| tracing::subscriber::set_global_default(subscriber).unwrap());
    HEARD.lock().unwrap().clone()
}

pub fn on(device: &str) -> Placement {
    Placement { device: Some(device.parse().unwrap()), rules: vec![] }
}

pub fn save(path: &Path, arrays: &[Array]) {
    let mut writer =
        ArchiveWriter::new(Container::Zip, File::create(path).unwrap(), path, 0).unwrap();
    for (index, array) in arrays.iter().enumerate() {
        Context::standalone(1, |cx| writer.add_array(&format!("in{index}"), array, cx)).unwrap();
    }
    writer.finish().unwrap();
}

/// Runs a graph with these arguments and an `output`, and gives the arrays that it wrote.
pub fn run(
    session: &Session,
    graph: &str,
    arguments: Value,
    placement: &Placement,
) -> Result<(Vec<Array>, Report)> {
    run_fused_or_not(session, graph, arguments, placement, true)
}

fn run_fused_or_not(
    session: &Session,
    graph: &str,
    mut arguments: Value,
    placement: &Placement,
    fuse: bool,
) -> Result<(Vec<Array>, Report)> {
    let folder = tempfile::tempdir()?;
    let output = folder.path().join("out.npz");
    arguments["output"] = json!(output);
    let code = |(key, value): (&String, &Value)| (key.clone(), Argument::Code(value.to_string()));
    let mut job = Job::new(graph);
    job.arguments = arguments.as_object().unwrap().iter().map(code).collect();
    job.placement = placement.clone();
    job.no_fuse = !fuse;
    job.strict = true;
    job.threads = 2;
    let report = session.run(session.prepare(&job)?, Events::default())?;
    Context::standalone(1, |cx| {
        let file = ArrayFile::open(&output, cx)?;
        Ok((file.names().map(|name| file.read(name, cx)).collect::<Result<_>>()?, report))
    })
}

/// Like `one-node.jsonnet`, for a list of nodes.
const CHAIN: &str = "
local wc = import 'wcflow.libsonnet';
function(input, output, inputs, nodes, uses)
  local names = ['in' + i for i in std.range(0, inputs - 1)];
  local node(i, own) = wc.node(own.type, std.get(own, 'name', ''), own.data, [], if i == 0 then inputs else 1, 1);
  uses + wc.main(wc.pipeline(
    [wc.node('ArraySource', '', { filename: input, arrays: names }, inputs=0, outputs=inputs)]
    + std.mapWithIndex(node, nodes)
    + [wc.sink('ArraySink', '', { filename: output, arrays: ['out0'] })]))";

/// One node, the components that it names, and its inputs.
#[derive(Clone, Debug)]
pub struct Trial {
    pub kind: &'static str,
    pub keys: Value,
    pub uses: Value,
    pub inputs: Vec<Array>,
    /// Nodes that its output goes through, each as `{type, name, data}`.
    pub next: Vec<Value>,
    pub fuse: bool,
}

impl Trial {
    pub fn new(kind: &'static str, keys: Value, inputs: Vec<Array>) -> Self {
        Self { kind, keys, uses: json!([]), inputs, next: Vec::new(), fuse: true }
    }

    pub fn run_with(&self, session: &Session, device: &str) -> Result<(Vec<Array>, Report)> {
        let input = tempfile::NamedTempFile::new()?;
        save(input.path(), &self.inputs);
        let node = json!({"type": self.kind, "data": self.keys});
        if self.next.is_empty() {
            let arguments = json!({"input": input.path(), "node": node, "uses": self.uses});
            return run(session, "one-node.jsonnet", arguments, &on(device));
        }
        let graph = tempfile::Builder::new().suffix(".jsonnet").tempfile()?;
        std::fs::write(&graph, CHAIN)?;
        let arguments = json!({
            "input": input.path(),
            "inputs": self.inputs.len(),
            "nodes": ([&[node], &self.next[..]].concat()),
            "uses": self.uses,
        });
        let graph = graph.path().to_str().unwrap();
        run_fused_or_not(session, graph, arguments, &on(device), self.fuse)
    }

    pub fn run(&self, device: &str) -> Result<(Vec<Array>, Report)> {
        self.run_with(&session(), device)
    }

    /// On the device, as a chain; and fused too, if some node says that it has such a kernel.
    pub fn run_each_way(&self) -> Vec<Result<(Vec<Array>, Report)>> {
        let chain = self.run(&device());
        let has_none = |(_, report): &(_, Report)| report.nodes.iter().all(|n| n.kernel.is_none());
        if chain.as_ref().is_ok_and(has_none) {
            return vec![chain];
        }
        vec![chain, self.run_with(&session_of(Choice::Fused), &device())]
    }
}

pub fn cast(array: Array, dtype: DType) -> Array {
    Context::standalone(1, |cx| array.cast(dtype, cx)).unwrap()
}

pub fn values(array: &Array) -> Vec<f64> {
    cast(array.clone(), DType::F64).as_slice().unwrap().to_vec()
}

/// Goes round the test runner, which hides what a passing test prints.
pub fn say_skipped(what: &str) {
    use std::io::Write;
    #[allow(clippy::explicit_write)]
    writeln!(std::io::stderr(), "SKIPPED: {what}").unwrap();
}
