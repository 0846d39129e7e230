//! `argtape ls`.

use std::path::PathBuf;

use argtape_model::text;

use crate::Status;
use crate::cli::console::{Console, Outcome};
use crate::cli::filters::Filters;

/// List a capture's records, one a line
///
/// A record is one slot of one task, before dispatch or after completion. No payload is read. With
/// --json, each line is one object.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  argtape ls run.tape --task 7\n  \
                        argtape ls run.tape --func softmax --stage after --json")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, or a folder of ranks
    capture: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let capture = console.open(&args.capture)?;
    let mut first = None;
    crate::inspect::list(&capture, &args.filters.into(), |record| {
        if first.is_none() {
            first = Some((record.task, record.place));
            console.say(record.heading())?;
        }
        console.stream(&record)
    })?;
    let path = text::shell_word(args.capture.display());
    match first {
        Some((task, place)) => console.next(format_args!("show {path} --task {task}{}", place.flags()))?,
        None => {
            console.say("The capture has no record that can be read.")?;
            console.next(format_args!("info {path}"))?;
        }
    }
    Ok(Status::NothingFound)
}
