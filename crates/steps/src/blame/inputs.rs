//! Whether a task really got what its writers left. Missing evidence never names a task.

use argtape_abi::{DType, Role, Stage};
use argtape_flow::{AccessIx, Conflict, Evidence, Flow, Footprints, Seen, TaskIx, spread};
use rustc_hash::{FxHashMap, FxHashSet};

use super::trace::Trace;
use crate::Result;
use crate::matching::{Repeat, State};
use crate::outputs::kernel_key;

/// The most tasks whose inputs are read again, to see that nothing changed them on the way.
const MOST_REREAD: usize = 256;

pub(super) struct Inputs<'a> {
    trace: &'a Trace<'a>,
    /// For each run that was asked about, the tasks that do not wait for what they read.
    racing: Vec<Option<FxHashSet<TaskIx>>>,
    /// The first output that is unmatched, and that no task is seen to read.
    first_loose_end: Option<usize>,
    /// For each run, dtype and size, the first output that has no address and that no task is seen to read. A task
    /// that came too early for it has other bytes, so nothing links the two.
    unplaced: FxHashMap<(usize, DType, u64), usize>,
    /// For each output of a group that was asked about, whether each member has its own part of it.
    has_bands: FxHashMap<usize, bool>,
    reread: usize,
}

impl<'a> Inputs<'a> {
    pub fn new(trace: &'a Trace<'a>) -> Self {
        let is_loose_end = |&output: &usize| {
            let state = trace.found[output].state;
            (state.is_unmatched() || state == State::NotCaptured) && !trace.graph.has_users(output)
        };
        let first_loose_end = (0..trace.found.len()).find(is_loose_end);
        let outputs = trace.outputs;
        let mut unplaced = FxHashMap::default();
        for (output, entry) in outputs.list.iter().enumerate() {
            let has_address = outputs.access(output).buffer.is_some();
            if !has_address && !trace.graph.has_users(output) {
                let view = outputs.view(output);
                unplaced.entry((entry.run, view.dtype(), view.numel())).or_insert(output);
            }
        }
        let racing = vec![None; outputs.flows.len()];
        Self { trace, racing, first_loose_end, unplaced, has_bands: FxHashMap::default(), reread: 0 }
    }

