//! Wire-Cell's signal processing for liquid-argon time projection chambers, and their simulation.
//!
//! It joins `wcflow-signal` and `wcflow-sim`. Units are Wire-Cell's: ns, mm, the positron's charge,
//! and megavolts.

use wcflow_core::Registry;
pub use wcflow_signal::*;
#[doc(hidden)]
pub use wcflow_sim as sim;

/// Registers the nodes and components of both.
pub fn register(registry: &mut Registry) {
    wcflow_signal::register(registry);
    wcflow_sim::register(registry);
}
