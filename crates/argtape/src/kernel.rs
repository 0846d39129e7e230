//! Build and load kernels.

pub use argtape_kernel::{Args, Build, Element, Error, HEADER, Kernel, Tensor, Toolchain, bf16, f16};
