//! A run that lives in memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use argtape_abi::TaskId;

use crate::{
    Capture, Error, Meta, Payload, Record, Result, Run, Source, Stored, Summary, Task, TaskTable, text,
};

/// A run put together by a program: for tests, and for small captures in a format that argtape does not read.
/// [`Capture::from`] finishes it.
#[derive(Debug)]
pub struct MemorySource {
    path: PathBuf,
    summary: Summary,
    tasks: Vec<Task>,
    table: OnceLock<Arc<TaskTable>>,
    records: HashMap<TaskId, Vec<Record>>,
    bytes: Vec<u8>,
}

impl MemorySource {
    /// An empty run, called `name` in messages.
    pub fn new(name: impl Into<PathBuf>) -> Self {
        Self {
            path: name.into(),
            summary: Summary { format: "memory", complete: true, ..Summary::default() },
            tasks: Vec::new(),
            table: OnceLock::new(),
            records: HashMap::new(),
            bytes: Vec::new(),
        }
    }

    /// Stands in for a rank that cannot be read, so that no command takes its capture for whole.
    pub fn unreadable(path: PathBuf, error: &Error) -> Self {
        let mut summary = Summary { format: "unreadable", ..Summary::default() };
        summary.add_damage(text::printable(&format!("nothing can be read: {error}")).into());
        Self { summary, ..Self::new(path) }
    }

    /// The run's names and settings.
    pub fn meta_mut(&mut self) -> &mut Meta {
        &mut self.summary.meta
    }

    /// Keeps `bytes`, and returns the payload to put in a record.
    pub fn store(&mut self, bytes: &[u8]) -> Payload {
        let stored = Stored::at(self.bytes.len() as u64, bytes.len() as u64);
        self.bytes.extend_from_slice(bytes);
        self.summary.stored_bytes += stored.bytes();
        Payload::Full(stored)
    }

    /// Adds a task, whose id must be new, with all its records.
    pub fn push(&mut self, task: Task, mut records: Vec<Record>) {
        records.sort_by_key(|record| (record.stage, record.slot, record.copy));
        self.summary.counts.add(&task, &records);
        self.records.insert(task.id, records);
        self.tasks.push(task);
        self.table.take();
    }
}

impl From<MemorySource> for Capture {
    fn from(source: MemorySource) -> Self {
        Run::new(source).into()
    }
}

impl Source for MemorySource {
    fn path(&self) -> &Path {
        &self.path
    }

    fn summary(&self) -> &Summary {
        &self.summary
    }

    fn tasks(&self) -> Result<Arc<TaskTable>> {
        Ok(self.table.get_or_init(|| TaskTable::new(self.tasks.clone()).into()).clone())
    }

    fn records(&self, id: TaskId) -> Result<Vec<Record>> {
        Ok(self.records.get(&id).cloned().unwrap_or_default())
    }

    fn read_at(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        let held = self.bytes.get(offset as usize..).and_then(|rest| rest.get(..piece.len()));
        let held = held.ok_or_else(|| Error::damaged(&self.path, "a payload lies past the stored bytes"))?;
        piece.copy_from_slice(held);
        Ok(())
    }
}
