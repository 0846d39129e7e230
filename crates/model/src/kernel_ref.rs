//! A kernel as a user names it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use argtape_abi::FuncId;

use crate::{Capture, Meta, Task, text};

/// A kernel as a user names it: by func id, or by name in any letter case.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KernelRef {
    /// By func id.
    Id(FuncId),
    /// By name.
    Name(String),
}

impl KernelRef {
    /// Whether this names `func` in the run that `meta` describes.
    pub fn names(&self, func: FuncId, meta: &Meta) -> bool {
        match self {
            Self::Id(id) => *id == func,
            Self::Name(name) => meta.kernel_name(func).is_some_and(|known| {
                // Of two kernels whose names differ only in case, an exact spelling picks one.
                let exact = || meta.kernels.values().any(|kernel| kernel.name.as_ref() == Some(name));
                known == name || (known.eq_ignore_ascii_case(name) && !exact())
            }),
        }
    }

    /// The func ids that this names among those that `capture` runs.
    pub fn funcs_in(&self, capture: &Capture) -> BTreeSet<FuncId> {
        let runs = capture.runs().iter();
        runs.flat_map(|run| run.summary().counts.funcs().filter(|&func| self.names(func, run.meta())))
            .collect()
    }

    /// Whether this is an operator's name or whole parts of it, as `mm` and `aten.mm` are of `aten.mm.default`.
    pub fn names_operator(&self, operator: &str) -> bool {
        let Self::Name(name) = self else { return false };
        let wanted: Vec<&str> = name.split('.').collect();
        let parts: Vec<&str> = operator.split('.').collect();
        parts.windows(wanted.len()).any(|run| run.iter().zip(&wanted).all(|(a, b)| a.eq_ignore_ascii_case(b)))
    }

    /// Whether this is the whole of a call's label, such as `Functional.softmax.1.forward`.
    pub(crate) fn is_label(&self, label: Option<&str>) -> bool {
        matches!(self, Self::Name(name) if label.is_some_and(|label| label.eq_ignore_ascii_case(name)))
    }

    /// Whether this names the operator of `task`, or is its label.
    fn names_call(&self, task: &Task) -> bool {
        task.operator().is_some_and(|operator| self.names_operator(operator) || self.is_label(task.label()))
    }

    /// Whether this names any kernel of `task`, or its call.
    pub fn matches(&self, task: &Task, meta: &Meta) -> bool {
        task.funcs().any(|func| self.names(func, meta)) || self.names_call(task)
    }
}

impl FromStr for KernelRef {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.parse().map_or_else(|_| Self::Name(text.trim().into()), Self::Id))
    }
}

impl fmt::Display for KernelRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Name(name) => text::printable(name).fmt(f),
        }
    }
}
