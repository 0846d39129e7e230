//! Tells causes from what follows from them, in one pass over a pair of runs in dependency order.

mod blame;
mod groups;
mod inputs;
mod roots;
mod rounding;
mod written;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use argtape_abi::{Slot, Stage, TaskId};
use argtape_flow::{AccessIx, DepFold, Flow, Pairing, TaskIx, Unordered};
use argtape_model::{Kernels, Progress, text};
use argtape_render::reason::{Parting, Remark};
use rayon::prelude::*;

use self::groups::Groups;
use self::inputs::Inputs;
pub(super) use self::roots::{Class, Root, Roots};
use self::written::{MOVED, UNSEEN, WAIVED, WRONG, Written};
use super::by_task::ByTask;
use super::host::Host;
use super::slots::{SIDES, SlotPair, TaskPair};
use super::state::State;
use super::tensors::Verifier;
use super::{Diff, DiffOptions, Growth, Outliers};
use crate::{Finding, Result, Site};

/// What became of a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mark {
    Fine,
    Unchecked,
    Close,
    Follows,
    Root,
}

/// What a report needs of the comparison of one pair of runs. Lists are by A's tasks.
#[derive(Debug)]
pub(crate) struct Trace {
    pub(crate) flow: Arc<Flow>,
    pub(crate) other: Arc<Flow>,
    pub(crate) partners: Vec<Option<TaskIx>>,
    pub(crate) marks: Vec<Mark>,
    /// The outputs that differ.
    pub(crate) wrong: ByTask<BTreeSet<Slot>>,
    /// The output with the largest error, and that error.
    pub(crate) errors: ByTask<Option<(Slot, f64)>>,
}

/// Adds the comparison of two runs to `diff`. With `several`, digests are kept to link the runs.
pub(super) fn compare(
    diff: &mut Diff,
    [a, b]: [Arc<Flow>; 2],
    options: &DiffOptions,
    several: bool,
    progress: &Progress,
) -> Result<Roots> {
    let flows = [&*a, &*b];
    let pairing = Pairing::of(&a, &b, progress)?;
    let verifier = Verifier::default();
    let mut sweep = Sweep::new(diff, flows, &pairing, options, &verifier, several);
    progress.expect(a.task_count() as u64);
    for batch in a.order.sequence().chunks(256) {
        let peek = |&task: &TaskIx| {
            let partner = pairing.partners[0][task]?;
            Some([(task, a.order.peek(task)), (partner, b.order.peek(partner))])
        };
        let tasks: Vec<_> = batch.iter().map(peek).collect();
        let compare = |at: usize| {
            progress.advance(1)?;
            let Some(both) = &tasks[at] else { return Ok(None) };
            let pair =
                TaskPair::of(flows, both.each_ref().map(|(at, task)| (*at, &**task)), options, &verifier)?;
            Ok(Some((pair.compare()?, pair)))
        };
        let compared = (0..batch.len()).into_par_iter().map(compare).collect::<Result<Vec<_>>>()?;
        for (&task, compared) in batch.iter().zip(compared) {
            sweep.find_below(task);
            if let Some((slots, pair)) = compared {
                sweep.judge(&pair, slots)?;
            }
        }
    }
    sweep.settle_groups()?;
    sweep.settle_doubts()?;
    sweep.settle_results();
    sweep.list_unpaired();
    sweep.list_cleared();
    let Sweep { roots, marks, wrong, errors, .. } = sweep;
    let [partners, _] = pairing.partners;
    diff.traces.push(Trace { flow: a.clone(), other: b.clone(), partners, marks, wrong, errors });
    Ok(roots)
}

