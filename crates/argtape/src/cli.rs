//! The command line: flags in, one library call, text or JSON out.
//!
//! The `argtape` binary calls [`main`], and the Python package [`main_with`].

mod commands;
mod comparison;
mod console;
mod filters;
mod kernels;
mod pairs;
mod progress;
mod python;
mod signals;

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser};

use self::commands::Command;
use self::console::Console;
pub use self::python::{LoadJudge, LoadReference, Python};
use crate::Status;

/// Records every task of an NPU run, replays any of them on a CPU, and names the first that went wrong.
///
/// A CAPTURE is a tape, a dump of simpler's or msprobe's, a pypto build folder, or a folder of ranks.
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

/// As [`main`], in a program that can run Python.
pub fn main_with(args: impl IntoIterator<Item = OsString>, python: Option<Python>) -> u8 {
    let args: Vec<OsString> = args.into_iter().collect();
    let cli = match Cli::try_parse_from(&args) {
        Ok(cli) => cli,
        Err(mut error) => {
            suggest_a_flag(&mut error, &args);
            // Nothing is left to tell if even this cannot be printed.
            let _ = error.print();
            let status = if error.use_stderr() { Status::Unable } else { Status::NothingFound };
            return status.exit_code();
        }
    };
    signals::survive_failed_writes();
    let mut console = Console::new(cli.json, cli.verbose);
    console.python = python;
    let result = cli.command.run(Cli::command, &mut console);
    console.finish(result).exit_code()
}

/// Where clap knows no flag like an unknown one, offers the subcommand's flag that is fewest edits away.
fn suggest_a_flag(error: &mut clap::Error, args: &[OsString]) {
    if error.kind() != ErrorKind::UnknownArgument || error.get(ContextKind::SuggestedArg).is_some() {
        return;
    }
    let Some(ContextValue::String(given)) = error.get(ContextKind::InvalidArg) else { return };
    let Some(given) = given.strip_prefix("--") else { return };
    let root = Cli::command();
    let Some(command) = args.iter().skip(1).find_map(|arg| root.find_subcommand(arg)) else { return };
    let flags = command.get_arguments().filter_map(clap::Arg::get_long);
    if let Some(flag) = argtape_spelling::nearest(given, flags) {
        error.insert(ContextKind::SuggestedArg, ContextValue::String(format!("--{flag}")));
        error.remove(ContextKind::Suggested);
    }
}
