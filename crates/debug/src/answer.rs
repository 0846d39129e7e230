//! The one answer.

use std::path::PathBuf;

use argtape_abi::Slot;
use argtape_analysis::Status;
use argtape_render::{Finding, KernelLine, Kind, Site};
use serde::Serialize;

use crate::outcome::{Pass, PassReport};

/// The answer in a word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Conclusion {
    /// A fault is shown.
    Found,
    /// The run is wrong, and the evidence gives no single task.
    Suspects,
    /// The run's values were judged, and all that was asked for passed.
    Clean,
    /// Nothing was found, but there was nothing to judge the values by, or some of them could not be judged.
    Unchecked,
}

/// What [`debug`](crate::debug) found. It prints on one screen.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Answer {
    /// The answer in a word.
    pub verdict: Conclusion,
    /// The first of `findings`, if the verdict is [`Conclusion::Found`]. A fault that is no task's, such as damage or a
    /// result that nothing wrote, names none.
    pub first: Option<Finding>,
    /// Every task that is at fault by itself, earliest first.
    pub causes: Vec<Cause>,
    /// Those, with one entry for the tasks of a kernel that have one fault; then what is wrong and is no task's fault.
    pub findings: Vec<Finding>,
    /// Tasks that may be at fault where the evidence singles out none, likeliest first.
    pub suspects: Vec<Finding>,
    /// What would decide, where the evidence does not.
    pub advice: Vec<String>,
    /// Each pass: how it came out, or what it needs.
    pub passes: Vec<PassReport>,
    /// The number of tasks in the capture.
    pub tasks: u64,
    /// Where the page was saved.
    #[serde(serialize_with = "argtape_render::lossy_path")]
    pub path: Option<PathBuf>,
}

/// One task that is at fault by itself.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The slot in which its fault shows.
    pub slot: Option<Slot>,
    /// That argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// The kind of fault.
    pub kind: Kind,
    /// What is wrong with it.
    pub message: String,
    /// The passes that show it.
    pub passes: Vec<Pass>,
    /// Where the fault shows in the kernel's code. Of the tasks with one fault, the first has this.
    #[serde(flatten)]
    pub line: Option<Box<KernelLine>>,
}

impl Answer {
    /// The command's exit code.
    pub fn status(&self) -> Status {
        match self.verdict {
            Conclusion::Found | Conclusion::Suspects => Status::Found,
            Conclusion::Clean => Status::NothingFound,
            Conclusion::Unchecked if self.tasks == 0 => Status::Unable,
            Conclusion::Unchecked => Status::Unchecked,
        }
    }
}
