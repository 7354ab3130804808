//! Jobs in one process, with nodes that do no science.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use wcflow_core::prelude::*;
use wcflow_core::{Description, Fusion, Item, Node, Outbox, OutputFile, Port, Ports};
use wcflow_run::{Cancelled, Event, Events, Job, Session};

/// Only a broken test waits so long.
const PATIENCE: Duration = Duration::from_secs(60);

/// The number in a file, and a serial number of this loading.
#[derive(Deserialize, JsonSchema)]
struct NumberFile {
    name: PathBuf,
    #[serde(default)]
    plus: u32,
}

impl Component for NumberFile {
    type Loaded = [u32; 2];

    fn load(&self, cx: &Context) -> Result<[u32; 2]> {
        static LOADS: AtomicUsize = AtomicUsize::new(0);
        let mut text = String::new();
        cx.open(&cx.search().require(&self.name)?)?.read_to_string(&mut text)?;
        Ok([text.parse::<u32>()? + self.plus, LOADS.fetch_add(1, SeqCst) as u32])
    }
}

/// Gives what another has loaded.
#[derive(Deserialize, JsonSchema)]
struct SameAs {
    other: Ref<[u32; 2]>,
}

impl Component for SameAs {
    type Loaded = [u32; 2];

    fn load(&self, cx: &Context) -> Result<[u32; 2]> {
        Ok(*cx.get(&self.other)?)
    }
}

/// Gives one tensor.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Once {
    numbers: Option<Ref<[u32; 2]>>,
    /// Given as a warning, from a worker that is not the node's own.
    say: Option<String>,
    until_cancelled: bool,
    #[serde(skip)]
    is_done: bool,
}

impl Source for Once {
    type Out = Tensor;

    fn next(&mut self, cx: &Context) -> Result<Option<Tensor>> {
        if std::mem::replace(&mut self.is_done, true) {
            return Ok(None);
        }
        if let Some(text) = &self.say {
            let own = thread::current().id();
            let both = Barrier::new(2);
            cx.for_each(0..2, |_| {
                both.wait();
                if thread::current().id() != own {
                    cx.warn(text);
                }
            });
        }
        while self.until_cancelled && !cx.is_cancelled() {
            thread::sleep(Duration::from_millis(1));
        }
        let numbers = match &self.numbers {
            Some(numbers) => *cx.get(numbers)?,
            None => [0, 0],
        };
        Ok(Some(Array::from_slice(&[2], &numbers)?.into()))
    }
}

/// Writes the numbers that it gets as JSON.
#[derive(Deserialize, JsonSchema)]
struct Save {
    path: PathBuf,
    #[serde(skip)]
    file: Option<OutputFile>,
}

impl Sink for Save {
    type In = Tensor;

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.file = Some(cx.create(&self.path)?);
        Ok(())
    }

    fn take(&mut self, input: Tensor, _: &Context) -> Result<()> {
        let file = &mut self.file.as_mut().unwrap().file;
        Ok(write!(file, "{:?}", input.host()?.as_slice::<u32>()?)?)
    }
}

fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.component::<NumberFile>("NumberFile").reusable();
    registry.component::<NumberFile>("UnmarkedFile");
    registry.component::<SameAs>("SameAs").reusable();
    registry.source::<Once>("Once");
    registry.sink::<Save>("Save");
    registry
}

/// A job of these entries, with an edge between each pair of `chain`.
fn job_of(mut entries: Vec<Value>, chain: &[&str]) -> Job {
    let edge = |ends: &[&str]| json!({"tail": {"node": ends[0]}, "head": {"node": ends[1]}});
    let edges: Vec<_> = chain.windows(2).map(edge).collect();
    entries.push(json!({"type": "Pgrapher", "data": {"edges": edges}}));
    let mut job = Job::default();
    job.entries = Description::from_json(entries.into()).unwrap();
    job.apps = vec!["Pgrapher".into()];
    job.threads = 2;
    job
}

fn job(once: Value, output: &Path, components: &[Value]) -> Job {
    let nodes =
        [json!({"type": "Once", "data": once}), json!({"type": "Save", "data": {"path": output}})];
    job_of([&nodes, components].concat(), &["Once", "Save"])
}

