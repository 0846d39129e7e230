//! The command line: flags in, one library call, text or JSON out.

mod commands;
mod comparison;
mod console;
mod filters;
mod kernels;
mod pairs;
mod signals;

use std::ffi::OsString;
use std::path::Path;

use clap::Parser;

use self::commands::Command;
use self::console::{Console, Exit, Failure};
use crate::replay::{OperatorJudge, Reference};
use crate::{Capture, Progress};

/// Records every task of an NPU run, replays any of them on a CPU, and names the first that went wrong.
///
/// A CAPTURE is a tape, a simpler dump (its manifest, its folder or the run folder above), an msprobe
/// dump, or a folder of ranks.
#[derive(Debug, Parser)]
#[command(name = "argtape", bin_name = "argtape", version, max_term_width = 100)]
#[command(
    after_help = "Exit codes: 0 all that was asked for passed; 1 a finding; 2 wrong usage, unreadable input, \
                        or nothing to work on; 3 nothing found, but something could not be judged.\n\nStart with: argtape demo"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 900)]
    json: bool,
    /// Log what is being done to standard error; twice for more
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 901)]
    verbose: u8,
}

/// Runs the command that `args` spell, the program's name first, and returns its exit code.
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    main_with(args, None)
}

/// Loads the file of `replay --reference`, for a `--framework`. It may cancel the progress.
pub type LoadReference = fn(&Path, Option<&str>, &Capture, &Progress) -> crate::Result<Box<dyn Reference>>;

/// Makes the judge of a capture's operators, with the references of a `--reference`. There is none without torch.
pub type LoadJudge = fn(Option<&Path>, &Capture, &Progress) -> crate::Result<Option<Box<dyn OperatorJudge>>>;

/// What a program that can run Python adds to the command line.
#[derive(Debug, Clone, Copy)]
pub struct Python {
    /// For kernels.
    pub load_reference: LoadReference,
    /// For operators.
    pub load_judge: LoadJudge,
}

/// As [`main`], in a program that can run Python.
pub fn main_with(args: impl IntoIterator<Item = OsString>, python: Option<Python>) -> u8 {
    let cli = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(error) => {
            // Nothing is left to tell if even this cannot be printed.
            let _ = error.print();
            return if error.use_stderr() { Exit::Failed as u8 } else { Exit::Clean as u8 };
        }
    };
    signals::survive_failed_writes();
    let mut console = Console::new(cli.json, cli.verbose);
    console.python = python;
    let result = cli.command.run(&mut console);
    console.finish(result) as u8
}

type Outcome = Result<Exit, Failure>;
