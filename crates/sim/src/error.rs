//! Why a run could not start or go on.

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A scene or a request is not valid, or a run cannot go on. A kernel's crash or hang is no error:
/// it is the [`Stop`](crate::Stop) of the run's report.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error(transparent)]
    File(#[from] argtape_model::Error),
    /// The recording could not start.
    #[error(transparent)]
    Recording(#[from] argtape_host::Error),
    /// A kernel could not be built or loaded.
    #[error(transparent)]
    Kernel(#[from] argtape_kernel::Error),
    /// An array could not be made. An orchestration passes this on with `?`.
    #[error(transparent)]
    Numeric(#[from] argtape_numeric::Error),
    /// Settings, a task or a view that cannot be. The text names the place.
    #[error("{0}")]
    Invalid(String),
    /// The device's allocator refused.
    #[error("the device has no memory for {buffer} ({bytes} bytes){}", if *injected { " (injected)" } else { "" })]
    #[non_exhaustive]
    OutOfMemory {
        /// The buffer, in words.
        buffer: String,
        /// Its size.
        bytes: u64,
        /// Whether a steering hook made it refuse.
        injected: bool,
    },
    /// A steering hook gave an impossible answer.
    #[error(transparent)]
    Steering(#[from] argtape_abi::steer::Impossible),
    /// The system refused a thread or memory.
    #[error("the simulator could not go on: {0}")]
    System(#[from] std::io::Error),
    /// The run has stopped. An orchestration passes this on with `?`; the report says why.
    #[error("the run has stopped")]
    Stopped,
}
