//! Random task graphs with one planted fault or none, and grades for what each command says of them.
//!
//! The right answer comes from the planting and from a plain evaluation of the graph. A command is judged only by
//! its status and its JSON.

mod answer;
mod builder;
mod case;
mod commands;
mod grade;
mod kind;
mod oracle;
mod plant;
mod stages;
mod table;

pub use case::Case;
pub use commands::{Command, Graded};
pub use grade::Grade;
pub use table::Table;
