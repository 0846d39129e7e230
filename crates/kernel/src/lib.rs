//! Builds, loads and calls `kernel_entry` kernels.
//!
//! A [`Kernel`] is a Rust closure, a shared library, or a C or C++ file that is built on demand and
//! cached. Opening one runs none of its code: the simulator and replay call it.
//!
//! ```
//! use argtape_kernel::{Error, Kernel, Toolchain};
//!
//! let folder = tempfile::tempdir()?;
//! let mut toolchain = Toolchain::default().with_flags("-DSCALE=2")?;
//! toolchain.cache = Some(folder.path().join("cache"));
//! let source = folder.path().join("scale.c");
//!
//! std::fs::write(&source, "#include <argtape.h>\nARGTAPE_KERNEL(args) {}")?;
//! let kernel = Kernel::open_with(&source, &toolchain)?;
//! assert!(kernel.build().flags.as_ref().unwrap().ends_with("-DSCALE=2"));
//!
//! std::fs::write(&source, "int no_entry;")?;
//! assert!(matches!(Kernel::open_with(&source, &toolchain), Err(Error::NoEntry(_))));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod args;
mod cache;
mod call;
mod callable;
mod compile;
mod error;
mod frames;
mod hooks;
mod kernel;
mod launch;
mod layout;
mod library;
mod memory_file;
pub mod port;
mod simpler;
mod source_text;
mod symbol_library;
mod window;
pub mod worker;

pub use args::{Args, Element, TensorArg};
pub use argtape_abi::comm::{Until, Update};
pub use call::call;
pub use compile::{Build, Toolchain};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use kernel::Kernel;
pub use launch::Launch;
pub use simpler::Target;
pub use window::Window;

/// The text of `argtape.h`, which is on the include path of every kernel that is built here.
pub const HEADER: &str = include_str!("../include/argtape.h");
