//! Build and load kernels.
