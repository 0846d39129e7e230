//! argtape's device-side collector.
//!
//! It is `no_std`, never allocates, takes no lock and does not panic. A runtime attaches one
//! [`Device`] to the memory that the host collector prepared, and gives each AICPU thread a
//! [`Collector`], which owns one single-producer ring.
//!
//! - Recording only reads the task's memory, and adds nothing to the task.
//! - What is not selected is dropped here, before any copy.
//! - A tensor of any size streams through a ring of any size, in logical order.
//! - Publishing is wait-free while the ring has room. When it has none the thread waits, up to the
//!   deadline, and then counts what it drops without waiting again until the host moves.
//!
//! `argtape-host` has a whole example, with both halves.
//!
//! ```
//! use argtape_aicpu::{Collector, Platform, Submission, Task};
//!
//! /// The three hooks, as a runtime with one thread would call them.
//! unsafe fn run(collector: &mut Collector<impl Platform>, task: &impl Task, kernel: impl Fn()) {
//!     collector.submit(task, &Submission::default());
//!     // SAFETY: the caller vouches for the task's buffers.
//!     unsafe { collector.before_dispatch(task) };
//!     kernel();
//!     // SAFETY: as above.
//!     unsafe { collector.after_completion(task) };
//! }
//! ```

#![cfg_attr(not(test), no_std)]
#![cfg_attr(
    not(test),
    deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod collector;
mod device;
mod gather;
mod marks;
mod memory;
mod once;
mod originals;
mod platform;
mod ring;
mod select;
mod task;
mod tensor;

pub use argtape_abi::LayoutError;
pub use collector::Collector;
pub use device::Device;
pub use marks::MarkEntry;
pub use originals::{OnceEntry, ReadOnly};
pub use platform::Platform;
pub use task::{Submission, Task, TensorArg};
