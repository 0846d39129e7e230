//! `argtape show`.

use std::path::PathBuf;

use argtape_model::text;

use crate::Filter;
use crate::cli::console::{Console, Failure, Outcome, found_if};
use crate::cli::filters::Filters;
use crate::cli::progress::with_progress;
use crate::inspect::{Kind, ShowOptions, Shown, Slice, show};

/// Print a task's values, statistics and histograms
///
/// Tensors print as in numpy, with every digit that tells a value from its neighbours. min, max and
/// mean are over the finite values. Exit 1 if a payload is damaged.
#[derive(Debug, clap::Args)]
#[command(override_usage = "argtape show <CAPTURE> --task <ID> [OPTIONS]")]
#[command(after_help = "Examples:\n  argtape show run.tape --task 7\n  \
                        argtape show run.tape --task 7 --slot 2 --stage after --slice '0:4, -8:'\n  \
                        argtape show run.tape --task 7 --slot 2 --all --json")]
pub(in crate::cli) struct Args {
    /// A tape, a dump of simpler or msprobe, or a folder of ranks
    capture: PathBuf,
    /// Print and sum up only this part of each tensor, as in numpy: 3 or 0:4,-1 or ...,::2
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<Slice>,
    /// Print every value, also of a tensor with more than 1000
    #[arg(long, visible_alias = "full")]
    all: bool,
    /// Bins in each histogram; 0 for none [default: 10, and none for a few values]
    #[arg(long, visible_alias = "histogram", value_name = "N", num_args = 0..=1, default_missing_value = "10")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=1000))]
    bins: Option<u16>,
    #[command(flatten)]
    filters: Filters,
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let filter = Filter::from(args.filters);
    let path = text::shell_word(args.capture.display());
    let capture = console.open(&args.capture)?;
    if filter.tasks.is_empty() {
        return Err(Failure::usage(format!("show needs --task ID; argtape ls {path} lists the tasks")));
    }
    let mut options = ShowOptions::default();
    options.slice = args.slice.unwrap_or_default();
    options.all = args.all;
    options.bins = args.bins.map(usize::from);
    let shown = with_progress("reading", |progress| show(&capture, &filter, &options, progress))?;
    if console.is_json() {
        console.print(&shown)?;
    } else {
        shown.for_each_line(|line| console.stream(&line))?;
    }
    console.next(next(&shown, &path))?;
    Ok(found_if(shown.has_damage()))
}

fn next(shown: &Shown, path: &str) -> String {
    let suspect = shown.has_damage() || shown.records.iter().any(|record| record.nan > Some(0));
    match shown.records.iter().map(|shown| &shown.record).find(|record| record.kind == Kind::Tensor) {
        _ if suspect => format!("check {path}"),
        Some(record) => {
            format!("why {path} --task {} --slot {}{}", record.task, record.slot, record.place.flags())
        }
        None => format!("info {path}"),
    }
}
