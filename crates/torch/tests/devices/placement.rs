//! Where nodes run, and what the runtime copies and counts.

use serde_json::json;
use wcflow_core::prelude::*;
use wcflow_core::{Placement, Report};

use crate::harness::{Trial, device, on, registry, run, save, session, values, warnings};

/// `a` and `b` both read the source; `c` and `d` both read `a` through a fan; `e` reads `b`.
const GRAPH: &str = "
local wc = import 'wcflow.libsonnet';
function(input, output, device)
  local add(name, data={}) = wc.node('Transform', name, data { operations: [{ operation: 'offset', scalar: 1 }] });
  local source = wc.source('ArraySource', '', { filename: input, arrays: ['in0'] });
  wc.main(wc.pipeline([
    wc.beside([
      wc.pipeline([source, add('a', { device: device }), wc.fanout('fan', 2), wc.beside([add('c'), add('d')])]),
      wc.pipeline([source, add('b', { device: device }), add('e', { device: device })]),
    ]),
    wc.node('ArraySink', '', { filename: output, arrays: ['c', 'd', 'e'] }, inputs=3, outputs=0),
  ]))";

fn mixed(placement: &Placement) -> Result<Report> {
    let folder = tempfile::tempdir()?;
    let graph = folder.path().join("mixed.jsonnet");
    let input = folder.path().join("in.npz");
    std::fs::write(&graph, GRAPH)?;
    save(&input, &[Array::from_slice(&[5], &[1f32; 5])?]);
    let (arrays, report) = run(
        &session(),
        graph.to_str().unwrap(),
        json!({"input": input, "device": device()}),
        placement,
    )?;
    assert_eq!(arrays.iter().map(values).collect::<Vec<_>>(), [[3.0; 5]; 3]);
    Ok(report)
}

/// The sender of each copy and whether it went up, sorted.
fn copies(report: &Report) -> Vec<(&str, bool)> {
    assert!(
        report
            .transfers
            .iter()
            .all(|t| (t.count, t.bytes) == (1, 20) && (t.from == "cpu") != (t.to == "cpu"))
    );
    let mut copies: Vec<_> =
        report.transfers.iter().map(|t| (t.sender.as_str(), t.from == "cpu")).collect();
    copies.sort();
    copies
}

#[test]
fn a_shared_tensor_is_copied_once_per_device() {
    let report = mixed(&Placement::default()).unwrap();
    assert_eq!(
        copies(&report),
        [("ArraySource", true), ("FanoutTensors:fan", false), ("Transform:e", false)]
    );
    assert_eq!(copies(&mixed(&on("cpu")).unwrap()), []);
}

#[test]
fn place_wins_over_device_which_wins_over_the_graph() {
    let rules = [("Transform:?", "cpu"), ("c", &device()), ("SPNGTransform:d", &device())];
    let rules = rules.map(|(pattern, device)| (pattern.into(), device.parse().unwrap())).into();
    let report = mixed(&Placement { rules, ..on(&device()) }).unwrap();
    assert_eq!(
        copies(&report),
        [("FanoutTensors:fan", true), ("Transform:c", false), ("Transform:d", false)]
    );
    let fell_back: Vec<_> = report
        .nodes
        .iter()
        .filter(|node| node.requested_device.is_some())
        .map(|n| &n.kind)
        .collect();
    assert_eq!(fell_back, ["ArraySource", "ArraySink"]);
}

#[test]
fn an_absent_device_or_an_idle_pattern_is_refused() {
    let error = mixed(&on("cuda:99")).unwrap_err().to_string();
    assert!(error.contains("no device cuda:99; the devices present are cpu, torch-cpu"), "{error}");
    let rules = vec![("Transfrom".into(), "cpu".parse().unwrap())];
    let error = mixed(&Placement { rules, device: None }).unwrap_err().to_string();
    assert!(error.contains("(did you mean \"Transform\"?) matches no node"), "{error}");
}

#[test]
fn running_out_of_device_memory_names_the_node_and_the_size() {
    let trial = Trial::new(
        "Rebinner",
        json!({"factor": -1e15, "norm": "maximum"}),
        vec![Array::zeros(DType::F32, &[2]).unwrap()],
    );
    let error = format!("{:#}", trial.run(&device()).unwrap_err());
    assert!(
        error.starts_with("Rebinner: out of device memory: cannot allocate ")
            && !error.contains('\n'),
        "{error}"
    );
}

/// A user's node with Wire-Cell's fault: it reads its input element by element.
#[derive(Deserialize, JsonSchema)]
struct Peek {}

impl Map for Peek {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        let x = wcflow_torch::unwrap(&input)?;
        ensure!((0..x.size1()?).all(|index| x.double_value(&[index]) == 0.0));
        Ok(input)
    }
}

#[test]
fn a_node_that_reads_element_by_element_is_counted_and_named() {
    assert!(!warnings().contains("Peek"));
    let mut registry = registry();
    registry.map::<Peek>("Peek");
    registry.device_map::<Peek>("Peek");
    let trial = Trial::new("Peek", json!({}), vec![Array::zeros(DType::F32, &[500]).unwrap()]);
    let (_, report) = trial.run_with(&wcflow::session_with(registry), &device()).unwrap();
    assert_eq!(report.nodes[1].host_reads, 500);
    assert!(warnings().contains("Peek: 500 host reads"));
}

/// Stands for a slow node.
#[derive(Deserialize, JsonSchema)]
struct Nap {}

impl Map for Nap {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        std::thread::sleep(std::time::Duration::from_millis(700));
        Ok(input)
    }
}

#[test]
fn the_findings_name_each_planted_fault() {
    let mut registry = registry();
    registry.map::<Nap>("Nap");
    registry.map::<Peek>("Peer");
    registry.device_map::<Peek>("Peer");
    let folder = tempfile::tempdir().unwrap();
    let graph = folder.path().join("g.jsonnet");
    let input = folder.path().join("in.npz");
    let text = "local wc = import 'wcflow.libsonnet';
        local noop(name, device) = wc.node('Transform', name, { operations: [], device: device });
        function(input, output, device) wc.main(wc.pipeline([
          wc.source('ArraySource', '', { filename: input, arrays: ['in0'] }),
          wc.node('Nap', 'slow'), noop('up', device), noop('stray', 'cpu'),
          wc.node('Peer', 'reader', { device: device }),
          wc.sink('ArraySink', '', { filename: output, arrays: ['x'] })]))";
    std::fs::write(&graph, text).unwrap();
    save(&input, &[Array::zeros(DType::F32, &[300]).unwrap()]);
    let arguments = json!({"input": input, "device": device()});
    let (_, report) = run(
        &wcflow::session_with(registry),
        graph.to_str().unwrap(),
        arguments,
        &Placement::default(),
    )
    .unwrap();
    let findings = wcflow_report::findings(&report).join("\n");
    for want in [
        "Nap:slow is the slowest node",
        "to cpu and back for Transform:stray:",
        "Peer:reader reads from its device 300 times",
    ] {
        assert!(findings.contains(want), "{findings}");
    }
}
