//! Build and load kernels.

pub use argtape_kernel::{
    Args, Build, Element, Error, HEADER, Kernel, Tensor, Toolchain, Until, Update, Window, bf16, f16,
};