fn listener() -> (Events, mpsc::Receiver<String>) {
    let (sender, warnings) = mpsc::channel();
    let events = Events::new(move |event| {
        if let Event::Warning(text) = event {
            sender.send(text).ok();
        }
    });
    (events, warnings)
}

#[test]
fn two_jobs_run_at_once_and_one_is_cancelled() {
    let folder = tempfile::tempdir().unwrap();
    let session = Session::new(registry());
    let start = |name: &str, until_cancelled: bool| {
        let keys = json!({"say": name, "until_cancelled": until_cancelled});
        let prepared = session.prepare(&job(keys, &folder.path().join(name), &[])).unwrap();
        let (events, warnings) = listener();
        (session.start(prepared, events).unwrap(), warnings)
    };

    let (endless, its_warnings) = start("endless", true);
    assert_eq!(its_warnings.recv_timeout(PATIENCE).unwrap(), "Once: endless");
    let (short, warnings) = start("short", false);
    assert_eq!(short.wait().unwrap().nodes[1].calls, 1);
    assert_eq!(Vec::from_iter(warnings.try_iter()), ["Once: short"]);
    assert!(!endless.is_finished());
    assert!(endless.report_so_far().unwrap().nodes[0].wall_s > 0.0);

    // The node then returns an item as if nothing had happened.
    endless.cancel();
    let Cancelled { report } = endless.wait().unwrap_err().downcast().unwrap();
    assert_eq!(report.nodes[1].calls, 0);
    assert_eq!(its_warnings.try_iter().count(), 0);
    let files: Vec<_> =
        fs::read_dir(&folder).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(files, ["short"]);
}

#[test]
fn dropping_a_job_stops_it_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let session = Session::new(registry());
    let job =
        job(json!({"say": "begun", "until_cancelled": true}), &folder.path().join("out"), &[]);
    let (events, warnings) = listener();
    let running = session.start(session.prepare(&job).unwrap(), events).unwrap();
    warnings.recv_timeout(PATIENCE).unwrap();
    drop(running);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_component_is_loaded_again_only_when_what_it_depends_on_has_changed() {
    let folder = tempfile::tempdir().unwrap();
    let near = folder.path().join("near");
    let far = folder.path().join("far");
    fs::create_dir(&near).unwrap();
    fs::create_dir(&far).unwrap();
    fs::write(far.join("number"), "7").unwrap();
    let session = Session::new(registry());
    let run_into = |output: &Path, kind: &str, plus: u32| {
        let components = [
            json!({"type": kind, "data": {"name": "number", "plus": plus}}),
            json!({"type": "SameAs", "data": {"other": kind}}),
        ];
        let mut job = job(json!({"numbers": "SameAs"}), output, &components);
        job.search_path = vec![near.clone(), far.clone()];
        session.run(session.prepare(&job)?, Events::default())?;
        anyhow::Ok(serde_json::from_slice::<[u32; 2]>(&fs::read(output)?)?)
    };
    let run = |kind, plus| run_into(&folder.path().join("out"), kind, plus).unwrap();

    let first = run("NumberFile", 0);
    assert_eq!(first[0], 7);
    assert_eq!(run("NumberFile", 0), first, "it was loaded again");
    let error = run_into(&far.join("number"), "NumberFile", 0).unwrap_err();
    assert!(format!("{error:#}").contains("both an input and an output"), "{error:#}");

    assert_eq!(run("NumberFile", 1)[0], 8);
    fs::write(far.join("number"), "20").unwrap();
    assert_eq!(run("NumberFile", 1)[0], 21);
    fs::write(near.join("number"), "30").unwrap();
    assert_eq!(run("NumberFile", 1)[0], 31);
    assert_ne!(run("UnmarkedFile", 0), run("UnmarkedFile", 0));
}

/// A node whose call is a closure.
struct Scripted<F> {
    ports: Ports,
    call: F,
}

impl<F: FnMut(&Context) -> Result<()> + Send + 'static> Node for Scripted<F> {
    fn ports(&self) -> Ports {
        self.ports.clone()
    }

    fn call(&mut self, _: Vec<Item>, _: &mut Outbox, cx: &Context) -> Result<()> {
        (self.call)(cx)
    }
}

