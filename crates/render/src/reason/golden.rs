//! What goldens show of a run's tasks.

use std::fmt;
use std::sync::Arc;

use argtape_abi::{Slot, Stage};
use argtape_model::text::count;

use super::sibling::Oddity;

/// Where a task stands to the wrong elements of the goldens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Trail {
    /// It wrote some, from inputs that no golden vouches for.
    Wrote,
    /// It feeds wrong elements, while other tasks feed right ones.
    WrongOnly,
    /// It feeds wrong elements, and so does every task.
    Wrong,
    /// It feeds right elements too.
    Both,
}

/// What a golden, which is named, shows.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Golden {
    /// A slot differs from it. For an output, the task's inputs are known to be right.
    Differs(Arc<str>, Slot, Stage),
    /// The task may be why it differs.
    Suspect(Arc<str>, Trail, Option<Oddity>),
    /// This many of its elements are never written.
    Unwritten(Arc<str>, u64),
    /// The capture does not tell whether this many of its elements are right.
    Unseen(Arc<str>, u64),
    /// So many elements of this golden are off by what a quantiser's steps could do, and a fault too.
    Stepped(Arc<str>, u64),
    /// Nothing in the run has its shape.
    Unplaced {
        /// The golden, with its dtype and shape.
        golden: String,
        /// The capture does not say which outputs share a buffer.
        lacks_addresses: bool,
    },
    /// Its values chose its place over this many others.
    PlacedByValue(Arc<str>, usize),
}

impl fmt::Display for Golden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Differs(name, slot, Stage::After) => {
                write!(f, "has the right inputs, and its slot {slot} differs from the golden {name}")
            }
            Self::Differs(name, slot, Stage::Before) => {
                write!(f, "is handed other values in slot {slot} than the golden {name} has")
            }
            Self::Suspect(name, trail, oddity) => {
                match trail {
                    Trail::Wrote => write!(f, "wrote wrong elements of {name}")?,
                    Trail::WrongOnly => write!(f, "feeds only wrong parts of {name}")?,
                    Trail::Wrong => write!(f, "feeds wrong parts of {name}")?,
                    Trail::Both => write!(f, "feeds wrong and right parts of {name}")?,
                }
                if let Some(oddity) = oddity {
                    write!(f, "; {oddity}")?;
                }
                Ok(())
            }
            Self::Unwritten(name, elements) => {
                write!(f, "no task writes {} of the golden {name}", count(*elements, "element"))
            }
            Self::Stepped(name, elements) => write!(
                f,
                "the golden {name} differs in {} by what a quantiser's steps could explain, or a fault; \
                 a golden of the quantiser's input would tell",
                count(*elements, "element")
            ),
            Self::Unseen(name, elements) => write!(
                f,
                "{} of the golden {name} not compared: no record shows those bytes",
                count(*elements, "element")
            ),
            Self::Unplaced { golden, lacks_addresses } => {
                write!(f, "the golden {golden} was not compared: no output fits it; ")?;
                if *lacks_addresses {
                    f.write_str(
                        "if tasks write it in tiles, dump the run with simpler's --enable-dep-gen, or else ",
                    )?;
                }
                f.write_str("place it with --map NAME=TASK:SLOT")
            }
            Self::PlacedByValue(name, others) => {
                let all = others + 1;
                write!(
                    f,
                    "the golden {name} has the shape of {all} outputs, and was held against the nearest"
                )
            }
        }
    }
}
