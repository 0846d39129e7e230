//! Tells causes from what follows from them, in one pass over a pair of runs in dependency order.

mod inputs;

use argtape_flow::{AccessIx, Flow, Pairing, TaskIx};
use std::collections::HashSet;

use argtape_abi::{Level, Slot, SlotSet, Stage, TaskId};
use argtape_format::{Digest, Origin, Progress, Run, text};
use rayon::prelude::*;

use self::inputs::Input;
use super::slots::{Half, SlotPair, State, TaskPair};
use super::{Diff, DiffOptions, Divergence, Growth};
use crate::{Result, Site};
use argtape_flow::Fold;

/// The most tasks whose slots are described.
const MAX_DESCRIBED: usize = 1000;
/// The bytes of one pair of runs that are searched for patterns.
const PATTERN_BYTES: u64 = 16 << 20;

// What is known of the bytes that a write left, as bits.
/// They differ through a cause or through the runs' inputs.
const WRONG: u8 = 1;
/// They differ in junk that was passed on.
const JUNK: u8 = 2;
/// They could not be compared.
const UNSEEN: u8 = 4;
/// The other run has no such task.
const UNPAIRED: u8 = 8;
/// The task let its consumers start early.
const EARLY: u8 = 16;
/// They were ignored, or differ within their rule.
const WAIVED: u8 = 64;
/// Not of a write: some bytes have none.
const UNWRITTEN: u8 = 32;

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
    pub(crate) flow: Flow,
    pub(crate) other: Run,
    pub(crate) partners: Vec<Option<TaskId>>,
    pub(crate) marks: Vec<Mark>,
    /// The outputs that differ.
    pub(crate) wrong: Vec<SlotSet>,
    /// The output with the largest error, and that error.
    pub(crate) errors: Vec<Option<(Slot, f64)>>,
}

pub(super) struct Root {
    pub(super) task: TaskIx,
    pub(super) below_another: bool,
    /// Both runs' digests of each differing input that no task of the run explains.
    pub(super) received: Box<[[Digest; 2]]>,
}

#[derive(Default)]
pub(super) struct Roots {
    pub(super) roots: Vec<Root>,
    /// One for each root. They lie apart so that the result can take them without a copy.
    pub(super) found: Vec<Divergence>,
    /// The same for each differing output.
    pub(super) sent: HashSet<[Digest; 2]>,
}

/// Adds the comparison of two runs to `diff`. With `several`, digests are kept to link the runs.
pub(super) fn compare(
    diff: &mut Diff,
    runs: [&Run; 2],
    options: &DiffOptions,
    several: bool,
    progress: &Progress,
) -> Result<Roots> {
    let (a, b) = rayon::join(|| Flow::of(runs[0], progress), || Flow::of(runs[1], progress));
    let (a, b) = (a?, b?);
    let pairing = Pairing::of(&a, &b, progress)?;
    let mut sweep = Sweep::new(diff, [&a, &b], &pairing, several);
    progress.expect(a.task_count() as u64);
    for batch in a.order.sequence().chunks(256) {
        let compare = |&task: &TaskIx| {
            progress.advance(1)?;
            let Some(partner) = pairing.partners[0][task] else { return Ok(None) };
            let halves =
                [Half::new(runs[0], a.order.task(task))?, Half::new(runs[1], b.order.task(partner))?];
            let pair = TaskPair { halves, options };
            Ok(Some((partner, pair.compare()?, pair)))
        };
        for (&task, compared) in batch.iter().zip(batch.par_iter().map(compare).collect::<Result<Vec<_>>>()?)
        {
            sweep.below[task] = a.order.deps(task).iter().any(|&dep| sweep.is_tainted(dep));
            if let Some((partner, slots, pair)) = compared {
                sweep.judge([task, partner], &pair, &slots)?;
            }
        }
    }
    let Sweep { roots, marks, wrong, errors, .. } = sweep;
    list_unpaired(diff, [&a, &b], &pairing, options);
    let partners =
        pairing.partners[0].iter().map(|partner| partner.map(|task| b.order.task(task).id)).collect();
    diff.traces.push(Trace { flow: a, other: runs[1].clone(), partners, marks, wrong, errors });
    Ok(roots)
}

