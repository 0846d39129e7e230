//! What to record, as C states it.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::offset_of;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use argtape_abi::{DumpConfig, FuncId, Level, MAX_SLOTS, Selector, SlotSet, TaskId};
use argtape_host::Launched;

use crate::boundary::*;

/// Events, and no argument.
pub const ARGTAPE_LEVEL_OFF: u32 = 0;
/// Marked arguments only.
pub const ARGTAPE_LEVEL_PARTIAL: u32 = 1;
/// Every argument.
pub const ARGTAPE_LEVEL_FULL: u32 = 2;
/// Every descriptor and scalar, and the payloads that are marked or selected.
pub const ARGTAPE_LEVEL_HYBRID: u32 = 3;

/// A flag: replace an existing tape.
pub const ARGTAPE_FORCE: u32 = 1;
/// A flag: also record times and cores.
pub const ARGTAPE_PROFILING: u32 = 2;
/// A flag: also record pure outputs before dispatch.
pub const ARGTAPE_OUTPUTS_BEFORE: u32 = 4;
/// A flag: where a record has no payload, keep its hash and statistics.
pub const ARGTAPE_FINGERPRINT: u32 = 8;
/// A flag, at the hybrid level: also keep the payloads in each submission's `run_inputs`.
pub const ARGTAPE_SELECT_RUN_INPUTS: u32 = 16;

const FLAGS: u32 = ARGTAPE_FORCE
    | ARGTAPE_PROFILING
    | ARGTAPE_OUTPUTS_BEFORE
    | ARGTAPE_FINGERPRINT
    | ARGTAPE_SELECT_RUN_INPUTS;
const MOST_FUNCS_LISTED: usize = 1 << 16;

/// How to record. Start from `argtape_new_host_options(path, rings)`.
///
/// The `select_` fields need the hybrid level. A payload is selected when it passes each that is set.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Options {
    /// The struct's size.
    pub size: u32,
    /// `ARGTAPE_HOST_API_VERSION`.
    pub api_version: u32,
    /// The tape. `{rank}` in it stands for the rank. Without that, in a job of several ranks, it is the
    /// folder that gets `rankN.tape`.
    pub path: *const c_char,
    /// The chip's name, or null.
    pub platform: *const c_char,
    /// The number of device threads that record, the orchestration's too: 1 to 64.
    pub rings: u32,
    /// One of `ARGTAPE_LEVEL_`.
    pub level: u32,
    /// `ARGTAPE_FORCE` and the other flags.
    pub flags: u32,
    /// This chip's place in the job; negative for the rank that a launcher gave the process, if any.
    pub rank: i32,
    /// The job's number of ranks; 0 for the launcher's.
    pub ranks: u32,
    /// Which of the chip's runs this is; negative for unknown.
    pub dispatch: i32,
    /// The size of each ring, a power of two from 4 KiB to 1 GiB; 0 for 2 MiB. A tensor may be larger.
    pub ring_bytes: u64,
    /// How long a device thread waits for room in its ring before it drops and counts; 0 for 10 s.
    pub deadline_ns: u64,
    /// The most payload bytes to store. Later payloads get fingerprints.
    pub budget_bytes: u64,
    /// Keep the payloads of only this many finished tasks, the last ones; 0 for all.
    pub keep_last: u64,
    /// Select the tasks that run any of these func ids.
    pub select_funcs: *const u32,
    /// How many.
    pub select_func_count: usize,
    /// Select slot N if bit N is set.
    pub select_slots: u64,
    /// Select the tasks from this id on.
    pub select_first_task: u64,
    /// Select the tasks up to this id, and it too.
    pub select_last_task: u64,
    /// Select every Nth of the tasks that pass the above.
    pub select_every: u64,
    /// Select the first N tasks of each kernel, among those that pass the above.
    pub select_first: u64,
}

// SAFETY: integers and raw pointers.
unsafe impl Growable for Options {
    const NAME: &str = "host_options";
    const FIRST_BYTES: usize = offset_of!(Self, select_first) + size_of::<u64>();
}

pub(crate) fn func_id(func: u32) -> Outcome<FuncId> {
    FuncId::new(func.into()).ok_or_else(|| Failure::invalid(format!("func id {func} is not from 0 to 2047")))
}

