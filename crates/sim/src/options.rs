//! Settings as a user gives them, in a scene's `[run]` table or as flags.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use argtape_abi::{FuncId, Level, Slot, TaskId};

use crate::Platform;

/// The settings of `argtape run`, each named as its flag. What is not set has its default.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct RunOptions {
    /// `--platform`.
    pub platform: Option<Platform>,
    /// `-o`: the tape, or the folder of a job's tapes. `{rank}` in it stands for the rank.
    pub output: Option<PathBuf>,
    /// `--force`.
    pub force: bool,
    /// `--dump-args`. A selector inside the level is not used: the fields below make it.
    pub dump_args: Option<Level>,
    /// `--dump-args-payload-func-id`.
    pub payload_funcs: Vec<FuncId>,
    /// `--dump-args-payload-kernel`.
    pub payload_kernels: Vec<String>,
    /// `--dump-args-payload-slot`.
    pub payload_slots: Vec<Slot>,
    /// `--dump-args-payload-tasks`.
    pub payload_tasks: Option<TaskRange>,
    /// `--dump-args-payload-every`.
    pub payload_every: Option<NonZeroU64>,
    /// `--dump-args-payload-first`.
    pub payload_first: Option<NonZeroU64>,
    /// `--dump-inputs`.
    pub dump_inputs: bool,
    /// `--dump-outputs-before`.
    pub dump_outputs_before: bool,
    /// `--dump-once`.
    pub dump_once: Vec<String>,
    /// `--fingerprint`.
    pub fingerprint: bool,
    /// `--budget`.
    pub budget: Option<u64>,
    /// `--keep-last`.
    pub keep_last: Option<NonZeroU64>,
    /// `--rounds`.
    pub rounds: Option<NonZeroU32>,
    /// `--dump-round`.
    pub dump_round: Option<u32>,
    /// `--runtime-profiling`.
    pub runtime_profiling: Option<bool>,
    /// `--timeout`.
    pub timeout: Option<Duration>,
    /// `--deadline`.
    pub deadline: Option<Duration>,
    /// `--ring-size`.
    pub ring_size: Option<u64>,
    /// `--rank`. Without it, the launcher's.
    pub rank: Option<u32>,
    /// `--ranks`: how many chips to simulate in this process.
    pub ranks: Option<u32>,
    /// `--pin`.
    pub pins: Vec<(String, String)>,
}

/// Task ids from one to another, both included: `10..20`, `10-20`, `10..`, `..20` or `10`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskRange(pub RangeInclusive<TaskId>);

impl FromStr for TaskRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) =
            ["..=", "..", "-", ":"].iter().find_map(|dots| text.split_once(dots)).unwrap_or((text, text));
        let bound =
            |text: &str, open| if text.trim().is_empty() { Some(TaskId(open)) } else { text.parse().ok() };
        match bound(first, 0).zip(bound(last, u64::MAX)) {
            Some((first, last)) if first <= last && !text.trim().is_empty() && !text.starts_with('-') => {
                Ok(Self(first..=last))
            }
            _ => Err("expected a range of task ids, such as 10..20, with the lower first"),
        }
    }
}

/// Reads a time in seconds, above zero: `2`, `0.5`, `2s`.
pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds =
        text.trim().trim_end_matches('s').trim_end().parse().ok().filter(|&seconds: &f64| seconds > 0.0);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected a number of seconds above 0")
}
