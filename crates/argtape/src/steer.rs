//! Hooks around allocation decisions.

use std::path::Path;

use argtape_format::text;
pub use argtape_steer::{Error, Hooks, Impossible, Outcome, Point, Request, Rules, Site, Steer};

/// Reads a steering file, TOML or JSON.
pub fn open(path: impl AsRef<Path>) -> crate::Result<Rules> {
    let path = path.as_ref();
    Ok(Rules::parse(&read_text(path)?, path)?)
}

/// The largest steering file or list of kernels.
const MAX_TEXT_BYTES: u64 = 64 << 20;

pub(crate) fn read_text(path: &Path) -> Result<String, argtape_format::Error> {
    use std::io::Read;

    use argtape_format::Error;
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(Error::io(path))? as u64 > MAX_TEXT_BYTES {
        return Err(Error::invalid(path, format!("larger than {}", text::size(MAX_TEXT_BYTES))));
    }
    text::decode(&bytes).map_err(|reason| Error::invalid(path, reason))
}
