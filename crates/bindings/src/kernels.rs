//! One call of a node on arrays from Python, with the interpreter free meanwhile.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::{Item, SingleNode, catch_panic};
use wcflow_insar::absent;
use wcflow_insar::inversion::{Mask, Network, Problem, Rules, StackBlock, Weighting};
use wcflow_insar::mask::{Grid, OffsetBlock, Swaths};
use wcflow_io::{ArrayFile, Held};
use wcflow_optics::field_set::FieldSet;
use wcflow_optics::overlap::Overlaps;

use crate::arrays::{Given, borrow, device, give};
use crate::warnings::detached;
use crate::{SESSION, module_kind, open, raised};

/// How to call a node. Like the other structs here, it comes from Python as a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Call {
    /// As JSON.
    keys: String,
    device: String,
    threads: usize,
}

fn call(
    py: Python,
    kind: &str,
    Call { keys, device: name, threads }: Call,
    inputs: impl FnOnce() -> Result<Vec<Item>> + Send,
) -> PyResult<Item> {
    let device = device(&name)?;
    let work = || {
        let mut items = open(kind, &keys, device, threads)?.call(inputs()?)?;
        items.pop().context("the node gave nothing")
    };
    detached(py, || catch_panic(work)).map_err(raised)
}

fn give_all(py: Python, mut item: Item) -> PyResult<Vec<Py<PyAny>>> {
    let tensors = item.tensors_mut().to_vec();
    drop(item);
    tensors.into_iter().map(|tensor| give(py, tensor)).collect()
}

fn or_absent(given: Option<Given>, dtype: DType) -> Result<Tensor> {
    given.map_or_else(|| absent(dtype).map(Tensor::from), |given| Ok(given.0))
}

/// A device's array on the host. Through pinned pieces and into recycled pages, it comes many times
/// faster than by PyTorch's `cpu()`.
#[pyfunction]
pub(crate) fn download(py: Python, given: Given, threads: usize) -> PyResult<Py<PyAny>> {
    let copy = |cx: &Context| {
        let dlpack = module_kind().dlpack.as_ref().context("this module has no devices")?;
        (dlpack.download)(given.0.on_device()?, cx)
    };
    let array = detached(py, || catch_panic(|| SESSION.with_context(threads, copy)));
    give(py, array.map_err(raised)?.into())
}

/// Any node that takes tensors and gives one.
#[pyfunction]
pub(crate) fn tensor_node(
    py: Python,
    how: Call,
    kind: &str,
    inputs: Vec<Given>,
) -> PyResult<Vec<Py<PyAny>>> {
    let inputs = || Ok(inputs.into_iter().map(|given| Item::new(given.0)).collect());
    give_all(py, call(py, kind, how, inputs)?)
}

/// A node like those of [`tensor_node`] that keeps what it has worked out between calls.
#[pyclass(frozen)]
pub(crate) struct KeptNode(Mutex<SingleNode>);

#[pymethods]
impl KeptNode {
    #[new]
    fn new(py: Python, how: Call, kind: &str) -> PyResult<Self> {
        let device = device(&how.device)?;
        let node = detached(py, || open(kind, &how.keys, device, how.threads));
        Ok(Self(Mutex::new(node.map_err(raised)?)))
    }

    fn call(&self, py: Python, inputs: Vec<Given>) -> PyResult<Vec<Py<PyAny>>> {
        let work = || {
            let mut node = self.0.lock().map_err(|_| anyhow!("an earlier call has failed"))?;
            let mut items =
                node.call(inputs.into_iter().map(|given| Item::new(given.0)).collect())?;
            items.pop().context("the node gave nothing")
        };
        give_all(py, detached(py, || catch_panic(work)).map_err(raised)?)
    }
}

/// A node of one input, which it may overwrite.
#[pyfunction]
pub(crate) fn node_in_place(
    py: Python,
    how: Call,
    kind: &str,
    array: &Bound<PyAny>,
) -> PyResult<Vec<Py<PyAny>>> {
    tensor_node(py, how, kind, vec![Given(borrow(array, true)?.into())])
}

/// The reference or the secondary.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Image {
    lines: usize,
    samples: usize,
    /// Each sub-swath's valid samples, as int64.
    tables: Vec<Option<Given>>,
}

impl Image {
    fn swaths(self) -> Result<Swaths> {
        let table = |given: Given| Ok(given.0.host()?.as_slice::<i64>()?.as_chunks().0.to_vec());
        let tables = self.tables.into_iter().map(|given| given.map(table).transpose());
        Swaths::new(self.lines, self.samples, &tables.collect::<Result<Vec<_>>>()?)
    }
}

