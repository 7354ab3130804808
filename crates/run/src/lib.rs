//! Runs wcflow's jobs from any program. The command and the Python package are two of them.
//!
//! A [`Job`] says what to run. A [`Session`] prepares it, runs it, and keeps threads and loaded
//! components for the next. [`Events`] tell of progress and warnings meanwhile.
//!
//! This crate handles no signal, prints nothing and never ends the process.

mod control;
mod events;
mod execution;
mod job;
mod prepared;
mod report_files;
mod running;
mod session;
mod shards;

pub use control::{Cancelled, Control};
pub use events::{Event, Events};
pub use job::{Job, JobFiles};
pub use prepared::Prepared;
pub use report_files::ReportPaths;
pub use running::Running;
pub use session::Session;
pub use shards::Shards;
pub use wcflow_config::{Argument, Setting, Tap};
