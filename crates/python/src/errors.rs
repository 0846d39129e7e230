//! The facade's errors as exceptions.

use argtape::Error;
use pyo3::PyErr;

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
