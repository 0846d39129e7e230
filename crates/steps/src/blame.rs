//! From what matches and what does not, to the tasks that are at fault.

mod arguments;
mod cause;
mod evidence;
mod inputs;
mod members;
mod operation;
mod product;
mod repeated_view;
mod suspects;
mod trace;
mod wrong_operand;
mod wrong_scalar;

pub(crate) use self::arguments::Arguments;
pub(crate) use self::cause::{Blamed, causes, finding_at};
pub(crate) use self::evidence::{seem_other_inputs, tallies};
pub(crate) use self::suspects::suspects;
pub(crate) use self::trace::Trace;
