//! What ends a replay.

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A replay could not start, or could not go on. What happens to one task is a [`Verdict`](crate::Verdict).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A capture could not be read, or a tape written.
    #[error(transparent)]
    Capture(#[from] argtape_model::Error),
    /// Two runs could not be paired, or goldens matched.
    #[error(transparent)]
    Analysis(#[from] argtape_analysis::Error),
    /// A kernel could not be built or loaded.
    #[error(transparent)]
    Kernel(#[from] argtape_kernel::Error),
    /// A comparison rule or a value is not valid.
    #[error(transparent)]
    Numeric(#[from] argtape_numeric::Error),
    /// The kernels are not those of the program that was recorded.
    #[error("these kernels do not belong to this capture: {0}")]
    ForeignKernels(String),
    /// Two of the inputs fit one buffer, or one fits two.
    #[error("{0}")]
    AmbiguousInput(String),
    /// What was asked for cannot be done with this capture. The text says what can.
    #[error("{0}")]
    Usage(String),
}
