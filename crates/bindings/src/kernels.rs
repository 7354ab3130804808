//! One call of a node on arrays from Python, with the interpreter free meanwhile.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::{Item, catch_panic};
use wcflow_insar::absent;
use wcflow_insar::inversion::{Mask, Network, Problem, Rules, StackBlock, Weighting};
use wcflow_insar::mask::{Grid, OffsetBlock, Swaths};
use wcflow_io::{ArrayFile, Held};
use wcflow_optics::field_set::FieldSet;
use wcflow_optics::overlap::Overlaps;

use crate::arrays::{Given, borrow, device, give};
use crate::warnings::detached;
use crate::{SESSION, open, raised};

/// The node's keys as JSON, its device, and the number of threads.
type Call = (String, String, usize);

fn call(
    py: Python,
    kind: &str,
    (keys, name, threads): Call,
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

/// An image's lines, its samples, and each sub-swath's int64 table.
type Image = (usize, usize, Vec<Option<Given>>);

fn swaths((lines, samples, tables): Image) -> Result<Swaths> {
    let table = |given: Given| Ok(given.0.host()?.as_slice::<i64>()?.as_chunks().0.to_vec());
    let tables = tables.into_iter().map(|given| given.map(table).transpose());
    Swaths::new(lines, samples, &tables.collect::<Result<Vec<_>>>()?)
}

/// `indices` are the rows' and the columns'; `layers` are those of an [`OffsetBlock`].
#[pyfunction]
pub(crate) fn insar_mask(
    py: Python,
    how: Call,
    images: [Image; 2],
    indices: [Given; 2],
    layers: [Option<Given>; 4],
) -> PyResult<Vec<Py<PyAny>>> {
    let [reference, secondary] = images;
    let [azimuth, range, own, other] = layers;
    let block = || {
        let [rows, columns] = indices.map(|given| Ok(given.0.host()?.as_slice()?.to_vec()));
        let (rows, columns): (Result<_>, Result<_>) = (rows, columns);
        let reached = (0..if other.is_some() { secondary.0 } else { 0 }).collect();
        let reference = swaths(reference)?;
        let secondary = swaths(secondary)?;
        let grid = Arc::new(Grid { reference, secondary, columns: columns? });
        let [azimuth, range, own, other] =
            [azimuth, range, own, other].map(|l| or_absent(l, DType::U8));
        let layers = [azimuth?, range?, own?, other?];
        Ok(vec![Item::new(OffsetBlock { grid, rows: rows?, reached, layers, place: None })])
    };
    give_all(py, call(py, "InsarMask", how, block)?)
}

/// `values` and `roots` are float32 (pairs, 1, pixels).
#[pyfunction]
pub(crate) fn invert(
    py: Python,
    how: Call,
    network: (Vec<[usize; 2]>, Vec<f64>),
    rules: (bool, bool, f64),
    values: Given,
    roots: Option<Given>,
) -> PyResult<Vec<Py<PyAny>>> {
    let (pairs, intervals) = network;
    let (is_phase, min_norm_velocity, min_redundancy) = rules;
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
        let [roots, masks] = [roots, None].map(|layer| or_absent(layer, DType::F32));
        Ok(vec![Item::new(StackBlock {
            problem: Arc::new(Problem::new(Network::new(pairs, intervals)?, rules)?),
            layers: [values.0, roots?, masks?, wanted.into()],
            reference_pixel: None,
            first_row: 0,
            product: Arc::default(),
        })])
    };
    give_all(py, call(py, "Inversion", how, block)?)
}

/// What a file of fields holds: arrays, each with whether its axes are reversed, and texts.
type Fields = (HashMap<String, (Given, bool)>, HashMap<String, Vec<String>>);

fn field_set(label: &str, (arrays, texts): Fields, threads: usize) -> Result<FieldSet> {
    let arrays = arrays
        .into_iter()
        .map(|(name, (given, reversed))| (name, Held::Numbers(given.0, reversed)));
    let texts = texts.into_iter().map(|(name, texts)| (name, Held::Texts(texts)));
    let file = ArrayFile::in_memory(label, arrays.chain(texts));
    SESSION.with_context(threads, |cx| FieldSet::of(&file, cx))
}

type Labelled = (Vec<Py<PyAny>>, Vec<String>, Vec<f64>, [Option<Vec<i64>>; 2]);

/// Gives the overlaps, the names of their axes, the frequencies and the modes.
#[pyfunction]
pub(crate) fn overlap(
    py: Python,
    how: Call,
    left: Fields,
    right: Option<Fields>,
) -> PyResult<Labelled> {
    let threads = how.2;
    let sets = || {
        let left = field_set("left", left, threads)?;
        let right = right.map_or(Ok(left.clone()), |right| field_set("right", right, threads))?;
        Ok(vec![Item::new(left), Item::new(right)])
    };
    let Overlaps { values, labels } = call(py, "Overlap", how, sets)?.take().map_err(raised)?;
    Ok((vec![give(py, values)?], labels.dims, labels.f, labels.modes))
}
