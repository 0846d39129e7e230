//! What a capture holds and what it lacks.

mod selection;
mod text;
mod timeline;

use std::collections::{BTreeMap, HashSet};

use argtape_abi::TaskId;
use argtape_flow::Order;
use argtape_model::{
    Capture, Counts, Coverage, Filter, KernelCounts, KernelInfo, Kernels, Lost, PayloadState, Place, Result,
    Run, Summary,
};
use serde::Serialize;

pub use self::timeline::CriticalPath;

/// A capture at a glance: totals over its runs, and each run.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// The path that it was opened by.
    pub path: String,
    /// Totals over the runs.
    #[serde(flatten)]
    pub totals: Totals,
    /// How many ranks it has.
    pub ranks: usize,
    /// The ranks that it should have and does not.
    pub missing_ranks: Vec<u32>,
    /// Each rank's each dispatch.
    pub runs: Vec<RunInfo>,
}

/// What one run, or several, hold.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// Tasks.
    pub tasks: u64,
    /// Records.
    pub records: u64,
    /// Whether every recorder closed its file, and no rank is missing.
    pub complete: bool,
    /// Whether a run ended before its program did.
    pub stopped: bool,
    /// Bytes in the records' payloads.
    pub payload_bytes: u64,
    /// Payload bytes in the files, after equal ones are shared. Filters do not narrow this, nor `lost`.
    pub stored_bytes: u64,
    /// What the recorders could not keep.
    pub lost: Lost,
    /// How many tensor records have a payload in each state.
    pub payloads: BTreeMap<PayloadState, u64>,
    /// Tasks of which every argument and every input is there.
    pub replayable: u64,
    /// Tasks that were dispatched and never completed.
    pub unfinished: u64,
}

/// One run on one chip.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RunInfo {
    /// Its rank; also when it is the only run, if the recorder knew it.
    pub rank: Option<u32>,
    /// Its dispatch, in the same way.
    pub dispatch: Option<u32>,
    /// The kind of file.
    pub format: &'static str,
    /// The chip.
    pub platform: Option<String>,
    /// What it holds.
    #[serde(flatten)]
    pub totals: Totals,
    /// The dump level, by argtape's numbers.
    pub level: Option<u8>,
    /// The flags of `argtape run` that make such a capture.
    pub selection: Option<String>,
    /// The first and last id of each stretch of replayable tasks; the lowest 256 stretches at most.
    pub replayable_tasks: Vec<(TaskId, TaskId)>,
    /// How to capture what the other tasks lack.
    pub capture_the_rest: Option<String>,
    /// Each combination of kernels that tasks run, and each operator.
    pub kernels: Vec<KernelUse>,
    /// What built each kernel, by func id.
    pub builds: BTreeMap<u16, KernelInfo>,
    /// Toolchain versions that the user pinned.
    pub pins: BTreeMap<String, String>,
    /// The chain of dependent tasks with the most kernel time, if times were recorded.
    pub critical_path: Option<CriticalPath>,
    /// How long schedulers waited for the host.
    pub waited_seconds: f64,
    /// Damage seen on opening it. `check` looks for all.
    pub damage: Vec<String>,
    /// What is worth knowing and is no fault.
    pub notes: Vec<String>,
    #[serde(skip)]
    place: Place,
    /// Its tasks are all operators, which no kernel replays.
    #[serde(skip)]
    runs_operators: bool,
}

/// The tasks that run the same kernels.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct KernelUse {
    /// The kernels.
    pub func: Kernels,
    /// The kernels in words, or the operator.
    pub name: String,
    /// The name alone, as other results have it.
    pub kernel: String,
    /// Tasks.
    pub tasks: u64,
    /// Those that can be replayed.
    pub replayable: u64,
    /// Their time in kernels; 0 if times were not recorded.
    pub nanoseconds: u64,
}

/// Sums up `capture`. Unless `filter` picks tasks or records, or times were recorded, this reads only
/// each run's summary.
pub fn info(capture: &Capture, filter: &Filter) -> Result<Info> {
    info_counting(capture, filter, &HashSet::new())
}

