//! How a run is made and recorded.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use argtape_abi::comm::MAX_RANKS;
use argtape_abi::steer::Steer;
use argtape_abi::{DumpConfig, Level};
use argtape_host::Options;

use crate::{Error, Platform, Result};

/// The most tasks that are submitted and not completed.
pub(crate) const MAX_TASKS_IN_FLIGHT: usize = 4096;

/// In [`RunConfig::dump_once`], it stands for all buffers that tasks read and none writes.
pub(crate) const EVERY_READ_ONLY_BUFFER: &str = "*";

/// How a run is made and recorded. The default records nothing.
#[derive(Clone)]
#[non_exhaustive]
pub struct RunConfig {
    /// The chip.
    pub platform: Platform,
    /// Where to record. Without it nothing is, whatever `dump` says.
    pub tape: Option<PathBuf>,
    /// Replace an existing tape.
    pub force: bool,
    /// Files that the run reads, which are never replaced. A scene adds its own.
    pub inputs: argtape_model::InputFiles,
    /// Which arguments to record.
    pub dump: DumpConfig,
    /// The buffers of a [`Scene`](crate::Scene) to take once, by name; `*` for all that tasks only read. An
    /// orchestration calls [`Orchestrator::dump_once`](crate::Orchestrator::dump_once) instead.
    pub dump_once: Vec<String>,
    /// Also record each task's times and cores. It works with dumping off.
    pub runtime_profiling: bool,
    /// How many times to run the orchestration. Above 1, dumping is off unless `dump_round` is set.
    pub rounds: NonZeroU32,
    /// The one round to record, counted from 0.
    pub dump_round: Option<u32>,
    /// Stop once no task has completed for this long.
    pub timeout: Option<Duration>,
    /// Hooks around the collector's space and the device's allocator.
    pub steer: Option<Arc<dyn Steer>>,
    /// This chip's place in its job.
    pub rank: Option<u32>,
    /// How many ranks the job has. Without a `rank`, a [`Scene`](crate::Scene) runs on all of them.
    pub ranks: Option<u32>,
    /// Toolchain versions to note in the tape, by name.
    pub pins: BTreeMap<String, String>,
    /// The size of each AICPU thread's ring: a power of two, from 4 KiB.
    pub ring_bytes: u64,
    /// How long a scheduler waits for a host that does not drain, before it drops and counts.
    pub deadline: Duration,
    /// Install signal handlers, for the whole process and for good, so that a native kernel's crash
    /// stops the run and not the process. Signals on other threads go where they went before.
    pub catch_faults: bool,
}

impl Default for RunConfig {
    fn default() -> Self {
        Self {
            platform: Platform::default(),
            tape: None,
            force: false,
            inputs: Default::default(),
            dump: DumpConfig::default(),
            dump_once: Vec::new(),
            runtime_profiling: false,
            rounds: NonZeroU32::MIN,
            dump_round: None,
            timeout: None,
            steer: None,
            rank: None,
            ranks: None,
            pins: BTreeMap::new(),
            ring_bytes: Options::RING_BYTES,
            deadline: Options::DEADLINE,
            catch_faults: false,
        }
    }
}

impl RunConfig {
    /// Records every argument into `tape`.
    pub fn recording(tape: impl Into<PathBuf>) -> Self {
        Self { tape: Some(tape.into()), dump: Level::Full.into(), ..Self::default() }
    }

    /// Whether several rounds turn dumping off.
    pub(crate) fn repeats_without_dump(&self) -> bool {
        self.rounds.get() > 1 && self.dump_round.is_none()
    }

    /// Where round `round` records and what, if it has a tape at all. Without a round picked, only times are
    /// kept of several, and those of the last, which is warm.
    pub(crate) fn tape_of(&self, round: u32) -> Option<(&Path, DumpConfig)> {
        if round != self.dump_round.unwrap_or(self.rounds.get() - 1) {
            return None;
        }
        let tape = self.tape.as_deref()?;
        if self.repeats_without_dump() {
            self.runtime_profiling.then(|| (tape, DumpConfig::default()))
        } else {
            Some((tape, self.dump.clone()))
        }
    }
}

impl fmt::Debug for RunConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RunConfig");
        fields
            .field("platform", &self.platform)
            .field("tape", &self.tape)
            .field("dump", &self.dump)
            .finish_non_exhaustive()
    }
}

pub(crate) fn check_rank_count(ranks: u32) -> Result<()> {
    match ranks {
        1..=MAX_RANKS => Ok(()),
        _ => Err(Error::Invalid(format!("--ranks {ranks}: the simulator runs 1 to {MAX_RANKS} ranks"))),
    }
}
