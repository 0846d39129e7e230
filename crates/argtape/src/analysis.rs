//! Compare two runs, check one, and trace bytes to their producers.
//!
//! The examples use the [two tapes](crate#the-examples-tapes) of the other modules. [`diff`] names the task that
//! had the same inputs and gave different outputs:
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! use argtape::analysis::{DiffOptions, diff};
//! use argtape::{Progress, TaskId};
//!
//! let bug = argtape::open("bug.tape")?;
//! let good = argtape::open("good.tape")?;
//! let mut options = DiffOptions::default();
//! options.rules.set_tolerance(Some(1e-3), None)?;
//! let found = diff(&bug, &good, &options, &Progress::default())?;
//! assert_eq!(found.first.unwrap().site.task, TaskId(0));
//! assert_eq!(found.follows[0].task, TaskId(1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! With one run alone, [`check`] finds where the NaN was born, and [`why`] who wrote that task's input:
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! use argtape::analysis::{Kind, Question, check, why};
//! use argtape::{Filter, Progress, TaskId};
//!
//! let bug = argtape::open("bug.tape")?;
//! let progress = Progress::default();
//! let finding = check(&bug, &Filter::default(), &progress)?.findings.remove(0);
//! assert_eq!((finding.kind, finding.task), (Kind::NanOrigin, Some(TaskId(1))));
//!
//! let trace = why(&bug, &Question::new(TaskId(1), "0".parse()?), &progress)?;
//! assert_eq!(trace.producers[0].site.kernel, "abs (func 0)");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`diff_against`] also takes goldens, from memory or from [a file](open_against). [`report`] makes a page of it all:
//!
//! ```
//! # let _folder = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/doctests/tapes.rs"));
//! use argtape::analysis::{Against, Golden, ReportOptions, diff_against, report};
//! use argtape::{DType, Progress, Status, numeric::Array};
//!
//! let bug = argtape::open("bug.tape")?;
//! let progress = Progress::default();
//! let roots = Golden::new("roots", Array::from_f64(DType::Float32, &[2], [2.0, 3.0])?);
//! let goldens = Against::goldens("my goldens", [roots]);
//! assert!(!diff_against(&bug, &goldens, &Default::default(), &progress)?.equal);
//!
//! let mut options = ReportOptions::default();
//! (options.output, options.against) = (Some("report.html".into()), Some(goldens));
//! assert_eq!(report(&bug, &options, &progress)?.status(), Status::Found);
//! assert!(std::fs::read_to_string("report.html")?.contains("sqrt (func 1)"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::path::Path;

pub use argtape_analysis::{
    Against, Agreement, BuildDifference, Check, Compared, Detail, Diff, DiffOptions, Difference, Divergence,
    Error, Evidence, Finding, Golden, GoldenResult, Growth, HtmlReport, Kind, Mapping, Outliers, Pattern,
    Producer, Question, ReportOptions, RunInput, Side, Site, SlotDifference, Why, check, diff, diff_against,
    report, why,
};

use crate::Result;
use crate::tensors::Goldens;

/// Opens whichever `path` holds: a capture, or goldens in a `.pt`, `.npy` or `.safetensors` file or a folder
/// of them. Goldens under `in/` are inputs of the run.
pub fn open_against(path: impl AsRef<Path>) -> Result<Against> {
    let path = path.as_ref();
    if !Goldens::recognises(path) {
        return crate::open(path).map(Against::from);
    }
    // A run's folder may hold tensor files too.
    if path.is_dir()
        && let Ok(capture) = crate::open(path)
        && capture.path() == path
    {
        return Ok(capture.into());
    }
    Ok(argtape_debug::open_goldens(path)?)
}
