//! One fault or note.

use std::fmt;

use argtape_abi::{Slot, Stage, TaskId};
use argtape_model::text::count;
use argtape_model::{Kernels, Place};
use serde::Serialize;

use crate::{Call, Detail, KernelLine, Kind, Reason, Site};

/// One fault, in one task or in many, or one thing that is worth knowing.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    pub kind: Kind,
    /// The run, if the capture has several.
    #[serde(flatten)]
    pub place: Place,
    /// The task, if it is about one; of many, the first.
    pub task: Option<TaskId>,
    /// That task's kernels.
    pub func: Kernels,
    /// Their name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// For an operator, where the program called it.
    #[serde(flatten)]
    pub call: Option<Box<Call>>,
    /// The slot, if it is about one.
    pub slot: Option<Slot>,
    /// That argument's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arg: Option<String>,
    /// The stage of the record that shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// All of it in a sentence.
    pub message: String,
    /// What shows it, a line each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    /// How many tasks have this fault.
    pub count: u64,
    /// Those tasks, where there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskId>,
    /// What its kind adds.
    #[serde(flatten)]
    pub detail: Option<Detail>,
    /// Where it shows in the kernel's code, if the kernel was given.
    #[serde(flatten)]
    pub line: Option<Box<KernelLine>>,
    /// Why, as a value.
    #[serde(skip)]
    pub reason: Reason,
    #[serde(skip)]
    site: Option<Site>,
}

impl Finding {
    /// A finding about no task in particular.
    pub fn new(kind: Kind, reason: impl Into<Reason>) -> Self {
        let reason = reason.into();
        Self {
            kind,
            place: Place::default(),
            task: None,
            func: Kernels::default(),
            kernel: None,
            call: None,
            slot: None,
            arg: None,
            stage: None,
            message: reason.to_string(),
            evidence: Vec::new(),
            count: 1,
            tasks: Vec::new(),
            detail: None,
            line: None,
            reason,
            site: None,
        }
    }

    /// The same, about a task.
    #[must_use]
    pub fn at(mut self, site: Site, slot: Option<Slot>, stage: Option<Stage>) -> Self {
        self.place = site.place;
        self.task = Some(site.task);
        self.func = site.func;
        self.slot = slot;
        self.stage = stage;
        self.kernel = Some(site.name().into());
        self.call = site.call.clone();
        self.arg = site.arg(slot);
        self.site = Some(site);
        self.reword();
        self
    }

    /// The same, in one of a capture's runs.
    #[must_use]
    pub fn in_run(self, place: Place) -> Self {
        Self { place, ..self }
    }

    /// The same, with what its kind adds.
    #[must_use]
    pub fn with(self, detail: Detail) -> Self {
        Self { detail: Some(detail), ..self }
    }

    /// The same, with more that shows it. Each line of `evidence` is one entry.
    #[must_use]
    pub fn because(mut self, evidence: impl fmt::Display) -> Self {
        self.evidence.extend(evidence.to_string().lines().map(str::to_owned));
        self
    }

    /// Says where it shows in the kernel's code. That leads the evidence.
    pub fn place_at(&mut self, line: Box<KernelLine>) {
        self.evidence.splice(..0, line.to_string().lines().map(str::to_owned));
        self.line = Some(line);
    }

    /// Its task, if it is about one.
    pub fn site(&self) -> Option<&Site> {
        self.site.as_ref()
    }

    /// Every task that has this fault.
    pub fn all_tasks(&self) -> &[TaskId] {
        if self.tasks.is_empty() { self.task.as_slice() } else { &self.tasks }
    }

    /// Counts `other`'s tasks as having this fault too.
    pub(crate) fn absorb(&mut self, other: &Self) {
        if self.tasks.is_empty() {
            self.tasks.extend(self.task);
        }
        for &task in other.all_tasks() {
            if self.tasks.last() != Some(&task) {
                self.tasks.push(task);
            }
        }
        self.count = self.tasks.len() as u64;
    }

    /// Its message, after its run if the capture has several.
    pub fn message_with_run(&self) -> String {
        format!("{}{}", self.place, self.message)
    }

    /// Its reason in words, with the names of its task's arguments.
    pub fn reason_in_words(&self) -> String {
        let words = self.reason.to_string();
        self.site.as_ref().map(|site| site.naming_slots(&words)).unwrap_or(words)
    }

    pub(crate) fn reword(&mut self) {
        let words = self.reason_in_words();
        self.message = match (&self.site, &self.reason) {
            (None, reason) | (_, reason @ Reason::Said(_)) => reason.to_string(),
            (Some(site), Reason::Parting(_)) => {
                format!("{}{}: {words}", site.in_its_run(), site.source_location())
            }
            (Some(site), Reason::Nan(_) | Reason::Grounds(_)) => {
                format!("{}{}, {words}", site.in_its_run(), site.source_location())
            }
            (Some(site), _) => format!("{}, {words}", site.in_its_run()),
        };
        if self.count > 1 {
            self.message += &format!(" (and so for {} of this kernel)", count(self.count - 1, "more task"));
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message_with_run())
    }
}
