//! Opening whatever a path holds.

use std::path::Path;

use crate::{Capture, Result};

/// Opens a tape, a simpler dump (its manifest, its folder or the run folder above) or a folder of ranks.
/// In pypto's build folder it also reads the names of kernels and their arguments.
///
/// Nothing is converted or written, and no code in the capture is run. Damage that leaves something to
/// read is no error: see [`Capture::warnings`].
pub fn open(path: impl AsRef<Path>) -> Result<Capture> {
    Ok(argtape_interop::open(path.as_ref())?)
}
