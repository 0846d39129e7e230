//! Which tasks a replay judges.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use argtape_abi::FuncId;
use argtape_analysis::Mapping;
use argtape_model::{Capture, Filter, KernelRef, Run, SlotRef, Task, TaskTable};

use crate::{Error, Options, Report, Result, TaskReport};

/// One task of a [`Selection`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pick {
    /// The position of its run in the capture.
    pub run: usize,
    /// Its position in that run's table.
    pub position: usize,
}

/// Tasks, by run and then as submitted.
pub(crate) struct Selection<'a> {
    pub runs: Vec<(&'a Run, Arc<TaskTable>)>,
    pub picked: Vec<Pick>,
}

impl<'a> Selection<'a> {
    /// For a task of the nth run that is to be skipped, `missing` gives the kernels that were not given.
    /// Such a task is counted in `report`.
    pub fn new(
        capture: &'a Capture,
        options: &Options,
        report: &mut Report,
        mut missing: impl FnMut(usize, &Task) -> Option<Vec<FuncId>>,
    ) -> Result<Self> {
        check(capture, options)?;
        let filter = &options.filter;
        let mut selection = Self { runs: Vec::new(), picked: Vec::new() };
        for (index, run) in capture.runs().iter().enumerate() {
            let table = if !filter.allows_run(run) {
                Arc::default()
            } else if options.chains() {
                run.tasks()?
            } else {
                filter.candidates(run)?
            };
            let allowed =
                table.peek_all().enumerate().filter(|(_, task)| filter.allows_task(task, run.meta()));
            selection.picked.extend(allowed.map(|(position, _)| Pick { run: index, position }));
            selection.runs.push((run, table));
        }
        let mut picked = std::mem::take(&mut selection.picked);
        let mut skipped = 0;
        picked.retain(|&at| {
            let Some(funcs) = missing(at.run, &selection.peek(at)) else { return true };
            report.missing_kernels.extend(funcs);
            skipped += 1;
            false
        });
        if let Some(count) = options.slowest
            && !picked.is_empty()
        {
            let duration = |&at: &Pick| selection.get(at).1.timing.as_ref().map(|timing| timing.duration());
            picked.retain(|at| duration(at).is_some());
            if picked.is_empty() {
                let path = capture.path().display();
                return Err(Error::Usage(format!(
                    "--slowest needs times, and {path} has none; record with --runtime-profiling"
                )));
            }
            picked.sort_by_cached_key(|at| Reverse(duration(at)));
            picked.truncate(count);
            picked.sort_unstable();
        }
        let held = |nth: usize| options.shard.is_none_or(|shard| shard.holds(nth));
        let any = !picked.is_empty();
        let mut nth = 0;
        picked.retain(|_| {
            let is_held = held(nth);
            nth += 1;
            is_held
        });
        picked.shrink_to_fit();
        report.skipped = (0..skipped).filter(|&nth| held(nth)).count() as u64;
        report.idle_shard = any && picked.is_empty();
        selection.picked = picked;
        Ok(selection)
    }

    /// Splits `reports`, one for each picked task, by the number of their run.
    pub fn by_run<'r>(&self, mut reports: &'r mut [TaskReport]) -> Vec<(usize, &'r mut [TaskReport])> {
        let mut runs = Vec::new();
        for picked in self.picked.chunk_by(|a, b| a.run == b.run) {
            runs.extend(reports.split_off_mut(..picked.len()).map(|reports| (picked[0].run, reports)));
        }
        runs
    }

    pub fn get(&self, Pick { run, position }: Pick) -> (&'a Run, &Task) {
        (self.runs[run].0, self.runs[run].1.at(position))
    }

    /// The task alone, for a pass over all: see [`TaskTable::peek`].
    pub fn peek(&self, Pick { run, position }: Pick) -> Cow<'_, Task> {
        self.runs[run].1.peek(position)
    }
}

fn check(capture: &Capture, options: &Options) -> Result<()> {
    if options.chains() && (options.shard.is_some() || options.slowest.is_some()) {
        let message = "a chain runs its tasks in order, so it cannot be cut by --shard or --slowest; pick a run with --rank";
        return Err(Error::Usage(message.into()));
    }
    options.filter.require_match(capture)?;
    argtape_flow::require_known_rules(&options.rules, capture)?;
    Mapping::require_goldens(&options.mappings, options.against.as_ref())?;
    for target in options.partial.iter().filter(|target| matches!(target.slot, SlotRef::Name(_))) {
        let mut filter = Filter::default();
        filter.add_slots([target.slot.clone()]);
        filter
            .require_match(capture)
            .map_err(|error| Error::Usage(format!("--partial {target}: {error}")))?;
    }
    require_known(capture, "--partial", options.partial.iter().filter_map(|target| target.func.as_ref()))
}

/// Fails, saying what exists, if `flag` names a kernel that the capture does not have.
pub(crate) fn require_known<'a>(
    capture: &Capture,
    flag: &str,
    funcs: impl Iterator<Item = &'a KernelRef>,
) -> Result<()> {
    let mut filter = Filter::default();
    filter.funcs.extend(funcs.cloned());
    filter.require_match(capture).map_err(|error| Error::Usage(format!("{flag}: {error}")))
}
