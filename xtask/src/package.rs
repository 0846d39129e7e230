//! `cargo xtask package`: argtape as a user gets it, in folders outside the checkout.
//!
//! A new crate builds the example from the `.crate` files and from a git URL, which gives the last
//! commit. Then `cargo install` makes the binary from the `.crate` files, and its demo runs elsewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::Result;
use crate::shell::{self, cargo, command};

const EXAMPLE: &str = "crates/argtape/examples/record_and_replay.rs";
const FOUND: &str = "First bad: task 0x";

pub fn run(_args: &[String]) -> Result {
    let outside = tempfile::tempdir()?;
    let target = shell::target()?;
    let user = User { folder: outside.path(), target: target.join("outside") };
    let crates = unpack(outside.path(), &target)?;
    let facade = &crates.iter().find(|(name, _)| name == "argtape").ok_or("argtape was not packaged")?.1;
    let patches: String =
        crates.iter().map(|(name, path)| format!("{name} = {{ path = {} }}\n", json!(path))).collect();
    // Cargo reads this from every folder below, so the crates find each other as in a registry.
    fs::create_dir(outside.path().join("crates/.cargo"))?;
    let config = outside.path().join("crates/.cargo/config.toml");
    fs::write(&config, format!("[patch.crates-io]\n{patches}"))?;

    let packaged = user.new_crate("crates/user", &format!("path = {}", json!(facade)))?;
    expect(&shell::output(&mut user.cargo(&packaged, "run --quiet"))?, FOUND)?;
    let tree = shell::output(&mut user.cargo(&packaged, "tree --quiet --edges normal --prefix none"))?;
    if let Some(extra) = ["clap ", "indicatif ", "argtape-sim-a5 "]
        .iter()
        .find(|name| tree.lines().any(|line| line.starts_with(*name)))
    {
        return Err(format!("with only the feature a2a3, {extra}is still built").into());
    }

    let from_git = user
        .new_crate("git-user", &format!("git = {}", json!(format!("file://{}", shell::root().display()))))?;
    expect(&shell::output(&mut user.cargo(&from_git, "run --quiet"))?, FOUND)?;

    let mut install =
        user.cargo(&packaged, "install --quiet --debug --no-default-features --features cli,a5 --root");
    shell::run(install.arg(outside.path()).arg("--path").arg(facade).arg("--config").arg(config))?;
    let elsewhere = outside.path().join("any folder");
    fs::create_dir(&elsewhere)?;
    let installed = |args| {
        let mut argtape = command(outside.path().join("bin/argtape"), args);
        argtape.current_dir(&elsewhere).env("ARGTAPE_CACHE", outside.path().join("cache"));
        argtape
    };
    expect(&shell::output(&mut installed("demo"))?, "Found: task 0x")?;
    expect(&String::from_utf8(installed("demo --platform a2a3").output()?.stderr)?, "feature `a2a3`")
}

fn expect(printed: &str, part: &str) -> Result {
    if printed.contains(part) { Ok(()) } else { Err(format!("expected {part:?} in:\n{printed}").into()) }
}

/// Packages every published crate, and unpacks each under `outside`. Returns their names and folders.
fn unpack(outside: &Path, target: &Path) -> Result<Vec<(String, PathBuf)>> {
    let metadata = shell::metadata()?;
    let published =
        metadata["packages"].as_array().into_iter().flatten().filter(|package| package["publish"].is_null());
    let published: Vec<(&str, &str)> =
        published.filter_map(|package| package["name"].as_str().zip(package["version"].as_str())).collect();
    let mut package = cargo("package --quiet --locked --no-verify --allow-dirty");
    shell::run(package.args(published.iter().map(|(name, _)| format!("--package={name}"))))?;

    let folder = outside.join("crates");
    fs::create_dir(&folder)?;
    let unpack = |(name, version): (&str, &str)| {
        // Without `-m` the files would look older than what an earlier run built from them.
        shell::run(
            command("tar", "-xzmf")
                .arg(target.join(format!("package/{name}-{version}.crate")))
                .current_dir(&folder),
        )?;
        Ok((name.to_owned(), folder.join(format!("{name}-{version}"))))
    };
    published.into_iter().map(unpack).collect()
}

struct User<'a> {
    folder: &'a Path,
    /// Shared, so that other people's crates are built once.
    target: PathBuf,
}

impl User<'_> {
    fn cargo(&self, folder: &Path, args: &str) -> Command {
        let mut cargo = cargo(args);
        cargo.current_dir(folder).env("CARGO_TARGET_DIR", &self.target);
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
        cargo
    }

    /// A crate whose `main` is the example, and which gets argtape from `source`.
    fn new_crate(&self, name: &str, source: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        fs::create_dir_all(folder.join("src"))?;
        fs::copy(shell::root().join(EXAMPLE), folder.join("src/main.rs"))?;
        fs::copy(shell::root().join("Cargo.lock"), folder.join("Cargo.lock"))?;
        let manifest = format!(
            "[package]\nname = \"user\"\nedition = \"2024\"\n\n[dependencies]\n\
             argtape = {{ {source}, default-features = false, features = [\"a2a3\"] }}\n"
        );
        fs::write(folder.join("Cargo.toml"), manifest)?;
        Ok(folder)
    }
}