#[test]
fn a_waiting_node_sees_that_another_has_failed() {
    let both = Arc::new(Barrier::new(2));
    let mut registry = registry();
    for name in ["Waits", "Fails"] {
        let both = Arc::clone(&both);
        registry.dynamic(name, json!({"properties": {}}), move |_| {
            let both = Arc::clone(&both);
            let call = move |cx: &Context| {
                both.wait();
                ensure!(name == "Waits", "on purpose");
                while !cx.is_cancelled() {
                    thread::sleep(Duration::from_millis(1));
                }
                bail!("gave up")
            };
            let ports = Ports { inputs: vec![Port::ANY], outputs: Vec::new() };
            Ok(Box::new(Scripted { ports, call }))
        });
    }
    let entries =
        ["Once", "Waits", "Fails"].map(|kind| json!({"type": kind, "data": {"stray": 1}}));
    let mut job = job_of(entries.into(), &["Once", "Waits"]);
    let edges = job.entries.0[3].data["edges"].as_array_mut().unwrap();
    edges.push(json!({"tail": {"node": "Once"}, "head": {"node": "Fails"}}));

    let session = Session::new(registry);
    let prepared = session.prepare(&job).unwrap();
    assert!(
        prepared.warnings().iter().any(|text| text.starts_with("Fails: unknown key \"stray\""))
    );
    let error = session.run(prepared, Events::default()).unwrap_err();
    assert_eq!(format!("{error:#}"), "Fails: on purpose");
}

/// Any kind of node, which warns of each optional method that is called.
#[derive(Deserialize, JsonSchema)]
struct Herald {
    #[serde(skip)]
    is_fused: bool,
    #[serde(skip)]
    is_done: bool,
}

macro_rules! heralds {
    ($fusion:ident) => {
        fn fusion(&self) -> Option<Fusion> {
            Some(Fusion::$fusion("forms"))
        }

        fn fuse(&mut self) {
            self.is_fused = true;
        }

        fn open(&mut self, cx: &Context) -> Result<()> {
            cx.warn(format_args!("open, fused {}", self.is_fused));
            Ok(())
        }

        fn finish(&mut self, cx: &Context) -> Result<()> {
            cx.warn("finish");
            Ok(())
        }
    };
}

impl Source for Herald {
    type Out = Tensor;
    heralds!(Gives);

    fn next(&mut self, _: &Context) -> Result<Option<Tensor>> {
        let item = Array::zeros(DType::F32, &[1])?.into();
        Ok((!std::mem::replace(&mut self.is_done, true)).then_some(item))
    }
}

impl Map for Herald {
    type In = Tensor;
    type Out = Tensor;
    heralds!(Passes);

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        Ok(input)
    }
}

impl Split for Herald {
    type In = Tensor;
    type Out = Tensor;
    heralds!(Passes);

    fn outputs(&self) -> usize {
        1
    }

    fn split(&mut self, input: Tensor, _: &Context) -> Result<Vec<Tensor>> {
        Ok(vec![input])
    }
}

impl Join for Herald {
    type In = Tensor;
    type Out = Tensor;
    heralds!(Passes);

    fn inputs(&self) -> usize {
        1
    }

    fn join(&mut self, mut inputs: Vec<Tensor>, _: &Context) -> Result<Tensor> {
        Ok(inputs.remove(0))
    }
}

impl Sink for Herald {
    type In = Tensor;
    heralds!(Takes);

    fn take(&mut self, _: Tensor, _: &Context) -> Result<()> {
        Ok(())
    }
}

#[test]
fn every_kind_of_node_is_fused_opened_and_finished() {
    let mut registry = Registry::default();
    registry.source::<Herald>("Source");
    registry.map::<Herald>("Map");
    registry.split::<Herald>("Split");
    registry.join::<Herald>("Join");
    registry.sink::<Herald>("Sink");
    let kinds = ["Source", "Map", "Split", "Join", "Sink"];
    let job = job_of(kinds.map(|kind| json!({"type": kind})).into(), &kinds);

    let session = Session::new(registry);
    let (events, warnings) = listener();
    session.run(session.prepare(&job).unwrap(), events).unwrap();
    let opened = kinds.map(|kind| format!("{kind}: open, fused true"));
    let finished = kinds.map(|kind| format!("{kind}: finish"));
    assert_eq!(Vec::from_iter(warnings.try_iter()), [opened, finished].concat());
}
