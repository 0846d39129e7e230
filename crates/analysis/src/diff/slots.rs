//! Compares the arguments of one pair of tasks, by their own records.

use std::collections::HashSet;

use argtape_abi::{DType, Role, Scalar, Slot, Stage};
use argtape_flow::payloads::{self, Scratch, intact, readable};
use argtape_flow::{AccessIx, Flow, Seen, TaskIx};
use argtape_model::{Digest, Payload, PayloadState, Precision, Record, Run, Stored, Task, TaskState, Value};
use argtape_numeric::{Array, Deviation, Number, Rounding, Rule};
use argtape_render::reason::{ArgumentDifference, Skip};
use argtape_render::{Window, window_of};

use super::state::State;
pub(super) use super::tensors::shape_of;
use super::tensors::{Both, Streams, Verifier, mask};
use super::{DiffOptions, SlotDifference};
use crate::{Difference, Result, Side};

pub(super) const SIDES: [Side; 2] = [Side::A, Side::B];

/// One slot of a pair of tasks.
#[derive(Debug)]
pub(super) struct SlotPair {
    pub slot: Slot,
    pub role: Role,
    pub scalar: bool,
    pub before: State,
    /// Of the bytes that the task changed in either run.
    pub after: State,
    /// Other bytes differed before the task, and still do.
    pub carried: bool,
    /// It is the small remainder of large terms, and was judged with their noise.
    pub has_cancelled: bool,
}

/// One task as one run has it.
pub(super) struct Half<'a> {
    pub flow: &'a Flow,
    pub at: TaskIx,
    pub task: &'a Task,
    pub records: Vec<Record>,
}

impl<'a> Half<'a> {
    fn new(flow: &'a Flow, (at, task): (TaskIx, &'a Task)) -> Result<Self> {
        Ok(Self { flow, at, task, records: flow.run.records(task.id)? })
    }

    fn copies(&self, slot: Slot, stage: Stage) -> &[Record] {
        let start = self.records.partition_point(|record| (record.stage, record.slot) < (stage, slot));
        let end = self.records.partition_point(|record| (record.stage, record.slot) <= (stage, slot));
        &self.records[start..end]
    }

    fn record(&self, slot: Slot, stage: Stage) -> Option<&Record> {
        let copies = self.copies(slot, stage);
        copies.iter().find(|record| readable(record)).or(copies.first())
    }

    fn whole(&self, slot: Slot, stage: Stage) -> Option<&Stored> {
        Run::whole(self.record(slot, stage)?).ok()
    }

    fn digest(&self, slot: Slot, stage: Stage) -> Result<Option<Digest>> {
        self.record(slot, stage).map_or(Ok(None), |record| Ok(payloads::digest(&self.flow.run, record)?))
    }

    pub fn is_float(&self, slot: Slot) -> bool {
        self.record(slot, Stage::Before).is_some_and(|record| record.dtype().is_float())
    }

    fn seen(&self, slot: Slot) -> Seen {
        self.flow.at(self.at, slot).map_or(Seen::AsRecorded, |access| self.flow.access(access).seen)
    }

    /// The slot's bytes before the task. Of several copies, the one that is least like the result holds the fewest
    /// of the task's own writes.
    fn start(&self, slot: Slot) -> Result<Option<&Stored>> {
        let run = &self.flow.run;
        let copies = self.copies(slot, Stage::Before).iter().filter_map(|record| Run::whole(record).ok());
        let copies: Vec<&Stored> = copies.collect();
        let Some(after) = self.whole(slot, Stage::After) else { return Ok(None) };
        let mut best = None;
        for &copy in copies.iter().filter(|copy| copy.bytes() == after.bytes()) {
            let changed = |index| {
                let old = Scratch::read(run, copy, index)?;
                let new = Scratch::read(run, after, index)?;
                Ok(old.iter().zip(new.iter()).filter(|(old, new)| old != new).count())
            };
            let pieces = if copies.len() == 1 { 0 } else { copy.piece_count() };
            let changed: Option<usize> = intact((0..pieces).map(changed).sum())?;
            if changed.is_some() && best.is_none_or(|(most, _)| changed > most) {
                best = Some((changed, copy));
            }
        }
        Ok(best.map(|(_, copy)| copy))
    }

    /// Whether the task itself is why it never finished, and not an end that came from elsewhere.
    fn is_stuck(&self) -> bool {
        let is_crash = |task: &Task| matches!(task.state, TaskState::Faulted { .. });
        is_crash(self.task) || self.flow.run.meta().facts.ended_in_a_hang
    }
}

