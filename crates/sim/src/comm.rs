//! Communication between ranks. `docs/reference/ranks.md` states the model.
//!
//! A call changes only its core's cache, or a queue. Windows change when no kernel of any rank can go
//! on, in a fixed order. So a run is repeatable, and data arrives as late as the program allows.
//!
//! The fabric's lock is taken before a runtime's, never after.

mod cache;
mod deadlock;
mod fabric;
mod memory;
mod port;
mod settle;
mod signallers;

pub(crate) use self::deadlock::describe;
pub(crate) use self::fabric::{Fabric, Halt, Link, RankRuntime, SEPARATE_PROCESSES};
pub(crate) use self::port::CorePort;
