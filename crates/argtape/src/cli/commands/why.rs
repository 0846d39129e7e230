//! `argtape why`.

use std::path::PathBuf;

use argtape_model::SlotRef;
use argtape_model::text::shell_word;

use crate::analysis::{Question, why};
use crate::cli::console::{Console, Outcome};
use crate::cli::progress::with_progress;
use crate::{Filter, Stage, Status, TaskId};

/// Trace a slot, or one element of it, back through the tasks that wrote it
///
/// The trace is by address where the capture has addresses, and by content where it has not or the
/// bytes came from another rank. The output says which.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape why run.tape --task 0x1b --slot 2
  argtape why run.tape --task 0x1b --slot 2 --element 5,7 --depth 2")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, or a folder of ranks
    capture: PathBuf,
    /// The task, in decimal or 0x hex
    #[arg(long, value_name = "ID")]
    task: TaskId,
    /// Its tensor argument, by position or name
    #[arg(long, value_name = "N|NAME")]
    slot: SlotRef,
    /// The bytes before the task or after it [default: after for an output, else before]
    #[arg(long, value_name = "before|after")]
    stage: Option<Stage>,
    /// Only this element: an index for each dimension, or one flat index
    #[arg(long, visible_alias = "index", value_name = "I,J", allow_hyphen_values = true, value_parser = indices)]
    element: Option<Indices>,
    /// Go back only this many tasks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// The rank, if several have the task
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// The run of that rank
    #[arg(long, value_name = "K")]
    dispatch: Option<u32>,
}

/// Under another name, so that clap takes it for one value.
type Indices = Vec<i64>;

fn indices(text: &str) -> Result<Indices, &'static str> {
    let numbers = text.split([',', ' ', '[', ']', '(', ')']).filter(|number| !number.is_empty());
    numbers.map(|number| number.parse().map_err(|_| "expected indices such as 5,7")).collect()
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let capture = console.open(&args.capture)?;
    let mut task = Filter::task(args.task);
    task.ranks.extend(args.rank);
    task.dispatches.extend(args.dispatch);
    let mut question = Question::new(args.task, task.slot_of(&capture, &args.slot)?);
    question.stage = args.stage;
    question.element = args.element;
    question.depth = args.depth;
    question.rank = args.rank;
    question.dispatch = args.dispatch;
    let why = with_progress("tracing", |progress| why(&capture, &question, progress))?;
    console.print(&why)?;
    let site = why
        .producers
        .iter()
        .find(|producer| !producer.unchanged)
        .map_or(&why.site, |producer| &producer.site);
    console.next(format_args!(
        "show {} --task {}{}",
        shell_word(args.capture.display()),
        site.task,
        site.place.flags()
    ))?;
    Ok(Status::NothingFound)
}