/// Two tasks that are paired.
pub(super) struct TaskPair<'a> {
    pub halves: [Half<'a>; 2],
    options: &'a DiffOptions,
    verifier: &'a Verifier,
}

impl<'a> TaskPair<'a> {
    pub fn new(
        flows: [&'a Flow; 2],
        tasks: [TaskIx; 2],
        options: &'a DiffOptions,
        verifier: &'a Verifier,
    ) -> Result<Self> {
        Self::of(
            flows,
            [0, 1].map(|side| (tasks[side], flows[side].order.task(tasks[side]))),
            options,
            verifier,
        )
    }

    /// The same, for tasks that the caller holds.
    pub fn of(
        flows: [&'a Flow; 2],
        tasks: [(TaskIx, &'a Task); 2],
        options: &'a DiffOptions,
        verifier: &'a Verifier,
    ) -> Result<Self> {
        Ok(Self {
            halves: [Half::new(flows[0], tasks[0])?, Half::new(flows[1], tasks[1])?],
            options,
            verifier,
        })
    }

    pub fn tasks(&self) -> [TaskIx; 2] {
        self.halves.each_ref().map(|half| half.at)
    }

    /// The slot in both runs, if both have a tensor there.
    pub fn accesses(&self, slot: Slot) -> Option<[AccessIx; 2]> {
        let [a, b] = self.halves.each_ref().map(|half| half.flow.at(half.at, slot));
        Some([a?, b?])
    }

    pub fn digests(&self, slot: Slot, stage: Stage) -> Result<Option<[Digest; 2]>> {
        Ok(self.halves[0].digest(slot, stage)?.zip(self.halves[1].digest(slot, stage)?).map(Into::into))
    }

    /// Whether both runs' records of an input are what the kernel saw.
    pub fn is_as_recorded(&self, slot: Slot) -> bool {
        self.halves.iter().all(|half| half.seen(slot) == Seen::AsRecorded)
    }

    pub fn is_asked_for(&self) -> bool {
        self.options.filter.allows_task(self.halves[0].task, self.halves[0].flow.run.meta())
    }

    pub fn rule(&self, slot: Slot) -> Rule {
        let a = &self.halves[0];
        argtape_flow::rule_for(&self.options.rules, &a.flow.run, a.task, slot)
    }

    /// What the shapes tell of how an output was computed.
    pub fn rounding(&self, slot: Slot) -> Rounding {
        let Half { flow, at, .. } = self.halves[0];
        let Some(output) = flow.at(at, slot) else { return Rounding::default() };
        Rounding::of_kernel(flow.view(output).shape(), flow.reads_of(at).map(|read| flow.view(read).shape()))
    }

    /// Every slot. Outputs are judged as if the inputs were equal, which they mostly are.
    pub fn compare(&self) -> Result<Vec<SlotPair>> {
        let records = || self.halves.iter().flat_map(|half| &half.records);
        let mut firsts: Vec<&Record> = records().collect();
        firsts.sort_by_key(|record| record.slot);
        firsts.dedup_by_key(|record| record.slot);
        firsts.into_iter().map(|first| self.slot(first)).collect()
    }

    fn slot(&self, first: &Record) -> Result<SlotPair> {
        let slot = first.slot;
        let role = first.role;
        let scalar = first.tensor().is_none();
        let mut pair = SlotPair {
            slot,
            role,
            scalar,
            before: State::Absent,
            after: State::Absent,
            carried: false,
            has_cancelled: false,
        };
        let is_shared = self.halves.iter().any(|half| half.seen(slot) == Seen::Shared);
        let is_ignored = self.rule(slot).is_ignore();
        let left_out = |stage| {
            let mut record = first.clone();
            record.stage = stage;
            if is_ignored {
                Some(State::Ignored)
            } else if !self.is_asked_for()
                || !self.options.filter.allows_argument(
                    &self.halves[0].flow.run,
                    self.halves[0].task,
                    &record,
                )
            {
                Some(State::Unasked)
            } else {
                is_shared.then_some(State::Elsewhere)
            }
        };
        if role.reads() {
            pair.before = left_out(Stage::Before).map_or_else(|| self.before(slot, Deviation::NONE), Ok)?;
        }
        if role.writes() {
            match left_out(Stage::After) {
                Some(state) => pair.after = state,
                None => self.judge_output(&mut pair, self.rounding(slot))?,
            }
        }
        Ok(pair)
    }

    fn both(&self, slot: Slot, stage: Stage) -> Result<[&Record; 2], State> {
        Err(State::Unknown(match self.halves.each_ref().map(|half| half.record(slot, stage)) {
            [Some(a), Some(b)] if !a.partial && !b.partial => return Ok([a, b]),
            [None, None] => Skip::NoRecord(None),
            [None, _] => Skip::NoRecord(Some(Side::A)),
            [_, None] => Skip::NoRecord(Some(Side::B)),
            _ => Skip::StillRunning,
        }))
    }

    /// Compares an input whose writers left it this far apart.
    pub fn before(&self, slot: Slot, written: Deviation) -> Result<State> {
        let records = match self.both(slot, Stage::Before) {
            Ok(records) => records,
            Err(state) => return Ok(state),
        };
        if let [Value::Scalar(a, ours), Value::Scalar(b, theirs)] = records.map(|record| &record.value) {
            let rounded = [ours, theirs].contains(&&Precision::SixDigits);
            return Ok(scalars([*a, *b], rounded, self.options.ignore_pointers));
        }
        if let [Value::Other(a), Value::Other(b)] = records.map(|record| &record.value) {
            let differ = a != b && a.is_known() && b.is_known();
            return Ok(if differ {
                State::Other(ArgumentDifference::Literals([a.clone(), b.clone()]))
            } else {
                State::Same
            });
        }
        let rule = self.rule(slot).given(Rounding::default().after(written));
        let state = self.tensors(records, &rule, None)?.0;
        if matches!(
            state,
            State::Same | State::Other(ArgumentDifference::Shapes(_) | ArgumentDifference::Kinds)
        ) {
            return Ok(state);
        }
        if !self.is_as_recorded(slot) {
            return Ok(State::Elsewhere);
        }
        if self.halves.iter().any(|half| half.copies(slot, Stage::Before).len() > 1) {
            let digests = |half: &Half<'_>| {
                let copies = half.copies(slot, Stage::Before).iter();
                copies.map(|copy| payloads::digest(&half.flow.run, copy)).collect::<Result<HashSet<_>, _>>()
            };
            if digests(&self.halves[0])?.intersection(&digests(&self.halves[1])?).any(Option::is_some) {
                return Ok(State::Same);
            }
            // Each copy may hold what earlier blocks wrote.
            if records[0].role == Role::Inout && !state.is_unknown() {
                return Ok(State::Elsewhere);
            }
        }
        Ok(state)
    }

    /// Fills in `after` and `carried`.
    pub fn judge_output(&self, pair: &mut SlotPair, rounding: Rounding) -> Result<()> {
        let rule = self.rule(pair.slot).given(rounding);
        (pair.after, pair.carried) = self.after(pair.slot, &rule, !matches!(pair.before, State::Same))?;
        Ok(())
    }

    fn after(&self, slot: Slot, rule: &Rule, may_have_differed: bool) -> Result<(State, bool)> {
        let [a, b] = &self.halves;
        if a.task.state.is_unfinished() != b.task.state.is_unfinished() {
            let side = usize::from(b.task.state.is_unfinished());
            let finished_elsewhere = self.halves[1 - side].record(slot, Stage::After).is_some();
            let state = if finished_elsewhere && self.halves[side].is_stuck() {
                State::Other(ArgumentDifference::Unfinished(SIDES[side]))
            } else {
                State::Unknown(Skip::StillRunning)
            };
            return Ok((state, false));
        }
        let records = match self.both(slot, Stage::After) {
            Ok(records) => records,
            Err(state) => return Ok((state, false)),
        };
        if !may_have_differed {
            return self.tensors(records, rule, None);
        }
        let starts = a.start(slot)?.zip(b.start(slot)?).map(<[_; 2]>::from);
        let (state, carried) = self.tensors(records, rule, starts)?;
        if matches!(state, State::Other(ArgumentDifference::Fingerprints)) {
            let before = self.digests(slot, Stage::Before)?;
            if before.is_some() && before == self.digests(slot, Stage::After)? {
                return Ok((State::Same, true));
            }
        }
        Ok((state, carried))
    }

    /// Elements that both runs left as they are in `starts` are not judged; the flag says whether any of those differ.
    fn tensors(
        &self,
        records: [&Record; 2],
        rule: &Rule,
        starts: Option<[&Stored; 2]>,
    ) -> Result<(State, bool)> {
        let [Some(a), Some(b)] = records.map(Record::tensor) else {
            return Ok((State::Other(ArgumentDifference::Kinds), false));
        };
        let is_comparable = |dtype: DType| dtype != DType::Unknown && dtype.values_per_element() == 1;
        let one_dtype = a.view.dtype() == b.view.dtype();
        if a.view.shape() != b.view.shape()
            || !one_dtype && ![a, b].iter().all(|it| is_comparable(it.view.dtype()))
        {
            return Ok((
                State::Other(ArgumentDifference::Shapes([a.view.clone(), b.view.clone()].into())),
                false,
            ));
        }
        let runs = self.halves.each_ref().map(|half| &half.flow.run);
        let state = match [&a.payload, &b.payload] {
            [Payload::Full(ours), Payload::Full(theirs)] if one_dtype => {
                let streams = Streams { runs, view: &a.view, stored: [ours, theirs], starts };
                if records[0].stage == Stage::Before || rule.passes_equal_bytes() {
                    let mut digests = a.payload.digest().zip(b.payload.digest());
                    // Views of a buffer that was taken once come again and again, and are hashed once.
                    if digests.is_none() && runs.iter().all(|run| run.summary().checksums) {
                        digests = payloads::digest(runs[0], records[0])?
                            .zip(payloads::digest(runs[1], records[1])?);
                    }
                    match digests {
                        Some((one, other)) if one == other => {
                            let intact = self.verifier.is_intact(0, runs[0], ours)?
                                & self.verifier.is_intact(1, runs[1], theirs)?;
                            return Ok((if intact { State::Same } else { State::Damaged }, false));
                        }
                        None if streams.are_equal() => return Ok((State::Same, false)),
                        _ => {}
                    }
                }
                return streams.compare(rule, self.other_slot(rule)?.as_ref());
            }
            [Payload::Full(_), Payload::Full(_)] => {
                let Some(mut both) = self.load(records[0].slot, records[0].stage)? else {
                    return Ok((State::Damaged, false));
                };
                let starts =
                    starts.map(|starts| self.load_stored(records[0].slot, starts)).transpose()?.flatten();
                let carried = starts.is_some_and(|starts| both.mask(&starts));
                return Ok((both.compare(rule, self.other_slot(rule)?.as_ref()), carried));
            }
            _ if records.into_iter().all(readable) => {
                match self.digests(records[0].slot, records[0].stage)? {
                    Some([ours, theirs]) if ours == theirs => State::Same,
                    Some(_) if one_dtype => State::Other(ArgumentDifference::Fingerprints),
                    Some(_) => State::Unknown(Skip::Fingerprints),
                    None => State::Damaged,
                }
            }
            payloads if payloads.contains(&&Payload::Damaged) => State::Damaged,
            [ours, theirs] => State::Unknown(match [ours.state(), theirs.state()] {
                [ours, theirs] if ours == theirs => Skip::Payload(None, ours),
                [PayloadState::Full | PayloadState::Fingerprint, theirs] => {
                    Skip::Payload(Some(Side::B), theirs)
                }
                [ours, _] => Skip::Payload(Some(Side::A), ours),
            }),
        };
        Ok((state, false))
    }

    pub fn other_slot(&self, rule: &Rule) -> Result<Option<Array>> {
        other_slot(&self.halves[0].flow.run, &self.halves[0].records, rule)
    }

    /// Both runs' records of a slot, whole.
    pub fn load(&self, slot: Slot, stage: Stage) -> Result<Option<Both>> {
        let [a, b] = self.halves.each_ref().map(|half| half.whole(slot, stage));
        a.zip(b).map_or(Ok(None), |stored| self.load_stored(slot, stored.into()))
    }

    /// What an in-out held before the task's own writes, in both runs.
    pub fn load_starts(&self, slot: Slot) -> Result<Option<Both>> {
        let starts = self.halves[0].start(slot)?.zip(self.halves[1].start(slot)?);
        starts.map_or(Ok(None), |stored| self.load_stored(slot, stored.into()))
    }

    fn load_stored(&self, slot: Slot, stored: [&Stored; 2]) -> Result<Option<Both>> {
        let Some(accesses) = self.accesses(slot) else { return Ok(None) };
        let read = |side: usize| payloads::window(&self.halves[side].flow.run, stored[side], 0, u64::MAX);
        let views = [0, 1].map(|side| self.halves[side].flow.view(accesses[side]));
        Ok(read(0)?.zip(read(1)?).and_then(|bytes| Both::new(views, bytes.into())))
    }

    /// The slot's difference as results give it. Patterns are looked for while `budget` has bytes.
    pub fn describe(&self, pair: &SlotPair, stage: Stage, budget: &mut u64) -> Result<SlotDifference> {
        let slot = pair.slot;
        let a = &self.halves[0];
        let record =
            a.record(slot, stage).or(a.record(slot, Stage::Before)).or(self.halves[1].record(slot, stage));
        let dtype = record.map_or(DType::Unknown, Record::dtype);
        let shape = record.and_then(Record::tensor).map(|tensor| shape_of(&tensor.view)).unwrap_or_default();
        let (message, difference) = match if stage == Stage::Before { &pair.before } else { &pair.after } {
            State::Values(comparison) => {
                let range = window_of(comparison, dtype, &shape);
                let is_wanted = *budget > 0;
                *budget = budget.saturating_sub(range.end - range.start);
                let difference = if !is_wanted {
                    Difference::from((**comparison).clone())
                } else if self.halves[1].record(slot, stage).is_some_and(|theirs| theirs.dtype() != dtype) {
                    let both = self.load(slot, stage)?;
                    both.map_or_else(|| (**comparison).clone().into(), |both| both.difference(comparison))
                } else {
                    Difference::in_window(
                        (**comparison).clone(),
                        dtype,
                        &shape,
                        self.window(slot, stage, dtype, range)?,
                    )
                };
                (difference.to_string(), Some(difference))
            }
            State::Other(unlike) => (unlike.to_string(), None),
            _ => (String::new(), None),
        };
        Ok(SlotDifference { slot, stage, dtype, shape, message, difference })
    }

    fn window(
        &self,
        slot: Slot,
        stage: Stage,
        dtype: DType,
        range: std::ops::Range<u64>,
    ) -> Result<Option<Window>> {
        let read = |half: &Half<'_>, stored: Option<&Stored>| {
            stored.map_or(Ok(None), |it| {
                payloads::window(&half.flow.run, it, range.start, range.end - range.start)
            })
        };
        let [a, b] = &self.halves;
        let Some((mut ours, mut theirs)) = read(a, a.whole(slot, stage))?.zip(read(b, b.whole(slot, stage))?)
        else {
            return Ok(None);
        };
        let before = match stage {
            Stage::After => [read(a, a.start(slot)?)?, read(b, b.start(slot)?)?],
            Stage::Before => [None, None],
        };
        if let [Some(old_ours), Some(old_theirs)] = &before {
            mask([&mut ours, &mut theirs], [old_ours, old_theirs], dtype.size());
        }
        Ok(Some(Window { start: range.start, after: [ours, theirs], before }))
    }
}

/// The tensor that `rule` needs beside the one that it judges, if the task's records have it.
pub(super) fn other_slot(run: &Run, records: &[Record], rule: &Rule) -> Result<Option<Array>> {
    let record = records.iter().rfind(|record| Some(record.slot) == rule.other_slot());
    let Some((record, tensor)) = record.and_then(|record| Some((record, record.tensor()?))) else {
        return Ok(None);
    };
    Ok(intact(run.read(record))?
        .and_then(|bytes| Array::new(tensor.view.dtype(), &shape_of(&tensor.view), bytes).ok()))
}

/// Scalars are the program's own constants, so no tolerance applies: an epsilon of 1e-6 is not 1e-5.
fn scalars(both: [Scalar; 2], rounded: bool, ignore_pointers: bool) -> State {
    let bits = both.map(Scalar::bits);
    let printed = |bits: u64| format!("{:.5e}", f32::from_bits(bits as u32));
    if bits[0] == bits[1] || (rounded && printed(bits[0]) == printed(bits[1])) {
        return State::Same;
    }
    let could_be_address = |scalar: &Scalar| {
        matches!(scalar.dtype(), DType::Uint64 | DType::Int64) && (1 << 32..1 << 57).contains(&scalar.bits())
    };
    match both.map(Number::from_scalar) {
        _ if ignore_pointers && both.iter().all(could_be_address) => State::Ignored,
        _ if both.iter().all(could_be_address) => State::Other(ArgumentDifference::Addresses(bits)),
        [Some(a), Some(b)] if a.dtype() != b.dtype() && a.dtype().is_float() && b.dtype().is_float() => {
            let is_same = a.cast(b.dtype()) == Some(b) || b.cast(a.dtype()) == Some(a);
            if is_same { State::Same } else { State::Other(ArgumentDifference::Values([a, b])) }
        }
        [Some(a), Some(b)] => State::Other(ArgumentDifference::Values([a, b])),
        _ => State::Other(ArgumentDifference::Bits(bits)),
    }
}
