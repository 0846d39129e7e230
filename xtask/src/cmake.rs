//! Building a CMake project that includes `cmake/Argtape.cmake`.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::shell::{self, command};

/// Builds `target` of the project in `sources`, with warnings as errors.
pub fn build(sources: &str, folder: &Path, options: &[String], target: &str) -> Result {
    let strict = "--no-warn-unused-cli -DCMAKE_C_FLAGS=-Werror -DCMAKE_CXX_FLAGS=-Werror";
    shell::run(command("cmake", &format!("{strict} -S {sources} -B")).arg(folder).args(options))?;
    shell::run(command("cmake", "--build").arg(folder).args(["--parallel", "2", "--target", target]))
}

/// Builds all of it for this machine, on what cargo has built already. Returns the build's folder.
pub fn build_native(sources: &str, name: &str) -> Result<PathBuf> {
    let target = shell::target()?;
    let options = ["-DARGTAPE_HOST_PROFILE=dev".into(), format!("-DARGTAPE_TARGET_DIR={}", target.display())];
    let folder = target.join(name);
    build(sources, &folder, &options, "all")?;
    Ok(folder)
}
