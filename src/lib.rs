//! The `wcflow` command as a library, with every built-in node and graph.
//!
//! A program with nodes of its own adds them to [`registry`] and passes that to [`cli::main`].

pub mod cli;
mod shards;

pub use wcflow_core::{Registry, prelude};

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
