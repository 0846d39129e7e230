//! The proof that the device half needs no C library and cannot panic, for any target.

use std::path::PathBuf;
use std::process::Command;

use crate::Result;
use crate::shell::{self, cargo, command};

/// What the library's panic handler calls when it is built with `forbid-panics`. Nothing defines it.
const PANIC: &str = "argtape_device_can_panic";

/// How to build and run for one target.
pub struct Toolchain {
    /// Makes a cargo command that builds for the target.
    pub cargo: Box<dyn Fn(&str) -> Command>,
    /// The folder that holds cargo's `capi` profile.
    pub built: PathBuf,
    pub compiler: &'static str,
    pub emulator: Option<&'static str>,
}

impl Toolchain {
    pub fn native() -> Result<Self> {
        Ok(Self { cargo: Box::new(cargo), built: shell::target()?, compiler: "cc", emulator: None })
    }

    /// The program that [`Toolchain::prove`] leaves: the library as it ships, and a small caller.
    pub fn program(&self) -> PathBuf {
        self.built.join("capi/freestanding")
    }

    /// Builds the library, and returns the command that links it.
    fn link(&self, build: &str) -> Result<Command> {
        let mut build =
            (self.cargo)(&format!("rustc -q --locked --profile capi -p argtape-capi-device {build}"));
        // As cmake/Argtape.cmake does, and for the reason given there.
        build.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "-Ctarget-feature=-outline-atomics");
        shell::run(&mut build)?;
        let flags = "-std=c99 -Wall -Wextra -Werror -ffreestanding -fno-stack-protector -nostdlib -static";
        let source = "-Icrates/capi-device/include crates/capi-device/tests/freestanding.c";
        let mut link = command(self.compiler, &format!("{flags} {source}"));
        link.arg(self.built.join("capi/libargtape_capi_device.a")).arg("-o").arg(self.program());
        Ok(link)
    }

    pub fn prove(&self) -> Result {
        // Overflow checks are panic paths, so this link must fail, or the next would prove nothing.
        let control = self.link("--features forbid-panics -- -C overflow-checks -C opt-level=1")?.output()?;
        if control.status.success() || !String::from_utf8_lossy(&control.stderr).contains(PANIC) {
            return Err(format!("a library that can panic did not fail to link for want of {PANIC}").into());
        }
        shell::run(&mut self.link("--features forbid-panics")?)?;
        shell::run(&mut self.link("")?)?;
        match self.emulator {
            Some(emulator) => shell::run(command(emulator, "").arg(self.program())),
            None => shell::run(&mut command(self.program(), "")),
        }?;
        eprintln!("the device half links with -nostdlib, has no panic path, and records");
        Ok(())
    }
}