    /// `write` is one of `output`'s.
    pub fn are_known(&mut self, output: usize, write: AccessIx) -> Result<bool> {
        let run = self.trace.outputs.list[output].run;
        let flow = self.trace.outputs.flow(output);
        let task = flow.access(write).task;
        if flow.task_of(write).communicates
            || self.races(run, task)?
            || self.mixes_shared_slots(output, write)?
        {
            return Ok(false);
        }
        if (flow.has_blind_spots() || flow.hides_tensors(task)) && !shows_every_producer(flow, task) {
            return Ok(false);
        }
        self.reread += 1;
        for read in flow.reads_of(task) {
            let access = flow.access(read);
            if flow.sets.has_unwritten(access.past)
                && access.role == Role::Input
                && !self.is_given(output, read)
            {
                return Ok(false);
            }
            if self.reread <= MOST_REREAD && was_changed_on_the_way(flow, read)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the task shares several in-outs with others that change the same elements. It may then compute one from
    /// another, of which it got whatever the others had left so far.
    fn mixes_shared_slots(&mut self, output: usize, write: AccessIx) -> Result<bool> {
        let flow = self.trace.outputs.flow(output);
        let shared =
            |&access: &AccessIx| flow.access(access).role == Role::Inout && flow.group_of(access).is_some();
        let Some(group) = flow.group_of(write) else { return Ok(false) };
        if flow.of_task(flow.access(write).task).filter(shared).count() < 2 {
            return Ok(false);
        }
        if let Some(&has_bands) = self.has_bands.get(&output) {
            return Ok(!has_bands);
        }
        let view = flow.view(write);
        let elements: Vec<u64> = spread(view.numel(), 1024).collect();
        let has_bands =
            Footprints::of(&[(flow, &flow.groups()[group].members, view)], &elements)?.has_bands();
        self.has_bands.insert(output, has_bands);
        Ok(!has_bands)
    }

    /// Whether an input matches in a way that may hide a fault. `open` of the output's siblings are unmatched too.
    pub fn has_doubtful_match(&self, output: usize, open: usize) -> bool {
        let measures = self.trace.found[output].measures;
        let is_wrong_throughout = measures.exact_share < 0.25 && measures.factor.is_none();
        let hides_fault = |input: usize| {
            let found = &self.trace.found[input];
            // Of two tasks that wrote the same tile, one may have been handed the other's input.
            let is_common = found.repeats == Some(Repeat::Duplicate) && open >= 3;
            found.is_doubtful_match() && is_wrong_throughout && !is_common
        };
        self.trace.graph.inputs_of(output).into_iter().any(hides_fault)
    }

    /// Whether the task does not wait for what it reads.
    pub fn races(&mut self, run: usize, task: TaskIx) -> Result<bool> {
        let flow = &self.trace.outputs.flows[run];
        if self.racing[run].is_none() {
            let races = flow.races()?.unordered.into_iter().filter(|race| race.conflict != Conflict::InGroup);
            let reader = |race: argtape_flow::Unordered| {
                flow.access(if race.conflict == Conflict::AfterRead { race.earlier } else { race.later }).task
            };
            self.racing[run] = Some(races.map(reader).collect());
        }
        Ok(self.racing[run].as_ref().is_some_and(|tasks| tasks.contains(&task)))
    }

    /// Bytes with no known writer are the run's own, unless the capture cannot link them to a doubtful output: one of
    /// a task that it waits for, one of an earlier dispatch, or any where it has no addresses.
    fn is_given(&self, output: usize, read: AccessIx) -> bool {
        let outputs = self.trace.outputs;
        let flow = outputs.flow(output);
        let run = outputs.list[output].run;
        if outputs.of_read(run, read).is_some_and(|input| self.trace.matches.has_input(input)) {
            return true;
        }
        let unplaced = self.unplaced.get(&(run, flow.view(read).dtype(), flow.view(read).numel()));
        let may_be_unplaced = |&other: &usize| {
            flow.step_of(outputs.write(other)) < flow.step_of(read)
                && outputs.kernel(other) != kernel_key(flow.task_of(read))
        };
        if flow.access(read).buffer.is_some() && unplaced.is_some_and(may_be_unplaced) {
            return false;
        }
        let deps = flow.order.deps(flow.access(read).task);
        let mut waited_for = deps.iter().flat_map(|&dep| outputs.of_task(run, dep));
        let is_sibling = |other: usize| outputs.list[other].class == outputs.list[output].class;
        if waited_for.any(|it| !is_sibling(it) && self.trace.is_result[it] && self.trace.is_wrong(it)) {
            return false;
        }
        let Some(end) = self.first_loose_end else { return true };
        if outputs.list[end].run == run {
            let is_earlier = flow.step_of(outputs.write(end)) < flow.step_of(read);
            return flow.access(read).by == Evidence::Address || !is_earlier || is_sibling(end);
        }
        outputs.flow(end).run.dispatch() >= flow.run.dispatch()
    }
}

/// Whether each task that it waits for wrote one of its recorded arguments, so that the others are the run's own.
fn shows_every_producer(flow: &Flow, task: TaskIx) -> bool {
    let Some(deps) = &flow.order.task(task).deps else { return false };
    let writes = flow.of_task(task).flat_map(|access| flow.sets.list(flow.access(access).past));
    let writers: FxHashSet<_> = writes.map(|write| flow.task_of(write).id).collect();
    deps.to_list().iter().all(|dep| writers.contains(dep))
}

fn was_changed_on_the_way(flow: &Flow, read: AccessIx) -> Result<bool> {
    let access = flow.access(read);
    let is_one_of_blocks = access.role.writes() && flow.task_of(read).blocks.is_none_or(|blocks| blocks > 1);
    let has_copies = flow.copies(read, Stage::Before)?.nth(1).is_some();
    if access.seen != Seen::AsRecorded || access.by != Evidence::Address || is_one_of_blocks && has_copies {
        return Ok(false);
    }
    let Some(recorded) = flow.recorded(read, Stage::Before)? else { return Ok(false) };
    let left = flow.left_before(read)?;
    Ok(left.known.iter().any(|range| left.bytes.get(range.clone()) != recorded.get(range.clone())))
}