impl Options {
    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// The tape's path and the collector's options.
    ///
    /// # Safety
    ///
    /// The strings and the array are null or what they claim to be.
    pub(crate) unsafe fn resolve(
        &self,
        launched: Option<Launched>,
    ) -> Outcome<(PathBuf, argtape_host::Options)> {
        if self.api_version != ARGTAPE_HOST_API_VERSION || self.has(!FLAGS) {
            let why = format!(
                "the options have API version {} and flags {:#x}, but this library has version \
                 {ARGTAPE_HOST_API_VERSION} and flags {FLAGS:#x}; use the header that came with it",
                self.api_version, self.flags
            );
            return Err(Failure(ARGTAPE_HOST_API_MISMATCH, why));
        }
        if self.path.is_null() {
            return Err(Failure::null("the tape's path"));
        }
        // SAFETY: passed on from the caller.
        let (path, platform, level) =
            unsafe { (CStr::from_ptr(self.path), name(self.platform), self.level()?) };
        if path.is_empty() {
            return Err(Failure::invalid("the tape's path is empty"));
        }
        let mut config = DumpConfig::from(level);
        config.outputs_before = self.has(ARGTAPE_OUTPUTS_BEFORE);
        config.fingerprint = self.has(ARGTAPE_FINGERPRINT);
        config.budget = (self.budget_bytes != u64::MAX).then_some(self.budget_bytes);
        config.keep_last = NonZeroU64::new(self.keep_last);

        let mut options = argtape_host::Options::new(config, self.rings);
        options.force = self.has(ARGTAPE_FORCE);
        options.profiling = self.has(ARGTAPE_PROFILING);
        if self.ring_bytes != 0 {
            options.ring_bytes = self.ring_bytes;
        }
        if self.deadline_ns != 0 {
            options.deadline = Duration::from_nanos(self.deadline_ns);
        }
        let meta = &mut options.meta;
        meta.platform = platform;
        meta.dispatch = self.dispatch.try_into().ok();
        meta.rank = self.rank.try_into().ok().or(launched.map(|launched| launched.rank));
        meta.ranks = match self.ranks {
            0 => launched.and_then(|launched| launched.ranks).filter(|&ranks| meta.rank < Some(ranks)),
            ranks if meta.rank.map_or(ranks == 1, |rank| rank < ranks) => Some(ranks),
            ranks => {
                return Err(Failure::invalid(format!("a job of {ranks} ranks needs a rank below {ranks}")));
            }
        };
        let path = Path::new(OsStr::from_bytes(path.to_bytes()));
        let path = match launched {
            Some(launched) if self.rank < 0 => launched.tape_path(path, meta.ranks),
            _ => argtape_host::tape_path(path, meta.rank, meta.ranks),
        };
        Ok((path, options))
    }

    /// # Safety
    ///
    /// As for `resolve`.
    unsafe fn level(&self) -> Outcome<Level> {
        let first = TaskId(self.select_first_task);
        let last = TaskId(self.select_last_task);
        if first > last {
            return Err(Failure::invalid(format!(
                "select_first_task, {first}, is after select_last_task, {last}"
            )));
        }
        if self.select_slots >> MAX_SLOTS != 0 {
            return Err(Failure::invalid(format!(
                "select_slots has a slot past the last, {}",
                MAX_SLOTS - 1
            )));
        }
        // SAFETY: passed on from the caller.
        let funcs =
            unsafe { array("select_funcs", self.select_funcs, self.select_func_count, MOST_FUNCS_LISTED) }?;
        let mut selector = Selector::default();
        selector.funcs = funcs.into_iter().map(func_id).collect::<Outcome<_>>()?;
        selector.slots = SlotSet::from_bits(self.select_slots);
        selector.tasks = ((first.0, last.0) != (0, u64::MAX)).then_some(first..=last);
        selector.every = NonZeroU64::new(self.select_every);
        selector.first = NonZeroU64::new(self.select_first);
        selector.run_inputs = self.has(ARGTAPE_SELECT_RUN_INPUTS);
        match self.level.try_into().ok().and_then(Level::from_number) {
            Some(Level::Hybrid(_)) => Ok(Level::Hybrid(selector)),
            Some(level) if selector == Selector::default() => Ok(level),
            Some(level) => Err(Failure::invalid(format!(
                "payloads are selected only at ARGTAPE_LEVEL_HYBRID, and the level is {}",
                level.name()
            ))),
            None => Err(Failure::invalid(format!("level {} is not from 0 to 3", self.level))),
        }
    }
}
