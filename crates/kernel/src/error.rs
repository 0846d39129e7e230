//! What can go wrong with a kernel.

use std::io;
use std::path::{Path, PathBuf};

const WITHOUT_SIMPLER: &str = " without simpler's headers, which --simpler DIR gives";

/// The result of building, loading or calling a kernel.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A kernel could not be built, loaded or called.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The file is not a kernel that can run here.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The library has no entry point.
    #[error(
        "{}: it does not export kernel_entry; define `void kernel_entry(int64_t *args)`, not static, \
         and in C++ as extern \"C\"",
        .0.display()
    )]
    NoEntry(PathBuf),
    /// The compiler could not be started, or its flags not be read.
    #[error("{0}")]
    Toolchain(String),
    /// The compiler refused the source.
    #[error("{} does not compile{}:\n{message}", path.display(), if *needs_simpler { WITHOUT_SIMPLER } else { "" })]
    #[non_exhaustive]
    Compile {
        /// The source.
        path: PathBuf,
        /// What the compiler printed.
        message: String,
        /// It includes headers of simpler's or pto-isa's, and the toolchain does not say where they lie.
        needs_simpler: bool,
    },
    /// The dynamic loader refused the library.
    #[error("{} does not load: {message}", path.display())]
    #[non_exhaustive]
    Load {
        /// The kernel.
        path: PathBuf,
        /// What the loader said.
        message: String,
    },
    /// A Rust kernel panicked.
    #[error("the kernel panicked: {0}")]
    Panicked(String),
    /// More tensors or scalars than a task takes.
    #[error("a task takes at most 32 tensors and 16 scalars")]
    TooManyArguments,
    /// The worker process could not be started or reached.
    #[error("the replay worker {0}")]
    Worker(String),
}

impl Error {
    /// `what` goes on from "the worker", as in "has no shared memory".
    pub(crate) fn worker(what: &str) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Worker(format!("{what}: {error}"))
    }

    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn invalid(path: &Path, reason: impl ToString) -> Self {
        Self::Invalid { path: path.to_owned(), reason: reason.to_string() }
    }
}
