//! Each kernel's time, as the runtime's own timers give it, on generated data; and the executor's.
//!
//!     cargo bench --workspace --bench kernels [-- NAME]

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use wcflow::prelude::*;
use wcflow_config::{Argument, Loader};
use wcflow_core::{Description, Device, Item, Plan, Report, RunOptions, SingleNode};
use wcflow_insar::inversion::{Mask, Network, Problem, Rules, StackBlock, Weighting};
use wcflow_insar::mask::{Grid, OffsetBlock, Swaths};
use wcflow_io::{ArrayFile, Held};
use wcflow_optics::field_set::FieldSet;

fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn run(description: Description, registry: &Registry, threads: usize) -> Report {
    let mut graph =
        Plan::new(description, &[], &Default::default(), registry).into_graph(true).unwrap();
    graph.fuse();
    let (report, outcome) = wcflow_core::run(graph, RunOptions { threads, ..Default::default() });
    outcome.map(|()| report).unwrap()
}

/// The kernels of adc-to-spng, which need its geometry, within that graph on a short event.
fn signal_processing(c: &mut Criterion) {
    let registry = wcflow::registry();
    let folder = tempfile::tempdir().unwrap();
    let loader = |arguments: Value| {
        let code =
            |(key, value): (&String, &Value)| (key.clone(), Argument::Code(value.to_string()));
        let arguments = arguments.as_object().unwrap().iter().map(code).collect();
        Loader { built_in: wcflow::GRAPHS, arguments, ..Loader::default() }
    };
    let output = folder.path().join("out.npz");
    let kinds = [
        ("threshold", &["KernelConvolve", "Resampler", "Threshold", "Reduce", "Rebaseliner"][..]),
        ("adaptive", &["Rebinner", "RoiFinder", "RoiBaseline", "FrameSink", "WireSignal"]),
    ];
    for (roi, kind) in
        kinds.iter().flat_map(|(roi, kinds)| kinds.iter().map(move |kind| (roi, kind)))
    {
        let loader = loader(json!({"roi": roi, "nticks": 1000, "output": output}));
        c.bench_function(kind, |b| {
            b.iter_custom(|count| {
                let once =
                    |_| run(loader.load(&["adc-to-spng".into()]).unwrap(), &registry, 0).nodes;
                let nodes = (0..count).flat_map(once).filter(|node| node.kind == *kind);
                Duration::from_secs_f64(nodes.map(|node| node.wall_s).sum())
            })
        });
    }

    let graph = "local wc = import 'wcflow.libsonnet';
        local spng = (import 'spng.libsonnet')((import 'detectors.libsonnet').tpc('generated', 0), 'cpu');
        local view(rows) = wc.source('Repeat', 'view%s' % [rows], { shape: [rows[0], 1500], count: 1 });
        wc.main(wc.pipeline([
          wc.beside([wc.pipeline([view(v), wc.node('Threshold', '%s' % [v], { nominal: 0.98 })])
                     for v in [[800, 0], [800, 1], [960, 2]]]),
          spng.cell_views, wc.beside([wc.sink('Discard', 'u'), wc.sink('Discard', 'v')])]))";
    let path = folder.path().join("cells.jsonnet");
    let registry = with_trivial_nodes();
    std::fs::write(&path, graph).unwrap();
    let description = loader(json!({})).load(&[path.display().to_string()]).unwrap();
    c.bench_function("CellViews", |b| {
        b.iter_custom(|count| {
            let nodes = (0..count).flat_map(|_| run(description.clone(), &registry, 0).nodes);
            Duration::from_secs_f64(nodes.filter(|n| n.kind == "CellViews").map(|n| n.wall_s).sum())
        })
    });
}

fn table<T: Element>(shape: &[usize], value: impl FnMut(usize) -> T) -> Tensor {
    let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
    Array::from_slice(shape, &values).unwrap().into()
}

fn uniform(shape: &[usize]) -> Tensor {
    let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(0);
    table(shape, |_| rng.random::<f32>())
}

