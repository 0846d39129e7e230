//! What came of a run.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use argtape_abi::TaskId;
use argtape_format::{Kernels, Lost, text};
use serde::Serialize;

use crate::Platform;

/// What came of a run. Its text and its JSON are what `argtape run` prints.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct RunReport {
    /// The chip.
    pub platform: Platform,
    /// Tasks submitted in one round.
    pub tasks: u64,
    /// Those that completed.
    pub completed: u64,
    /// Rounds begun.
    pub rounds: u32,
    /// The tape, if one was written.
    #[serde(serialize_with = "lossy_path")]
    pub tape: Option<PathBuf>,
    /// Records in the tape.
    pub records: u64,
    /// Bytes in their payloads.
    pub payload_bytes: u64,
    /// Payload bytes in the file, after equal ones are shared.
    pub stored_bytes: u64,
    /// What was offered to the recorder and is not in the tape.
    pub lost: Lost,
    /// How long schedulers waited for the host.
    #[serde(rename = "waited_seconds", serialize_with = "seconds")]
    pub waited: Duration,
    /// Why the run ended early, if it did.
    pub stop: Option<Stop>,
    /// Why the tape is not whole, if a write failed or shared memory was overwritten. The run's own
    /// results are not affected.
    pub failure: Option<String>,
    /// What the user should be told.
    pub warnings: Vec<String>,
}

fn seconds<S: serde::Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}

fn lossy_path<S: serde::Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(serializer)
}

/// Why a run ended early.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Stop {
    /// `crashed`, `timeout` or `interrupted`.
    pub kind: &'static str,
    /// The task that crashed, or else the earliest that was still running.
    pub task: Option<TaskId>,
    /// That task's kernels.
    pub func: Kernels,
    /// Every task that was dispatched and never completed.
    pub unfinished: Vec<TaskId>,
    /// All of that in words.
    pub message: String,
}

impl RunReport {
    /// Whether every task completed and the tape, if any, has all that was selected.
    pub fn is_clean(&self) -> bool {
        self.stop.is_none() && self.failure.is_none() && !self.lost.any()
    }
}

impl fmt::Display for RunReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = text::count(self.tasks, "task");
        match &self.stop {
            Some(stop) => write!(
                f,
                "The run stopped: {}.\n{} of {tasks} completed on {}.",
                stop.message, self.completed, self.platform
            )?,
            None if self.rounds > 1 => {
                write!(f, "Ran {} rounds of {tasks} on {}.", self.rounds, self.platform)?
            }
            None => write!(f, "Ran {tasks} on {}.", self.platform)?,
        }
        let Some(tape) = &self.tape else { return write!(f, " Nothing was recorded.") };
        let (records, payloads, stored) = (
            text::count(self.records, "record"),
            text::size(self.payload_bytes),
            text::size(self.stored_bytes),
        );
        write!(f, "\n{}: {records}, {payloads} of payloads ({stored} stored).", tape.display())?;
        if self.lost.any() {
            write!(f, "\nLost: {}.", self.lost)?;
        }
        self.failure.iter().try_for_each(|failure| write!(f, "\nThe tape is not whole: {failure}"))
    }
}
