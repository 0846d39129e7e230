//! `cargo xtask cross`: the device half on aarch64, under qemu, with its code size and stack use.
//!
//! It needs CMake, `aarch64-linux-gnu-g++`, `qemu-aarch64`, and a Rust with that target: this one, or the
//! one whose prefix is `$ARGTAPE_CROSS_RUST`, or else conda-forge's, which micromamba puts in `target/cross`.
//!
//! qemu on x86 keeps the host's strong memory ordering, so this shows nothing about weak ordering. The
//! loom models of the ring check that.

use std::path::{Path, PathBuf};

use crate::example::Example;
use crate::freestanding::Toolchain;
use crate::shell::{self, command};
use crate::{Result, stack};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const COMPILER: &str = "aarch64-linux-gnu-gcc";
const EMULATOR: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
const CONDA_RUST: &str = "1.94";

pub fn run(_args: &[String]) -> Result {
    let folder = shell::target()?.join("cross");
    let rust = rust_prefix(&folder)?;
    let built = folder.join(TARGET);
    example(&rust, &folder)?;
    let cargo = Box::new(move |args: &str| {
        let mut cargo = command(rust.join("bin/cargo"), args);
        cargo.env("RUSTC", rust.join("bin/rustc")).env("RUSTDOC", rust.join("bin/rustdoc"));
        cargo
            .env("CARGO_TARGET_DIR", &folder)
            .env("CARGO_BUILD_TARGET", TARGET)
            .env_remove("LD_LIBRARY_PATH");
        cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", COMPILER);
        cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", EMULATOR);
        cargo
    });
    let toolchain = Toolchain { cargo, built, compiler: COMPILER, emulator: Some("qemu-aarch64") };
    toolchain.prove()?;
    stack::report(&toolchain.program())?;
    let packages = "-p argtape-abi -p argtape-aicpu -p argtape-capi-device";
    let quick = "--config profile.dev.package.\"*\".opt-level=0";
    shell::run(&mut (toolchain.cargo)(&format!("test --locked --tests {packages} {quick}")))?;
    println!("qemu does not show weak memory ordering on x86; the ring's loom models check that");
    Ok(())
}

/// The example's device side, cross-compiled by CMake as the guide says, records for a native host.
fn example(rust: &Path, folder: &Path) -> Result {
    let options = [
        format!("-DCMAKE_C_COMPILER={COMPILER}"),
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++".into(),
        format!("-DARGTAPE_CARGO={}", rust.join("bin/cargo").display()),
        format!("-DARGTAPE_TARGET_DIR={}", folder.display()),
    ];
    let device = Example::device_side(folder.join("example"), &options)?;
    device.check_emulated(&Example::native()?, EMULATOR)
}

fn rust_prefix(folder: &Path) -> Result<PathBuf> {
    let has_target = |prefix: &Path| prefix.join("lib/rustlib").join(TARGET).is_dir();
    if let Some(prefix) = std::env::var_os("ARGTAPE_CROSS_RUST") {
        return Ok(std::path::absolute(prefix)?);
    }
    let own = PathBuf::from(shell::output(&mut command("rustc", "--print sysroot"))?.trim());
    if has_target(&own) {
        return Ok(own);
    }
    let conda = folder.join("rust");
    if !has_target(&conda) {
        let create =
            format!("create -y -q -c conda-forge rust={CONDA_RUST} rust-std-{TARGET}={CONDA_RUST} -p");
        shell::run(command("micromamba", &create).arg(&conda))
            .map_err(|error| format!("{error}; `rustup target add {TARGET}` will do instead"))?;
    }
    Ok(conda)
}
