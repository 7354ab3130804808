//! A program written against release `be33905`, which uses every trait of it.
//!
//! It must keep compiling and passing as it is. Put a later release's API in a file of its own.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;
use wcflow::prelude::*;
use wcflow_config::{Argument, Loader, Setting};
use wcflow_core::{
    Backend, Data, Device, DeviceArray, DeviceData, Extent, Fusion, Item, Keys, Lone, Memory, Node,
    Outbox, OutputFile, Outputs, Place, Placement, Plan, Port, Ports, Progress, Report, Request,
    RunOptions, SearchPath, Shard, Share, Tally,
};

#[derive(Clone)]
struct Total(f64);

impl Data for Total {
    const KIND: &str = "total";

    fn tensors_mut(&mut self) -> &mut [Tensor] {
        &mut []
    }

    fn arrays(&self) -> Result<Vec<(String, Array)>> {
        Ok(vec![("total".into(), Array::from_slice(&[], &[self.0])?)])
    }

    fn bytes(&self) -> usize {
        8
    }
}

struct Lent(Vec<u8>);

impl Memory for Lent {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.0)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Count {
    to: usize,
    #[serde(skip)]
    done: usize,
}

impl Source for Count {
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        ensure!(self.to < 256, "key \"to\" is too large");
        Ok(())
    }

    fn open(&mut self, _: &Context) -> Result<()> {
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        Some(Extent { unit: "numbers", count: Some(self.to) })
    }

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<Share>> {
        let Share { range, total } = shard.share(self.to);
        Ok(Some(Share { range, total }))
    }

    fn next(&mut self, _: &Context) -> Result<Option<Tensor>> {
        self.done += 1;
        let array = Array::from_memory(DType::U8, &[1], Lent(vec![self.done as u8]), 0)?;
        Ok((self.done <= self.to).then(|| array.into()))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Gain {
    value: f64,
}

impl Component for Gain {
    type Loaded = f64;

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn load(&self, _: &Context) -> Result<f64> {
        Ok(self.value)
    }
}

fn first<T: Real + Element>(array: &Array) -> Result<f64> {
    Ok(array.as_slice::<T>()?[0].cast::<f64>())
}

#[derive(Deserialize, JsonSchema)]
struct Amplify {
    gain: Ref<f64>,
}

impl Map for Amplify {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn fusion(&self) -> Option<Fusion> {
        None
    }

    fn fuse(&mut self) {}

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let gain = *cx.get(&self.gain)?;
        input.map_host(|array| array.cast(DType::F64, cx)?.map(cx, |x: f64| gain * x))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Twice {}

impl Split for Twice {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn outputs(&self) -> usize {
        2
    }

    fn fusion(&self) -> Option<Fusion> {
        Some(Fusion::Passes("spectra"))
    }

    fn split(&mut self, input: Tensor, _: &Context) -> Result<Vec<Tensor>> {
        Ok(vec![input.clone(), input])
    }
}

/// Adds two numbers, which are on the host or on [`Pretend`]'s device.
#[derive(Deserialize, JsonSchema)]
struct Add {}

impl Join for Add {
    type In = Tensor;
    type Out = Total;

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn inputs(&self) -> usize {
        2
    }

    fn is_constant(&self, _: usize) -> bool {
        false
    }

    fn fusion(&self) -> Option<Fusion> {
        None
    }

    fn join(&mut self, inputs: Vec<Tensor>, _: &Context) -> Result<Total> {
        let mut total = 0.0;
        for mut input in inputs {
            input.move_to(Device::Cpu, Some(&Pretend))?;
            total += first::<f64>(input.host()?)?;
        }
        Ok(Total(total))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Accumulate {
    #[serde(skip)]
    sum: f64,
}

impl Node for Accumulate {
    fn ports(&self) -> Ports {
        let input = Port { kind: Total::KIND, constant: false };
        Ports { inputs: vec![input], outputs: vec![Port::of::<Total>()] }
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn open(&mut self, _: &Context) -> Result<()> {
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        None
    }

    fn take_share(&mut self, _: Shard, _: &Context) -> Result<Option<Share>> {
        Ok(None)
    }

    fn output(&self) -> Option<PathBuf> {
        None
    }

    fn fusion(&self) -> Option<Fusion> {
        None
    }

    fn fuse(&mut self) {}

    fn call(&mut self, mut inputs: Vec<Item>, _: &mut Outbox, _: &Context) -> Result<()> {
        self.sum += inputs.remove(0).take::<Total>()?.0;
        Ok(())
    }

    fn finish(&mut self, out: &mut Outbox, _: &Context) -> Result<()> {
        out.send(0, Total(self.sum));
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
struct Print {
    path: PathBuf,
    #[serde(skip)]
    file: Option<OutputFile>,
}

impl Sink for Print {
    type In = Total;

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.file = Some(cx.create(&self.path)?);
        Ok(())
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.path.clone())
    }

    fn take(&mut self, input: Total, _: &Context) -> Result<()> {
        Ok(write!(self.file.as_mut().unwrap().file, "{}", input.0)?)
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        Ok(self.file.take().unwrap().file.flush()?)
    }
}

/// A back end whose device is the host.
struct Pretend;

struct Held(Array);

impl DeviceData for Held {}

impl Backend for Pretend {
    fn devices(&self, _: bool) -> Vec<(Device, String)> {
        vec![(Device::TorchCpu, "a pretence".into())]
    }

    fn upload(&self, array: &Array, device: Device) -> Result<DeviceArray> {
        let data = Arc::new(Held(array.clone()));
        Ok(DeviceArray { device, dtype: array.dtype(), shape: array.shape().into(), data })
    }

    fn download(&self, array: &DeviceArray) -> Result<Array> {
        let data: &dyn std::any::Any = &*array.data;
        Ok(data.downcast_ref::<Held>().unwrap().0.clone())
    }

    fn call(&self, _: &Context, call: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        call()
    }
}

#[derive(Default)]
struct Counter(AtomicUsize);

impl Progress for Counter {
    fn start(&self, extent: Extent) {
        assert_eq!(extent.unit, "numbers");
    }

    fn advance(&self) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn add_map<N: Map + Keys>(registry: &mut Registry, name: &'static str) {
    registry.map::<N>(name).alias("OldAmplify").shardable(true);
}

fn registry() -> Registry {
    let mut registry = wcflow::registry();
    registry.source::<Count>("Count");
    registry.component::<Gain>("Gain");
    add_map::<Amplify>(&mut registry, "Amplify");
    registry.split::<Twice>("Twice").structural();
    registry.join::<Add>("Add");
    registry.device_join::<Add>("Add");
    registry.node::<Accumulate>("Accumulate").ports("total -> total");
    registry.sink::<Print>("Print");
    registry.set_backend(Pretend);
    registry
}

const GRAPH: &str = "
local wc = import 'wcflow.libsonnet';
function(output)
  local gain = wc.component('Gain', '', { value: 1 });
  wc.main(wc.pipeline([
    wc.source('Count', '', { to: 4 }),
    wc.node('OldAmplify', '', { gain: gain.id }, [gain]),
    wc.node('Twice', outputs=2),
    wc.node('Add', inputs=2),
    wc.node('Accumulate'),
    wc.sink('Print', '', { path: output }),
  ]))";

fn run(graph: &Path, output: &Path) -> Result<Report> {
    let registry = registry();
    let loader = Loader {
        search: SearchPath::new(Vec::new()),
        built_in: wcflow::GRAPHS,
        arguments: [("output".into(), Argument::Text(output.to_str().unwrap().into()))].into(),
        variables: [].into(),
        registry: Some(&registry),
    };
    let mut description = loader.load(&[graph.to_str().unwrap().into()])?;
    "Gain.value=10".parse::<Setting>()?.apply(&mut description, &registry)?;
    let rules = vec![("Add".into(), Request::Exactly(Device::TorchCpu))];
    let plan = Plan::new(description, &[], &Placement { device: None, rules }, &registry);
    assert_eq!(plan.faults(), [""; 0]);
    let mut graph = plan.into_graph(true)?;
    graph.fuse();

    let outputs = Arc::new(Outputs::default());
    let cancel = AtomicBool::new(false);
    let counter = Counter::default();
    let tally = Tally::default();
    let options = RunOptions {
        threads: 2,
        search: SearchPath::default(),
        outputs: Arc::clone(&outputs),
        started: None,
        cancel: Some(&cancel),
        progress: Some(&counter),
        shard: None,
        tally: Some(&tally),
    };
    let (report, outcome) = wcflow_core::run(graph, options);
    outcome?;
    outputs.commit()?;
    assert_eq!(counter.0.load(SeqCst), 4);
    assert_eq!(tally.report().unwrap().nodes.len(), 6);
    Ok(report)
}

#[test]
fn a_graph_of_every_kind_of_node_runs() {
    let folder = tempfile::tempdir().unwrap();
    let graph = folder.path().join("graph.jsonnet");
    let output = folder.path().join("total");
    std::fs::write(&graph, GRAPH).unwrap();
    let report = run(&graph, &output).unwrap();
    assert_eq!(std::fs::read_to_string(output).unwrap(), "200");
    assert_eq!(report.transfers.iter().map(|edge| edge.count).sum::<u64>(), 4);
    assert!(wcflow_report::table(&report).contains("Accumulate"));
}

#[test]
fn a_node_runs_alone() {
    let keys = json!({"factor": 2}).as_object().unwrap().clone();
    let mut node = Lone::open(&registry(), "Rebinner", keys, Device::Cpu, 2).unwrap();
    let input = Tensor::from(Array::from_slice(&[1, 4], &[1.0f32; 4]).unwrap());
    let output: Tensor = node.call(vec![Item::new(input)]).unwrap().remove(0).take().unwrap();
    assert_eq!(output.shape(), [1, 2]);
    node.finish().unwrap();
}

#[test]
fn the_other_names_stay() {
    let _: fn(Registry) -> std::process::ExitCode = wcflow::cli::main;
    let _ = (wcflow::cli::Allocator, Place { axis: 0, start: 0, total: 1 });
    let last = Shard { index: Shard::MOST - 1, count: Shard::MOST };
    assert_eq!(last.share(200_000).range, 199_998..200_000);
    assert_eq!(Context::standalone(2, |cx| cx.collect(0..3, |x| x * x)), [0, 1, 4]);
}
