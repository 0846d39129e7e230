//! `argtape diff`.

use std::path::PathBuf;

use argtape_model::text::shell_word;

use crate::analysis::{Agreement, DiffOptions, Divergence, Mapping, diff_against};
use crate::cli::comparison::ComparisonFlags;
use crate::cli::console::{Console, Outcome};
use crate::cli::filters::Filters;
use crate::cli::progress::with_progress;

/// Find where two runs part: the first task that computed, or was given, something else
///
/// Tasks are paired by their place in the flow of data, so ids, addresses, platforms and the order of
/// dispatch may differ. Results use A's ids. B is the side that is trusted. By default, a
/// difference that is only rounding passes.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape diff bug.tape good.tape
  argtape diff bug.tape good.tape --rtol 1e-3 --ignore softmax:4
  argtape diff bug.tape data/out --map attention=0x3f:6

Exit codes: 0 equal, or equal but for rounding; 1 different, or damaged; 2 wrong usage, unreadable
input, or no task in common; 3 no difference was found, but a result could not be judged.")]
pub(in crate::cli) struct Args {
    /// A capture
    a: PathBuf,
    /// Another capture, or goldens: a .pt, .npy or .safetensors file, or a folder of them
    b: PathBuf,
    #[command(flatten)]
    flags: DiffFlags,
}

// Not a doc comment: clap would take it as the summary of each command that flattens this.
#[derive(Debug, clap::Args)]
pub(super) struct DiffFlags {
    /// The slot that a golden stands for; repeatable [default: by buffer name, else shape and values]
    #[arg(long, value_name = "NAME=TASK:SLOT")]
    map: Vec<Mapping>,
    /// Take two 64-bit scalars as equal if both could be addresses, even where the outputs differ
    #[arg(long)]
    ignore_pointers: bool,
    #[command(flatten)]
    comparison: ComparisonFlags,
    #[command(flatten)]
    filters: Filters,
}

impl DiffFlags {
    pub(super) fn rules_file(&self) -> Option<&PathBuf> {
        self.comparison.file()
    }

    pub(super) fn options(self) -> crate::Result<DiffOptions> {
        let mut options = DiffOptions::default();
        options.rules = self.comparison.rules()?;
        options.filter = self.filters.into();
        options.ignore_pointers = self.ignore_pointers;
        options.mappings = self.map;
        Ok(options)
    }
}

pub(super) fn run(args: Args, console: &mut Console) -> Outcome {
    let options = args.flags.options()?;
    let capture = console.open(&args.a)?;
    let against = console.open_against(&args.b)?;
    let diff = with_progress("comparing", |progress| diff_against(&capture, &against, &options, progress))?;
    console.print(&diff)?;
    let a = shell_word(args.a.display());
    console.next(match &diff.first {
        Some(Divergence { site, slot, stage, .. }) => {
            format!("show {a} --task {} --slot {slot} --stage {stage}{}", site.task, site.place.flags())
        }
        None if diff.verdict == Agreement::Unchecked => format!("info {a}"),
        None => format!("check {a}"),
    })?;
    Ok(diff.status())
}
