//! `argtape pack`.

use std::path::PathBuf;

use argtape_model::text;

use crate::TaskId;
use crate::cli::console::{Console, Outcome, found_if};
use crate::cli::progress::with_progress;
use crate::replay::{self, PackOptions, Target};

/// Cut a capture down to one task, as a small tape to send to someone
///
/// It leaves out compiler flags, paths, and what the capture shows to be stray memory in an in-out.
/// Other payloads are raw memory too; leave one out with --blank.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape pack run.tape --task 0x19 -o softmax.tape
  argtape pack outputs/run --task 0x19 --producers --blank 3:6 -o softmax.tape")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, or a folder of ranks
    capture: PathBuf,
    /// The task, in decimal or 0x hex; repeatable
    #[arg(long, value_name = "ID", value_delimiter = ',', required = true)]
    task: Vec<TaskId>,
    /// The tape to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Also pack the task's ancestors
    #[arg(long)]
    producers: bool,
    /// Leave out the payloads of this slot of this kernel (an id, a name or *); repeatable
    #[arg(long, value_name = "FUNC:SLOT", value_delimiter = ',')]
    blank: Vec<Target>,
    /// Keep stray memory, compiler flags and paths
    #[arg(long)]
    keep_all: bool,
    /// The task's rank, in a folder of ranks
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Which of that rank's runs
    #[arg(long, value_name = "K")]
    dispatch: Option<u32>,
    /// Replace an existing file
    #[arg(long)]
    force: bool,
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let capture = console.open(&args.capture)?;
    let mut options = PackOptions::default();
    options.filter.tasks = args.task;
    options.filter.ranks.extend(args.rank);
    options.filter.dispatches.extend(args.dispatch);
    options.producers = args.producers;
    options.blank = args.blank;
    options.keep_all = args.keep_all;
    options.force = args.force;
    let packed =
        with_progress("packing", |progress| replay::pack(&capture, &args.output, &options, progress))?;
    console.print(&packed)?;
    console.next(format_args!("info {}", text::shell_word(args.output.display())))?;
    Ok(found_if(packed.damaged > 0))
}
