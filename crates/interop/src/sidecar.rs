//! A file beside a dump, which adds to it. One that cannot be used costs only what it would have added.

use argtape_model::{Result, text};

/// What was read, or else a warning that the capture goes without `what`.
pub(crate) fn usable<T>(read: Result<T>, what: &str, warnings: &mut Vec<String>) -> Option<T> {
    if let Err(error) = &read {
        warnings.push(text::printable(&format!("{error}; going on without {what}")).into());
    }
    read.ok()
}
