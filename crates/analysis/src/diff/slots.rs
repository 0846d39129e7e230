//! Compares the arguments of one pair of tasks.

use argtape_abi::{DType, Role, Scalar, Slot, SlotSet, Stage, View};
use argtape_format::{
    Digest, PIECE_BYTES, Payload, PayloadState, Precision, Record, Run, Stored, Task, TaskState, Value,
};
use argtape_numeric::{Array, Comparator, Comparison, Number, Rule, Tally};
use rayon::prelude::*;

use super::{DiffOptions, SlotDifference};
use crate::{Difference, Result};
use argtape_flow::payloads::{self, Scratch, intact, readable};
use argtape_render::{Window, window_of};

/// How one slot compares at one stage.
#[derive(Debug, Clone)]
pub(super) enum State {
    /// Nothing is recorded at this stage, and nothing should be.
    Absent,
    Same,
    /// The user asked for it to be left out.
    Ignored,
    /// Why it could not be compared.
    Unknown(String),
    Damaged,
    /// Some bits differ, or the rule fails.
    Values(Box<Comparison>),
    /// It differs, as said, and there are no values to compare.
    Other(String),
}

impl State {
    pub(super) fn differs(&self) -> bool {
        match self {
            Self::Values(comparison) => !comparison.passed,
            other => matches!(other, Self::Other(_)),
        }
    }

    pub(super) fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown(_) | Self::Damaged)
    }

    /// The largest absolute error; infinite where a NaN or an infinity is wrong.
    pub(super) fn error(&self) -> f64 {
        match self {
            Self::Values(comparison) if comparison.non_finite > 0 => f64::INFINITY,
            Self::Values(comparison) => comparison.max_abs.as_ref().map_or(0.0, |peak| peak.abs),
            _ => 0.0,
        }
    }
}

/// One slot of a pair of tasks.
#[derive(Debug)]
pub(super) struct SlotPair {
    pub(super) slot: Slot,
    pub(super) role: Role,
    pub(super) scalar: bool,
    /// The source has several images from before dispatch, and none need be the true one.
    pub(super) repeated: bool,
    pub(super) before: State,
    /// Of the bytes that the task changed in either run.
    pub(super) after: State,
    /// Other bytes differed before the task, and still do.
    pub(super) carried: bool,
}

/// One task as one run has it.
pub(super) struct Half<'a> {
    run: &'a Run,
    task: &'a Task,
    records: Vec<Record>,
}

