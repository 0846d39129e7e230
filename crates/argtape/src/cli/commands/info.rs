//! `argtape info`.

use std::path::PathBuf;

use argtape_model::text::shell_word;

use crate::Status;
use crate::cli::console::{Console, Outcome};
use crate::cli::filters::Filters;
use crate::info::{info, info_with};
use crate::replay::InputTensors;

/// Say what a capture holds and what it lacks
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  argtape info run.tape\n  argtape info outputs/run --func QK --json")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, or a folder of ranks
    capture: PathBuf,
    /// Count the tasks that a replay with these inputs could run [default: the folder's data/in]
    #[arg(long, value_name = "FILE|DIR")]
    inputs: Option<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let capture = console.open(&args.capture)?;
    let filter = args.filters.into();
    console.print(&match args.inputs {
        Some(path) => info_with(&capture, &filter, InputTensors::open(path)?)?,
        None => info(&capture, &filter)?,
    })?;
    console.next(format_args!("check {}", shell_word(args.capture.display())))?;
    Ok(Status::NothingFound)
}
