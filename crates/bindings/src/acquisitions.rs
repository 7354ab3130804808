//! Ultrasound recordings.

use std::path::PathBuf;

use pyo3::prelude::*;
use wcflow_core::catch_panic;
use wcflow_core::prelude::*;
use wcflow_ultrasound::acquisition::Recording;

use crate::arrays::give;
use crate::warnings::detached;
use crate::{SESSION, raised};

/// A recording that has been read whole.
#[derive(IntoPyObject)]
pub(crate) struct Contents {
    format: &'static str,
    /// As JSON.
    description: String,
    data: Py<PyAny>,
}

/// `choice` is JSON, with `dataset`, `frames` and `transmits`.
#[pyfunction]
pub(crate) fn read_acquisition(
    py: Python,
    path: PathBuf,
    choice: &str,
    sound_speed: Option<f64>,
    threads: usize,
) -> PyResult<Contents> {
    let read = |cx: &Context| {
        let choice =
            serde_json::from_str(choice).with_context(|| format!("cannot take {choice}"))?;
        let mut recording = Recording::open(&path, &choice, sound_speed, cx)?;
        let data = recording.read(recording.frames.clone(), cx)?;
        let format = recording.format.name();
        let description = serde_json::to_string(&recording.acquisition)?;
        recording.finish().map(|()| (format, description, data))
    };
    let outcome = detached(py, || catch_panic(|| SESSION.with_context(threads, read)));
    let (format, description, data) = outcome.map_err(raised)?;
    Ok(Contents { format, description, data: give(py, data.into())? })
}
