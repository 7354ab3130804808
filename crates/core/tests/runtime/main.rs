//! The runtime, driven with nodes that do no science.

mod checks;
mod nodes;
mod streams;
mod timers;
