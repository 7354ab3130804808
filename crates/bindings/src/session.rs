//! Graphs that run in the caller's process. Graphs and reports cross to Python as JSON.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use wcflow::cli::{has_gpu_driver, parse_job};
use wcflow::{Argument, Control, Event, Events, Prepared, Session};
use wcflow_core::prelude::*;
use wcflow_core::{Description, Port, catch_panic};
use wcflow_run::JobFiles;

use crate::nodes::{self, Calls, Raised};
use crate::{is_out_of_memory, module_kind, raised};

pyo3::import_exception!(wcflow._errors, GraphError);
pyo3::import_exception!(wcflow._errors, GraphOutOfMemory);

/// A `GraphError`, whose cause is the exception of a Python node if one raised.
fn graph_error(py: Python, error: anyhow::Error) -> PyErr {
    let text = format!("{error:#}");
    let cause = error.downcast::<Raised>().ok().map(|raised| raised.exception);
    let lacks_memory = is_out_of_memory(&text)
        || cause.as_ref().is_some_and(|cause| cause.is_instance_of::<PyMemoryError>(py));
    let exception =
        if lacks_memory { GraphOutOfMemory::new_err(text) } else { GraphError::new_err(text) };
    exception.set_cause(py, cause);
    exception
}

/// The threads and the loaded components that jobs share.
#[pyclass(module = "wcflow._native", frozen)]
pub(crate) struct Resources(Session);

#[pymethods]
impl Resources {
    #[new]
    fn new() -> Self {
        Self(wcflow::session_with(Registry::default()))
    }
}

/// The values of `--plugin` among the words of `wcflow run`.
#[pyfunction]
pub(crate) fn plugins_named(words: Vec<String>) -> PyResult<Vec<String>> {
    Ok(parse_job(&words).map_err(raised)?.1)
}

/// A port: its kind, and whether it is constant.
type PortFacts = (&'static str, bool);

/// One run, with its own Python nodes.
#[pyclass(module = "wcflow._native", frozen)]
pub(crate) struct Job {
    session: Session,
    job: wcflow::Job,
    files: JobFiles,
    calls: Arc<Calls>,
    warnings: Arc<Mutex<Vec<String>>>,
    is_cancelled: AtomicBool,
    /// Set once it runs.
    control: Mutex<Option<Control>>,
}

impl Job {
    /// Calls `work` with the interpreter free, and keeps its warnings.
    fn detached<R: Send>(
        &self,
        py: Python,
        work: impl FnOnce() -> Result<R> + Send,
    ) -> PyResult<R> {
        let warnings = Arc::clone(&self.warnings);
        let events = Events::new(move |event| {
            if let Event::Warning(text) = event {
                warnings.lock().push(text);
            }
        });
        py.detach(|| events.of(|| catch_panic(work))).map_err(|error| graph_error(py, error))
    }

    fn prepare(&self, entries: &str) -> Result<Prepared<'_>> {
        let description = Description::from_json(serde_json::from_str(entries)?)?;
        Ok(self.session.prepare_evaluated(&self.job, description, &self.files))
    }
}

#[pymethods]
impl Job {
    /// `words` are those of `wcflow run`, and `types` a list of `NodeType`.
    #[new]
    fn new(resources: &Resources, words: Vec<String>, types: Vec<Bound<PyAny>>) -> PyResult<Self> {
        let calls = Arc::default();
        let mut registry = nodes::register((module_kind().kernels)(), &types, &calls)?;
        registry.map::<wcflow_tpc::frame::AsWritten>("SessionFrames");
        Ok(Self {
            session: resources.0.with_types(registry),
            job: parse_job(&words).map_err(raised)?.0,
            files: JobFiles::default(),
            calls,
            warnings: Arc::default(),
            is_cancelled: AtomicBool::new(false),
            control: Mutex::default(),
        })
    }

    /// The entries of its graphs and then these, after `--set` and `--tap`.
    fn evaluate(
        &self,
        py: Python,
        arguments: BTreeMap<String, String>,
        entries: &str,
    ) -> PyResult<String> {
        self.detached(py, || {
            let mut job = self.job.clone();
            job.entries = Description::from_json(serde_json::from_str(entries)?)?;
            job.arguments.extend(arguments.into_iter().map(|(k, code)| (k, Argument::Code(code))));
            Ok(self.session.evaluate(&job, &self.files)?.into_json().to_string())
        })
    }

    /// The files that the evaluation has read.
    fn graph_files(&self) -> Vec<PathBuf> {
        self.files.outputs.protected()
    }

    /// A node's inputs and outputs; None if it is no node, or its keys are wrong.
    fn ports(&self, kind: &str, keys: &str) -> PyResult<Option<[Vec<PortFacts>; 2]>> {
        let ports =
            self.session.registry().ports(kind, &serde_json::from_str(keys).map_err(raised)?);
        let facts =
            |ports: Vec<Port>| ports.iter().map(|port| (port.kind, port.constant)).collect();
        Ok(ports.map(|ports| [facts(ports.inputs), facts(ports.outputs)]))
    }

    /// Why a graph needs libtorch, if it does.
    fn backend_needed(
        &self,
        py: Python,
        entries: &str,
        has_torch: bool,
    ) -> PyResult<Option<String>> {
        let gpu_likely = has_torch && has_gpu_driver();
        self.detached(py, || Ok(self.prepare(entries)?.plan().backend_needed(gpu_likely)))
    }

    /// A graph's picture, even if the graph is not finished.
    fn svg(&self, py: Python, entries: &str) -> PyResult<String> {
        self.detached(py, || Ok(wcflow_report::svg(&self.prepare(entries)?.plan().outline())))
    }

    /// Runs a graph, and gives its report. No output may replace the `graph_files`.
    fn run(&self, py: Python, entries: &str, graph_files: Vec<PathBuf>) -> PyResult<String> {
        self.detached(py, || {
            graph_files.iter().for_each(|path| self.files.outputs.protect(path));
            let prepared = self.prepare(entries)?;
            *self.control.lock() = Some(prepared.control());
            ensure!(!self.is_cancelled.load(SeqCst), "interrupted");
            Ok(serde_json::to_string(&self.session.run(prepared, Events::default())?)?)
        })
    }

    /// Stops the run, and interrupts its Python nodes.
    fn cancel(&self, py: Python) {
        self.is_cancelled.store(true, SeqCst);
        self.control.lock().iter().for_each(Control::cancel);
        self.calls.interrupt(py);
    }

    /// Removes the temporary files of a cancelled run that is slow to end.
    fn discard(&self, py: Python) {
        py.detach(|| self.files.outputs.discard());
    }

    fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock())
    }
}

fn report(json: &str) -> PyResult<wcflow_core::Report> {
    wcflow_report::parse(json, |_| None).map_err(raised)
}

/// A report's table, as text or as HTML.
#[pyfunction]
pub(crate) fn show_report(json: &str, as_html: bool) -> PyResult<String> {
    let show = if as_html { wcflow_report::html_table } else { wcflow_report::table };
    Ok(show(&report(json)?))
}

#[pyfunction]
pub(crate) fn compare_reports(first: &str, second: &str) -> PyResult<String> {
    Ok(wcflow_report::compare(&report(first)?, &report(second)?))
}
