//! What the tasks of a run did to each other's bytes. Every pass stands on this one index.
//!
//! - A [`Flow`] has a run's [`Order`], and for each tensor argument the writes that its bytes came from.
//! - A view is what a task may touch. Tasks that nothing orders and that share an in-out are a [`Group`]: only their
//!   [settled](Flow::settled) state repeats from run to run, and [`Footprints`] tell who wrote which part.
//! - A record is not always what the kernel saw. [`Access::seen`] says when, and [`Flow::before`] gives the bytes.
//! - A [`Pairing`] says which task of one run is which task of another.
//! - [`rule_for`] picks the comparison rule for a task's slot.
//! - An [`Index`] builds the flow of each run of a capture once, for all passes.
//!
//! ```
//! use argtape_abi::{DType, Role, Slot, Stage, TaskId, View};
//! use argtape_flow::Flow;
//! use argtape_model::{Capture, MemorySource, Progress, Record, Task, Tensor};
//!
//! let mut source = MemorySource::new("example");
//! for (id, stage, role) in [(TaskId(0), Stage::After, Role::Output), (TaskId(1), Stage::Before, Role::Input)] {
//!     let tensor = Tensor::new(View::contiguous(DType::Uint8, &[3])?, source.store(&[1, 2, 3]));
//!     source.push(Task::new(id), vec![Record::new(id, Slot::default(), stage, role, tensor)]);
//! }
//! let flow = Flow::of(&Capture::from(source).runs()[0], &Progress::default())?;
//! assert_eq!(flow.writers(TaskId(1), Slot::default())[0].task, TaskId(0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod accesses;
mod bands;
mod build;
mod by_content;
mod contents;
mod flow;
mod footprints;
mod graph;
mod groups;
mod held;
mod index;
mod indices;
mod joins;
mod labels;
mod latest;
mod mirror;
mod neighbours;
mod order;
mod pairing;
pub mod payloads;
mod races;
mod records;
mod regions;
mod rules;
mod samples;
mod sets;
mod settled;
mod signatures;
mod store;
mod sweep;
mod tally;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod unshared;
mod uses;
mod views;

pub use accesses::{Access, Evidence, Seen};
pub use argtape_model::Result;
pub use contents::Contents;
pub use flow::{Flow, Group, Writer};
pub use footprints::{Footprints, spread};
pub use held::Held;
pub use index::Index;
pub use indices::{AccessIx, GroupIx, TaskIx};
pub use joins::{DepFold, DepSpread, ShortDeps};
pub use mirror::Mirror;
pub use neighbours::{Neighbour, is_few_enough_for_an_overrun};
pub use order::Order;
pub use pairing::{Pairing, Sources};
pub use races::{Conflict, Races, Unordered};
pub use rules::{require_known_rules, rule_for};
pub use samples::{Change, Samples};
pub use sets::{Fold, Part, Set, Sets};
pub use signatures::hash;
pub use store::{Identity, Store, covers};
pub use unshared::Unshared;
pub use uses::{NextWrites, Uses};
pub use views::{locate, overlap};
