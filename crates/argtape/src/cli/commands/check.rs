//! `argtape check`.

use std::path::PathBuf;

use argtape_model::text::shell_word;

use crate::analysis::{Detail, Finding, Kind, check};
use crate::cli::console::{Console, Outcome};
use crate::cli::filters::Filters;
use crate::cli::progress::with_progress;

/// Find what is wrong in one run: NaNs, races, unfinished tasks, lost or damaged data
///
/// Notes say what is no fault, and what could not be checked. The whole run is always examined;
/// filters pick the ranks, and the tasks and slots that are reported.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape check run.tape
  argtape check outputs/TestAttention_default --json

Exit codes: 0 no finding; 1 a finding; 2 wrong usage, unreadable input, or a capture with no task.
What the capture cannot show is a note, and never exit code 3.")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, or a folder of ranks
    capture: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let capture = console.open(&args.capture)?;
    let filter = args.filters.into();
    let check = with_progress("checking", |progress| check(&capture, &filter, progress))?;
    console.print(&check)?;
    let path = shell_word(args.capture.display());
    console.next(match check.findings.first() {
        Some(Finding { kind: Kind::Race, task: Some(task), slot: Some(slot), place, .. }) => {
            format!("why {path} --task {task} --slot {slot} --stage before{}", place.flags())
        }
        Some(Finding { detail: Some(Detail::Nan { inf_task: Some(task), .. }), place, .. })
        | Some(Finding {
            kind:
                Kind::NanOrigin
                | Kind::Unfinished
                | Kind::SignalBeforeData
                | Kind::StaleRead
                | Kind::StaleSignal
                | Kind::FalseSharing,
            task: Some(task),
            place,
            ..
        }) => {
            format!("show {path} --task {task}{}", place.flags())
        }
        _ => format!("info {path}"),
    })?;
    Ok(check.status())
}
