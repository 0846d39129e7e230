//! The passes, and how each came out.

use std::fmt;

use argtape_replay::Supplied;
use serde::Serialize;

/// One way to judge a run. Where two name the same task, the earlier says what is wrong with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Pass {
    /// NaNs, races, unfinished tasks and damage.
    Check,
    /// Each operator of a framework, run again at high precision.
    Operators,
    /// A reference for each kernel.
    Reference,
    /// The intermediate values of a reference for the whole run.
    Steps,
    /// Another run, or goldens.
    Diff,
    /// The kernels, run again.
    Replay,
}

impl Pass {
    /// Whether it computes each task's right outputs from its inputs.
    pub(crate) fn recomputes_tasks(self) -> bool {
        matches!(self, Self::Reference | Self::Operators)
    }

    /// What it must be given.
    pub(crate) fn needs(self) -> &'static str {
        match self {
            Self::Check => "a capture that holds tasks",
            Self::Diff => "--against, with a good run or goldens of the results",
            Self::Steps => "--steps, with the intermediate values of a reference",
            Self::Replay => "--kernel or --kernels, with kernels that you trust",
            Self::Operators => "the argtape command of the Python package, torch, and the tensors' values",
            Self::Reference => "--reference, with each kernel's maths in Python",
        }
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What one pass amounts to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// Something is wrong.
    Wrong,
    /// All that it was asked is right.
    Passed,
    /// It saw nothing wrong, and could not judge all that it was asked.
    Unchecked,
    /// What it was given has nothing in common with the run.
    OtherInputs,
    /// It lacks what it needs.
    NotRun,
}

/// One pass's part in an answer.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PassReport {
    /// Which.
    pub name: Pass,
    /// Whether it ran.
    pub ran: bool,
    /// How it came out.
    pub outcome: Outcome,
    /// That in a few words, if it ran.
    pub message: Option<String>,
    /// What it needs, if it did not.
    pub needs: Option<String>,
    /// What it could not judge, and what else is worth knowing.
    pub notes: Vec<String>,
    /// What it took from the capture's folder, or from the given inputs, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<String>,
    /// The inputs that stood in for payloads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Supplied>,
}

impl PassReport {
    pub(crate) fn ran(name: Pass, outcome: Outcome, message: String) -> Self {
        Self { ran: true, outcome, message: Some(message), needs: None, ..Self::not_run(name) }
    }

    pub(crate) fn not_run(name: Pass) -> Self {
        let needs = Some(name.needs().into());
        Self {
            name,
            ran: false,
            outcome: Outcome::NotRun,
            message: None,
            needs,
            notes: Vec::new(),
            used: None,
            inputs: Vec::new(),
        }
    }
}
