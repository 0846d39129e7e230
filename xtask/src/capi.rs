//! `cargo xtask capi [--write]`: all of the project's C and C++, and the collectors as those use them.
//!
//! It needs cbindgen 0.29, CMake, a C++ compiler, gdb, clang-format and cppcheck. `--write` regenerates the
//! headers and formats the sources, instead of checking that nobody needs to.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::example::{self, Example};
use crate::freestanding::Toolchain;
use crate::shell::{self, cargo, command, root};
use crate::{Result, cmake};

const INCLUDES: &str = "-Icrates/capi-device/include -Icrates/capi-host/include -Icrates/kernel/include";

pub fn run(args: &[String]) -> Result {
    let write = match args {
        [] => false,
        [flag] if flag == "--write" => true,
        _ => return Err("usage: cargo xtask capi [--write]".into()),
    };
    ["device", "host"].iter().try_for_each(|half| header(half, write))?;
    let sources = sources()?;
    shell::run(command("clang-format", if write { "-i" } else { "--dry-run --Werror" }).args(&sources))?;
    if write {
        return Ok(());
    }
    lint(&sources)?;
    headers_compile_together()?;
    Toolchain::native()?.prove()?;
    example::count_integration(&sources)?;
    Example::native()?.check()?;
    halves_link_into_one_shared_library()?;
    // The tests that need a C++ compiler or gdb.
    // `--workspace` keeps the features, and so the build, of `cargo xtask test`.
    shell::run(&mut cargo("test --locked --workspace --tests -- --ignored"))
}

fn header(half: &str, write: bool) -> Result {
    let folder = format!("crates/capi-{half}");
    let path = format!("{folder}/include/argtape_{half}.h");
    let scratch = tempfile::tempdir()?;
    let generated = scratch.path().join("generated.h");
    let mut cbindgen = command("cbindgen", &format!("-q -c {folder}/cbindgen.toml {folder}/src/lib.rs -o"));
    shell::output(cbindgen.arg(&generated))?;
    let mut format = command("clang-format", &format!("--assume-filename={path}"));
    let fresh = shell::output(format.stdin(File::open(generated)?))?;
    if write {
        fs::write(root().join(path), fresh)?;
    } else if fs::read_to_string(root().join(&path)).ok() != Some(fresh) {
        return Err(format!("{path} is stale; run `cargo xtask capi --write`").into());
    }
    Ok(())
}

/// Every C and C++ file that git does not ignore.
fn sources() -> Result<Vec<PathBuf>> {
    let list = "ls-files -z --cached --others --exclude-standard *.c *.cc *.cpp *.h *.hpp";
    let listed = shell::output(&mut command("git", list))?;
    Ok(listed.split_terminator('\0').map(PathBuf::from).filter(|path| root().join(path).exists()).collect())
}

fn lint(sources: &[PathBuf]) -> Result {
    let (c, cpp): (Vec<_>, Vec<_>) =
        sources.iter().partition(|source| source.extension().is_some_and(|kind| kind == "c"));
    // A header is read as C++ by itself, and as C where a C file includes it.
    for (language, files) in [("c", c), ("c++", cpp)] {
        let checks = "--quiet --error-exitcode=1 --inline-suppr --enable=warning,performance,portability";
        shell::run(command("cppcheck", &format!("{checks} --language={language} {INCLUDES}")).args(files))?;
    }
    Ok(())
}

fn headers_compile_together() -> Result {
    let twice = "-include argtape_device.h -include argtape_host.h -include argtape.h ".repeat(2);
    for (compiler, language) in [("cc", "-x c -std=c99"), ("c++", "-x c++ -std=c++11")] {
        let warnings = "-Wall -Wextra -Wpedantic -Wconversion -Werror";
        let flags = format!("{language} -fsyntax-only {warnings} {INCLUDES} {twice} /dev/null");
        shell::run(&mut command(compiler, &flags))?;
    }
    Ok(())
}

/// The build also holds the headers to `tests/c/released.c`.
fn halves_link_into_one_shared_library() -> Result {
    let library = cmake::build_native("tests/c", "capi-tests")?.join("libboth.so");
    let symbols = shell::output(command("nm", "--print-size").arg(&library))?;
    // The device half's stand-in has no size. With it, the host half could not catch a panic.
    let is_real = |line: &str| line.ends_with(" rust_eh_personality") && line.split(' ').count() == 4;
    if !symbols.lines().any(is_real) {
        return Err("the host half lost its unwinder".into());
    }
    let exported = shell::output(command("nm", "--dynamic --defined-only --just-symbols").arg(&library))?;
    match exported.lines().find(|name| *name != "halves_agree") {
        Some(name) => Err(format!("a library that links the collectors exports their {name}").into()),
        None => Ok(()),
    }
}
