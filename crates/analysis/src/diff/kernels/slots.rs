//! Compares the arguments of one pair of tasks, by their own records.

use std::collections::HashSet;

use argtape_abi::{DType, Role, Scalar, Slot, Stage};
use argtape_flow::Seen;
use argtape_flow::payloads::{self, readable};
use argtape_model::{Payload, Precision, Record, Stored, Value};
use argtape_numeric::{Deviation, Number, Rounding, Rule};
use argtape_render::reason::{ArgumentDifference, Skip};

use super::pair::TaskPair;
use super::task_in_run::TaskInRun;
use crate::diff::divergence::SIDES;
use crate::diff::state::State;
use crate::diff::tensors::{Streams, is_plain, why_skipped};
use crate::{Result, Side};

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

impl TaskPair<'_> {
    /// Every slot. Outputs are judged as if the inputs were equal, which they mostly are.
    pub fn compare(&self) -> Result<Vec<SlotPair>> {
        let mut firsts: Vec<&Record> = self.in_runs.iter().flat_map(|in_run| &in_run.records).collect();
        firsts.sort_by_key(|record| record.slot);
        firsts.dedup_by_key(|record| record.slot);
        firsts.into_iter().map(|first| self.slot(first)).collect()
    }

    fn slot(&self, first: &Record) -> Result<SlotPair> {
        let Record { slot, role, .. } = *first;
        let mut pair = SlotPair {
            slot,
            role,
            scalar: first.tensor().is_none(),
            before: State::Absent,
            after: State::Absent,
            carried: false,
            has_cancelled: false,
        };
        let rule = self.rule(slot);
        if role.reads() {
            pair.before = match self.left_out(first, &rule, Stage::Before) {
                Some(state) => state,
                None => self.before(slot, &rule, Deviation::NONE)?,
            };
        }
        if role.writes() {
            match self.left_out(first, &rule, Stage::After) {
                Some(state) => pair.after = state,
                None => self.judge_output(&mut pair, &rule.given(self.rounding(slot)))?,
            }
        }
        Ok(pair)
    }

    /// Why the records of `first`'s slot are not compared at a stage, if they are not.
    fn left_out(&self, first: &Record, rule: &Rule, stage: Stage) -> Option<State> {
        let TaskInRun { flow, task, .. } = self.in_runs[0];
        let mut record = first.clone();
        record.stage = stage;
        if rule.is_ignore() {
            Some(State::Ignored)
        } else if !self.is_asked_for() || !self.options.filter.allows_argument(&flow.run, task, &record) {
            Some(State::Unasked)
        } else if self.in_runs.iter().any(|in_run| in_run.seen(record.slot) == Seen::Shared) {
            Some(State::Elsewhere)
        } else {
            None
        }
    }

    fn records(&self, slot: Slot, stage: Stage) -> Result<[&Record; 2], Skip> {
        match self.in_runs.each_ref().map(|in_run| in_run.record(slot, stage)) {
            [Some(a), Some(b)] if !a.partial && !b.partial => Ok([a, b]),
            [None, None] => Err(Skip::NoRecord(None)),
            [None, _] => Err(Skip::NoRecord(Some(Side::A))),
            [_, None] => Err(Skip::NoRecord(Some(Side::B))),
            _ => Err(Skip::StillRunning),
        }
    }

    /// Compares an input whose writers left it this far apart.
    pub fn before(&self, slot: Slot, rule: &Rule, written: Deviation) -> Result<State> {
        let records = match self.records(slot, Stage::Before) {
            Ok(records) => records,
            Err(why) => return Ok(State::Unknown(why)),
        };
        if let [Value::Scalar(a, ours), Value::Scalar(b, theirs)] = records.map(|record| &record.value) {
            let rounded = [ours, theirs].contains(&&Precision::SixDigits);
            return Ok(scalars([*a, *b], rounded, self.options.ignore_pointers));
        }
        if let [Value::Other(a), Value::Other(b)] = records.map(|record| &record.value) {
            if a == b || !a.is_known() || !b.is_known() {
                return Ok(State::Same);
            }
            return Ok(State::Other(ArgumentDifference::Literals([a.clone(), b.clone()])));
        }
        let rule = rule.clone().given(Rounding::default().after(written));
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
        if self.in_runs.iter().any(|in_run| in_run.copies(slot, Stage::Before).len() > 1) {
            let digests = |in_run: &TaskInRun<'_>| {
                let copies = in_run.copies(slot, Stage::Before).iter();
                copies.map(|copy| payloads::digest(&in_run.flow.run, copy)).collect::<Result<HashSet<_>, _>>()
            };
            if digests(&self.in_runs[0])?.intersection(&digests(&self.in_runs[1])?).any(Option::is_some) {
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
    pub fn judge_output(&self, pair: &mut SlotPair, rule: &Rule) -> Result<()> {
        (pair.after, pair.carried) = self.after(pair.slot, rule, !matches!(pair.before, State::Same))?;
        Ok(())
    }

    fn after(&self, slot: Slot, rule: &Rule, may_have_differed: bool) -> Result<(State, bool)> {
        let [a, b] = &self.in_runs;
        if a.task.state.is_unfinished() != b.task.state.is_unfinished() {
            let side = if a.task.state.is_unfinished() { 0 } else { 1 };
            let finished_elsewhere = self.in_runs[1 - side].record(slot, Stage::After).is_some();
            let state = if finished_elsewhere && self.in_runs[side].is_stuck() {
                State::Other(ArgumentDifference::Unfinished(SIDES[side]))
            } else {
                State::Unknown(Skip::StillRunning)
            };
            return Ok((state, false));
        }
        let records = match self.records(slot, Stage::After) {
            Ok(records) => records,
            Err(why) => return Ok((State::Unknown(why), false)),
        };
        if !may_have_differed {
            return self.tensors(records, rule, None);
        }
        let (state, carried) = self.tensors(records, rule, self.starts(slot)?)?;
        if state.has_other_fingerprint() {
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
        let Record { slot, stage, .. } = *records[0];
        let dtypes = [a.view.dtype(), b.view.dtype()];
        let one_dtype = dtypes[0] == dtypes[1];
        let state = match [&a.payload, &b.payload] {
            _ if a.view.shape() != b.view.shape() || !one_dtype && !dtypes.into_iter().all(is_plain) => {
                State::Other(ArgumentDifference::Shapes([a.view.clone(), b.view.clone()].into()))
            }
            [Payload::Full(ours), Payload::Full(theirs)] if one_dtype => {
                let runs = self.in_runs.each_ref().map(|in_run| &in_run.flow.run);
                let streams = Streams { runs, view: &a.view, stored: [ours, theirs], starts };
                if (stage == Stage::Before || rule.passes_equal_bytes())
                    && let Some(state) = self.state_if_equal(records, &streams)?
                {
                    return Ok((state, false));
                }
                return streams.compare(rule, self.other_slot(rule)?.as_ref());
            }
            [Payload::Full(_), Payload::Full(_)] => {
                let Some(mut both) = self.load(slot, stage)? else { return Ok((State::Damaged, false)) };
                let carried = self.load_stored(slot, starts)?.is_some_and(|starts| both.mask(&starts));
                return Ok((both.compare(rule, self.other_slot(rule)?.as_ref()), carried));
            }
            _ if records.into_iter().all(readable) => match self.digests(slot, stage)? {
                Some([ours, theirs]) if ours == theirs => State::Same,
                Some(_) if one_dtype => State::Other(ArgumentDifference::Fingerprints),
                Some(_) => State::Unknown(Skip::Fingerprints),
                None => State::Damaged,
            },
            [Payload::Damaged, _] | [_, Payload::Damaged] => State::Damaged,
            payloads => State::Unknown(why_skipped(payloads)),
        };
        Ok((state, false))
    }

    /// The quick answer for payloads whose digests or bytes are equal.
    fn state_if_equal(&self, records: [&Record; 2], streams: &Streams<'_>) -> Result<Option<State>> {
        let Streams { runs, stored, .. } = *streams;
        let [ours, theirs] = records.map(|record| record.tensor()?.payload.digest());
        let mut digests = ours.zip(theirs);
        // Views of a buffer that was taken once come again and again, and are hashed once.
        if digests.is_none() && runs.iter().all(|run| run.summary().checksums) {
            digests = payloads::digest(runs[0], records[0])?.zip(payloads::digest(runs[1], records[1])?);
        }
        Ok(match digests {
            Some((ours, theirs)) if ours == theirs => {
                let is_intact = |side: usize| self.verifier.is_intact(side, runs[side], stored[side]);
                Some(if is_intact(0)? & is_intact(1)? { State::Same } else { State::Damaged })
            }
            None if streams.are_equal() => Some(State::Same),
            _ => None,
        })
    }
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
