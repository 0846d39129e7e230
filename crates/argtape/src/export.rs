//! Writing a capture, or a part of it, in another format.

use std::path::Path;

pub use argtape_interop::Error;
pub use argtape_interop::export::{Exported, Format, Msprof, Options, Skipped};

use crate::{Capture, Progress, Result};

/// Writes `capture` to `path`, whole or not at all. Each of several runs goes into a folder
/// `rank<r>/d<k>`, except on a timeline, which shows them all.
///
/// A payload that is damaged, lost or truncated is no error: it is listed in [`Exported::skipped`].
///
/// ```
/// # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
/// use argtape::export::{Format, Options, export};
///
/// let mut options = Options::new(Format::Npy);
/// options.filter = argtape::Filter::task(argtape::TaskId(1));
/// let exported = export(&argtape::open("good.tape")?, "tensors", &options, &Default::default())?;
/// assert!(exported.skipped.is_empty());
/// assert!(std::fs::exists("tensors/0x0000000000000001_after_1.npy")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn export(
    capture: &Capture,
    path: impl AsRef<Path>,
    options: &Options,
    progress: &Progress,
) -> Result<Exported> {
    let mut options = options.clone();
    if let Format::Msprof(msprof) = &mut options.format {
        msprof.header.get_or_insert(argtape_kernel::HEADER);
    }
    Ok(argtape_interop::export::export(capture, path.as_ref(), &options, progress)?)
}