struct Sweep<'a> {
    diff: &'a mut Diff,
    flows: [&'a Flow; 2],
    pairing: &'a Pairing<'a>,
    options: &'a DiffOptions,
    verifier: &'a Verifier,
    several: bool,
    host: Host<'a>,
    written: Written<'a>,
    groups: Groups<'a>,
    /// For each run, once a difference makes them matter.
    races: [Option<HashMap<TaskIx, Vec<Unordered>>>; 2],
    /// How often the whole run was searched for a stray writer.
    searches: usize,
    roots: Roots,
    marks: Vec<Mark>,
    wrong: ByTask<BTreeSet<Slot>>,
    errors: ByTask<Option<(Slot, f64)>>,
    /// Whether a task depends on one that differs.
    below: Vec<bool>,
    /// These sum up `marks` and `below`, which therefore change only through `mark` and `set_below`.
    tainted_deps: DepFold<'a, bool>,
    open_deps: DepFold<'a, bool>,
    /// Whether all of a task's inputs are shown to be equal.
    has_equal_inputs: Vec<bool>,
    seen_wrong_output: bool,
    /// Outputs that lie elsewhere in B, and are not yet seen to matter.
    moved: HashMap<AccessIx, Parting>,
    /// Outputs that were asked for and could not be compared.
    unjudged: Vec<AccessIx>,
    /// The slots in which a task of these kernels got other bytes from no task, and gave the same outputs.
    unused: HashSet<(Kernels, Slot)>,
    suspected: HashSet<TaskId>,
    pattern_bytes: u64,
}

/// The bytes of one pair of runs that are searched for patterns.
const PATTERN_BYTES: u64 = 16 << 20;
/// The most suspects, and the most remarks on single tasks, of one pair of runs.
const MAX_LISTED: usize = 1000;

impl<'a> Sweep<'a> {
    fn new(
        diff: &'a mut Diff,
        flows: [&'a Flow; 2],
        pairing: &'a Pairing<'a>,
        options: &'a DiffOptions,
        verifier: &'a Verifier,
        several: bool,
    ) -> Self {
        let tasks = flows[0].task_count();
        Self {
            diff,
            flows,
            pairing,
            options,
            verifier,
            several,
            host: Host::new(flows, pairing),
            written: Written::new(flows, pairing),
            groups: Groups::default(),
            races: [None, None],
            searches: 0,
            roots: Roots::with_room(tasks),
            marks: vec![Mark::Unchecked; tasks],
            wrong: ByTask::default(),
            errors: ByTask::default(),
            below: vec![false; tasks],
            tainted_deps: DepFold::any(&flows[0].order),
            open_deps: DepFold::any(&flows[0].order),
            has_equal_inputs: vec![false; tasks],
            seen_wrong_output: false,
            moved: HashMap::new(),
            unjudged: Vec::new(),
            unused: HashSet::new(),
            suspected: HashSet::new(),
            pattern_bytes: PATTERN_BYTES,
        }
    }

    fn mark(&mut self, task: TaskIx, mark: Mark) {
        if std::mem::replace(&mut self.marks[task], mark) != mark {
            self.tainted_deps.forget(task);
            self.open_deps.forget(task);
        }
    }

    fn set_below(&mut self, task: TaskIx, is_below: bool) {
        if std::mem::replace(&mut self.below[task], is_below) != is_below {
            self.tainted_deps.forget(task);
        }
    }

    fn find_below(&mut self, task: TaskIx) {
        let is_tainted = |dep| self.below[dep] || self.marks[dep] >= Mark::Follows;
        let is_below = self.tainted_deps.sum(task, is_tainted);
        self.set_below(task, is_below);
    }

    /// Whether the task waits for one whose outputs were not all compared.
    fn has_open_deps(&mut self, task: TaskIx) -> bool {
        let is_open = |dep| self.flows[0].hides_tensors(dep) || self.marks[dep] == Mark::Unchecked;
        self.open_deps.sum(task, is_open)
    }

    fn site(&self, task: TaskIx) -> Site {
        Site::new(&self.flows[0].run, &self.flows[0].order.peek(task))
    }

    /// One of A's tasks with its partner, read again.
    fn pair_of(&self, task: TaskIx) -> Result<Option<TaskPair<'a>>> {
        let pair = |partner| TaskPair::new(self.flows, [task, partner], self.options, self.verifier);
        self.pairing.partners[0][task].map(pair).transpose()
    }

