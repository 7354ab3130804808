//! The fast kernels beside their definitions.

mod inversion;
mod mask;
mod random;
