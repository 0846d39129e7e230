//! `argtape._native`, the compiled part of the Python package: keywords in, one call of the facade,
//! text and JSON out. The public classes, and all that knows numpy or torch, are in `python/argtape`.
//!
//! ```python
//! import argtape
//!
//! capture = argtape.open("run.tape")
//! capture.verify({"add": lambda a, b: a + b}).raise_if_bad()
//! ```
//!
//! The crate is empty without its `extension` feature, which `cargo xtask python` turns on.
#![cfg(feature = "extension")]

mod arrays;
mod capture;
mod crashes;
mod debugging;
mod errors;
mod inputs;
mod json;
mod keywords;
mod listing;
mod operators;
mod references;
mod sources;
mod waiting;
mod writing;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use argtape_model::text;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::capture::Handle;
    #[pymodule_export]
    use crate::crashes::replace_on_crash;
    #[pymodule_export]
    use crate::listing::{Record, Task};
    #[pymodule_export]
    use crate::operators::Call;
    #[pymodule_export]
    use crate::writing::TapeWriter;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The text of a file that a person saved, read as the command line reads it.
    #[pyfunction]
    fn read_text(path: PathBuf) -> PyResult<String> {
        text::read(&path, text::MAX_FILE_BYTES).map_err(crate::errors::raise)
    }

    /// Runs the command line, and returns its exit code.
    #[pyfunction]
    fn main(py: Python<'_>, args: Vec<OsString>) -> u8 {
        let python = argtape::cli::Python {
            load_reference: crate::references::load,
            load_judge: crate::operators::load,
        };
        py.detach(|| argtape::cli::main_with(args, Some(python)))
    }
}
