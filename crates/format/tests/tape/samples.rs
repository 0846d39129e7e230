//! Where the tests put their tapes, and how they copy a run there.

use std::path::{Path, PathBuf};

use argtape_format::Writer;
use argtape_model::{Run, Summary};
use tempfile::TempDir;

/// A free path, and its folder, which lasts until it is dropped.
pub fn tape_path() -> (PathBuf, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (folder.path().join("t"), folder)
}

pub fn create(run: &Run, path: &Path) -> Writer {
    Writer::create(path, run.meta().clone(), false).unwrap()
}

/// Copies all of `run` and closes the tape. With `flush_each`, every task ends a batch.
pub fn write(run: &Run, mut writer: Writer, flush_each: bool) -> Summary {
    for task in run.tasks().unwrap().iter() {
        assert_eq!(writer.copy_task(run, task, &run.records(task.id).unwrap()).unwrap(), []);
        if flush_each {
            writer.flush();
        }
    }
    writer.close().unwrap()
}

/// A copy of `run` at `path`, opened.
pub fn through_tape(run: &Run, path: &Path) -> Run {
    write(run, create(run, path), false);
    argtape_format::open(path).unwrap()
}
