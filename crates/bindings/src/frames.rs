//! Frame files, through the nodes that read and write them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use pyo3::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::{Device, Item, SingleNode};
use wcflow_tpc::frame::{Block, Frame};

use crate::arrays::{Given, to_numpy};
use crate::warnings::detached;
use crate::{open, raised};

/// A [`Block`] as a dict; `A` is its kind of array.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct BlockOf<A> {
    samples: A,
    channels: Vec<i32>,
    tbin: i32,
    tag: String,
    summary: Option<Vec<f64>>,
}

/// A [`Frame`] as a dict; `B` is its kind of block.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct FrameOf<B> {
    ident: i32,
    time: f64,
    tick: f64,
    blocks: Vec<B>,
    masks: BTreeMap<String, Vec<[i32; 3]>>,
    tags: BTreeSet<String>,
}

impl FrameOf<BlockOf<Py<PyAny>>> {
    pub fn new(frame: Frame, lend: impl Fn(Array) -> PyResult<Py<PyAny>>) -> PyResult<Self> {
        let Frame { ident, time, tick, blocks, masks, tags } = frame;
        let block = |Block { samples, channels, tbin, tag, summary }| {
            Ok(BlockOf { samples: lend(samples)?, channels, tbin, tag, summary })
        };
        let blocks = blocks.into_iter().map(block).collect::<PyResult<_>>()?;
        Ok(Self { ident, time, tick, blocks, masks, tags })
    }
}

impl<A> FrameOf<BlockOf<A>> {
    pub fn into_frame(self, take: impl Fn(A) -> PyResult<Tensor>) -> PyResult<Frame> {
        let Self { ident, time, tick, blocks, masks, tags } = self;
        let block = |BlockOf { samples, channels, tbin, tag, summary }| {
            let samples = take(samples)?.into_host().map_err(raised)?;
            let rows = channels.len();
            let shape = samples.shape();
            let summaries = summary.as_ref().map_or(rows, Vec::len);
            if !matches!(*shape, [own, _] if own == rows) || summaries != rows {
                return Err(raised(format!(
                    "event {ident}, tag {tag:?}: the samples have shape {shape:?}; expected a row, \
                     and any summary a value, for each of the {rows} channels"
                )));
            }
            Ok(Block { samples, channels, tbin, tag, summary })
        };
        let blocks = blocks.into_iter().map(block).collect::<PyResult<_>>()?;
        Ok(Frame { ident, time, tick, blocks, masks, tags })
    }
}

struct Open(Mutex<Option<SingleNode>>);

impl Open {
    fn new(py: Python, kind: &str, keys: &str, threads: usize) -> PyResult<Self> {
        let node = detached(py, || open(kind, keys, Device::Cpu, threads)).map_err(raised)?;
        Ok(Self(Mutex::new(Some(node))))
    }

    fn with<R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Option<SingleNode>) -> Result<R> + Send,
    ) -> PyResult<R> {
        let locked = || work(&mut *self.0.lock().map_err(|_| anyhow!("the file is broken"))?);
        detached(py, locked).map_err(raised)
    }

    fn call(&self, py: Python, inputs: Vec<Item>) -> PyResult<Vec<Item>> {
        self.with(py, |node| node.as_mut().context("the file is closed")?.call(inputs))
    }
}

#[pyclass(module = "wcflow._native", frozen)]
pub(crate) struct FrameReader(Open);

#[pymethods]
impl FrameReader {
    #[new]
    fn new(py: Python, keys: &str, threads: usize) -> PyResult<Self> {
        Open::new(py, "FrameSource", keys, threads).map(Self)
    }

    fn read(&self, py: Python) -> PyResult<Option<FrameOf<BlockOf<Py<PyAny>>>>> {
        let Some(item) = self.0.call(py, Vec::new())?.pop() else { return Ok(None) };
        FrameOf::new(item.take().map_err(raised)?, |samples| to_numpy(py, samples)).map(Some)
    }
}

#[pyclass(module = "wcflow._native", frozen)]
pub(crate) struct FrameWriter(Open);

#[pymethods]
impl FrameWriter {
    #[new]
    fn new(py: Python, keys: &str, threads: usize) -> PyResult<Self> {
        Open::new(py, "FrameSink", keys, threads).map(Self)
    }

    fn write(&self, py: Python, frame: FrameOf<BlockOf<Given>>) -> PyResult<()> {
        let frame = frame.into_frame(|samples| Ok(samples.0))?;
        self.0.call(py, vec![Item::new(frame)]).map(drop)
    }

    /// Gives the file its name; or else removes it.
    fn close(&self, py: Python, keep: bool) -> PyResult<()> {
        self.0.with(py, |node| match node.take() {
            Some(node) if keep => node.finish(),
            _ => Ok(()),
        })
    }
}
