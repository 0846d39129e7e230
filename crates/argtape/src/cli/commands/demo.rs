//! `argtape demo`.

use std::path::PathBuf;

use argtape_model::text::shell_word;

use crate::Status;
use crate::cli::console::{Console, Outcome};
use crate::cli::progress::with_progress;
use crate::demo;
use crate::sim::{self, Platform};

/// Record paged attention with a planted bug, and name the task from its golden alone
///
/// It leaves its scenes, kernels and tapes in a folder, to try the other commands on.
#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Args {
    /// The folder [default: argtape-demo, with a number if that is taken]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Replace the demo's files in an existing folder
    #[arg(long)]
    force: bool,
    /// The chip [default: a2a3]
    #[arg(short, long, value_name = "a2a3|a5")]
    platform: Option<Platform>,
    /// Picks the data, the sequences' lengths and the block table, and so the tasks that hit the bug
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let folder =
        args.output.unwrap_or_else(|| if args.force { "argtape-demo".into() } else { demo::free_folder() });
    let platform =
        args.platform.unwrap_or(if cfg!(feature = "a2a3") { Platform::A2a3 } else { Platform::A5 });
    sim::chip(platform)?;
    let demo = with_progress("recording", |progress| {
        demo::demo(&folder, args.force, platform, args.seed, progress)
    })?;
    console.print(&demo)?;
    let [good, bug] = ["good.tape", "bug.tape"].map(|tape| shell_word(folder.join(tape).display()));
    console.next(format_args!("diff {bug} {good}"))?;
    Ok(Status::NothingFound)
}