impl<'a> Half<'a> {
    pub(super) fn new(run: &'a Run, task: &'a Task) -> Result<Self> {
        Ok(Self { run, task, records: run.records(task.id)? })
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

    pub(super) fn digest(&self, slot: Slot, stage: Stage) -> Result<Option<Digest>> {
        self.record(slot, stage).map_or(Ok(None), |record| Ok(payloads::digest(self.run, record)?))
    }

    /// The slot's bytes before the task. Of several copies, the one that is least like the result
    /// holds the fewest of the task's own writes.
    fn start(&self, slot: Slot) -> Result<Option<&Stored>> {
        let copies = self.copies(slot, Stage::Before).iter().filter_map(|record| Run::whole(record).ok());
        let copies: Vec<&Stored> = copies.collect();
        let Some(after) = self.whole(slot, Stage::After) else { return Ok(None) };
        let mut best = None;
        for &copy in copies.iter().filter(|copy| copy.bytes() == after.bytes()) {
            let changed = |index| {
                let (old, new) =
                    (Scratch::read(self.run, copy, index)?, Scratch::read(self.run, after, index)?);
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
}

/// Two tasks that are paired.
pub(super) struct TaskPair<'a> {
    pub(super) halves: [Half<'a>; 2],
    pub(super) options: &'a DiffOptions,
}

impl TaskPair<'_> {
    pub(super) fn compare(&self) -> Result<Vec<SlotPair>> {
        let records = || self.halves.iter().flat_map(|half| &half.records);
        let slots: SlotSet = records().map(|record| record.slot).collect();
        let firsts = slots.iter().filter_map(|slot| records().find(|record| record.slot == slot));
        firsts.map(|first| self.slot(first)).collect()
    }

    fn slot(&self, first: &Record) -> Result<SlotPair> {
        let (slot, role, [a, _]) = (first.slot, first.role, &self.halves);
        let kernels = a.task.funcs().map(|func| (func, a.run.meta().kernel_name(func)));
        let rule = self.options.rules.rule_for(kernels, slot);
        let repeated = self.halves.iter().any(|half| half.copies(slot, Stage::Before).len() > 1);
        let scalar = first.scalar().is_some();
        let (before, after) = (State::Absent, State::Absent);
        let mut pair = SlotPair { slot, role, scalar, repeated, before, after, carried: false };
        let selected = |stage| {
            let mut record = first.clone();
            record.stage = stage;
            self.options.filter.allows_task(a.task, a.run.meta())
                && self.options.filter.allows_record(&record)
        };
        let unasked = |stage| match () {
            () if rule.is_ignore() => Some(State::Ignored),
            () => (!selected(stage)).then(|| State::Unknown(String::new())),
        };
        if role.reads() {
            pair.before = unasked(Stage::Before).map_or_else(|| self.before(slot, &rule), Ok)?;
        }
        if role.writes() {
            let differed = !matches!(pair.before, State::Same);
            (pair.after, pair.carried) = unasked(Stage::After)
                .map_or_else(|| self.after(slot, &rule, differed), |state| Ok((state, false)))?;
        }
        Ok(pair)
    }

    fn both(&self, slot: Slot, stage: Stage) -> Result<[&Record; 2], State> {
        match self.halves.each_ref().map(|half| half.record(slot, stage)) {
            [Some(a), Some(b)] if !a.partial && !b.partial => Ok([a, b]),
            [None, None] => Err(State::Unknown("neither run has the record".into())),
            [None, _] => Err(State::Unknown("A has no such record".into())),
            [_, None] => Err(State::Unknown("B has no such record".into())),
            _ => Err(State::Unknown("the task was still running".into())),
        }
    }

    fn before(&self, slot: Slot, rule: &Rule) -> Result<State> {
        let records = match self.both(slot, Stage::Before) {
            Ok(records) => records,
            Err(state) => return Ok(state),
        };
        if let [Value::Scalar(a, ours), Value::Scalar(b, theirs)] = records.map(|record| &record.value) {
            let rounded = [ours, theirs].contains(&&Precision::SixDigits);
            return Ok(scalars([*a, *b], rounded, self.options.ignore_pointers));
        }
        let state = self.tensors(records, rule, None)?.0;
        let [ours, theirs] = self.halves.each_ref().map(|half| (half.run, half.copies(slot, Stage::Before)));
        if !matches!(state, State::Same) && ours.1.len() + theirs.1.len() > 2 {
            let digests = |(run, copies): (&Run, &[Record])| {
                copies
                    .iter()
                    .map(|copy| payloads::digest(run, copy))
                    .collect::<argtape_flow::Result<std::collections::HashSet<_>>>()
            };
            if digests(ours)?.intersection(&digests(theirs)?).any(Option::is_some) {
                return Ok(State::Same);
            }
        }
        Ok(state)
    }

    fn after(&self, slot: Slot, rule: &Rule, may_have_differed: bool) -> Result<(State, bool)> {
        let [a, b] = &self.halves;
        if a.task.state.is_unfinished() != b.task.state.is_unfinished() {
            let (name, stuck, other) = if a.task.state.is_unfinished() { ("A", a, b) } else { ("B", b, a) };
            if other.record(slot, Stage::After).is_some() {
                let running = stuck.task.state == TaskState::Dispatched;
                let state = match () {
                    () if running && stuck.run.summary().is_cut() => {
                        State::Unknown(format!("{name} is cut before the task ends"))
                    }
                    () if running && !stuck.run.summary().complete => {
                        State::Other(format!("the task had not finished when the recording of {name} ended"))
                    }
                    () => State::Other(format!("the task never finished in {name}")),
                };
                return Ok((state, false));
            }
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
        let untouched = |half: &Half<'_>| -> Result<bool> {
            let before = half.digest(slot, Stage::Before)?;
            Ok(before.is_some() && before == half.digest(slot, Stage::After)?)
        };
        if matches!(state, State::Other(_)) && untouched(a)? && untouched(b)? {
            return Ok((State::Same, true));
        }
        Ok((state, carried))
    }

    /// Elements that both runs left as they are in `starts` are not judged; the flag says whether
    /// any of those differ.
    fn tensors(
        &self,
        records: [&Record; 2],
        rule: &Rule,
        starts: Option<[&Stored; 2]>,
    ) -> Result<(State, bool)> {
        let [Some(a), Some(b)] = records.map(Record::tensor) else {
            return Ok((State::Other("a tensor in one run and a scalar in the other".into()), false));
        };
        if (a.view.dtype(), a.view.shape()) != (b.view.dtype(), b.view.shape()) {
            let [a, b] = [a, b].map(|tensor| format!("{} {:?}", tensor.view.dtype(), tensor.view.shape()));
            return Ok((State::Other(format!("{a} in A, {b} in B")), false));
        }
        let judge_equal = records[0].stage == Stage::After && !rule.passes_equal_bytes();
        let state = match [&a.payload, &b.payload] {
            [Payload::Full(ours), Payload::Full(theirs)] => {
                if !judge_equal && a.payload.digest().is_some() && a.payload.digest() == b.payload.digest() {
                    return Ok((State::Same, false));
                }
                return self.values(&a.view, [ours, theirs], rule, starts, judge_equal);
            }
            _ if records.into_iter().all(readable) => {
                let [ours, theirs] =
                    [0, 1].map(|side| payloads::digest(self.halves[side].run, records[side]));
                match ours?.zip(theirs?) {
                    Some((ours, theirs)) if ours == theirs => State::Same,
                    Some(_) => {
                        State::Other("the fingerprints differ; no tolerance applies without the bytes".into())
                    }
                    None => State::Damaged,
                }
            }
            payloads if payloads.contains(&&Payload::Damaged) => State::Damaged,
            [ours, theirs] => State::Unknown(match [ours.state(), theirs.state()] {
                [ours, theirs] if ours == theirs => format!("in both runs, {}", ours.explain()),
                [PayloadState::Full | PayloadState::Fingerprint, theirs] => {
                    format!("in B, {}", theirs.explain())
                }
                [ours, _] => format!("in A, {}", ours.explain()),
            }),
        };
        Ok((state, false))
    }

    fn values(
        &self,
        view: &View,
        stored: [&Stored; 2],
        rule: &Rule,
        starts: Option<[&Stored; 2]>,
        judge_equal: bool,
    ) -> Result<(State, bool)> {
        let runs = self.halves.each_ref().map(|half| half.run);
        let read = |stored: [&Stored; 2], index| {
            Ok::<_, argtape_format::Error>([
                Scratch::read(runs[0], stored[0], index)?,
                Scratch::read(runs[1], stored[1], index)?,
            ])
        };
        // Most tensors are equal, and that is quicker to see than how they compare. Hashes have told already.
        let equal = |index| read(stored, index).is_ok_and(|[a, b]| *a == *b);
        let hashed = stored.iter().all(|stored| stored.piece(0).is_some_and(|(_, digest)| digest.is_some()));
        if !judge_equal && !hashed && (0..stored[0].piece_count()).into_par_iter().all(equal) {
            return Ok((State::Same, false));
        }
        let other = other_slot(self.halves[0].run, &self.halves[0].records, rule)?;
        let comparator = match Comparator::new(rule, view.dtype(), &shape_of(view), other.as_ref()) {
            Ok(comparator) => comparator,
            Err(error) => return Ok((State::Unknown(error.to_string()), false)),
        };
        let piece = |index| {
            let ([mut a, mut b], mut tally) = (read(stored, index)?, Tally::default());
            let old = starts.map(|starts| read(starts, index)).transpose()?;
            let carried =
                old.is_some_and(|old| mask([&mut a, &mut b], [&old[0], &old[1]], view.dtype().size()));
            comparator.update(&mut tally, index * PIECE_BYTES as u64, &a, &b);
            Ok((tally, carried))
        };
        let pieces = (0..stored[0].piece_count()).into_par_iter().map(piece);
        let merged =
            pieces.try_reduce(Default::default, |a: (Tally, bool), b| Ok((a.0.merge(b.0), a.1 || b.1)));
        Ok(intact(merged)?.map_or((State::Damaged, false), |(tally, carried)| {
            match comparator.finish(tally) {
                comparison if comparison.is_exact() => (State::Same, carried),
                comparison => (State::Values(comparison.into()), carried),
            }
        }))
    }

    /// The slot's difference as results give it. Patterns are looked for while `budget` has bytes.
    pub(super) fn describe(&self, pair: &SlotPair, stage: Stage, budget: &mut u64) -> Result<SlotDifference> {
        let (slot, a) = (pair.slot, &self.halves[0]);
        let record = a.record(slot, stage).or(a.record(slot, Stage::Before));
        let record = record.or(self.halves[1].record(slot, stage));
        let dtype = record.map_or(DType::Unknown, Record::dtype);
        let shape = record.and_then(Record::tensor).map(|tensor| shape_of(&tensor.view)).unwrap_or_default();
        let (message, difference) = match if stage == Stage::Before { &pair.before } else { &pair.after } {
            State::Values(comparison) => {
                let range = window_of(comparison, dtype, &shape);
                let wanted = *budget > 0;
                *budget = budget.saturating_sub(range.end - range.start);
                let window = if wanted { self.window(slot, stage, dtype, range)? } else { None };
                let difference = Difference::in_window((**comparison).clone(), dtype, &shape, window);
                (difference.to_string(), Some(difference))
            }
            State::Other(message) => (message.clone(), None),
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
            stored.map_or(Ok(None), |stored| {
                payloads::window(half.run, stored, range.start, range.end - range.start)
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

pub(super) fn shape_of(view: &View) -> Vec<u64> {
    view.shape().iter().map(|&len| len.into()).collect()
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

/// Zeroes the elements that differ and that neither run changed. Returns whether there are any.
fn mask([a, b]: [&mut [u8]; 2], [old_a, old_b]: [&[u8]; 2], size: usize) -> bool {
    fn sized<const N: usize>(a: &mut [u8], b: &mut [u8], old_a: &[u8], old_b: &[u8]) -> bool {
        let new = a.as_chunks_mut::<N>().0.iter_mut().zip(b.as_chunks_mut::<N>().0);
        let old = old_a.as_chunks::<N>().0.iter().zip(old_b.as_chunks::<N>().0);
        new.zip(old).fold(false, |any, ((a, b), (old_a, old_b))| {
            let carried = (a != b) & (a == old_a) & (b == old_b);
            (*a, *b) = if carried { ([0; N], [0; N]) } else { (*a, *b) };
            any | carried
        })
    }
    match size {
        8 => sized::<8>(a, b, old_a, old_b),
        4 => sized::<4>(a, b, old_a, old_b),
        2 => sized::<2>(a, b, old_a, old_b),
        _ => sized::<1>(a, b, old_a, old_b),
    }
}

/// Scalars are the program's own constants, so no tolerance applies: an epsilon of 1e-6 is not 1e-5.
fn scalars(both: [Scalar; 2], rounded: bool, ignore_pointers: bool) -> State {
    let printed = both.map(|scalar| format!("{:.5e}", f32::from_bits(scalar.bits() as u32)));
    if both[0].bits() == both[1].bits() || (rounded && printed[0] == printed[1]) {
        return State::Same;
    }
    let pointers = both.iter().all(|scalar| {
        matches!(scalar.dtype(), DType::Uint64 | DType::Int64) && (1 << 32..1 << 57).contains(&scalar.bits())
    });
    let [a, b] = both.map(|scalar| match Number::from_scalar(scalar) {
        Some(number) if !pointers => number.to_string(),
        _ => format!("{:#x}", scalar.bits()),
    });
    match pointers {
        true if ignore_pointers => State::Ignored,
        true => State::Other(format!("{a} in A, {b} in B; if these are addresses, pass --ignore-pointers")),
        false => State::Other(format!("{a} in A, {b} in B")),
    }
}
