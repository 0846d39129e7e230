//! A run that cannot be read.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use argtape_abi::TaskId;
use argtape_model::{Damage, Error, Record, Result, Source, Summary, TaskTable, text};

/// Stands in for a rank that cannot be read, so that no command takes the capture for whole.
pub(crate) struct Unreadable {
    path: PathBuf,
    summary: Summary,
}

impl Unreadable {
    pub(crate) fn new(path: PathBuf, error: &Error) -> Self {
        let message = text::printable(&format!("nothing can be read: {error}")).into_owned();
        let mut summary = Summary::default();
        summary.format = "unreadable";
        summary.damage.push(Damage::new(&message));
        summary.warnings.push(message);
        Self { path, summary }
    }
}

impl Source for Unreadable {
    fn path(&self) -> &Path {
        &self.path
    }

    fn summary(&self) -> &Summary {
        &self.summary
    }

    fn tasks(&self) -> Result<Arc<TaskTable>> {
        Ok(Arc::default())
    }

    fn records(&self, _id: TaskId) -> Result<Vec<Record>> {
        Ok(Vec::new())
    }

    fn read_at(&self, _offset: u64, _piece: &mut [u8]) -> Result<()> {
        Err(Error::damaged(&self.path, "it holds no payloads"))
    }
}
