//! argtape against real dumps, which are read in place and are no part of the project.

mod analysis;
mod import;
mod replay;
mod tensors;
