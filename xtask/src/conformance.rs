//! `cargo xtask conformance [FILTER]`.

use crate::shell::{self, cargo};

pub fn run(args: &[String]) -> crate::Result {
    // `--workspace` keeps the features, and so the build, of `cargo xtask test`.
    shell::run(cargo("test --locked --workspace --test conformance --").args(args))
}
