//! The reference's side: its steps, and their values.

mod reader;
mod step;
mod steps;

pub(crate) use self::reader::Reader;
pub(crate) use self::step::{Step, widen};
pub use self::steps::Steps;
