//! What earlier records show of a tensor's memory before its task ran.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use argtape_abi::{Stage, TaskId, View};
use argtape_format::{Record, Run};
use rangemap::RangeSet;

use argtape_flow::{Identity, Store};

/// How far back to look: among a buffer's uses, and among those that meet the view.
const MAX_USES: usize = 1 << 16;
const MAX_TASKS: usize = 1024;

/// A task's position, and the bytes that it uses.
type Uses = Vec<(usize, Range<u64>, bool)>;

/// The uses of each buffer, listed when first needed: most replays never ask.
pub(crate) struct History<'a> {
    pub run: &'a Run,
    uses: OnceLock<HashMap<Identity, Uses>>,
}

impl<'a> History<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, uses: OnceLock::new() }
    }

    /// Copies into `payload` the bytes that the capture shows, and adds them to `filled`. What cannot
    /// be read shows nothing.
    pub fn before(
        &self,
        task: TaskId,
        buffer: Identity,
        view: &View,
        payload: &mut [u8],
        filled: &mut RangeSet<usize>,
    ) {
        if let Some(store) = self.rebuild(task, buffer, view) {
            store.read(view, payload, filled);
        }
    }

    fn index(&self) -> Option<HashMap<Identity, Uses>> {
        let mut index = HashMap::<_, Uses>::new();
        for (position, task) in self.run.tasks().ok()?.iter().enumerate() {
            for record in self.run.records(task.id).ok()?.iter().filter(|record| record.copy == 0) {
                let Some((buffer, view)) = located(record) else { continue };
                let dense = view.footprint().numel() == view.extent();
                index.entry(buffer).or_default().push((position, view.span(), dense));
            }
        }
        Some(index)
    }

    fn rebuild(&self, task: TaskId, buffer: Identity, view: &View) -> Option<Store> {
        let (tasks, wanted) = (self.run.tasks().ok()?, view.span());
        let uses = self.uses.get_or_init(|| self.index().unwrap_or_default()).get(&buffer)?;
        let own = tasks.position(task)?;
        let earlier =
            uses[..uses.partition_point(|&(position, ..)| position < own)].iter().rev().take(MAX_USES);
        let meets = |span: &Range<u64>| span.start < wanted.end && wanted.start < span.end;
        let mut relevant = Vec::new();
        for (position, span, dense) in earlier.filter(|(_, span, _)| meets(span)).take(MAX_TASKS) {
            relevant.push(*position);
            if *dense && span.start <= wanted.start && wanted.end <= span.end {
                break;
            }
        }
        relevant.dedup();
        let mut store = Store::default();
        for &position in relevant.iter().rev() {
            let mut records = self.run.records(tasks[position].id).ok()?;
            records.retain(|record| {
                located(record).is_some_and(|(its, view)| its == buffer && meets(&view.span()))
            });
            // A write whose result is not held hides what was there, so its views are forgotten first.
            let (after, before): (Vec<_>, Vec<_>) =
                records.iter().partition(|record| record.stage == Stage::After);
            before
                .iter()
                .filter(|record| !record.role.writes())
                .for_each(|record| self.apply(record, &mut store));
            records
                .iter()
                .filter(|record| record.role.writes())
                .filter_map(located)
                .for_each(|(_, view)| store.forget(view));
            after.iter().filter(|record| !record.partial).for_each(|record| self.apply(record, &mut store));
        }
        Some(store)
    }

    fn apply(&self, record: &Record, store: &mut Store) {
        if let (Some((_, view)), Ok(bytes)) = (located(record), self.run.read(record))
            && bytes.len() as u64 == view.bytes()
        {
            store.write(view, &bytes, 0..bytes.len());
        }
    }
}

/// The record's buffer and view, if it is a tensor whose buffer is known.
pub(crate) fn located(record: &Record) -> Option<(Identity, &View)> {
    let tensor = record.tensor()?;
    Some((tensor.buffer?.identity(), &tensor.view))
}
