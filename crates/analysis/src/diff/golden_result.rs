//! How one golden fared, as data and in words.

use std::fmt::{self, Formatter};

use argtape_abi::{Slot, Stage};
use argtape_model::text::{count, list};
use serde::Serialize;

use super::divergence::{SlotDifference, ids};
use crate::Site;
use crate::report::HeatMap;

/// How one golden compares with the run.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct GoldenResult {
    /// The golden.
    pub name: String,
    /// The first task that wrote a wrong element, or else the last that wrote any. `None` if no task touches it.
    #[serde(flatten)]
    pub site: Option<Site>,
    /// That task's slot.
    pub slot: Option<Slot>,
    /// That argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// Whether all of it was compared, and is right.
    pub passed: bool,
    /// The number of elements that no task wrote, though the golden has other values there than they had.
    pub unwritten: u64,
    /// The number of elements that could not be compared.
    pub unseen: u64,
    /// Every task that wrote wrong elements. Only those under [`Diff::causes`](crate::Diff::causes)
    /// are known to be at fault.
    pub wrong_writers: Vec<Site>,
    /// How the whole differs, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<SlotDifference>,
    /// Whether it describes a result or an input.
    pub stage: Stage,
    #[serde(skip)]
    pub(crate) is_exact: bool,
    #[serde(skip)]
    pub(crate) heat_map: Option<HeatMap>,
}

impl GoldenResult {
    /// Whether something of it is known to be wrong.
    pub fn is_wrong(&self) -> bool {
        self.unwritten > 0 || self.difference.is_some()
    }
}

/// The answer where goldens differ and no task is known to be the cause.
pub(super) fn headline(goldens: &[GoldenResult]) -> Option<String> {
    let wrong: Vec<&GoldenResult> = goldens.iter().filter(|golden| golden.is_wrong()).collect();
    let first = wrong.first()?;
    if wrong.iter().all(|golden| golden.wrong_writers.is_empty() && golden.unwritten > 0) {
        let elements = count(first.unwritten, "element");
        return Some(format!("No task writes {elements} of the golden {}.", first.name));
    }
    let mut names: Vec<&str> = wrong.iter().map(|golden| golden.name.as_str()).collect();
    names.dedup();
    let noun = if names.len() == 1 { "golden" } else { "goldens" };
    let names = list(names, 3);
    Some(format!("The run differs from the {noun} {names}, and no single task is shown to be the cause."))
}

impl fmt::Display for GoldenResult {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        let difference = self.difference.as_ref().map(|difference| difference.message.replace('\n', "\n  "));
        match (self.site.as_ref().zip(self.slot), difference) {
            (_, Some(difference)) if self.wrong_writers.len() > 1 => {
                let tasks = count(self.wrong_writers.len() as u64, "task");
                write!(f, "{name} differs from {tasks}: {}\n  {difference}", ids(&self.wrong_writers))?;
            }
            (Some((site, slot)), Some(difference)) => {
                write!(f, "{name} differs from {site}, {}\n  {difference}", site.slot(slot))?;
            }
            (Some((site, slot)), None) => {
                let extent = if self.passed { "" } else { " in part" };
                write!(f, "{name} matches {site}, {}{extent}", site.slot(slot))?;
            }
            (None, _) => write!(f, "{name} is written by no task")?,
        }
        if self.unwritten > 0 && self.site.is_some() {
            write!(f, "\n  no task writes {} of it", count(self.unwritten, "element"))?;
        }
        Ok(())
    }
}
