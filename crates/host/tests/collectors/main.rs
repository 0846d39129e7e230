//! The device's and the host's collector together, with stand-ins for the runtime around them.

mod once;
mod rings;
mod runtime;
mod task;
