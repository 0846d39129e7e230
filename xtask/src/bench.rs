//! `cargo xtask bench [GROUP...]`. It needs Python for two references, and 12 GB each of memory and disk.

use crate::shell::{self, cargo, command};

pub fn run(groups: &[String]) -> crate::Result {
    shell::run(&mut cargo("build --locked --release --package argtape --package argtape-bench"))?;
    let target = shell::target()?;
    let python = target.join("bench-venv/bin/python");
    if !command(&python, "-c").arg("import numpy").output().is_ok_and(|output| output.status.success()) {
        shell::run(command("python3", "-m venv").arg(target.join("bench-venv")))?;
        shell::run(&mut command(&python, "-m pip install --quiet numpy"))?;
    }
    let release = target.join("release");
    shell::run(
        command(release.join("argtape-bench"), "").arg(release.join("argtape")).arg(python).args(groups),
    )
}
