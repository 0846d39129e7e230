//! `cargo xtask capi [--write]`: the collectors as C and C++ use them.
//!
//! It needs cbindgen 0.29, CMake, a C++ compiler, clang-format and cppcheck. `--write` regenerates the
//! headers and formats the sources, instead of checking that nobody needs to.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Result;
use crate::freestanding::Toolchain;
use crate::shell::{self, cargo, command, root};

const EXAMPLE: &str = "examples/cpp-runtime";
const INCLUDES: &str = "-Icrates/capi-device/include -Icrates/capi-host/include -Icrates/kernel/include";
const MOST_INTEGRATION_LINES: usize = 99;
const EXAMPLE_TASKS: usize = 17;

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
    let lint = "--quiet --error-exitcode=1 --inline-suppr --enable=warning,performance,portability";
    let units = sources.iter().filter(|source| source.extension().is_some_and(|kind| kind != "h"));
    shell::run(command("cppcheck", &format!("{lint} {INCLUDES}")).args(units))?;
    headers_compile_together()?;
    Toolchain::native().prove()?;
    count_integration(&sources)?;
    example()?;
    halves_link_into_one_shared_library()
}

/// As in a simulator, whose device is a thread of the host.
fn halves_link_into_one_shared_library() -> Result {
    let library = "target/capi-example/both.so";
    let halves = "-u argtape_device_attach target/capi/libargtape_capi_device.a \
                  -u argtape_host_start target/debug/libargtape_capi_host.a -lpthread -ldl -lm";
    shell::run(&mut command("cc", &format!("-shared -Wl,-z,defs,--strip-debug -o {library} {halves}")))?;
    let symbols = shell::output(&mut command("nm", &format!("--print-size {library}")))?;
    // The device half's stand-in has no size. With it, the host half could not catch a panic.
    let is_real = |line: &str| line.ends_with(" rust_eh_personality") && line.split(' ').count() == 4;
    if symbols.lines().any(is_real) { Ok(()) } else { Err("the host half lost its unwinder".into()) }
}

fn header(half: &str, write: bool) -> Result {
    let folder = format!("crates/capi-{half}");
    let path = format!("{folder}/include/argtape_{half}.h");
    let fresh = shell::output(&mut command(
        "cbindgen",
        &format!("-q -c {folder}/cbindgen.toml {folder}/src/lib.rs"),
    ))?;
    if write {
        fs::write(root().join(path), fresh)?;
    } else if fs::read_to_string(root().join(&path)).ok() != Some(fresh) {
        return Err(format!("{path} is stale; run `cargo xtask capi --write`").into());
    }
    Ok(())
}

/// The C and C++ that is not generated.
fn sources() -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for folder in [EXAMPLE, &format!("{EXAMPLE}/kernels"), "crates/capi-device/tests"] {
        for entry in fs::read_dir(root().join(folder))? {
            let path = Path::new(folder).join(entry?.file_name());
            if path.extension().is_some_and(|kind| kind == "c" || kind == "cpp" || kind == "h") {
                sources.push(path);
            }
        }
    }
    sources.sort();
    Ok(sources)
}

fn headers_compile_together() -> Result {
    let twice = "-include argtape_device.h -include argtape_host.h -include argtape.h ".repeat(2);
    for (compiler, language) in [("cc", "-x c -std=c99"), ("c++", "-x c++ -std=c++11")] {
        let warnings = "-Wall -Wextra -Wpedantic -Wconversion -Werror";
        shell::run(&mut command(
            compiler,
            &format!("{language} -fsyntax-only {warnings} {INCLUDES} {twice} /dev/null"),
        ))?;
    }
    Ok(())
}

/// Every line that is not blank in the `record` files, and each marked line of the others.
fn count_integration(sources: &[PathBuf]) -> Result {
    let mut lines = 0;
    for source in sources {
        let whole = source.file_name().is_some_and(|name| name.to_string_lossy().starts_with("record"));
        let counts = |line: &&str| if whole { !line.is_empty() } else { line.ends_with("// argtape") };
        lines += fs::read_to_string(root().join(source))?.lines().filter(counts).count();
    }
    eprintln!("the example's integration has {lines} lines");
    if lines > MOST_INTEGRATION_LINES {
        return Err(format!("the example's integration is over {MOST_INTEGRATION_LINES} lines").into());
    }
    Ok(())
}

fn example() -> Result {
    let build = "target/capi-example";
    let options = "-DARGTAPE_HOST_PROFILE=dev -DCMAKE_C_FLAGS=-Werror -DCMAKE_CXX_FLAGS=-Werror";
    let mut configure = command("cmake", &format!("-S {EXAMPLE} -B {build} {options}"));
    shell::run(configure.arg(format!("-DARGTAPE_TARGET_DIR={}", root().join("target").display())))?;
    shell::run(&mut command("cmake", &format!("--build {build} --parallel 2")))?;

    let host = |args: &str| shell::output(&mut command(root().join(build).join("tiny-host"), args));
    let argtape = |args: &str| shell::output(&mut cargo(&format!("run -q -p argtape -- {args}")));
    let unrecorded = host("mapped")?;
    for mode in ["mapped", "copied"] {
        let tape = format!("{build}/{mode}.tape");
        let _ = fs::remove_file(root().join(&tape));
        if host(&format!("{mode} {tape}"))? != unrecorded {
            return Err(format!("recording changed the example's result ({mode})").into());
        }
        argtape(&format!("check {tape}"))?;
        let kernels = ["matmul", "scale", "row_sum"].map(|name| format!("--kernel {name}={build}/{name}.so"));
        let replayed: Value =
            serde_json::from_str(&argtape(&format!("replay {tape} --json {}", kernels.join(" ")))?)?;
        let tasks = replayed["tasks"].as_array().into_iter().flatten();
        let exact = tasks.filter(|task| task["verdict"] == "exact").count();
        eprintln!("{tape}: {exact} of {EXAMPLE_TASKS} tasks replay exact");
        if exact != EXAMPLE_TASKS {
            return Err(format!("{tape} does not replay exact: {replayed}").into());
        }
    }
    argtape(&format!("diff {build}/mapped.tape {build}/copied.tape --exact")).map(drop)
}
