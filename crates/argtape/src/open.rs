//! Opening whatever a path holds.

use std::path::Path;

use crate::{Capture, Error, Result};

/// Opens a tape, a simpler dump or a folder of ranks.
pub fn open(path: impl AsRef<Path>) -> Result<Capture> {
    Err(Error::Usage(format!("{}: opening is not built yet", path.as_ref().display())))
}
