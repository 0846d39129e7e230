//! Runs any task of a run again, on the inputs that the flow shows it to have had.

use argtape_abi::Slot;
use argtape_flow::{AccessIx, Contents, Flow, Seen, TaskIx, covers};
use argtape_numeric::Array;
use argtape_render::reason::replay::Ground;

use crate::Result;
use crate::case::{Case, unless_ruled};
use crate::computation::Results;
use crate::elements::copy_known;
use crate::ruling::Ruling;
use crate::run_context::RunContext;
use crate::runner::Runner;

/// How many steps are spent on finding whether a task waits for the writers of one input.
const ORDER_BUDGET: u64 = 1 << 20;
/// How many writers of one input are asked whom they do not wait for.
const MAX_BETWEEN: usize = 8;

pub(crate) struct Rerun<'a, 'r> {
    pub context: &'a RunContext<'a>,
    pub flow: &'a Flow,
    pub runner: &'r mut dyn Runner,
}

/// A task's arguments, of which some may be other than recorded.
pub(crate) struct Settled<'a> {
    pub case: Case<'a>,
    pub is_changed: bool,
}

impl<'a> Rerun<'a, '_> {
    /// The task, with its producers' settled outputs where its records may be older than what it read. `None` if it
    /// cannot be computed.
    pub fn settled(&self, task: TaskIx) -> Result<Option<Settled<'a>>> {
        self.context.progress.advance(0)?;
        let flow = self.flow;
        let entry = flow.order.task(task);
        if !self.runner.covers(entry, flow.run.meta()) {
            return Ok(None);
        }
        let Some(mut case) = unless_ruled(Case::new(self.context, entry))? else { return Ok(None) };
        let mut is_changed = false;
        for read in flow.reads_of(task).filter(|&read| flow.access(read).seen == Seen::Early) {
            let slot = flow.access(read).slot;
            let contents = flow.before(read)?;
            if !covers(&contents.known, 0..contents.bytes.len()) {
                case.doubt = Some(Ruling::lacking(Some(slot), Ground::RecordedEarly { slot }));
            }
            is_changed |= lay_over(&mut case, slot, &contents)?;
        }
        if self.context.follows_early_dispatch(entry)?
            && let Some(read) = flow.reads_of(task).find(|&read| has_untraced_early_writer(flow, read))
        {
            let slot = flow.access(read).slot;
            case.doubt = Some(Ruling::lacking(Some(slot), Ground::RecordedEarly { slot }));
        }
        Ok(Some(Settled { case, is_changed }))
    }

    /// Also gives the task the finished work of writers that it does not wait for. If that changes an input,
    /// returns why a difference may then not be the kernel's.
    pub fn await_writers(&self, task: TaskIx, case: &mut Case<'_>) -> Result<Option<Ruling>> {
        let flow = self.flow;
        let mut doubt = None;
        for read in flow.reads_of(task) {
            let access = flow.access(read);
            if matches!(access.seen, Seen::Shared | Seen::Early) {
                continue;
            }
            let Some(writer) = unawaited_writer(flow, read) else { continue };
            if lay_over(case, access.slot, &flow.left_before(read)?)? {
                let ground = Ground::RacedInput { slot: access.slot, writer: flow.task_of(writer).id };
                doubt.get_or_insert(Ruling::lacking(Some(access.slot), ground));
            }
        }
        Ok(doubt)
    }

    /// The task's outputs, once `edit` has changed its arguments.
    pub fn outputs(
        &mut self,
        task: TaskIx,
        edit: impl FnOnce(&mut Case<'a>) -> Result<()>,
    ) -> Result<Option<Results>> {
        let Some(Settled { mut case, .. }) = self.settled(task)? else { return Ok(None) };
        // A task that never completed may have done any part of its work.
        if case.doubt.is_some() || case.task.state.is_unfinished() {
            return Ok(None);
        }
        edit(&mut case)?;
        self.runner.outputs(case)
    }

    /// What a task makes of a slot that it writes, if that holds `start`.
    pub fn work(&mut self, write: AccessIx, start: &[u8]) -> Result<Option<Vec<u8>>> {
        let access = self.flow.access(write);
        let give = |case: &mut Case<'_>| {
            let tensor = &mut case.tensors[access.slot.index()];
            tensor.given = Some(tensor.array(start.to_vec())?);
            Ok(())
        };
        let result =
            self.outputs(access.task, give)?.and_then(|mut all| all.swap_remove(access.slot.index()));
        Ok(result.map(Array::into_bytes))
    }
}

/// An earlier writer of the slot's bytes that its task does not wait for.
pub(crate) fn unawaited_writer(flow: &Flow, access: AccessIx) -> Option<AccessIx> {
    let access = flow.access(access);
    let mut budget = ORDER_BUDGET;
    let is_unawaited = |&write: &AccessIx| {
        flow.order.waits_for(access.task, flow.access(write).task, &mut budget) == Some(false)
    };
    flow.sets.list(access.past).into_iter().find(is_unawaited)
}

/// A writer that the task does not wait for, and nor do the in-outs between the two. The flow takes it to have come
/// before those, but it may have come at any time.
pub(crate) fn indirect_unawaited_writer(flow: &Flow, read: AccessIx) -> Option<AccessIx> {
    let reader = flow.access(read);
    let mut budget = ORDER_BUDGET;
    let between = flow.sets.list(reader.past).into_iter().filter(|&write| flow.access(write).role.reads());
    let mut earlier = between.take(MAX_BETWEEN).filter_map(|write| unawaited_writer(flow, write));
    earlier
        .find(|&write| flow.order.waits_for(reader.task, flow.access(write).task, &mut budget) == Some(false))
}

/// Whether a producer that let the task be dispatched early may have written the slot, unseen by the flow.
fn has_untraced_early_writer(flow: &Flow, read: AccessIx) -> bool {
    let may_be_untraced = |write: AccessIx| match flow.buffer_of(read).zip(flow.buffer_of(write)) {
        Some((ours, theirs)) => ours.addr == theirs.addr && ours.generation != theirs.generation,
        None => flow.access(read).seen != Seen::Early && flow.view(read).dtype() == flow.view(write).dtype(),
    };
    let deps = flow.order.deps(flow.access(read).task);
    deps.iter().filter(|&&dep| flow.order.task(dep).early_dispatch).any(|&dep| {
        flow.hides_tensors(dep) || flow.has_blind_spots() || flow.writes_of(dep).any(may_be_untraced)
    })
}

/// Lays the known bytes of `contents` over an input, unless the user gave it. Returns whether that changes it.
pub(crate) fn lay_over(case: &mut Case<'_>, slot: Slot, contents: &Contents) -> Result<bool> {
    let index = slot.index();
    if case.options.overrides.contains_key(&slot) && case.tensors[index].given.is_some() {
        return Ok(false);
    }
    let doubt = case.doubt.clone();
    let mut bytes = vec![0; contents.bytes.len()];
    if case.read_input(index, &mut bytes)?.is_err() {
        return Ok(false);
    }
    let is_changed = contents.known.iter().any(|known| bytes[known.clone()] != contents.bytes[known.clone()]);
    copy_known(contents, &mut bytes);
    if covers(&contents.known, 0..bytes.len()) {
        case.doubt = doubt;
    }
    case.tensors[index].given = Some(case.tensors[index].array(bytes)?);
    Ok(is_changed)
}
