//! Stray process memory in in-outs: bytes that no task of the run wrote, and that a task did not use.
//!
//! No capture records a read, so each case needs two kinds of evidence. The values must look like
//! leftovers and not like data, and the task's results must show that they played no part.

use std::collections::{HashMap, HashSet};

use argtape_abi::{DType, Role, Slot, Stage, TaskId};
use argtape_flow::Flow;
use argtape_model::{MemorySource, Payload, Progress, Record, Run, Task, TaskTable, Value};
use argtape_numeric::decoded;

use crate::Result;
use crate::payloads::find_record;

/// Pointers, text and counters read as floats are mostly outside these bounds; data is not.
const TINY: f64 = 1e-15;
const HUGE: f64 = 1e9;
/// How many different tiny values, and huge ones, tell leftovers from a few constants such as masks.
const SCATTERED: usize = 3;
/// How many tasks of the same kernel are looked at, on each side of a task.
const MAX_SIBLINGS: usize = 1024;

/// The elements of one slot that are left out, and the payload that they were found in.
#[derive(Debug, PartialEq)]
struct Marked {
    before: Vec<u8>,
    stray: Vec<bool>,
}

/// What is left out of a pack's tasks.
#[derive(Debug, Default)]
pub(super) struct Stray(HashMap<(TaskId, Slot), Marked>);

/// An in-out of a float type with a wide range, with both its payloads.
struct Inout {
    record: Record,
    before: Vec<u8>,
    old: Vec<f64>,
    changed: Vec<bool>,
}

fn is_tiny(value: f64) -> bool {
    value != 0.0 && value.abs() < TINY
}

fn is_huge(value: f64) -> bool {
    value.is_nan() || value.is_finite() && value.abs() > HUGE
}

fn is_odd(value: f64) -> bool {
    is_tiny(value) || is_huge(value)
}

fn distinct(values: &[f64], test: fn(f64) -> bool, enough: usize) -> bool {
    let mut seen = HashSet::new();
    values
        .iter()
        .filter(|&&value| test(value))
        .any(|value| seen.insert(value.to_bits()) && seen.len() >= enough)
}

impl Inout {
    fn read(run: &Run, records: &[Record], slot: Slot) -> Option<Self> {
        let record = find_record(records, slot, Stage::Before).filter(|record| record.role == Role::Inout)?;
        let dtype = record.dtype();
        if !matches!(dtype, DType::Bfloat16 | DType::Float32 | DType::Float64) {
            return None;
        }
        let before = run.read(record).ok()?;
        let after = run.read(find_record(records, slot, Stage::After)?).ok()?;
        let changed =
            before.chunks(dtype.size()).zip(after.chunks(dtype.size())).map(|(a, b)| a != b).collect();
        Some(Self { record: record.clone(), old: decoded(dtype, &before), before, changed })
    }

    fn is_idle(&self) -> bool {
        !self.changed.contains(&true)
    }

    /// All but a few elements changed: a new value can be the old one by chance, zero most of all.
    fn is_replaced(&self) -> bool {
        self.changed.iter().zip(&self.old).all(|(&changed, &old)| changed || old == 0.0) && !self.is_idle()
    }

    fn is_mostly_odd(&self) -> bool {
        let odd = self.old.iter().filter(|&&value| is_odd(value)).count();
        let not_zero = self.old.iter().filter(|&&value| value != 0.0).count();
        odd * 8 >= not_zero && distinct(&self.old, is_odd, 2)
    }

    /// Whether a huge value outlived a write to its neighbours, as it does in a sum or a maximum.
    fn may_absorb(&self) -> bool {
        const NEAR: usize = 4;
        let survives = |at: usize| is_huge(self.old[at]) && !self.changed[at];
        let is_amid_writes = |at: usize| {
            let (left, right) = self.changed.split_at(at);
            left.iter().rev().take(NEAR).any(|&changed| changed)
                && right.iter().take(NEAR + 1).any(|&changed| changed)
        };
        let loses = |test: fn(f64) -> bool| {
            self.old.iter().zip(&self.changed).any(|(&old, &changed)| changed && test(old))
        };
        loses(is_tiny) && !loses(is_huge) || (0..self.old.len()).any(|at| survives(at) && is_amid_writes(at))
    }

