//! Whole-program tests: the `wcflow` binary, in a folder of its own.

mod array_nodes;
mod charge;
mod flags;
mod frame_files;
mod quality;
mod sandbox;
mod spng;
mod tensor_model;
