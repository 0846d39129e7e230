//! simpler's args dump: a JSON manifest, a file of payloads, and sidecars beside them.

mod buffers;
mod deps;
mod dump;
mod executions;
mod fields;
mod files;
mod graph;
mod heap;
mod json;
mod losses;
mod manifest;
mod names;
mod nested;
mod payloads;
mod program;
mod roles;
mod row;
mod sidecars;
mod swimlane;

pub(crate) use dump::Dump;
pub(crate) use files::Files;
