//! The `wcflow` command as a library, with every built-in node and graph.
//!
//! To run graphs from a program, start with [`session`]. A command with nodes of its own adds
//! them to [`registry`] and passes that to [`cli::main`].

pub mod cli;

pub use wcflow_core::{Registry, prelude};
pub use wcflow_run::{
    Argument, Cancelled, Control, Event, Events, Job, Prepared, Running, Session,
};

/// The names and texts of the built-in graphs and their libraries.
pub const GRAPHS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/graphs.rs"));

/// Every built-in type, for the host.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    wcflow_array::register(&mut registry);
    wcflow_insar::register(&mut registry);
    wcflow_io::register(&mut registry);
    wcflow_optics::register(&mut registry);
    wcflow_tpc::register(&mut registry);
    wcflow_ultrasound::register(&mut registry);
    registry
}

/// A session with every built-in type and graph, for the host.
///
/// ```
/// use wcflow::{Event, Events, Job};
///
/// let folder = tempfile::tempdir()?;
/// let output = folder.path().join("signal.npz");
/// let job = Job::new("adc-to-spng.jsonnet").argument("output", output.to_string_lossy());
///
/// let session = wcflow::session();
/// let events = Events::new(|event| {
///     if let Event::Warning(text) = event {
///         eprintln!("warning: {text}");
///     }
/// });
/// let running = session.start(session.prepare(&job)?, events)?;
/// let report = running.wait()?;
///
/// assert!(output.exists());
/// assert!(report.nodes.iter().any(|node| node.kind == "FrameSink" && node.calls == 1));
/// # anyhow::Ok(())
/// ```
pub fn session() -> Session {
    session_with(registry())
}

/// A session with these types, and every built-in graph.
pub fn session_with(registry: Registry) -> Session {
    Session::new(registry).with_graphs(GRAPHS)
}
