//! The `argtape` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(argtape::cli::main(std::env::args_os()))
}
