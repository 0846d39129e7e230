//! What a run is held against: another run, or goldens.

use std::path::{Path, PathBuf};

use argtape_flow::Index;
use argtape_model::{Capture, InputFiles, Progress};

use crate::diff::diff_goldens;
use crate::{Diff, DiffOptions, Error, Golden, Mapping, Result, diff};

/// A source of right answers, for a diff, a report or a replayed chain.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Against {
    /// Another run. Its tasks are paired by their place in the flow of data.
    Capture(Capture),
    /// Tensors that the run should have produced, or been given.
    #[non_exhaustive]
    Goldens {
        /// What messages call them.
        path: PathBuf,
        /// The tensors.
        goldens: Vec<Golden>,
        /// What was left out as they were read.
        warnings: Vec<String>,
        /// The files that they come from.
        files: InputFiles,
    },
}

impl Against {
    /// These goldens, called `path` in messages.
    pub fn goldens(path: impl Into<PathBuf>, goldens: impl IntoIterator<Item = Golden>) -> Self {
        Self::Goldens {
            path: path.into(),
            goldens: goldens.into_iter().collect(),
            warnings: Vec::new(),
            files: InputFiles::default(),
        }
    }

    /// What messages call it.
    pub fn path(&self) -> &Path {
        match self {
            Self::Capture(capture) => capture.path(),
            Self::Goldens { path, .. } => path,
        }
    }

    /// The files that it reads from.
    pub fn files(&self) -> InputFiles {
        match self {
            Self::Capture(capture) => capture.files(),
            Self::Goldens { files, .. } => files.clone(),
        }
    }

    /// What the user should be told on opening it.
    pub fn warnings(&self) -> Vec<String> {
        match self {
            Self::Capture(capture) => capture.warnings(),
            Self::Goldens { warnings, .. } => warnings.clone(),
        }
    }
}

impl From<Capture> for Against {
    fn from(capture: Capture) -> Self {
        Self::Capture(capture)
    }
}

impl Mapping {
    /// Fails if there are mappings, and no goldens for them to place.
    pub fn require_goldens(mappings: &[Self], against: Option<&Against>) -> Result<()> {
        let given = match against {
            _ if mappings.is_empty() => return Ok(()),
            Some(Against::Goldens { .. }) => return Ok(()),
            Some(Against::Capture(capture)) => format!("{} is a capture", capture.path().display()),
            None => "none are given".into(),
        };
        Err(Error::Goldens(format!("--map is for goldens, and {given}")))
    }
}

/// Compares `capture`, as A, with another run or with goldens, as B.
///
/// In a capture of several ranks, a golden whose first axis has an entry for each rank is split along it
/// if that fits.
pub fn diff_against(
    capture: &Capture,
    against: &Against,
    options: &DiffOptions,
    progress: &Progress,
) -> Result<Diff> {
    diff_against_indexed(&Index::new(capture), against, options, progress)
}

/// The same, on an index that other passes share.
pub fn diff_against_indexed(
    index: &Index,
    against: &Against,
    options: &DiffOptions,
    progress: &Progress,
) -> Result<Diff> {
    Mapping::require_goldens(&options.mappings, Some(against))?;
    match against {
        Against::Capture(other) => diff(index.capture(), other, options, progress),
        Against::Goldens { path, goldens, .. } => diff_goldens(index, path, goldens, options, progress),
    }
}
