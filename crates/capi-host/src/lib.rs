//! argtape's host-side collector, as a static library for C and C++ runtimes.
//!
//! `include/argtape_host.h` is generated from this crate, and `docs/embedding.md` is the guide. The
//! collector reaches the device only through the runtime's own functions. No panic leaves a call.
//!
//! ```sh
//! cargo build --release --package argtape-capi-host
//! ```

#[cfg(panic = "abort")]
compile_error!(
    "the host collector turns a panic into a status, which needs unwinding: build it with --release"
);

mod boundary;
mod host;
mod memory;
mod names;
mod options;
mod report;

pub use boundary::*;
pub use host::*;
pub use memory::Memory;
pub use names::*;
pub use options::*;
pub use report::Report;

#[cfg(test)]
mod tests;
