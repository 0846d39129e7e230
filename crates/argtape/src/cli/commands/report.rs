//! `argtape report`.

use std::path::PathBuf;

use argtape_format::text::shell_word;

use super::diff::{DiffFlags, open_reference};
use crate::analysis::{ReportOptions, report};
use crate::cli::{Console, Exit, Outcome};

/// Write one offline HTML page: the verdict, the task graph, error growth and heat maps
///
/// With one capture the page shows what `check` finds; with two, also what `diff` finds.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape report bug.tape good.tape -o report.html
  argtape report nan.tape -o report.html --force

The page is written whatever the verdict. Exit codes: 0 nothing found; 1 a finding or a difference;
2 nothing could be checked.")]
pub(in crate::cli) struct Args {
    /// A tape, a simpler dump or a folder of ranks
    capture: PathBuf,
    /// Another capture, or goldens, to compare it with
    other: Option<PathBuf>,
    /// The page to write
    #[arg(short, long, value_name = "FILE.html")]
    output: PathBuf,
    /// Replace the page if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    flags: DiffFlags,
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let mut options =
        ReportOptions { output: args.output, force: args.force, other: None, diff: args.flags.options()? };
    let capture = console.open(&args.capture)?;
    options.other = args.other.as_ref().map(|path| open_reference(path, console)).transpose()?;
    let report = console.with_progress("reporting", |progress| report(&capture, &options, progress))?;
    console.print(&report)?;
    let path = shell_word(args.capture.display());
    console.next(match &args.other {
        Some(other) => format!("diff {path} {}", shell_word(other.display())),
        None => format!("check {path}"),
    })?;
    Ok(if report.found || report.checked { Exit::found_if(report.found) } else { Exit::Failed })
}
