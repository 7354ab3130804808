//! The device path, on `torch-cpu`, or on the device that `WCFLOW_TEST_DEVICE` names.

mod casts;
mod compare;
mod harness;
mod imaging;
mod kernels;
mod models;
mod placement;
mod transforms;