/// See [`OffsetBlock`].
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Scene {
    reference: Image,
    secondary: Image,
    rows: Given,
    columns: Given,
    azimuth_offset: Given,
    range_offset: Given,
    ref_exceptions: Option<Given>,
    sec_exceptions: Option<Given>,
}

#[pyfunction]
pub(crate) fn insar_mask(py: Python, how: Call, scene: Scene) -> PyResult<Vec<Py<PyAny>>> {
    let block = || {
        let rows = scene.rows.0.host()?.as_slice()?.to_vec();
        let lines_reached = if scene.sec_exceptions.is_some() { scene.secondary.lines } else { 0 };
        let grid = Arc::new(Grid {
            reference: scene.reference.swaths()?,
            secondary: scene.secondary.swaths()?,
            columns: scene.columns.0.host()?.as_slice()?.to_vec(),
        });
        let layers = [
            scene.azimuth_offset.0,
            scene.range_offset.0,
            or_absent(scene.ref_exceptions, DType::U8)?,
            or_absent(scene.sec_exceptions, DType::U8)?,
        ];
        let reached = (0..lines_reached).collect();
        Ok(vec![Item::new(OffsetBlock { grid, rows, reached, layers, place: None })])
    };
    give_all(py, call(py, "InsarMask", how, block)?)
}

/// See [`Network`] and [`Rules`].
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Stack {
    pairs: Vec<[usize; 2]>,
    intervals: Vec<f64>,
    is_phase: bool,
    min_norm_velocity: bool,
    min_redundancy: f64,
    /// float32 (pairs, 1, pixels).
    values: Given,
    /// The square roots of their weights.
    roots: Option<Given>,
}

#[pyfunction]
pub(crate) fn invert(py: Python, how: Call, stack: Stack) -> PyResult<Vec<Py<PyAny>>> {
    let Stack { pairs, intervals, is_phase, min_norm_velocity, min_redundancy, values, roots } =
        stack;
    let block = || {
        let rules = Rules {
            is_phase,
            zero_is_gap: false,
            reference: vec![0.0; pairs.len()],
            mask: Mask::None,
            weighting: if roots.is_some() { Weighting::Given } else { Weighting::None },
            min_norm_velocity,
            min_redundancy,
            scale: 1.0,
            covariance: None,
        };
        let mut wanted = Array::blank(DType::Bool, values.0.shape().get(1..).unwrap_or_default())?;
        wanted.bytes_mut()?.fill(1);
        Ok(vec![Item::new(StackBlock {
            problem: Arc::new(Problem::new(Network::new(pairs, intervals)?, rules)?),
            layers: [
                values.0,
                or_absent(roots, DType::F32)?,
                absent(DType::F32)?.into(),
                wanted.into(),
            ],
            reference_pixel: None,
            first_row: 0,
            product: Arc::default(),
        })])
    };
    give_all(py, call(py, "Inversion", how, block)?)
}

/// What a file of fields holds.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Fields {
    /// Each with whether its axes are reversed.
    arrays: HashMap<String, (Given, bool)>,
    texts: HashMap<String, Vec<String>>,
}

fn field_set(label: &str, Fields { arrays, texts }: Fields, threads: usize) -> Result<FieldSet> {
    let arrays = arrays
        .into_iter()
        .map(|(name, (given, reversed))| (name, Held::Numbers(given.0, reversed)));
    let texts = texts.into_iter().map(|(name, texts)| (name, Held::Texts(texts)));
    let file = ArrayFile::in_memory(label, arrays.chain(texts));
    SESSION.with_context(threads, |cx| FieldSet::of(&file, cx))
}

/// Overlaps, and what their axes stand for.
#[derive(IntoPyObject)]
pub(crate) struct Labelled {
    values: Py<PyAny>,
    dims: Vec<String>,
    f: Vec<f64>,
    /// The left ones and the right ones.
    modes: [Option<Vec<i64>>; 2],
}

#[pyfunction]
pub(crate) fn overlap(
    py: Python,
    how: Call,
    kind: &str,
    left: Fields,
    right: Option<Fields>,
) -> PyResult<Labelled> {
    let threads = how.threads;
    let sets = || {
        let left = field_set("left", left, threads)?;
        let right = match right {
            Some(right) => field_set("right", right, threads)?,
            None => left.clone(),
        };
        Ok(vec![Item::new(left), Item::new(right)])
    };
    let Overlaps { values, labels } = call(py, kind, how, sets)?.take().map_err(raised)?;
    Ok(Labelled { values: give(py, values)?, dims: labels.dims, f: labels.f, modes: labels.modes })
}
