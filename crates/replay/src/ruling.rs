//! A verdict, and its grounds.

use std::fmt;

use argtape_abi::Slot;
use argtape_numeric::{Comparison, Deviation};
use argtape_render::Difference;
use argtape_render::reason::replay::{Ground, Grounds, Lack};
use serde::Serialize;

/// How a task fared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// Every output has the expected bits.
    Exact,
    /// Every output passes its rule.
    Close,
    /// An output is wrong, or the kernel broke the terms of its arguments.
    Differs,
    /// The kernel died.
    Crashed,
    /// The kernel did not return in time.
    Timeout,
    /// It ran, with nothing or too little to compare to.
    Unchecked,
    /// The capture lacks something that the task needs.
    NotReplayable,
}

impl Verdict {
    /// Whether this is a finding.
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Differs | Self::Crashed | Self::Timeout)
    }

    /// Whether the outputs were compared, and passed.
    pub fn is_good(self) -> bool {
        matches!(self, Self::Exact | Self::Close)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A verdict with its grounds.
#[derive(Debug, Clone)]
pub(crate) struct Ruling {
    pub verdict: Verdict,
    pub slot: Option<Slot>,
    pub grounds: Grounds,
    pub difference: Option<Box<Difference>>,
    /// How far a `close` output is from the expected one.
    pub deviation: Deviation,
}

impl Ruling {
    pub const EXACT: Self = Self {
        verdict: Verdict::Exact,
        slot: None,
        grounds: Grounds(Vec::new()),
        difference: None,
        deviation: Deviation::NONE,
    };

    pub fn new(verdict: Verdict, slot: Option<Slot>, ground: Ground) -> Self {
        Self { verdict, slot, grounds: Grounds(vec![ground]), ..Self::EXACT }
    }

    pub fn lacking(slot: Option<Slot>, ground: Ground) -> Self {
        Self::new(Verdict::NotReplayable, slot, ground)
    }

    pub fn unchecked(slot: Slot, ground: Ground) -> Self {
        Self::new(Verdict::Unchecked, Some(slot), ground)
    }

    pub fn not_compared(slot: Slot, lack: Lack) -> Self {
        Self::unchecked(slot, Ground::NotCompared { slot, lack })
    }

    pub fn not_settled(slot: Slot) -> Self {
        Self::unchecked(slot, Ground::NotSettled { slot })
    }

    pub fn differs(slot: Slot, ground: Ground) -> Self {
        Self::new(Verdict::Differs, Some(slot), ground)
    }

    /// The ruling on one of `members` tasks that may be behind the `wrong` result in a shared slot.
    pub fn suspect(slot: Slot, members: usize, wrong: Self) -> Self {
        let ruling = Self::unchecked(slot, Ground::SumIsWrong { slot, members });
        Self { difference: wrong.difference.clone(), ..ruling.over(wrong) }
    }

    /// The comparison that it rests on, with its slot.
    pub fn comparison(&self) -> Option<(Slot, &Comparison)> {
        match self.grounds.first()? {
            Ground::Compared { slot, comparison, .. } => Some((*slot, comparison)),
            _ => None,
        }
    }

    /// Adds a clause to the grounds.
    pub fn and(mut self, more: Ground) -> Self {
        self.grounds.0.push(more);
        self
    }

    /// This ruling in place of `earlier`, whose grounds follow its own.
    pub fn over(mut self, earlier: Self) -> Self {
        self.grounds.0.extend(earlier.grounds.0);
        self
    }

    /// Whether the task is one of those that may be behind its group's wrong result.
    fn is_suspect(&self) -> bool {
        matches!(self.grounds.first(), Some(Ground::SumIsWrong { .. }))
    }

    /// Whether it is bad, or a suspect.
    pub fn is_wrong(&self) -> bool {
        self.verdict.is_bad() || self.is_suspect()
    }

    /// A group's wrong result is graver than anything that could not be judged.
    pub fn is_graver_than(&self, other: &Self) -> bool {
        let gravity = |ruling: &Self| (ruling.verdict.is_bad(), ruling.is_suspect(), ruling.verdict);
        gravity(self) > gravity(other)
    }

    /// The graver of two rulings on one task; of two alike, this one.
    pub fn or_worse(self, other: Self) -> Self {
        if other.is_graver_than(&self) { other } else { self }
    }
}
