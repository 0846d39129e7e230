//! What came of a run.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use argtape_abi::TaskId;
use argtape_host::Recording;
use argtape_model::{Kernels, Lost, text};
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
    /// The tape, or the folder of all ranks' tapes, if anything was recorded.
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
    /// After a run on several ranks, each one's own report. The fields above add them up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranks: Vec<RunReport>,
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
    /// What happened.
    pub kind: StopKind,
    /// The rank that the other fields tell of, in a run on several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// The task that crashed, or else the earliest that was still running.
    pub task: Option<TaskId>,
    /// That task's kernels.
    pub func: Kernels,
    /// Every task that was dispatched and never completed.
    pub unfinished: Vec<TaskId>,
    /// All of that in words.
    pub message: String,
}

/// What ended a run early.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StopKind {
    /// A kernel crashed or panicked.
    Crashed,
    /// No task completed within [`RunConfig::timeout`](crate::RunConfig::timeout).
    Timeout,
    /// Every kernel waits for a signal, and none is on its way.
    Deadlock,
    /// The run was cancelled, or its orchestration failed.
    Interrupted,
    /// Another rank stopped. Only one rank's own report says this.
    Peer,
}

/// Each warning once, with the ranks that gave it unless all did.
fn warnings_of(ranks: &[RunReport]) -> Vec<String> {
    let mut warnings = Vec::new();
    for warning in ranks.iter().flat_map(|own| &own.warnings) {
        let on: Vec<usize> =
            (0..ranks.len()).filter(|&rank| ranks[rank].warnings.contains(warning)).collect();
        let warning = match on.len() {
            everywhere if everywhere == ranks.len() => warning.clone(),
            1 => format!("rank {}: {warning}", on[0]),
            _ => format!("ranks {}: {warning}", text::list(on, 8)),
        };
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    warnings
}

impl RunReport {
    /// Takes what the tape at `path` holds and lacks.
    pub(crate) fn add_tape(&mut self, path: &Path, Recording { summary, failure, .. }: Recording) {
        self.tape = Some(path.to_owned());
        self.records = summary.counts.records;
        self.payload_bytes = summary.counts.payload_bytes;
        self.stored_bytes = summary.stored_bytes;
        self.lost = summary.lost;
        self.waited = summary.waited;
        let damage = summary.damage.first().map(|damage| damage.message.clone());
        self.failure = failure.map(|error| error.to_string()).or(damage);
        self.warnings.extend(summary.warnings);
    }

    /// Adds up the ranks' reports. `culprit` is the rank that stopped first.
    pub(crate) fn of_ranks(mut ranks: Vec<Self>, folder: Option<&Path>, culprit: Option<u32>) -> Self {
        let mut all = Self::default();
        for (rank, own) in (0..).zip(&mut ranks) {
            if let Some(stop) = &mut own.stop {
                stop.rank = Some(rank);
            }
            all.platform = own.platform;
            all.rounds = all.rounds.max(own.rounds);
            all.tasks += own.tasks;
            all.completed += own.completed;
            all.records += own.records;
            all.payload_bytes += own.payload_bytes;
            all.stored_bytes += own.stored_bytes;
            all.lost += own.lost;
            all.waited += own.waited;
            if own.tape.is_some() {
                all.tape = folder.map(Path::to_owned);
            }
            all.failure = all.failure.or(own.failure.as_ref().map(|why| format!("rank {rank}: {why}")));
        }
        all.warnings = warnings_of(&ranks);
        let stops = ranks.iter().filter_map(|own| own.stop.as_ref());
        let cause = stops
            .min_by_key(|stop| (stop.kind != StopKind::Crashed, stop.rank != culprit, stop.task.is_none()));
        all.stop = cause.cloned().map(|stop| match stop.rank {
            Some(rank) if matches!(stop.kind, StopKind::Crashed | StopKind::Timeout) => {
                Stop { message: format!("on rank {rank}, {}", stop.message), ..stop }
            }
            _ => stop,
        });
        Self { ranks, ..all }
    }

    /// Whether every task completed and the tape, if any, has all that was selected.
    pub fn is_clean(&self) -> bool {
        self.stop.is_none() && self.failure.is_none() && !self.lost.any()
    }
}

impl fmt::Display for RunReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = text::count(self.tasks, "task");
        let chips = match self.ranks.len() as u64 {
            0 => self.platform.to_string(),
            ranks => format!("{} of {}", text::count(ranks, "rank"), self.platform),
        };
        match &self.stop {
            Some(Stop { message, .. }) => {
                write!(f, "The run stopped: {message}.\n{} of {tasks} completed on {chips}.", self.completed)?
            }
            None if self.rounds > 1 => write!(f, "Ran {} rounds of {tasks} on {chips}.", self.rounds)?,
            None => write!(f, "Ran {tasks} on {chips}.")?,
        }
        let Some(tape) = &self.tape else { return write!(f, " Nothing was recorded.") };
        let records = text::count(self.records, "record");
        let payloads = text::size(self.payload_bytes);
        let stored = text::size(self.stored_bytes);
        write!(f, "\n{}: {records}, {payloads} of payloads ({stored} stored).", tape.display())?;
        if self.lost.any() {
            write!(f, "\nLost: {}.", self.lost)?;
        }
        if let Some(failure) = &self.failure {
            write!(f, "\nThe tape is not whole: {failure}")?;
        }
        Ok(())
    }
}
