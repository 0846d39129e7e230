//! `cargo xtask test`: everything that needs only Rust and a C compiler.

use crate::shell::{self, cargo};

pub fn run(_args: &[String]) -> crate::Result {
    shell::run(&mut cargo("fmt --all --check"))?;
    crate::layers::run(&[])?;
    shell::run(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
    shell::run(&mut cargo("clippy --locked --workspace --test conformance -- -D warnings"))?;
    for features in ["", "a2a3", "a5", "cli", "cli,a2a3", "cli,a5", "a2a3,a5"] {
        let mut clippy = cargo("clippy --locked --package argtape --no-default-features");
        shell::run(clippy.args(["--features", features, "--", "-D", "warnings"]))?;
    }
    shell::run(cargo("doc --locked --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings"))?;
    shell::run(&mut cargo("test --locked --workspace"))
}
