//! The project's checks, one subcommand each: `cargo xtask NAME`.

mod bench;
mod browser;
mod capi;
mod circles;
mod cmake;
mod conformance;
mod cross;
mod deny;
mod example;
mod freestanding;
mod fuzz;
mod layers;
mod package;
mod python;
mod shell;
mod stack;
mod test;
mod torch;
mod trials;

use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Task = fn(&[String]) -> Result;

const TASKS: &[(&str, &str, Task)] = &[
    (
        "test",
        "format, clippy, layers, each feature set, rustdoc, and every test that needs no C++",
        test::run,
    ),
    ("conformance", "the tests on real dumps, in ../shared or $ARGTAPE_SHARED", conformance::run),
    ("trials", "diff, check and replay on random task graphs with planted faults", trials::run),
    ("layers", "each crate depends only on the layers below it, and no files import each other", layers::run),
    ("package", "the crates as a user gets them: from git, from .crate files, installed", package::run),
    ("deny", "licences, duplicate versions and sources of dependencies", deny::run),
    ("bench", "speed and memory, each beside a reference", bench::run),
    ("torch", "real torch models: a trial with planted faults, and a benchmark beside msprobe", torch::run),
    ("capi", "all C and C++: lints, the headers, the link with no C library, the example runtime", capi::run),
    ("cross", "the device half on aarch64 under qemu, with its code size and stack use", cross::run),
    ("python", "the wheel: lint it, build it (--release), install it and test it", python::run),
    ("browser", "the HTML report in Chromium", browser::run),
    ("fuzz", "every parser, under libFuzzer; --lint only lints the targets", fuzz::run),
];

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let Some((_, _, task)) = TASKS.iter().find(|(name, ..)| args.first().is_some_and(|arg| arg == name))
    else {
        eprintln!("usage: cargo xtask TASK\n");
        TASKS.iter().for_each(|(name, about, _)| eprintln!("  {name:12} {about}"));
        return ExitCode::from(2);
    };
    match task(&args[1..]) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
