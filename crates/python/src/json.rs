//! Results as JSON, which is how they cross into Python.

use argtape::Error;
use serde::Serialize;

pub fn json(value: &impl Serialize) -> argtape::Result<String> {
    serde_json::to_string(value).map_err(|error| Error::Usage(error.to_string()))
}
