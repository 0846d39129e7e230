//! `cargo xtask fuzz [TARGET] [SECONDS]`: the parsers under libFuzzer.
//! `cargo xtask fuzz --lint` only runs rustfmt and clippy on their crate, which is outside the workspace.
//!
//! The corpus grows in `fuzz/corpus`, and an input that crashes, hangs or takes too much memory is
//! saved in `fuzz/artifacts`. It needs a C++ compiler, for libFuzzer, and no nightly Rust.

use std::fs;

use crate::shell::{self, cargo, root};

const TARGETS: &[&str] = &["tape", "manifest", "msprobe", "pickle", "npy", "scene", "kernel_config"];
const DEFAULT_SECONDS: u64 = 300;

/// The coverage that guides libFuzzer. There is no sanitizer: the parsers are safe code, built here
/// with overflow checks and debug assertions.
const COVERAGE: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
                        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
                        -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares";

pub fn run(args: &[String]) -> crate::Result {
    // The same versions of every dependency as the product has.
    fs::copy(root().join("Cargo.lock"), root().join("fuzz/Cargo.lock"))?;
    if args == ["--lint"] { lint() } else { fuzz(args) }
}

fn lint() -> crate::Result {
    shell::run(&mut cargo("fmt --check --manifest-path fuzz/Cargo.toml"))?;
    let mut clippy = cargo("clippy --manifest-path fuzz/Cargo.toml --target-dir fuzz/target -- -D warnings");
    // Nothing is linked, so libFuzzer need not be built.
    shell::run(clippy.env("CUSTOM_LIBFUZZER_PATH", root().join("fuzz/target/libunused.a")))
}

fn fuzz(args: &[String]) -> crate::Result {
    let mut targets = Vec::new();
    let mut seconds = DEFAULT_SECONDS;
    for arg in args {
        match arg.parse() {
            Ok(number @ 1..) => seconds = number,
            _ if TARGETS.contains(&arg.as_str()) => targets.push(arg.as_str()),
            _ => {
                return Err(
                    format!("usage: cargo xtask fuzz --lint | [{}] [SECONDS]", TARGETS.join("|")).into()
                );
            }
        }
    }
    if targets.is_empty() {
        targets = TARGETS.to_vec();
    }

    // Naming the target keeps the flags off build scripts, which have no libFuzzer to link to.
    let version = shell::output(&mut cargo("-vV"))?;
    let host = version.lines().find_map(|line| line.strip_prefix("host: ")).ok_or("cargo names no host")?;
    let build =
        format!("build --release --manifest-path fuzz/Cargo.toml --target-dir fuzz/target --target {host}");
    shell::run(cargo(&build).env("RUSTFLAGS", COVERAGE))?;

    let scratch = root().join("fuzz/target/scratch");
    fs::create_dir_all(&scratch)?;
    fs::create_dir_all(root().join("fuzz/artifacts"))?;
    let start = |name: &str, args: &str| {
        let program = root().join(format!("fuzz/target/{host}/release/{name}"));
        shell::run(shell::command(program, args).env("TMPDIR", &scratch))
    };
    start("seeds", "fuzz/corpus")?;
    targets.retain(|target| {
        let limits = format!("-max_total_time={seconds} -timeout=10 -rss_limit_mb=1024 -max_len=16384");
        let output = format!(
            "-artifact_prefix=fuzz/artifacts/{target}- -verbosity=0 -print_funcs=0 -print_final_stats=1"
        );
        start(target, &format!("fuzz/corpus/{target} {limits} {output}")).is_err()
    });
    fs::remove_dir_all(scratch)?;
    if targets.is_empty() {
        return Ok(());
    }
    Err(format!("{} failed; the inputs are in fuzz/artifacts", targets.join(", ")).into())
}
