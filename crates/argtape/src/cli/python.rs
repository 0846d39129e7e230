//! What a program that can run Python adds to the command line.

use std::path::Path;

use crate::replay::{OperatorJudge, Reference};
use crate::{Capture, Progress};

/// Loads the file of `replay --reference`, for a `--framework`. It may cancel the progress.
pub type LoadReference = fn(&Path, Option<&str>, &Capture, &Progress) -> crate::Result<Box<dyn Reference>>;

/// Makes the judge of a capture's operators, with the references of a `--reference`. There is none without torch.
pub type LoadJudge = fn(Option<&Path>, &Capture, &Progress) -> crate::Result<Option<Box<dyn OperatorJudge>>>;

/// The loaders of what is written in Python.
#[derive(Debug, Clone, Copy)]
pub struct Python {
    /// For kernels.
    pub load_reference: LoadReference,
    /// For operators.
    pub load_judge: LoadJudge,
}
