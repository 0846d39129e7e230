//! The pass on programs whose faults are known.

mod arguments;
mod faults;
mod groups;
mod layouts;
mod program;
mod sources;
