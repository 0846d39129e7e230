//! The example C++ runtime: CMake builds it, and its tapes replay exact.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::shell::{self, cargo, command, root};
use crate::{Result, cmake};

const SOURCES: &str = "examples/cpp-runtime";
const MOST_INTEGRATION_LINES: usize = 99;
const TASKS: usize = 17;

/// Every line that is not blank in the `record` files, and each marked line of the others.
pub fn count_integration(sources: &[PathBuf]) -> Result {
    let mut lines = 0;
    for source in sources.iter().filter(|source| source.starts_with(SOURCES)) {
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

/// A build folder.
pub struct Example(PathBuf);

impl Example {
    pub fn native() -> Result<Self> {
        cmake::build_native(SOURCES, "capi-example").map(Self)
    }

    /// Only what runs on the chip, built with these CMake options.
    pub fn device_side(folder: PathBuf, options: &[String]) -> Result<Self> {
        cmake::build(SOURCES, &folder, options, "device-side")?;
        Ok(Self(folder))
    }

    /// Runs the program in `folder`, and replays its tapes against this build's kernels.
    fn record_and_replay(&self, folder: &Path) -> Result {
        let host = |args: &str| shell::output(command(folder.join("tiny-host"), args).current_dir(folder));
        let argtape = |args: &str| {
            let mut cargo = cargo("run -q -p argtape --manifest-path");
            cargo.arg(root().join("Cargo.toml")).arg("--").args(args.split(' ')).current_dir(folder);
            cargo
        };
        let unrecorded = host("mapped")?;
        for mode in ["mapped", "copied"] {
            let tape = folder.join(format!("{mode}.tape"));
            let _ = fs::remove_file(&tape);
            if host(&format!("{mode} {mode}.tape"))? != unrecorded {
                return Err(format!("recording changed the example's result ({mode})").into());
            }
            shell::output(argtape("check").arg(&tape))?;
            let kernels = ["matmul", "scale", "row_sum"]
                .map(|name| format!("--kernel={name}={}/{name}.so", self.0.display()));
            let replayed = shell::output(argtape("replay --json").arg(&tape).args(kernels))?;
            let replayed: Value = serde_json::from_str(&replayed)?;
            let tasks = replayed["tasks"].as_array().into_iter().flatten();
            let exact = tasks.filter(|task| task["verdict"] == "exact").count();
            eprintln!("{}: {exact} of {TASKS} tasks replay exact", tape.display());
            if exact != TASKS {
                return Err(format!("{} does not replay exact: {replayed}", tape.display()).into());
            }
        }
        shell::output(&mut argtape("diff mapped.tape copied.tape --exact")).map(drop)
    }

    pub fn check(&self) -> Result {
        self.record_and_replay(&self.0)
    }

    /// Checks this build's device side under `emulator`, with the host's program of a native build.
    pub fn check_emulated(&self, native: &Self, emulator: &str) -> Result {
        // The host starts the `tiny-device` beside it, and tells it to find its kernels there too.
        let folder = self.0.join("emulated");
        fs::create_dir_all(&folder)?;
        fs::copy(native.0.join("tiny-host"), folder.join("tiny-host"))?;
        let launcher = folder.join("tiny-device");
        fs::write(&launcher, format!("#!/bin/sh\nexec {emulator} \"$2/../tiny-device\" \"$1\" \"$2/..\"\n"))?;
        fs::set_permissions(launcher, fs::Permissions::from_mode(0o755))?;
        native.record_and_replay(&folder)
    }
}
