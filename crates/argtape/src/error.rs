//! The one error type of the facade.

/// A result with the facade's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of any layer. Its message is complete: it names the file, the place and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture could not be read, or an output written.
    #[error(transparent)]
    Capture(#[from] argtape_model::Error),
    /// Two captures could not be compared, or one traced.
    #[error(transparent)]
    Analysis(#[from] argtape_analysis::Error),
    /// A pass of `debug` could not start.
    #[error(transparent)]
    Debug(#[from] argtape_debug::Error),
    /// Another tool's file could not be read or written.
    #[error(transparent)]
    Interop(#[from] argtape_interop::Error),
    /// A kernel could not be built or loaded.
    #[error(transparent)]
    Kernel(#[from] argtape_kernel::Error),
    /// A comparison rule or a value is not valid.
    #[error(transparent)]
    Numeric(#[from] argtape_numeric::Error),
    /// A replay could not start.
    #[error(transparent)]
    Replay(#[from] argtape_replay::Error),
    /// A scene is not valid, or a run could not start.
    #[error(transparent)]
    Sim(#[from] argtape_sim::Error),
    /// A steering file is not valid.
    #[error(transparent)]
    Steer(#[from] argtape_steer::Error),
    /// What was asked for cannot be done.
    #[error("{0}")]
    Usage(String),
}
