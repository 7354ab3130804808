//! Runs a convolutional network, such as a U-Net, on the host in float32.
//!
//! Two things set it apart from libtorch. Convolutions of 3 × 3 use Winograd's method, which needs
//! a quarter of the multiplications. And the image flows through all layers a band of rows at a
//! time, so that no layer's whole image is ever in memory.
//!
//! It knows nothing of model files: `wcflow-torch` gives it the layers that a model calls.

mod convolution;
mod direct;
mod layer;
mod narrow;
mod network;
mod product;
mod rows;
mod run;
mod simple;
mod winograd;

pub use convolution::{Convolution, Kernels};
pub use layer::{Layer, Sampling, Shape};
pub use network::{Builder, Image, Network};
