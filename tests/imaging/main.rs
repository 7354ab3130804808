//! Ultrasound and optics: each fast kernel beside its definition, and the graphs as users run them.

mod companions;
mod das;
mod graphs;
mod overlap;
mod random;
#[allow(dead_code)]
#[path = "../cli/sandbox.rs"]
mod sandbox;
