//! `argtape info`.

use std::path::PathBuf;

use argtape_model::text::shell_word;

use crate::cli::console::Exit;
use crate::cli::filters::Filters;
use crate::cli::{Console, Outcome};

/// Say what a capture holds and what it lacks
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  argtape info run.tape\n  argtape info outputs/run --func QK --json")]
pub(in crate::cli) struct Args {
    /// A tape, a simpler dump or a folder of ranks
    capture: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let capture = console.open(&args.capture)?;
    console.print(&crate::info::info(&capture, &args.filters.into())?)?;
    console.next(format_args!("check {}", shell_word(args.capture.display())))?;
    Ok(Exit::Clean)
}