fn list_unpaired(diff: &mut Diff, runs: [&Flow; 2], pairing: &Pairing<'_>, options: &DiffOptions) {
    let lone: [Vec<_>; 2] = [pairing.only_in_a().collect(), pairing.only_in_b().collect()];
    for (side, mut tasks) in lone.into_iter().enumerate() {
        let (run, other) = (&runs[side].run, &runs[1 - side].run);
        tasks.retain(|task| options.filter.allows_task(task, run.meta()));
        let marked_only = other.meta().config.as_ref().is_some_and(|config| config.level == Level::Partial);
        let why = match () {
            () if runs[1 - side].run.meta().facts.is_subset => Some((other, "holds packed tasks only")),
            () if marked_only && other.meta().origin == Origin::Simpler => {
                Some((other, "holds marked tasks only"))
            }
            // What is left of a task of the cut tape may be too little to pair it by.
            () => [other, run]
                .into_iter()
                .find(|run| run.summary().is_cut() || run.summary().is_stopped())
                .map(|run| (run, "is cut")),
        };
        if let Some((lacking, why)) = why.filter(|_| !tasks.is_empty()) {
            let tasks = text::count(tasks.len() as u64, "task");
            diff.notes.push(format!("{tasks} not compared: {} {why}", lacking.path().display()));
        } else {
            let list = if side == 0 { &mut diff.only_in_a } else { &mut diff.only_in_b };
            list.extend(tasks.into_iter().map(|task| Site::new(run, task)));
        }
    }
}

