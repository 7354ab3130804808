//! Nodes written in Python. The package's `_nodes.py` describes them, and makes their calls.

mod interpreter;
mod items;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use interpreter::{Calls, Raised, explained};
use items::{Form, Lender, Parcel};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use serde_json::Value;
use wcflow_array::metadata::Relabel;
use wcflow_core::prelude::*;
use wcflow_core::{Extent, Item, Node, Outbox, Ports, Shard, ShardRange, axis_index};

use crate::arrays::adopt;
use crate::raised;

/// The attributes of a `NodeType`.
#[derive(FromPyObject)]
struct NodeType {
    name: String,
    /// As JSON.
    schema: String,
    signature: String,
    is_shardable: bool,
    uses_torch: bool,
}

/// The attributes of an `Instance`: a node with its keys.
#[derive(FromPyObject)]
struct Traits {
    inputs: Vec<Form>,
    outputs: Vec<Form>,
    /// The axes that it needs whole; None for all.
    works_along: Option<Vec<i64>>,
    is_writable: bool,
    /// Whether its calls only wait for the caller of a session.
    only_waits: bool,
    /// Its own source, and the files that its keys name.
    reads: Vec<PathBuf>,
    writes: Vec<PathBuf>,
}

struct PythonNode {
    instance: Py<PyAny>,
    traits: Traits,
    relabel: Relabel,
    calls: Arc<Calls>,
    /// The items so far.
    count: usize,
    /// For a source that has a length.
    total: Option<usize>,
}

impl PythonNode {
    /// Sends a list with a value or None for each output.
    fn send_row(
        &self,
        row: Bound<PyAny>,
        inherited: &Metadata,
        out: &mut Outbox,
        cx: &Context,
    ) -> PyResult<()> {
        let values = row.try_iter()?.zip(&self.traits.outputs);
        let parcels =
            values.map(|(value, form)| form.unpack(value?)).collect::<PyResult<Vec<_>>>()?;
        // Whatever still refers to an array after this is the node's own.
        drop(row);
        for (port, parcel) in parcels.into_iter().enumerate() {
            match parcel {
                None => {}
                Some(Parcel::Tensor(own)) => {
                    out.send(port, self.relabel.apply(own.adopt(inherited, cx)?).map_err(raised)?)
                }
                Some(Parcel::TensorSet(own)) => out.send(port, own.adopt(cx)?),
                Some(Parcel::Frame(own)) => out.send(port, own.into_frame(|x| adopt(x, cx))?),
            }
        }
        Ok(())
    }

    /// Sends a row, or an iterator of rows. None ends a source.
    fn send(
        &self,
        result: Bound<PyAny>,
        inherited: &Metadata,
        out: &mut Outbox,
        cx: &Context,
    ) -> PyResult<()> {
        if result.is_none() {
            out.end();
            Ok(())
        } else if result.is_instance_of::<PyList>() {
            self.send_row(result, inherited, out, cx)
        } else {
            result.try_iter()?.try_for_each(|row| self.send_row(row?, inherited, out, cx))
        }
    }
}

impl Node for PythonNode {
    fn ports(&self) -> Ports {
        let ports = |forms: &[Form]| forms.iter().map(|form| form.port()).collect();
        Ports { inputs: ports(&self.traits.inputs), outputs: ports(&self.traits.outputs) }
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let is_other = |&axis: &i64| axis_index(axis, cut.rank()).is_ok_and(|own| own != cut.axis);
        let are_alike = cut.shapes.iter().all(|shape| shape.len() == cut.rank());
        match &self.traits.works_along {
            Some(axes) if are_alike && axes.iter().all(is_other) => cut.keeps_axis_of_all(),
            _ => Separability::NeedsWhole,
        }
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        for path in self.traits.reads.iter().filter(|path| cx.files().is_file(path)) {
            cx.files().add_input(path);
        }
        let temporary = |path: &PathBuf| Ok(cx.create(path)?.temporary);
        let files = self.traits.writes.iter().map(temporary).collect::<Result<Vec<_>>>()?;
        let arguments = (cx.device().to_string(), files);
        let open = |py: Python| self.instance.bind(py).call_method1("open", arguments)?.extract();
        self.total = self.calls.enter(cx, open)?;
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        self.traits.inputs.is_empty().then_some(Extent { unit: "items", count: self.total })
    }

    fn take_share(&mut self, shard: Shard, cx: &Context) -> Result<Option<ShardRange>> {
        let Some(share) = self.total.map(|total| shard.share(total)) else { return Ok(None) };
        let ends = (share.range.start, share.range.end);
        self.calls.enter(cx, |py| self.instance.call_method1(py, "take_share", ends).map(drop))?;
        self.count = share.range.start;
        self.total = Some(share.range.len());
        Ok(Some(share))
    }

    fn call(&mut self, mut inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let first = inputs.first_mut().and_then(|item| item.tensors_mut().first());
        let inherited = first.map(|tensor| tensor.metadata.clone()).unwrap_or_default();
        let call = |py: Python| {
            let lender = Lender { py, is_writable: self.traits.is_writable };
            let values = inputs.into_iter().zip(&self.traits.inputs);
            let values = values.map(|(item, &form)| lender.item(item, form));
            let values = PyTuple::new(py, values.collect::<PyResult<Vec<_>>>()?)?;
            let wait = self.traits.only_waits.then(|| cx.begin_wait());
            let result = self.instance.bind(py).call_method1(pyo3::intern!(py, "call"), values)?;
            drop(wait);
            self.send(result, &inherited, out, cx)
        };
        let outcome = self.calls.enter(cx, call).with_context(|| format!("item {}", self.count));
        self.count += 1;
        outcome
    }

    fn finish(&mut self, out: &mut Outbox, cx: &Context) -> Result<()> {
        let finish = |py: Python| {
            let instance = self.instance.bind(py);
            self.send(instance.call_method0("finish")?, &Metadata::new(), out, cx)?;
            instance.call_method0("close").map(drop)
        };
        self.calls.enter(cx, finish).context("at the end of its stream")
    }
}

fn make(kind: &Py<PyAny>, keys: &Value, calls: &Arc<Calls>) -> Result<Box<dyn Node>> {
    Python::attach(|py| {
        let make = || {
            let instance = kind.bind(py).call_method1("make", (keys.to_string(),))?;
            PyResult::Ok((instance.extract()?, instance.unbind()))
        };
        let (traits, instance) = make().map_err(|error| explained(py, error))?;
        // A key of the node's own may have one of these names, and any type.
        let relabel = Relabel::deserialize(keys).unwrap_or_default();
        let calls = Arc::clone(calls);
        Ok(Box::new(PythonNode { instance, traits, relabel, calls, count: 0, total: None }) as _)
    })
}

/// The registry with these `NodeType`s. One with the name of a built-in type replaces it.
pub(crate) fn register(
    mut registry: Registry,
    types: &[Bound<PyAny>],
    calls: &Arc<Calls>,
) -> PyResult<Registry> {
    for kind in types {
        let NodeType { name, schema, signature, is_shardable, uses_torch } = kind.extract()?;
        if registry.get(&name).is_some() {
            tracing::info!(target: "notice", "{name} is the Python node, not the built-in one");
        }
        let schema = serde_json::from_str(&schema).map_err(raised)?;
        let kind = kind.clone().unbind();
        let calls = Arc::clone(calls);
        let registration = registry.dynamic(name, schema, move |keys| make(&kind, keys, &calls));
        registration.ports(signature).shardable(is_shardable).may_wait();
        if uses_torch {
            registration.on_any_device();
        }
    }
    Ok(registry)
}
