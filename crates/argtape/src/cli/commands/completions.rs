//! `argtape completions`.

use clap_complete::Shell;

use crate::Status;
use crate::cli::console::{Console, Outcome};

/// Print a script that completes argtape's commands and flags
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  argtape completions bash > ~/.local/share/bash-completion/completions/argtape
  argtape completions fish > ~/.config/fish/completions/argtape.fish")]
pub(in crate::cli) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(serde::Serialize)]
struct Script {
    script: String,
}

impl std::fmt::Display for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.script)
    }
}

pub(super) fn run(args: Args, mut root: clap::Command, console: &mut Console) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "argtape", &mut script);
    console.print(&Script { script: String::from_utf8_lossy(&script).into_owned() })?;
    Ok(Status::NothingFound)
}
