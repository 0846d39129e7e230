//! The facade's errors as exceptions, and Python's exceptions inside a pass.

use std::path::Path;

use argtape::{Error, Progress};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

mod raised {
    pyo3::import_exception!(argtape._errors, Error);
    pyo3::import_exception!(argtape._errors, NoPayloadError);
}

pub fn raise(error: impl Into<Error>) -> PyErr {
    match error.into() {
        Error::Capture(error @ argtape_model::Error::NoPayload { .. }) => {
            raised::NoPayloadError::new_err(error.to_string())
        }
        other => raised::Error::new_err(other.to_string()),
    }
}

/// An exception as an error of the command line.
pub fn usage_error(path: &Path, py: Python<'_>, error: &PyErr) -> Error {
    Error::Usage(format!("{}: {}", path.display(), error.value(py)))
}

/// Ends a pass when a function that it calls raises what is no `Exception`, such as a `KeyboardInterrupt`.
pub struct Interruption {
    progress: Progress,
    raised: Option<PyErr>,
}

impl Interruption {
    pub fn of(progress: &Progress) -> Self {
        Self { progress: progress.clone(), raised: None }
    }

    pub fn is_cancelled(&self) -> bool {
        self.progress.is_cancelled()
    }

    /// Returns the message of what a function raised.
    pub fn note(&mut self, py: Python<'_>, error: PyErr) -> String {
        let message = error.to_string();
        if !error.is_instance_of::<PyException>(py) {
            self.progress.cancel();
            self.raised = Some(error);
        }
        message
    }

    /// What ended the pass, or else its result.
    pub fn into_result<T>(self, result: argtape::Result<T>) -> PyResult<T> {
        match self.raised {
            Some(raised) => Err(raised),
            None => result.map_err(raise),
        }
    }
}