struct Sweep<'a> {
    diff: &'a mut Diff,
    runs: [&'a Flow; 2],
    several: bool,
    /// For each run and access.
    flags: [Vec<u8>; 2],
    folds: [Fold<'a, u8>; 2],
    marks: Vec<Mark>,
    wrong: Vec<SlotSet>,
    errors: Vec<Option<(Slot, f64)>>,
    /// Whether a task depends on one that differs.
    below: Vec<bool>,
    seen_wrong_output: bool,
    roots: Roots,
    pattern_bytes: u64,
}

impl<'a> Sweep<'a> {
    fn new(diff: &'a mut Diff, runs: [&'a Flow; 2], pairing: &Pairing<'_>, several: bool) -> Self {
        let flags = [0, 1].map(|side| {
            let paired = |task: TaskIx| pairing.partners[side][task].is_some();
            AccessIx::range(0..runs[side].access_count())
                .map(|access| if paired(runs[side].access(access).task) { 0 } else { UNPAIRED })
                .collect()
        });
        let tasks = runs[0].task_count();
        Self {
            diff,
            runs,
            several,
            flags,
            folds: runs.map(|run| Fold::new(&run.sets, UNWRITTEN, |a, b| a | b)),
            marks: vec![Mark::Unchecked; tasks],
            wrong: vec![SlotSet::EMPTY; tasks],
            errors: vec![None; tasks],
            below: vec![false; tasks],
            seen_wrong_output: false,
            // Room that is not used takes no memory, and growing would.
            roots: Roots { found: Vec::with_capacity(tasks), ..Roots::default() },
            pattern_bytes: PATTERN_BYTES,
        }
    }

    fn is_tainted(&self, task: TaskIx) -> bool {
        self.below[task] || self.marks[task] >= Mark::Follows
    }

    fn judge(&mut self, tasks: [TaskIx; 2], pair: &TaskPair<'_>, slots: &[SlotPair]) -> Result<()> {
        let (run, task) = (self.runs[0], tasks[0].position());
        let hidden =
            self.runs.iter().zip(tasks).any(|(run, task)| run.has_blind_spots() && run.hides_tensors(task));
        let (mut inherited, mut reasons, mut starts) = (hidden && self.below[task], Vec::new(), Vec::new());
        let (mut upstreams, mut waived, mut input_error) = (Vec::new(), Vec::new(), 0f64);
        for slot in slots {
            let upstream = self.upstream(tasks, slot.slot);
            let passed_on = match self.input(tasks, slot, upstream)? {
                Input::Fine => 0,
                Input::Inherited => WRONG,
                Input::Excused(reason) => {
                    reasons.push(reason);
                    JUNK | upstream & WRONG
                }
                Input::Waived(message) => {
                    waived.push((slot, message));
                    WAIVED
                }
                Input::Root(message) => {
                    starts.push((slot, message));
                    WRONG
                }
            };
            inherited |= passed_on == WRONG;
            if !slot.before.differs() || passed_on == WRONG || passed_on == WAIVED {
                input_error = input_error.max(slot.before.error());
            }
            upstreams.push(passed_on);
        }
        reasons.extend(hidden.then(|| "some of its arguments were not recorded".to_owned()));
        self.flag_writes(tasks, slots, &upstreams, inherited);
        self.count(slots);
        let site = || Site::new(&run.run, run.order.task(tasks[0]));
        self.measure(task, slots, input_error, site);

        let wrong: Vec<&SlotPair> = slots.iter().filter(|slot| slot.after.differs()).collect();
        self.seen_wrong_output |= !wrong.is_empty();
        self.wrong[task] = wrong.iter().map(|slot| slot.slot).collect();
        for slot in wrong.iter().filter(|_| self.several) {
            self.roots.sent.extend(digests(pair, slot.slot, Stage::After)?);
        }
        if !wrong.is_empty() && !inherited {
            starts = waived;
        }
        let (stage, faulty, message) = match starts.first() {
            Some((_, message)) => {
                (Stage::Before, starts.iter().map(|start| start.0).collect(), message.clone())
            }
            None if !wrong.is_empty() && !inherited => {
                (Stage::After, wrong, "same inputs, different outputs".into())
            }
            None => {
                let unseen = slots.iter().any(|slot| slot.after.is_unknown());
                self.marks[task] = match () {
                    () if !wrong.is_empty() => Mark::Follows,
                    () if unseen => Mark::Unchecked,
                    () if self.errors[task].is_some() => Mark::Close,
                    () => Mark::Fine,
                };
                self.diff.follows.extend((!wrong.is_empty()).then(site));
                return Ok(());
            }
        };
        self.marks[task] = Mark::Root;
        let in_full = self.roots.roots.len() < MAX_DESCRIBED;
        let described = faulty.iter().filter(|_| in_full);
        let divergence = Divergence {
            site: site(),
            slot: faulty[0].slot,
            stage,
            task_in_b: Some(self.runs[1].order.task(tasks[1]).id),
            message,
            slots: described
                .map(|slot| pair.describe(slot, stage, &mut self.pattern_bytes))
                .collect::<Result<_>>()?,
            possible_reasons: if stage == Stage::After && in_full { reasons } else { Vec::new() },
        };
        let mut received = Vec::new();
        for slot in slots.iter().filter(|slot| self.several && !slot.scalar && slot.before.differs()) {
            received.extend(digests(pair, slot.slot, Stage::Before)?);
        }
        self.roots.roots.push(Root {
            task: tasks[0],
            below_another: self.below[task],
            received: received.into(),
        });
        self.roots.found.push(divergence);
        Ok(())
    }

    fn flag_writes(&mut self, tasks: [TaskIx; 2], slots: &[SlotPair], before: &[u8], inherited: bool) {
        let early = self.runs.iter().zip(tasks).any(|(run, task)| run.order.task(task).early_dispatch);
        let faulty = slots.iter().any(|slot| slot.after.differs());
        for (slot, &before) in slots.iter().zip(before) {
            let own = match &slot.after {
                State::Absent | State::Same => 0,
                State::Ignored | State::Unknown(_) | State::Damaged if inherited || faulty => WRONG,
                State::Unknown(_) | State::Damaged => UNSEEN,
                state if state.differs() => WRONG,
                _ => WAIVED,
            };
            let carried = if slot.carried { before | JUNK } else { 0 };
            for (side, task) in tasks.into_iter().enumerate() {
                if let Some(access) = self.runs[side].at(task, slot.slot) {
                    self.flags[side][access] = own | carried | if early { EARLY } else { 0 };
                }
            }
        }
    }

    fn count(&mut self, slots: &[SlotPair]) {
        self.diff.compared.tasks += 1;
        for (slot, state) in slots.iter().flat_map(|slot| [(slot, &slot.before), (slot, &slot.after)]) {
            match state {
                State::Absent | State::Ignored => {}
                // The filter left it out.
                State::Unknown(why) if why.is_empty() => {}
                State::Unknown(why) => self.diff.skip(why.clone()),
                State::Damaged => {
                    self.diff.damaged = true;
                    self.diff.skip("the payload is damaged".into());
                }
                _ if slot.scalar => self.diff.compared.scalars += 1,
                _ => self.diff.compared.tensors += 1,
            }
        }
    }

    fn measure(&mut self, task: usize, slots: &[SlotPair], input: f64, site: impl Fn() -> Site) {
        let errors =
            slots.iter().map(|slot| (slot.slot, slot.after.error())).filter(|&(_, error)| error > 0.0);
        self.errors[task] = errors.rev().max_by(|a, b| a.1.total_cmp(&b.1));
        let Some((slot, output)) = self.errors[task] else { return };
        let growth = || Growth { site: site(), slot, input_error: input.into(), output_error: output.into() };
        self.diff.first_error.get_or_insert_with(growth);
        let largest = self.diff.largest_growth.as_ref();
        if input > 0.0
            && output / input
                > largest.map_or(1.0, |most| most.output_error.to_f64() / most.input_error.to_f64())
        {
            self.diff.largest_growth = Some(growth());
        }
    }
}

fn digests(pair: &TaskPair<'_>, slot: Slot, stage: Stage) -> Result<Option<[Digest; 2]>> {
    Ok(pair.halves[0].digest(slot, stage)?.zip(pair.halves[1].digest(slot, stage)?).map(Into::into))
}
