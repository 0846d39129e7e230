//! Hooks around allocation decisions.

use std::path::Path;

use argtape_format::text;
pub use argtape_steer::{Error, Hooks, Impossible, Outcome, Point, Request, Rules, Site, Steer};

/// Reads a steering file, TOML or JSON.
pub fn open(path: impl AsRef<Path>) -> crate::Result<Rules> {
    let path = path.as_ref();
    Ok(Rules::parse(&text::read(path, text::MAX_FILE_BYTES)?, path)?)
}
