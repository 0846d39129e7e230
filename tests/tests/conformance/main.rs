//! argtape against real dumps, which are read in place and are no part of the project.

mod analysis;
mod goldens;
mod import;
mod later;
mod msprobe;
mod orchestration;
mod qwen;
mod replay;
mod replayable;
mod steps;
mod tensors;
