//! simpler's args dump: a JSON manifest, a file of payloads, and sidecars beside them.
//!
//! `dump` opens one, in these steps:
//!
//! 1. `files` finds its parts.
//! 2. `manifest` reads each `entry` through `json` and `fields`, and keeps it as a `row`. It sorts those into
//!    `executions`, and notes the `losses`. An execution's rows and the `payloads` make its `records`.
//! 3. The `sidecars` add times (`swimlane`), names (`name_map`, `program`) and `deps`. From the last come `roles`,
//!    the tasks' order (`graph`, `nested`) and their buffers (`buffers`, `heap`).
//! 4. `summary` counts what there is, and words the warnings.

mod buffers;
mod deps;
mod dump;
mod entry;
mod executions;
mod fields;
mod files;
mod graph;
mod heap;
mod json;
mod losses;
mod manifest;
mod name_map;
mod nested;
mod payloads;
mod program;
mod records;
mod roles;
mod row;
mod sidecars;
mod summary;
mod swimlane;

pub(crate) use dump::Dump;
pub(crate) use files::Files;
