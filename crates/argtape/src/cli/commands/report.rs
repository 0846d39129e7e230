//! `argtape report`.

use std::path::PathBuf;

use argtape_model::text::shell_word;

use super::diff::DiffFlags;
use crate::analysis::{ReportOptions, report};
use crate::cli::console::{Console, Outcome};
use crate::cli::progress::with_progress;

/// Write one offline HTML page: the verdict, the task graph, error growth and heat maps
///
/// With one capture the page shows what `check` finds; with two, also what `diff` finds.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape report bug.tape good.tape -o report.html
  argtape report nan.tape -o report.html --force

The page is written whatever the verdict. Exit codes: 0 nothing found; 1 a finding or a difference;
2 wrong usage, unreadable input, or no task to work on; 3 with OTHER, nothing was found, but a
result could not be judged.")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, or a folder of ranks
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
    let mut options = ReportOptions::default();
    options.inputs.extend(args.flags.rules_file());
    options.output = Some(args.output);
    options.force = args.force;
    options.diff = args.flags.options()?;
    let capture = console.open(&args.capture)?;
    options.against = args.other.as_ref().map(|path| console.open_against(path)).transpose()?;
    let report = with_progress("reporting", |progress| report(&capture, &options, progress))?;
    console.print(&report)?;
    let path = shell_word(args.capture.display());
    console.next(match &args.other {
        Some(other) => format!("diff {path} {}", shell_word(other.display())),
        None => format!("check {path}"),
    })?;
    Ok(report.status())
}