fn complex(shape: &[usize]) -> Tensor {
    let pairs = uniform(&[shape, &[2]].concat()).into_host().unwrap();
    pairs.reinterpret(DType::C32, shape).unwrap().into()
}

fn items<const N: usize>(tensors: [Tensor; N]) -> Vec<Item> {
    tensors.map(Item::new).into()
}

fn beam(frames: usize) -> Vec<Item> {
    let pixel = |i: usize| [(i / 3 % 128) as f32, 0.0, 40.0 + 1.2 * (i / 384) as f32][i % 3];
    items([
        complex(&[frames, 64, 5, 512]),
        table(&[64, 3], |i| if i % 3 == 0 { 2.0 * (i / 3) as f32 } else { 0.0 }),
        table(&[128, 128, 3], pixel),
        table(&[5, 128, 128], |i| pixel(3 * (i % 16384) + 2)),
        uniform(&[5, 128, 128]),
    ])
}

fn offsets() -> Vec<Item> {
    let swaths = || Swaths::new(512, 4096, &[Some(vec![[9, 2000]; 512]), None]).unwrap();
    let rows = (0..512).map(f64::from).collect();
    let columns = (0..4096).map(f64::from).collect();
    let grid = Grid { reference: swaths(), secondary: swaths(), columns }.into();
    let none = || wcflow_insar::absent(DType::U8).unwrap().into();
    let layers = [uniform(&[512, 4096]), uniform(&[512, 4096]), none(), none()];
    vec![Item::new(OffsetBlock { grid, rows, reached: vec![], layers, place: None })]
}

fn stack(weighting: Weighting) -> Vec<Item> {
    let pairs: Vec<_> = (0..97).flat_map(|a| (1..4).map(move |step| [a, a + step])).collect();
    let shape = [pairs.len(), 32, 256];
    let reference = vec![0.0; pairs.len()];
    #[rustfmt::skip]
    let rules = Rules {
        is_phase: true, zero_is_gap: true, reference, mask: Mask::None, weighting,
        min_norm_velocity: true, min_redundancy: 1.0, scale: 1.0, covariance: None,
    };
    let problem = Problem::new(Network::new(pairs, vec![0.03; 99]).unwrap(), rules).unwrap().into();
    let layers = [uniform(&shape), uniform(&shape), uniform(&[0]), table(&shape[1..], |_| Bool(1))];
    let product = Default::default();
    vec![Item::new(StackBlock { problem, layers, reference_pixel: None, first_row: 0, product })]
}

fn modes() -> Item {
    let fields = ["Ex", "Ey", "Hx", "Hy"].map(|name| (name, complex(&[1, 32, 128, 128])));
    let axes =
        [("f", 1), ("x", 128), ("y", 128)].map(|(name, n)| (name, table(&[n], |i| i as f64)));
    let held =
        fields.into_iter().chain(axes).map(|(name, x)| (name.into(), Held::Numbers(x, false)));
    let file = ArrayFile::in_memory("modes", held);
    Item::new(Context::standalone(1, |cx| FieldSet::of(&file, cx)).unwrap())
}

