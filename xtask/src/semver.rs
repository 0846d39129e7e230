//! `cargo xtask semver [REVISION]`: the working tree's public API against a revision's, `HEAD` by default.

use crate::shell::{self, cargo};

pub fn run(args: &[String]) -> crate::Result {
    shell::require_cargo_plugin("semver-checks")?;
    // No release may break a program, whatever the version numbers would allow. The tool does not
    // follow the facade's re-exports, so every crate is checked.
    let mut check = cargo("semver-checks --workspace --release-type minor --baseline-rev");
    shell::run(check.arg(args.first().map_or("HEAD", String::as_str)))
}
