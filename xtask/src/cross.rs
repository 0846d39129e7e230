//! `cargo xtask cross`: the device half on aarch64, under qemu, with its code size and stack use.
//!
//! It needs `aarch64-linux-gnu-gcc`, `qemu-aarch64`, and a Rust with that target: this one, or the one
//! whose prefix is `$ARGTAPE_CROSS_RUST`, or else conda-forge's, which micromamba puts in `target/cross`.
//!
//! qemu on x86 keeps the host's strong memory ordering, so this shows nothing about weak ordering. The
//! loom models of the ring check that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::freestanding::Toolchain;
use crate::shell::{self, command, root};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const COMPILER: &str = "aarch64-linux-gnu-gcc";
const CONDA_RUST: &str = "1.94";

pub fn run(_args: &[String]) -> Result {
    let (rust, folder) = (rust_prefix()?, root().join("target/cross"));
    let built = folder.join(TARGET);
    let cargo = Box::new(move |args: &str| {
        let mut cargo = command(rust.join("bin/cargo"), args);
        cargo.env("RUSTC", rust.join("bin/rustc")).env("RUSTDOC", rust.join("bin/rustdoc"));
        cargo
            .env("CARGO_TARGET_DIR", &folder)
            .env("CARGO_BUILD_TARGET", TARGET)
            .env_remove("LD_LIBRARY_PATH");
        cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", COMPILER);
        cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64 -L /usr/aarch64-linux-gnu");
        cargo
    });
    let toolchain = Toolchain { cargo, built, compiler: COMPILER, emulator: Some("qemu-aarch64") };
    toolchain.prove()?;
    report(&toolchain.program())?;
    let packages = "-p argtape-abi -p argtape-aicpu -p argtape-capi-device";
    let quick = "--config profile.dev.package.\"*\".opt-level=0";
    shell::run(&mut (toolchain.cargo)(&format!("test --locked --tests {packages} {quick}")))?;
    println!("qemu does not show weak memory ordering on x86; the ring's loom models check that");
    Ok(())
}

fn rust_prefix() -> Result<PathBuf> {
    let has_target = |prefix: &Path| prefix.join("lib/rustlib").join(TARGET).is_dir();
    if let Some(prefix) = std::env::var_os("ARGTAPE_CROSS_RUST") {
        return Ok(std::path::absolute(prefix)?);
    }
    let own = PathBuf::from(shell::output(&mut command("rustc", "--print sysroot"))?.trim());
    if has_target(&own) {
        return Ok(own);
    }
    let conda = root().join("target/cross/rust");
    if !has_target(&conda) {
        let create =
            format!("create -y -q -c conda-forge rust={CONDA_RUST} rust-std-{TARGET}={CONDA_RUST} -p");
        shell::run(command("micromamba", &create).arg(&conda))
            .map_err(|error| format!("{error}; `rustup target add {TARGET}` will do instead"))?;
    }
    Ok(conda)
}

fn report(program: &Path) -> Result {
    let listing = shell::output(command("aarch64-linux-gnu-objdump", "-d --no-show-raw-insn").arg(program))?;
    let functions = functions(&listing);
    let calls = || functions.keys().filter(|name| name.starts_with("argtape_device_"));
    let mut reached = BTreeMap::new();
    println!("stack in bytes, without the runtime's own functions and memcpy:");
    for call in calls() {
        println!("  {:6}  {call}", stack(&functions, call, &mut reached)?);
    }
    println!("code: {} bytes", reached.keys().map(|name| functions[name].code).sum::<u64>());
    Ok(())
}

#[derive(Default)]
struct Function<'a> {
    code: u64,
    /// All that it takes from the stack, on any path.
    frame: u64,
    callees: Vec<&'a str>,
    /// It moves the stack pointer by an amount that its instructions do not spell.
    unbounded: bool,
}

fn number(operand: &str) -> Option<u64> {
    let digits = operand.trim_matches(['#', '-', ']', '!']);
    digits.strip_prefix("0x").map_or(digits.parse().ok(), |hex| u64::from_str_radix(hex, 16).ok())
}

/// Reads objdump's disassembly.
fn functions(listing: &str) -> BTreeMap<&str, Function<'_>> {
    let mut functions = BTreeMap::new();
    for text in listing.split("\n\n") {
        let mut lines = text.lines();
        let Some((_, name)) = lines.next().and_then(|line| line.strip_suffix(">:")?.split_once('<')) else {
            continue;
        };
        let mut function = Function::default();
        for line in lines {
            function.code += 4;
            let words: Vec<&str> = line.split([' ', '\t', ',']).filter(|word| !word.is_empty()).collect();
            let taken = match words[1..] {
                ["sub", "sp", "sp", pages, "lsl", "#12"] => number(pages).map(|pages| pages << 12),
                ["sub", "sp", "sp", bytes] => number(bytes),
                [.., "[sp", bytes] if bytes.ends_with('!') => number(bytes),
                // A frame that is aligned, or probed in a loop, has its end worked out first.
                ["sub", _, "sp", pages, "lsl", "#12"] => number(pages).map(|pages| pages << 12),
                ["sub", _, "sp", bytes] => number(bytes),
                ["and", "sp", _, mask] => number(mask).map(u64::wrapping_neg),
                [jump, .., target] if jump == "bl" || jump == "b" || jump.starts_with("b.") => {
                    let callee = target.trim_matches(['<', '>']);
                    function
                        .callees
                        .extend((target.starts_with('<') && !callee.contains('+')).then_some(callee));
                    Some(0)
                }
                _ => Some(0),
            };
            function.frame += taken.unwrap_or(0);
            function.unbounded |= taken.is_none();
        }
        functions.insert(name, function);
    }
    functions
}

/// The most stack that a call of `name` takes. `known` holds `None` for the calls under way.
fn stack<'a>(
    functions: &BTreeMap<&'a str, Function<'a>>,
    name: &'a str,
    known: &mut BTreeMap<&'a str, Option<u64>>,
) -> Result<u64> {
    if ["memcpy", "memmove", "memset", "memcmp", "bcmp"].contains(&name) {
        return Ok(0);
    }
    if let Some(bytes) = known.get(name) {
        return Ok(bytes.ok_or(format!("{name} is recursive, so its stack has no bound"))?);
    }
    let function = functions.get(name).filter(|function| !function.unbounded);
    let function = function.ok_or(format!("the stack of {name} cannot be told from its code"))?;
    known.insert(name, None);
    let mut deepest = 0;
    for callee in &function.callees {
        deepest = deepest.max(stack(functions, callee, known)?);
    }
    known.insert(name, Some(function.frame + deepest));
    Ok(function.frame + deepest)
}

#[test]
fn a_calls_stack_is_its_frame_and_its_deepest_callees() {
    let listing = "0 <top>:\n 0:\tstp\tx29, x30, [sp, #-32]!\n 4:\tsub\tsp, sp, #0x1, lsl #12\n 8:\tbl\t20 <small>\n \
                   c:\tb.ne\t4 <top+0x4>\n 10:\tb\t30 <large>\n\n20 <small>:\n 20:\tsub\tsp, sp, #0x10\n\n\
                   30 <large>:\n 30:\tsub\tsp, sp, #0x40\n\n40 <again>:\n 40:\tbl\t40 <again>\n\n\
                   50 <alloca>:\n 50:\tsub\tsp, sp, x0\n";
    let depth = |name| stack(&functions(listing), name, &mut BTreeMap::new()).ok();
    assert_eq!([depth("top"), depth("again"), depth("alloca")], [Some(32 + 4096 + 64), None, None]);
}
