//! Running other programs from the top of the checkout.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Result;

/// The top of the checkout.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace").to_owned()
}

/// What cargo says of the workspace's own crates.
pub fn metadata() -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&output(&mut cargo("metadata --no-deps --format-version 1"))?)?)
}

/// Where cargo builds.
pub fn target() -> Result<PathBuf> {
    Ok(metadata()?["target_directory"].as_str().ok_or("cargo does not tell its target folder")?.into())
}

/// `program` with `args`, which are split at white space.
pub fn command(program: impl AsRef<std::ffi::OsStr>, args: &str) -> Command {
    let mut command = Command::new(program);
    command.args(args.split_whitespace()).current_dir(root());
    command
}

/// The cargo that runs this task.
pub fn cargo(args: &str) -> Command {
    command(std::env::var_os("CARGO").unwrap_or("cargo".into()), args)
}

fn spelled(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Runs a command, and fails if it does.
pub fn run(command: &mut Command) -> Result {
    eprintln!("$ {}", spelled(command));
    let status = command.status().map_err(|error| format!("{}: {error}", spelled(command)))?;
    if status.success() { Ok(()) } else { Err(format!("{}: {status}", spelled(command)).into()) }
}

/// As [`run`], and returns standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("{}: {error}", spelled(command)))?;
    if !output.status.success() {
        return Err(format!("{}: {}", spelled(command), output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// Fails, saying how to get it, unless `cargo <name>` is installed.
pub fn require_cargo_plugin(name: &str) -> Result {
    let found = cargo(name).arg("--version").output().is_ok_and(|output| output.status.success());
    if found { Ok(()) } else { Err(format!("this needs: cargo install --locked cargo-{name}").into()) }
}
