//! `cargo xtask trials [CASES] [--seed N] [--case N [--keep DIR]]`.

use std::process::Command;

use crate::shell::{self, cargo};

pub fn run(args: &[String]) -> crate::Result {
    // `--workspace` keeps the features, and so the build, of `cargo xtask test`.
    shell::run(&mut cargo("build --locked --workspace --example trials"))?;
    shell::run(Command::new(shell::target()?.join("debug/examples/trials")).args(args))
}
