//! Builds, loads and calls `kernel_entry` kernels.
//!
//! A [`Kernel`] is a Rust closure, a shared library, or a C or C++ file that is built on demand and
//! cached. Opening one runs none of its code; [`Kernel::load`] and [`Kernel::call`] do.
//!
//! ```
//! use argtape_abi::{DType, DeviceAddr, Lane, TensorDescriptor, View};
//! use argtape_kernel::{Kernel, Launch};
//!
//! let scale = Kernel::from_fn(|args| {
//!     let x = args.tensor::<f32>(0);
//!     x.write(x.iter().map(|value| value * args.scalar::<f32>(1)));
//! });
//!
//! let mut x = [1.0f32, 2.0];
//! let view = View::contiguous(DType::Float32, &[2])?;
//! let tensor = TensorDescriptor::new(DeviceAddr(x.as_mut_ptr() as u64), 8, &view);
//! // SAFETY: the descriptor describes `x`, which nothing else uses during the call.
//! unsafe { scale.call(&Launch::new(1, 1), &[tensor], &[3.0f32.to_bits().into()], 0, Lane::Aiv0) }?;
//! assert_eq!(x, [3.0, 6.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod args;
mod cache;
mod callable;
mod compile;
mod error;
mod hooks;
mod kernel;
mod launch;
mod library;
#[doc(hidden)]
pub mod port;
mod window;
#[doc(hidden)]
pub mod worker;

pub use args::{Args, Element, Tensor};
pub use argtape_abi::comm::{Until, Update};
pub use compile::{Build, Toolchain};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use kernel::Kernel;
pub use launch::Launch;
pub use window::Window;

/// The text of `argtape.h`, which is on the include path of every kernel that is built here.
pub const HEADER: &str = include_str!("../include/argtape.h");
