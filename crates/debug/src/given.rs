//! What the run is judged by: the options, and for what they leave open, the folder that it lies in.

use std::path::{Path, PathBuf};

use argtape_abi::Stage;
use argtape_analysis::{Against, Golden};
use argtape_interop::pypto::BuildFolder;
use argtape_interop::tensors::{Entry, Goldens, Side};
use argtape_model::{Capture, Result};
use argtape_steps::Steps;

use crate::Options;

/// What the capture's folder holds, and the options do not replace.
#[derive(Default)]
pub(crate) struct Found {
    pub against: Option<Against>,
    pub steps: Option<Steps>,
    /// The folder, if it lists kernels. They are never run unasked.
    pub kernels: Option<PathBuf>,
}

impl Found {
    pub fn beside(capture: &Capture, options: &Options) -> Result<Self> {
        let Some(folder) = BuildFolder::of(capture) else { return Ok(Self::default()) };
        let mut found = Self::default();
        if options.against.is_none() {
            found.against = folder.goldens().map(open_goldens).transpose()?;
        }
        if options.steps.is_none() {
            found.steps = folder.steps().map(Steps::open).transpose()?;
        }
        if !folder.kernel_configs().is_empty() {
            found.kernels = Some(folder.path().into());
        }
        Ok(found)
    }
}

/// The goldens in a tensor file or a folder of them. Those under `in/` are inputs of the run.
pub fn open_goldens(path: impl AsRef<Path>) -> Result<Against> {
    let file = Goldens::open(&path)?;
    let mut against = Against::goldens(path.as_ref(), file.entries().iter().map(golden));
    if let Against::Goldens { warnings, files, .. } = &mut against {
        warnings.extend_from_slice(file.warnings());
        files.extend(file.files());
    }
    Ok(against)
}

fn golden(entry: &Entry) -> Golden {
    let source = entry.clone();
    let mut golden = Golden::lazy(entry.name(), entry.dtype(), entry.shape(), move || Ok(source.read()?));
    if entry.side() == Some(Side::In) {
        golden.stage = Stage::Before;
    }
    golden
}
