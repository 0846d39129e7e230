//! msprobe's dumps of a PyTorch run: `dump.json`, its two sidecars, and a file for each saved tensor.

mod arguments;
mod document;
mod dump;
mod folders;
mod label;
mod literal;
mod node;
mod sidecars;
mod tensor;
mod tensor_files;

pub(crate) use folders::{holds_dumps, open};