    fn is_scattered(&self) -> bool {
        distinct(&self.old, is_tiny, SCATTERED) && distinct(&self.old, is_huge, SCATTERED)
    }
}

/// Whether all that the task wrote is recorded, finite and of an ordinary size.
fn has_ordinary_results(run: &Run, records: &[Record]) -> bool {
    records.iter().filter(|record| record.role.writes() && record.dtype().is_float()).all(|record| {
        let bytes = |stage| run.read(find_record(records, record.slot, stage)?).ok();
        let Some(after) = bytes(Stage::After) else { return false };
        let old = decoded(record.dtype(), &bytes(Stage::Before).unwrap_or_default());
        let is_kept = |at: usize, value: f64| old.get(at).is_some_and(|old| old.to_bits() == value.to_bits());
        let new = decoded(record.dtype(), &after);
        new.iter().enumerate().all(|(at, &value)| is_kept(at, value) || value.abs() <= HUGE)
    })
}

struct Search<'a> {
    run: &'a Run,
    flow: Flow,
    /// For a task's slot, whether it and all the writers before it left the bytes as they were.
    idle: HashMap<(TaskId, Slot), bool>,
}

impl Search<'_> {
    fn is_never_written(&mut self, task: TaskId, slot: Slot) -> Result<bool> {
        let mut pending = self.flow.writers(task, slot);
        let mut seen = HashSet::new();
        while let Some(writer) = pending.pop() {
            let key = (writer.task, writer.slot);
            match self.idle.get(&key) {
                Some(&idle) if !idle => return Ok(false),
                None if seen.insert(key) => {}
                _ => continue,
            }
            let records = self.run.records(writer.task)?;
            if !Inout::read(self.run, &records, writer.slot).is_some_and(|inout| inout.is_idle()) {
                self.idle.insert(key, false);
                return Ok(false);
            }
            pending.extend(self.flow.writers(writer.task, writer.slot));
        }
        self.idle.extend(seen.into_iter().map(|key| (key, true)));
        Ok(true)
    }

    /// Whether another task of the same kernels passes `test` in the same slot.
    fn has_sibling(&self, task: &Task, slot: Slot, test: impl Fn(&Inout) -> bool) -> Result<bool> {
        let tasks = self.run.tasks()?;
        let (earlier, later) = tasks.split_at(tasks.position(task.id).unwrap_or(0));
        let is_sibling = |other: &&Task| other.kernels == task.kernels;
        let later = later.iter().filter(is_sibling).take(MAX_SIBLINGS);
        for other in later.chain(earlier.iter().rev().filter(is_sibling).take(MAX_SIBLINGS)) {
            if Inout::read(self.run, &self.run.records(other.id)?, slot).is_some_and(|inout| test(&inout)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn stray(&mut self, task: &Task, records: &[Record], inout: &Inout) -> Result<Option<Vec<bool>>> {
        let slot = inout.record.slot;
        if !self.is_never_written(task.id, slot)? {
            return Ok(None);
        }
        let all = Some(vec![true; inout.old.len()]);
        // A result that only the last task of a chain stores: the others pass it on, and that one replaces it.
        let replaces_it = |other: &Inout| other.before == inout.before && other.is_replaced();
        if inout.is_idle() && inout.is_mostly_odd() && self.has_sibling(task, slot, replaces_it)? {
            return Ok(all);
        }
        if !inout.is_scattered() || inout.may_absorb() || !has_ordinary_results(self.run, records) {
            return Ok(None);
        }
        if inout.is_replaced() && self.has_sibling(task, slot, Inout::is_idle)? {
            return Ok(all);
        }
        // Data can lie between the leftovers, as in the used rows of a cache.
        Ok(Some(inout.old.iter().map(|&value| is_odd(value)).collect()))
    }
}

impl Stray {
    pub(super) fn find(run: &Run, tasks: &TaskTable, progress: &Progress) -> Result<Self> {
        let mut found = Self::default();
        let mut search = None;
        for task in tasks.iter().filter(|task| !task.communicates) {
            let records = run.records(task.id)?;
            for record in records.iter().filter(|record| record.stage == Stage::Before && record.copy == 0) {
                let inout = Inout::read(run, &records, record.slot);
                let Some(inout) = inout.filter(|inout| distinct(&inout.old, is_odd, 2)) else { continue };
                let search = match &mut search {
                    Some(search) => search,
                    None => {
                        search.insert(Search { run, flow: Flow::of(run, progress)?, idle: HashMap::new() })
                    }
                };
                if let Some(stray) = search.stray(task, &records, &inout)? {
                    found.0.insert((task.id, record.slot), Marked { before: inout.before, stray });
                }
            }
            progress.advance(0)?;
        }
        if let Some(search) = search {
            found.keep_consistent(&search, tasks)?;
        }
        Ok(found)
    }

    /// Gives up on a slot unless every packed task that shares its bytes loses the same ones. Otherwise
    /// a reader would not hold what its writer left, which is the sign of a race.
    fn keep_consistent(&mut self, search: &Search<'_>, tasks: &TaskTable) -> Result<()> {
        let mut links = Vec::new();
        for task in tasks.iter() {
            for record in search.run.records(task.id)?.iter().filter(|record| record.stage == Stage::Before) {
                for writer in search.flow.writers(task.id, record.slot) {
                    let link = [(task.id, record.slot), (writer.task, writer.slot)];
                    if tasks.find(writer.task).is_some() && !self.is_replaced(search.run, link[1])? {
                        links.push(link);
                    }
                }
            }
        }
        loop {
            let marked = self.0.len();
            for [reader, writer] in &links {
                if self.0.get(reader) != self.0.get(writer) {
                    self.0.remove(reader);
                    self.0.remove(writer);
                }
            }
            if self.0.len() == marked {
                return Ok(());
            }
        }
    }

    /// Whether the slot has stray elements and hands none of them on.
    fn is_replaced(&self, run: &Run, key @ (task, slot): (TaskId, Slot)) -> Result<bool> {
        if !self.0.contains_key(&key) {
            return Ok(false);
        }
        Ok(Inout::read(run, &run.records(task)?, slot).is_some_and(|inout| inout.is_replaced()))
    }

    /// The slots that lose something, in order.
    pub(super) fn slots(&self) -> Vec<(TaskId, Slot)> {
        let mut slots: Vec<_> = self.0.keys().copied().collect();
        slots.sort_unstable();
        slots
    }

    /// A run of `task` alone, with zeros for its stray elements; `None` if it has none.
    pub(super) fn cleaned(&self, run: &Run, task: &Task, records: &[Record]) -> Result<Option<Run>> {
        if !records.iter().any(|record| self.0.contains_key(&(task.id, record.slot))) {
            return Ok(None);
        }
        let mut source = MemorySource::new(run.path());
        let mut records = records.to_vec();
        for record in &mut records {
            let bytes = run.read(record);
            let marked = self.0.get(&(task.id, record.slot));
            let Value::Tensor(tensor) = &mut record.value else { continue };
            match bytes {
                Ok(mut bytes) => {
                    if let Some(marked) = marked {
                        marked.clear(&mut bytes, tensor.view.dtype().size());
                    }
                    tensor.payload = source.store(&bytes);
                }
                Err(argtape_model::Error::Damaged { .. }) => tensor.payload = Payload::Damaged,
                Err(argtape_model::Error::NoPayload { .. }) => {
                    if let Payload::Truncated(_, cause) = tensor.payload {
                        tensor.payload = Payload::Lost(cause);
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        source.push(task.clone(), records);
        Ok(Some(Run::new(source)))
    }
}

impl Marked {
    /// Zeroes the stray elements that `bytes` still holds.
    fn clear(&self, bytes: &mut [u8], size: usize) {
        for ((element, old), &stray) in bytes.chunks_mut(size).zip(self.before.chunks(size)).zip(&self.stray)
        {
            if stray && element == old {
                element.fill(0);
            }
        }
    }
}