    fn judge(&mut self, pair: &TaskPair<'_>, mut slots: Vec<SlotPair>) -> Result<()> {
        let task = pair.tasks()[0];
        let inputs = self.inputs(pair, &mut slots)?;
        if !inputs.is_wrong {
            self.allow_for_rounding(pair, &mut slots, &inputs)?;
        }
        self.has_equal_inputs[task] = inputs.are_equal();
        self.count(task, &slots);
        self.measure(task, &slots, inputs.error);
        self.note_writes(pair, &slots, &inputs);

        for slot in slots.iter().filter(|slot| slot.after.differs()) {
            self.wrong[task].insert(slot.slot);
        }
        let has_unknown = slots.iter().any(|slot| slot.after.is_unknown());
        let mark = match self.errors[task] {
            _ if has_unknown => Mark::Unchecked,
            Some(_) => Mark::Close,
            None => Mark::Fine,
        };
        self.mark(task, mark);
        self.join_groups(pair, &slots, &inputs)?;
        self.blame(pair, &slots, inputs)?;
        self.seen_wrong_output |= !self.wrong[task].is_empty();
        for &slot in self.wrong[task].iter().filter(|_| self.several) {
            self.roots.sent.extend(pair.digests(slot, Stage::After)?);
        }
        Ok(())
    }

    /// Keeps what later tasks need to know of this one's outputs.
    fn note_writes(&mut self, pair: &TaskPair<'_>, slots: &[SlotPair], inputs: &Inputs) {
        let is_faulty =
            inputs.is_wrong || !inputs.chosen.is_empty() || slots.iter().any(|slot| slot.after.differs());
        for slot in slots.iter().filter(|slot| slot.role.writes()) {
            let mut flags = match &slot.after {
                State::Absent | State::Same | State::Elsewhere => 0,
                state if state.differs() => WRONG,
                // What is left of an earlier fault is no rounding, however small.
                State::Values(comparison)
                    if (inputs.is_wrong || !inputs.chosen.is_empty()) && !comparison.is_exact() =>
                {
                    WRONG
                }
                State::Values(comparison) if comparison.rule.is_auto() => 0,
                State::Values(_) => WAIVED,
                _ if is_faulty => WRONG,
                State::Ignored => WAIVED,
                _ => UNSEEN,
            };
            if slot.carried {
                flags |= inputs.passed_on(slot.slot);
            }
            let accesses = pair.accesses(slot.slot);
            if let Some(accesses) = accesses {
                if let Some(deviation) = slot.after.rounding() {
                    let birth = rounding::birth(pair, slot, accesses[0], deviation, inputs);
                    self.written.round(accesses[0], deviation, birth);
                } else if slot.carried {
                    self.written.round(accesses[0], inputs.deviation, inputs.birth);
                }
                let is_asked = !matches!(slot.after, State::Ignored | State::Unasked);
                if let Some(place) =
                    self.host.view(accesses).or_else(|| self.host.buffer(accesses)).filter(|_| is_asked)
                {
                    self.moved.insert(accesses[0], place);
                    flags |= MOVED;
                }
            }
            for (side, half) in pair.halves.iter().enumerate() {
                let Some(write) = half.flow.at(half.at, slot.slot) else { continue };
                self.written.set(side, write, flags);
                if side == 0 && slot.after.is_unknown() {
                    self.unjudged.push(write);
                }
            }
        }
    }

    fn count(&mut self, task: TaskIx, slots: &[SlotPair]) {
        self.diff.compared.tasks += 1;
        for slot in slots {
            self.count_state(&slot.before, slot.scalar);
            self.count_state(&slot.after, slot.scalar);
            if let State::Values(comparison) = &slot.after
                && comparison.passed
                && comparison.wrong > 0
                && self.diff.outliers.len() < MAX_LISTED
            {
                self.diff.outliers.push(Outliers::new(self.site(task), slot.slot, comparison));
            }
        }
    }

    fn count_state(&mut self, state: &State, scalar: bool) {
        match state {
            State::Absent | State::Ignored | State::Unasked | State::Elsewhere => {}
            State::Unknown(why) => self.diff.skip(why.to_string()),
            State::Damaged => {
                self.diff.damaged = true;
                self.diff.skip("the payload is damaged".into());
            }
            _ if scalar => self.diff.compared.scalars += 1,
            _ => {
                self.diff.compared.tensors += 1;
                self.diff.compared.rounding += u64::from(state.rounding().is_some());
            }
        }
    }

    fn measure(&mut self, task: TaskIx, slots: &[SlotPair], input: f64) {
        let errors =
            slots.iter().map(|slot| (slot.slot, slot.after.error())).filter(|&(_, error)| error > 0.0);
        if let Some((slot, output)) = errors.rev().max_by(|a, b| a.1.total_cmp(&b.1)) {
            self.note_error(task, slot, [input, output]);
        }
    }

