//! The device path, on `torch-cpu`, or on the device that `WCFLOW_TEST_DEVICE` names.

mod casts;
mod compare;
mod compiling;
mod guards;
mod harness;
mod imaging;
mod insar;
mod kernels;
mod models;
mod placement;
mod runtime;
mod transforms;