/// The same, where the tasks in `also_replayable` can be replayed whatever their records lack.
pub fn info_counting(
    capture: &Capture,
    filter: &Filter,
    also_replayable: &HashSet<(Place, TaskId)>,
) -> Result<Info> {
    filter.require_match(capture)?;
    let mut whole_runs = Filter::default();
    whole_runs.ranks = filter.ranks.clone();
    whole_runs.dispatches = filter.dispatches.clone();
    let mut narrowed: BTreeMap<Place, Counts> = BTreeMap::new();
    let is_summed_up = *filter == whole_runs && also_replayable.is_empty();
    if !is_summed_up {
        filter.for_each(capture, |run, task, records| -> Result<()> {
            let is_replayable = also_replayable.contains(&(run.place(), task.id))
                || Coverage::of(&run.records(task.id)?).is_replayable(task);
            let counts = narrowed.entry(run.place()).or_default();
            counts.add_records(&records);
            counts.add_task(task, is_replayable);
            Ok(())
        })?;
    }
    let mut runs = Vec::new();
    for run in capture.runs().iter().filter(|run| filter.allows_run(run)) {
        if is_summed_up {
            runs.push(RunInfo::of(run, &run.summary().counts)?);
        } else if let Some(counts) = narrowed.get(&run.place()) {
            runs.push(RunInfo::of(run, counts)?);
        }
    }

    let missing_ranks = capture.missing_ranks();
    let mut totals = Totals { complete: missing_ranks.is_empty(), ..Totals::default() };
    for run in runs.iter() {
        totals.add(&run.totals);
    }
    let ranks = runs.chunk_by(|a, b| a.rank == b.rank).count();
    Ok(Info { path: capture.path().display().to_string(), totals, ranks, missing_ranks, runs })
}

impl KernelUse {
    /// The kernels by their ids, and then the operators.
    fn all(run: &Run, counts: &Counts) -> Vec<Self> {
        let new =
            |func, name: String, &KernelCounts { tasks, replayable, nanoseconds, .. }: &KernelCounts| {
                let kernel = argtape_render::without_ids(&name).into();
                Self { func, name, kernel, tasks, replayable, nanoseconds }
            };
        let mut all: Vec<Self> =
            counts.kernels.iter().map(|(&func, n)| new(func, run.meta().describe(func), n)).collect();
        all.sort_by_cached_key(|kernel| kernel.func.funcs().collect::<Vec<_>>());
        all.extend(counts.operators.iter().map(|(name, n)| new(Kernels::default(), name.to_string(), n)));
        all
    }
}

impl Totals {
    fn of(summary: &Summary, counts: &Counts) -> Self {
        let payloads = PayloadState::ALL.iter().map(|&state| (state, counts.payloads(state)));
        Self {
            tasks: counts.tasks,
            records: counts.records,
            complete: summary.complete,
            stopped: summary.is_stopped(),
            payload_bytes: counts.payload_bytes,
            stored_bytes: summary.stored_bytes,
            lost: summary.lost,
            payloads: payloads.filter(|&(_, number)| number > 0).collect(),
            replayable: counts.replayable(),
            unfinished: counts.unfinished,
        }
    }

    fn add(&mut self, other: &Self) {
        let sums = [
            (&mut self.tasks, other.tasks),
            (&mut self.records, other.records),
            (&mut self.payload_bytes, other.payload_bytes),
            (&mut self.stored_bytes, other.stored_bytes),
            (&mut self.replayable, other.replayable),
            (&mut self.unfinished, other.unfinished),
        ];
        for (sum, more) in sums {
            *sum = sum.saturating_add(more);
        }
        self.complete &= other.complete;
        self.stopped |= other.stopped;
        self.lost += other.lost;
        for (&state, &more) in &other.payloads {
            let sum = self.payloads.entry(state).or_default();
            *sum = sum.saturating_add(more);
        }
    }
}

impl RunInfo {
    fn of(run: &Run, counts: &Counts) -> Result<Self> {
        let summary = run.summary();
        let meta = run.meta();
        let kernels = KernelUse::all(run, counts);
        let timed = kernels.iter().any(|kernel| kernel.nanoseconds > 0);
        Ok(Self {
            rank: run.place().rank.or(meta.rank),
            dispatch: run.place().dispatch.or(meta.dispatch),
            format: summary.format,
            platform: meta.platform.clone(),
            totals: Totals::of(summary, counts),
            level: meta.config.as_ref().map(|config| config.level.number()),
            selection: meta.config.as_ref().map(selection::flags),
            replayable_tasks: counts.replayable_ids().collect(),
            capture_the_rest: selection::advice_for_the_rest(run, counts)?,
            kernels,
            builds: meta.kernels.iter().map(|(func, info)| (func.get(), info.clone())).collect(),
            pins: meta.pins.clone(),
            critical_path: if timed { timeline::critical_path(&Order::of(run)?) } else { None },
            waited_seconds: summary.waited.as_secs_f64(),
            damage: summary.damage.iter().map(|damage| damage.message.clone()).collect(),
            notes: summary.notes(),
            place: run.place(),
            runs_operators: crate::diff::runs_operators(run),
        })
    }
}