    fn note_error(&mut self, task: TaskIx, slot: Slot, [input, output]: [f64; 2]) {
        self.errors[task] = Some((slot, output));
        let largest = self.diff.largest_growth.as_ref();
        let largest = largest.map_or(1.0, |most| most.output_error.to_f64() / most.input_error.to_f64());
        let is_largest = input > 0.0 && output / input > largest;
        if is_largest || self.diff.first_error.is_none() {
            let growth = Growth {
                site: self.site(task),
                slot,
                input_error: input.into(),
                output_error: output.into(),
            };
            self.diff.first_error.get_or_insert_with(|| growth.clone());
            if is_largest {
                self.diff.largest_growth = Some(growth);
            }
        }
    }

    /// A result that lies elsewhere is a fault, and one that could not be compared keeps the runs from being equal.
    fn settle_results(&mut self) {
        let flow = self.flows[0];
        let mut unjudged = 0;
        if !self.unjudged.is_empty() {
            let results: HashSet<AccessIx> = flow.results().into_iter().collect();
            unjudged += self.unjudged.iter().filter(|write| results.contains(write)).count();
        }
        // A last task of which no output has a record made a result all the same.
        let is_awaited = flow.order.awaited();
        let is_unseen_end = |&[a, b]: &[TaskIx; 2]| {
            let is_blank =
                |flow: &Flow, task| flow.hides_tensors(task) && flow.writes_of(task).next().is_none();
            let is_asked = || self.options.filter.allows_task(&flow.order.peek(a), flow.run.meta());
            !is_awaited[a] && is_asked() && is_blank(flow, a) && is_blank(self.flows[1], b)
        };
        unjudged += self.pairing.pairs().filter(is_unseen_end).count();
        if unjudged > 0 {
            self.diff.leave_unjudged(Remark::ResultsUnjudged(unjudged as u64));
        } else if self.options.filter.tasks.is_empty()
            && self.options.filter.funcs.is_empty()
            && self
                .flows
                .iter()
                .any(|flow| flow.records_marks_only() && !flow.run.meta().facts.lists_last_tasks)
        {
            self.diff.leave_unjudged(Remark::ResultsUnknown);
        }
    }

    /// Only where some task is suspected is it of use to know which are not.
    fn list_cleared(&mut self) {
        let (flow, place) = (self.flows[0], self.flows[0].run.place());
        let is_cleared = |&task: &TaskIx| {
            let mut writes = flow.writes_of(task).peekable();
            matches!(self.marks[task], Mark::Fine | Mark::Close)
                && writes.peek().is_some()
                && writes.all(|write| self.written.flags(0, write) & (WRONG | UNSEEN | WAIVED | MOVED) == 0)
        };
        if self.diff.suspects.is_empty() && self.roots.roots.is_empty() {
            return;
        }
        let cleared = flow.order.sequence().iter().copied().filter(is_cleared);
        self.diff.cleared.extend(cleared.map(|task| (place, flow.order.id(task))));
    }

    fn list_unpaired(&mut self) {
        let lone: [Vec<_>; 2] = [self.pairing.only_in_a().collect(), self.pairing.only_in_b().collect()];
        for (side, mut tasks) in lone.into_iter().enumerate() {
            let (run, other) = (&self.flows[side].run, self.flows[1 - side]);
            tasks.retain(|task| self.options.filter.allows_task(task, run.meta()));
            if tasks.is_empty() {
                continue;
            }
            if let Some((lacking, why)) = written::why_absent(self.flows[side], other) {
                let tasks = text::count(tasks.len() as u64, "task");
                self.diff.notes.push(format!("{tasks} not compared: {} {why}", lacking.path().display()));
                continue;
            }
            for site in tasks.into_iter().map(|task| Site::new(run, task)) {
                if side == 1 {
                    self.diff.only_in_b.push(site);
                    continue;
                }
                // Only A's can be suspects, since an id of B would mean another task there.
                let why = Parting::OnlyIn(SIDES[0]);
                self.suspect_finding(Finding::new(why.kind(), why).at(site.clone(), None, None));
                self.diff.only_in_a.push(site);
            }
        }
    }
}
