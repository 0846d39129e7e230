//! `cargo xtask deny`. The rules are in `deny.toml`.

use crate::shell::{self, cargo};

pub fn run(_args: &[String]) -> crate::Result {
    shell::require_cargo_plugin("deny")?;
    shell::run(&mut cargo("deny --locked check --hide-inclusion-graph licenses bans sources"))
}
