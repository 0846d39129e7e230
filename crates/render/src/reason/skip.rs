//! Why `diff` could not compare an argument, and what else it remarks on.

use std::fmt;

use argtape_abi::Slot;
use argtape_model::PayloadState;
use argtape_model::text::count;

use crate::Side;

/// Why two records were not compared.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Skip {
    /// One run has no such record; with no side, neither has.
    NoRecord(Option<Side>),
    /// The task was still running when the run or its recording ended.
    StillRunning,
    /// The payload is in this state in one run; with no side, in both.
    Payload(Option<Side>, PayloadState),
    /// No record shows a shared tensor after all its writers.
    Unsettled,
    /// Only fingerprints differ, and rounding before the task may be all that does.
    Fingerprints,
    /// The rule does not suit the tensor.
    Rule(argtape_numeric::Error),
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRecord(None) => f.write_str("neither run has the record"),
            Self::NoRecord(Some(side)) => write!(f, "{side} has no such record"),
            Self::StillRunning => f.write_str("the task was still running"),
            Self::Payload(None, state) => write!(f, "in both runs, {}", state.explain()),
            Self::Payload(Some(side), state) => write!(f, "in {side}, {}", state.explain()),
            Self::Unsettled => {
                f.write_str("tasks share the tensor, and no record has its bytes after them all")
            }
            Self::Fingerprints => f.write_str("the fingerprints differ, which may be rounding"),
            Self::Rule(error) => error.fmt(f),
        }
    }
}

/// What is worth knowing of a diff, and is no fault. A number counts what it goes for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Remark {
    /// Inputs that differ in bytes which no task wrote, with no effect on any output.
    UnusedBytes(u64),
    /// Scalars that differ as addresses do, with no effect on any output.
    Addresses(u64),
    /// Results that could not be compared.
    ResultsUnjudged(u64),
    /// The capture holds marked tasks only, and nothing shows that the results are among them.
    ResultsUnknown,
    /// Tasks that differ after rounding changed a choice.
    AfterChoice(u64),
    /// Tasks that differ after two kinds of attention filled wholly masked rows differently.
    AfterPadding(u64),
    /// Tasks whose outputs were compared by their statistics alone.
    ByStatistics(u64),
    /// Further tasks that read inputs of the run which differ.
    MoreRunInputs(u64),
    /// What else could explain a cause: an input was ignored.
    SlotIgnored(Slot),
    /// The same: an input that no task wrote could not be compared.
    SlotUnseen(Slot),
    /// The same: an in-out differed in bytes with no recorded producer.
    SlotDiffered(Slot),
    /// The same: a pure output's old bytes were wrong.
    OldBytesWrong(Slot),
    /// The same: some arguments have no record.
    ArgumentsHidden,
    /// The same: other tasks of its kernel added to the same elements.
    SharesElements,
}

impl Remark {
    /// The same remark, made this many times.
    #[must_use]
    pub fn times(self, times: u64) -> Self {
        match self {
            Self::UnusedBytes(each) => Self::UnusedBytes(each * times),
            Self::Addresses(each) => Self::Addresses(each * times),
            Self::ResultsUnjudged(each) => Self::ResultsUnjudged(each * times),
            Self::AfterChoice(each) => Self::AfterChoice(each * times),
            Self::AfterPadding(each) => Self::AfterPadding(each * times),
            Self::ByStatistics(each) => Self::ByStatistics(each * times),
            other => other,
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UnusedBytes(inputs) => {
                let inputs = count(inputs, "input");
                write!(f, "bytes that no task wrote differ in {inputs}, and no output differs for it")
            }
            Self::Addresses(scalars) => {
                let scalars = count(scalars, "scalar");
                write!(f, "what seem to be addresses differ in {scalars}, and no output does")
            }
            Self::ResultsUnjudged(results) => {
                write!(f, "{} of the run could not be compared", count(results, "result"))
            }
            Self::ResultsUnknown => f.write_str(
                "a capture holds marked tasks only, and nothing shows that the results are among them",
            ),
            Self::AfterChoice(tasks) => {
                let tasks = count(tasks, "task");
                write!(f, "{tasks} could not be judged: rounding changed a choice that comes before")
            }
            Self::AfterPadding(tasks) => write!(
                f,
                "{} could not be judged: a mask hides whole rows, as left padding does, and the runs' attentions fill \
                 those differently; compare runs without padding",
                count(tasks, "task")
            ),
            Self::ByStatistics(tasks) => {
                let tasks = count(tasks, "task");
                write!(f, "{tasks} compared by statistics alone, which a fault need not change")
            }
            Self::MoreRunInputs(tasks) => {
                let tasks = count(tasks, "more task");
                write!(f, "the runs' own inputs differ for {tasks} too, so values prove little")
            }
            Self::SlotIgnored(slot) => write!(f, "slot {slot} was ignored"),
            Self::SlotUnseen(slot) => write!(f, "slot {slot}, which no task writes, could not be compared"),
            Self::SlotDiffered(slot) => write!(
                f,
                "slot {slot} differed before the task, in bytes with no recorded producer (uninitialised, perhaps)"
            ),
            Self::OldBytesWrong(slot) => {
                write!(f, "slot {slot} already differed, and the kernel may read or keep its old bytes")
            }
            Self::ArgumentsHidden => f.write_str("some of its arguments were not recorded"),
            Self::SharesElements => f.write_str(
                "several tasks of this kernel write the same elements, and not each need be at fault",
            ),
        }
    }
}
