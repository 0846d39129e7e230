//! What the tasks of a chain have left in each buffer.

use std::collections::HashMap;

use argtape_flow::{AccessIx, Contents, Flow, Store, TaskIx};
use rangemap::RangeSet;

use crate::task_judge::Source;

/// A buffer is dropped after its last use.
pub(super) struct Memory<'a> {
    flow: &'a Flow,
    stores: HashMap<u32, Store>,
    last_use: HashMap<u32, TaskIx>,
}

impl<'a> Memory<'a> {
    pub fn new(flow: &'a Flow, order: &[TaskIx]) -> Self {
        let accesses = order.iter().flat_map(|&task| flow.of_task(task)).map(|access| flow.access(access));
        let last_use = accesses.filter_map(|access| Some((access.buffer?, access.task))).collect();
        Self { flow, stores: HashMap::new(), last_use }
    }

    pub fn has_buffers(&self) -> bool {
        !self.last_use.is_empty()
    }

    /// Whether a task has left anything in the slot's buffer.
    pub fn has(&self, access: AccessIx) -> bool {
        self.flow.access(access).buffer.is_some_and(|buffer| self.stores.contains_key(&buffer))
    }

    /// Copies what is known of the slot's bytes into `payload`, and adds those to `filled`.
    pub fn read(&self, access: AccessIx, payload: &mut [u8], filled: &mut RangeSet<usize>) {
        if let Some(store) = self.flow.access(access).buffer.and_then(|buffer| self.stores.get(&buffer)) {
            store.read(self.flow.view(access), payload, filled);
        }
    }

    pub fn contents(&self, access: AccessIx) -> Contents {
        let mut contents =
            Contents { bytes: vec![0; self.flow.view(access).bytes() as usize], ..Contents::default() };
        self.read(access, &mut contents.bytes, &mut contents.known);
        contents
    }

    fn store(&mut self, access: AccessIx) -> Option<&mut Store> {
        Some(self.stores.entry(self.flow.access(access).buffer?).or_default())
    }

    /// Stores the elements of `payload` that the kernel wrote.
    pub fn write(&mut self, access: AccessIx, payload: &[u8], sources: &[Source]) {
        let view = self.flow.view(access);
        let Some(store) = self.store(access) else { return };
        if sources.is_empty() {
            return store.write(view, payload, 0..payload.len());
        }
        let mut at = 0;
        for run in sources.chunk_by(|a, b| a == b) {
            let part = at..at + run.len() * view.dtype().size();
            at = part.end;
            if run[0] != Source::Unwritten {
                store.write(view, payload, part);
            }
        }
    }

    /// Sets the slot's bytes to what the run recorded, or makes them unknown.
    pub fn replace(&mut self, access: AccessIx, payload: Option<&[u8]>) {
        let view = self.flow.view(access);
        match (self.store(access), payload) {
            (Some(store), Some(payload)) => store.write(view, payload, 0..payload.len()),
            (Some(store), None) => store.forget(view),
            (None, _) => {}
        }
    }

    /// Stores `contents` where nothing is known yet. Returns whether there was any such place.
    pub fn fill_in(&mut self, access: AccessIx, contents: &Contents) -> bool {
        let view = self.flow.view(access);
        let held = self.contents(access).known;
        let gaps: Vec<_> = contents.known.iter().flat_map(|known| held.gaps(known)).collect();
        if let Some(store) = self.store(access) {
            for gap in &gaps {
                store.write(view, &contents.bytes, gap.clone());
            }
        }
        !gaps.is_empty()
    }

    /// Drops the buffers that no task after this one uses.
    pub fn release(&mut self, task: TaskIx) {
        for buffer in self.flow.of_task(task).filter_map(|access| self.flow.access(access).buffer) {
            if self.last_use.get(&buffer) == Some(&task) {
                self.stores.remove(&buffer);
            }
        }
    }
}
