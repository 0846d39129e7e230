//! What a file format provides to be read as a run.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use argtape_abi::TaskId;
use argtape_abi::comm::Event;

use crate::{Damage, Digest, Progress, Record, Result, Summary, Task, TaskTable};

/// One run on one chip, in some format. Read it through a [`Run`](crate::Run).
pub trait Source: Send + Sync + 'static {
    /// The file or folder, for messages.
    fn path(&self) -> &Path;

    /// The files that it reads from.
    fn files(&self) -> Vec<&Path> {
        vec![self.path()]
    }

    /// What the run holds. Its strings are safe to print.
    fn summary(&self) -> &Summary;

    /// Every task. Later calls are cheap.
    fn tasks(&self) -> Result<Arc<TaskTable>>;

    /// One task. Override it where that is cheaper than loading all.
    fn task(&self, id: TaskId) -> Result<Option<Task>> {
        Ok(self.tasks()?.find(id).cloned())
    }

    /// A task's records, ordered by stage, slot and copy; none for an unknown task.
    fn records(&self, id: TaskId) -> Result<Vec<Record>>;

    /// A task's communication calls, each kernel's in the order made; none if the format has none.
    fn comm_events(&self, _id: TaskId) -> Result<Vec<Event>> {
        Ok(Vec::new())
    }

    /// Fills `piece` with the stored bytes at `offset`. The caller checks any checksum.
    fn read_at(&self, offset: u64, piece: &mut [u8]) -> Result<()>;

    /// Where the bytes lie that make up the piece of `len` bytes at `offset`, in its order, if the source shares parts
    /// of pieces. [`Source::read_at`] reads any stretch of them.
    fn parts(&self, _offset: u64, _len: usize) -> Result<Option<Vec<Range<u64>>>> {
        Ok(None)
    }

    /// What stands for a record's bytes in [`Run::content_key`](crate::Run::content_key), if not their digest.
    fn content_key(&self, _record: &Record) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// Where the piece at `offset` is, for messages.
    fn place_of(&self, offset: u64) -> String {
        format!("at byte {offset}")
    }

    /// Damage to the file's own structure that opening it did not show. Payloads are not read.
    fn verify_structure(&self, _progress: &Progress) -> Result<Vec<Damage>> {
        Ok(Vec::new())
    }

    /// Damage that reading has come across, and skipped, since the source was opened.
    fn damage_seen(&self) -> Vec<Damage> {
        Vec::new()
    }
}