/// The kernels that need only their inputs.
fn lone_nodes(c: &mut Criterion) {
    let registry = wcflow::registry();
    let mut time = |name: &str, keys: Value, inputs: &dyn Fn() -> Vec<Item>| {
        let kind = name.split('/').next().unwrap();
        let keys = serde_json::from_value(keys).unwrap();
        let mut node = SingleNode::open(&registry, kind, keys, Device::Cpu, threads()).unwrap();
        let inputs = LazyCell::new(inputs);
        c.bench_function(name, |b| b.iter(|| node.call(Vec::clone(&inputs)).unwrap()));
    };
    let transpose = json!({"operations": [{"operation": "transpose", "dims": [0, 1]}]});
    time("Transform/transpose", transpose, &|| items([uniform(&[6000, 2560])]));
    time("InsarMask", json!({}), &offsets);
    time("Inversion/unweighted", json!({}), &|| stack(Weighting::None));
    time("Inversion/var", json!({}), &|| stack(Weighting::variance(40.0)));
    time("Overlap", json!({}), &|| vec![modes(), modes()]);
    time("DAS/1 frame", json!({"wavenum": 1.5}), &|| beam(1));
    time("DAS/32 frames", json!({"wavenum": 1.5}), &|| beam(32));
    time("Demodulate", json!({"fs": 20e6, "fc": 5e6}), &|| items([uniform(&[8, 128, 3, 1024])]));
    time("TruncateRank", json!({"start": 4}), &|| items([complex(&[64, 16384])]));
    time("Envelope", json!({}), &|| items([complex(&[16, 256, 256])]));
    time("Einsum", json!({"subscripts": "ij,jk"}), &|| {
        items([(); 2].map(|()| uniform(&[512, 512])))
    });
    let rows = || items([uniform(&[4096, 512]), table(&[4096], |i| (i * 7 % 4096) as i64)]);
    time("Gather", json!({}), &rows);
    time("Scatter", json!({}), &rows);
    let sources = || [uniform(&[64, 3]), uniform(&[32]), complex(&[64, 32]), uniform(&[4096, 3])];
    time("Greens", json!({}), &|| items(sources()));
    let grid = || table(&[16, 16, 16, 3], |i| ((i / 3) >> (4 * (i % 3)) & 15) as f32 / 15.0);
    time("Interpolate", json!({}), &|| items([grid(), uniform(&[16; 4]), uniform(&[65536, 3])]));
}

/// Gives one array of noise again and again.
#[derive(Deserialize, JsonSchema)]
struct Repeat {
    shape: Vec<usize>,
    count: u64,
    #[serde(skip)]
    tensor: Option<Tensor>,
}

impl Source for Repeat {
    type Out = Tensor;

    fn next(&mut self, _: &Context) -> Result<Option<Tensor>> {
        let Some(left) = self.count.checked_sub(1) else { return Ok(None) };
        self.count = left;
        Ok(Some(self.tensor.get_or_insert_with(|| uniform(&self.shape)).clone()))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Trivial {}

impl Map for Trivial {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        Ok(input)
    }
}

impl Sink for Trivial {
    type In = Tensor;

    fn take(&mut self, _: Tensor, _: &Context) -> Result<()> {
        Ok(())
    }
}

fn with_trivial_nodes() -> Registry {
    let mut registry = wcflow::registry();
    registry.source::<Repeat>("Repeat");
    registry.map::<Trivial>("Pass");
    registry.sink::<Trivial>("Discard");
    registry
}

/// One iteration is one item through a chain of trivial nodes.
fn executor(c: &mut Criterion) {
    const NODES: usize = 10;
    let registry = with_trivial_nodes();
    let mut group = c.benchmark_group("executor");
    let kind = |i| {
        [("Repeat", 0), ("Discard", NODES - 1)].iter().find(|k| k.1 == i).map_or("Pass", |k| k.0)
    };
    let end = |i: usize| json!({"node": format!("{}:{i}", kind(i))});
    let edges: Vec<_> = (1..NODES).map(|i| json!({"tail": end(i - 1), "head": end(i)})).collect();
    group.throughput(Throughput::Elements(NODES as u64));
    for threads in [1, 2] {
        group.bench_function(format!("{NODES} nodes, {threads} threads"), |b| {
            b.iter_custom(|count| {
                let data =
                    |i| if i == 0 { json!({"shape": [1], "count": count}) } else { json!({}) };
                let nodes = (0..NODES)
                    .map(|i| json!({"type": kind(i), "name": i.to_string(), "data": data(i)}));
                let app = json!({"type": "Pgrapher", "data": {"edges": edges}});
                let main = json!({"type": "wire-cell", "data": {"apps": ["Pgrapher"]}});
                let description =
                    Description::from_json(nodes.chain([app, main]).collect()).unwrap();
                let start = Instant::now();
                run(description, &registry, threads);
                start.elapsed()
            })
        });
    }
}

fn main() {
    let quick = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200));
    let criterion = &mut quick.measurement_time(Duration::from_secs(1)).configure_from_args();
    signal_processing(criterion);
    lone_nodes(criterion);
    executor(criterion);
    criterion.final_summary();
}
