//! One module a command.

mod check;
mod completions;
mod debug;
mod demo;
mod diff;
mod export;
mod info;
mod ls;
mod pack;
mod replay;
mod report;
mod run;
mod show;
mod why;

use super::console::{Console, Outcome};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    Demo(Box<demo::Args>),
    Debug(Box<debug::Args>),
    Run(Box<run::Args>),
    Info(Box<info::Args>),
    Ls(Box<ls::Args>),
    Show(Box<show::Args>),
    Check(Box<check::Args>),
    Diff(Box<diff::Args>),
    Why(Box<why::Args>),
    Replay(Box<replay::Args>),
    Pack(Box<pack::Args>),
    Report(Box<report::Args>),
    Export(Box<export::Args>),
    Completions(Box<completions::Args>),
}

impl Command {
    /// `root` describes the whole command line.
    pub(super) fn run(self, root: fn() -> clap::Command, console: &mut Console) -> Outcome {
        match self {
            Self::Demo(args) => demo::run(*args, console),
            Self::Debug(args) => debug::run(*args, console),
            Self::Run(args) => run::run(*args, console),
            Self::Info(args) => info::run(*args, console),
            Self::Ls(args) => ls::run(*args, console),
            Self::Show(args) => show::run(*args, console),
            Self::Check(args) => check::run(*args, console),
            Self::Diff(args) => diff::run(*args, console),
            Self::Why(args) => why::run(*args, console),
            Self::Replay(args) => replay::run(*args, console),
            Self::Pack(args) => pack::run(*args, console),
            Self::Report(args) => report::run(*args, console),
            Self::Completions(args) => completions::run(*args, root(), console),
            Self::Export(args) => export::run(*args, console),
        }
    }
}
