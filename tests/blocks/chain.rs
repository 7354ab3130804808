//! A graph under construction, and the ways to run it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use wcflow::prelude::*;
use wcflow_core::{Description, Outputs, Placement, Plan, Report, RunOptions, Shard};
use wcflow_io::ArrayFile;

use crate::source::{Given, TOTAL};

pub type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// An output port, as an edge names it.
pub type Tail = Value;

#[derive(Clone)]
pub struct Chain {
    entries: Vec<Value>,
    edges: Vec<Value>,
    pub tail: Tail,
    /// What the chain gives without blocks, as of the last [`Chain::settle`].
    pub result: Array,
    /// The first node that does not treat the blocks apart.
    pub mixer: Option<String>,
    /// The types up to that one.
    pub got_blocks: Vec<&'static str>,
}

pub struct Run {
    pub array: Array,
    pub report: Report,
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", json!(self.entries))
    }
}

fn read(path: &Path) -> Result<Vec<Array>> {
    Context::standalone(1, |cx| {
        let file = ArrayFile::open(path, cx)?;
        file.names().map(|name| file.read(name, cx)).collect()
    })
}

impl Chain {
    /// A source whose `axis` is cut.
    pub fn new(shape: &[usize], dtype: DType, axis: usize) -> Self {
        let mut chain = Self {
            entries: Vec::new(),
            edges: Vec::new(),
            tail: Value::Null,
            result: Array::zeros(dtype, shape).unwrap(),
            mixer: None,
            got_blocks: Vec::new(),
        };
        chain.tail = chain.whole(shape, dtype, 9.0);
        chain.source_keys()["axis"] = axis.into();
        chain
    }

    pub fn source_keys(&mut self) -> &mut Value {
        &mut self.entries[0]["data"]
    }

    /// Adds an entry, and gives its label.
    pub fn entry(&mut self, kind: &str, keys: Value) -> String {
        let name = self.entries.len().to_string();
        self.entries.push(json!({"type": kind, "name": name, "data": keys}));
        format!("{kind}:{name}")
    }

    /// Another source, of one whole array.
    pub fn whole(&mut self, shape: &[usize], dtype: DType, below: f64) -> Tail {
        let seed = self.entries.len() + shape.iter().sum::<usize>();
        let keys = json!({"shape": shape, "dtype": dtype.name(), "seed": seed, "below": below, "block": 0});
        json!({"node": self.entry("Given", keys)})
    }

    fn connect(&mut self, inputs: &[Tail], label: &str) {
        for (port, tail) in inputs.iter().enumerate() {
            self.edges.push(json!({"tail": tail, "head": {"node": label, "port": port}}));
        }
    }

    /// Ends the chain with a node on these inputs. `apart` says whether it treats the blocks apart.
    pub fn join(&mut self, kind: &'static str, keys: Value, inputs: &[Tail], apart: bool) {
        let label = self.entry(kind, keys);
        self.connect(inputs, &label);
        self.tail = json!({"node": label});
        if self.mixer.is_none() {
            self.got_blocks.push(kind);
            self.mixer = (!apart).then_some(label);
        }
    }

    pub fn map(&mut self, kind: &'static str, keys: Value, apart: bool) {
        let inputs = [self.tail.clone()];
        self.join(kind, keys, &inputs, apart);
    }

    /// One operation, which must treat the blocks apart unless it is `normalize`.
    pub fn transform(&mut self, operation: &str, dims: &[i64]) {
        let keys = json!({"operations": [{"operation": operation, "dims": dims, "scalar": 1.5}]});
        self.map("Transform", keys, operation != "normalize");
    }

    /// Output `port` of the last node.
    pub fn output(&self, port: usize) -> Tail {
        json!({"node": self.tail["node"], "port": port})
    }

    pub fn shape(&self) -> Vec<usize> {
        self.result.shape().to_vec()
    }

    /// Whether this axis of the result is the one that is cut.
    pub fn is_cut(&self, axis: usize) -> bool {
        self.result.shape()[axis].is_multiple_of(TOTAL)
    }

    /// Runs it with no blocks at all, to learn its result.
    pub fn settle(&mut self) -> Result<()> {
        let mut plain = self.clone();
        plain.source_keys()["axis"] = Value::Null;
        self.result = plain.run(TOTAL, 1)?.array;
        Ok(())
    }

    fn execute(
        &self,
        tails: &[Tail],
        block: usize,
        path: &Path,
        options: RunOptions,
    ) -> Result<Report> {
        let mut chain = self.clone();
        chain.source_keys()["block"] = block.into();
        let arrays: Vec<_> = (0..tails.len()).map(|port| format!("y{port}")).collect();
        let sink = chain.entry("ArraySink", json!({"filename": path, "arrays": arrays}));
        chain.connect(tails, &sink);
        let app = chain.entry("Pgrapher", json!({"edges": chain.edges}));

        let mut registry = wcflow::registry();
        registry.source::<Given>("Given");
        crate::own_nodes::register(&mut registry);
        let description = Description::from_json(chain.entries.into())?;
        let plan = Plan::new(description, &[app], &Placement::default(), &registry);
        let mut graph = plan.into_graph(true)?;
        graph.fuse();
        if options.shard.is_some() {
            graph.sharded_output()?;
        }
        let outputs = Arc::clone(&options.outputs);
        let (report, outcome) = wcflow_core::run(graph, options);
        outcome?;
        outputs.commit()?;
        Ok(report)
    }

    /// The arrays that these outputs give, when the source gives blocks of this length.
    pub fn run_to(
        &self,
        tails: &[Tail],
        block: usize,
        threads: usize,
    ) -> Result<(Vec<Array>, Report)> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("out.npz");
        let options = RunOptions { threads, ..RunOptions::default() };
        let report = self.execute(tails, block, &path, options)?;
        Ok((read(&path)?, report))
    }

    pub fn run(&self, block: usize, threads: usize) -> Result<Run> {
        let (mut arrays, report) = self.run_to(std::slice::from_ref(&self.tail), block, threads)?;
        ensure!(arrays.len() == 1, "the sink wrote {} arrays", arrays.len());
        Ok(Run { array: arrays.remove(0), report })
    }

    /// Runs every shard, and joins their parts as `wcflow merge` does.
    pub fn run_in_shards(&self, block: usize, count: u32) -> Result<Array> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("out.npz");
        let mut parts = Vec::new();
        for index in 0..count {
            let outputs = Arc::new(Outputs::default());
            outputs.divert(folder.path().join(format!("part-{index}")));
            let options = RunOptions {
                threads: 1,
                outputs: Arc::clone(&outputs),
                shard: Some(Shard { index, count }),
                ..RunOptions::default()
            };
            self.execute(std::slice::from_ref(&self.tail), block, &path, options)?;
            parts.extend(outputs.parts());
        }
        let paths: Vec<_> = parts.iter().map(|part| part.path.clone()).collect();
        let outputs = Arc::new(Outputs::default());
        let join = |cx: &Context| wcflow_io::join(&path, &paths, &parts[0].axes, cx);
        Context::writing(1, Arc::clone(&outputs), join)?;
        outputs.commit()?;
        Ok(read(&path)?.remove(0))
    }
}
