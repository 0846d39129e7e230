//! What can go wrong with a capture or an output.

use std::io;
use std::path::{Path, PathBuf};

use argtape_abi::{Slot, Stage, TaskId};

use crate::PayloadState;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a capture could not be read, or an output written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// The file is not what it should be.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        reason: String,
    },
    /// Bytes that were recorded are missing from the file, or fail their checksum.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        reason: String,
    },
    /// The capture does not hold the whole payload.
    #[error("task {task} slot {slot} ({stage}) has no whole payload: {}", state.explain())]
    #[non_exhaustive]
    NoPayload {
        /// The record's task.
        task: TaskId,
        /// The record's slot.
        slot: Slot,
        /// The record's stage.
        stage: Stage,
        /// What it holds instead.
        state: PayloadState,
    },
    /// A filter matched nothing. The text says what exists.
    #[error("{0}")]
    NoMatch(String),
    /// The output exists, and replacing it was not asked for.
    #[error("{} already exists; pass --force to replace it", .0.display())]
    Exists(PathBuf),
    /// Another process is recording to this path.
    #[error("{} is being written by another run; choose another path", .0.display())]
    Busy(PathBuf),
    /// [`Progress::cancel`](crate::Progress::cancel) was called.
    #[error("interrupted")]
    Cancelled,
}

impl Error {
    /// For `map_err`: names the file in an I/O error.
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    /// An [`Error::Invalid`].
    pub fn invalid(path: &Path, reason: impl ToString) -> Self {
        Self::Invalid { path: path.to_owned(), reason: reason.to_string() }
    }

    /// An [`Error::Damaged`].
    pub fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.to_string() }
    }
}
