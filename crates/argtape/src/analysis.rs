//! Compare two runs, check one, and trace bytes to their producers.

use std::path::{Path, PathBuf};

pub use argtape_analysis::{
    BuildDifference, Check, Compared, Detail, Diff, DiffOptions, Difference, Divergence, Evidence, Finding,
    Golden, GoldenMatch, GoldenPart, GoldenResult, Growth, Kind, Lineage, Mapping, Order, Pairing, Pattern,
    Producer, Question, Report, RunInput, Side, Site, SlotDifference, Verdict, Why, Writer, check, diff,
    diff_goldens, why,
};
use argtape_format::Output;

use crate::tensors::{self, Entry, Goldens};
use crate::{Capture, Progress, Result, Stage};

/// Whether `path` is a `.pt`, `.npy` or `.safetensors` file, or a folder of them that is no capture.
pub fn is_goldens(path: &Path) -> bool {
    Goldens::recognises(path) && !(path.is_dir() && crate::open(path).is_ok())
}

/// The goldens in a file or a folder. Those under `in/` are inputs of the run.
pub fn load_goldens(path: &Path) -> Result<Vec<Golden>> {
    Ok(Goldens::open(path)?.entries().iter().map(golden).collect())
}

fn golden(entry: &Entry) -> Golden {
    let source = entry.clone();
    let mut golden = Golden::lazy(entry.name(), entry.dtype(), entry.shape(), move || Ok(source.read()?));
    if entry.side() == Some(tensors::Side::In) {
        golden.stage = Stage::Before;
    }
    golden
}

/// What a run is compared with.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Reference {
    /// Another run.
    Capture(Capture),
    /// Tensors that it should have produced.
    Goldens(Goldens),
}

impl Reference {
    /// Opens whichever `path` holds.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(if is_goldens(path) {
            Self::Goldens(Goldens::open(path)?)
        } else {
            Self::Capture(crate::open(path)?)
        })
    }

    /// What the user should be told on opening it.
    pub fn warnings(&self) -> Vec<String> {
        match self {
            Self::Capture(capture) => capture.warnings(),
            Self::Goldens(goldens) => goldens.warnings().to_vec(),
        }
    }

    /// Compares `capture`, as A, with this, as B.
    pub fn diff(&self, capture: &Capture, options: &DiffOptions, progress: &Progress) -> Result<Diff> {
        match self {
            Self::Capture(other) if !options.mappings.is_empty() => Err(crate::Error::Usage(format!(
                "--map is for goldens, and {} is a capture",
                other.path().display()
            ))),
            Self::Capture(other) => Ok(diff(capture, other, options, progress)?),
            Self::Goldens(file) => {
                let goldens: Vec<Golden> = file.entries().iter().map(golden).collect();
                Ok(diff_goldens(capture, file.path(), &goldens, options, progress)?)
            }
        }
    }
}

/// What a report is about, and where it goes.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ReportOptions {
    /// The HTML file.
    pub output: PathBuf,
    /// Replace that file if it exists.
    pub force: bool,
    /// What to compare the capture with.
    pub other: Option<Reference>,
    /// How. Its filter holds for the check too.
    pub diff: DiffOptions,
}

/// Checks `capture`, compares it with the other if there is one, and writes the page.
pub fn report(capture: &Capture, options: &ReportOptions, progress: &Progress) -> Result<Report> {
    let output = Output::new(&options.output, options.force)?;
    let diff =
        options.other.as_ref().map(|other| other.diff(capture, &options.diff, progress)).transpose()?;
    let check = check(capture, &options.diff.filter, progress)?;
    let mut report = Report::new(capture.path(), &check, diff.as_ref(), progress)?;
    report.save(output, &options.output)?;
    Ok(report)
}
