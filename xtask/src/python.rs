//! `cargo xtask python [--release] [PYTEST ARGS]`. The wheel is left in `target/wheels`.
//!
//! `PYTHON` names the interpreter; the default is `python3`. The tests use its torch, or one from pip if it has none.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::Result;
use crate::shell::{self, cargo, command};

/// The linters are pinned, so that a new release of one fails no old commit.
const TOOLS: &str = "maturin~=1.16 ruff==0.17.8 mypy==2.5.0 pytest";

pub fn run(args: &[String]) -> Result {
    let (release, pytest_args): (Vec<_>, Vec<_>) = args.iter().partition(|arg| *arg == "--release");
    shell::run(&mut cargo("fmt --package argtape-python --check"))?;
    shell::run(&mut cargo(
        "clippy --locked --package argtape-python --features extension --no-deps -- -D warnings",
    ))?;

    let scratch = tempfile::tempdir()?;
    let environment = scratch.path().join("environment");
    let python = env::var_os("PYTHON").unwrap_or("python3".into());
    // Only torch comes from the interpreter's own packages: the others are installed with `--ignore-installed`.
    shell::run(command(python, "-m venv --system-site-packages").arg(&environment))?;
    let package = shell::root().join("crates/python");
    let tool = |name: &str, args: &str, folder: &Path| -> Command {
        let mut tool = command(environment.join("bin").join(name), args);
        tool.current_dir(folder).env_remove("PYTHONPATH").env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
        tool.env("MYPY_CACHE_DIR", scratch.path().join("mypy")).env("RUFF_NO_CACHE", "true");
        tool
    };
    shell::run(&mut tool("pip", &format!("install --quiet --ignore-installed {TOOLS}"), scratch.path()))?;
    shell::run(&mut tool("pip", "install --quiet torch", scratch.path()))?;
    shell::run(&mut tool("ruff", "format --check", &package))?;
    shell::run(&mut tool("ruff", "check", &package))?;

    let built = scratch.path().join("wheels");
    shell::run(tool("maturin", "build --locked --out", &package).arg(&built).args(release))?;
    let wheel = keep(&built)?;
    shell::run(tool("pip", "install --quiet --ignore-installed", scratch.path()).arg(&wheel))?;

    shell::run(&mut tool("mypy", "", &package))?;
    let mut stubtest = tool("stubtest", "argtape._native --mypy-config-file", scratch.path());
    shell::run(stubtest.arg(package.join("pyproject.toml")))?;
    let mut pytest = tool("pytest", "--quiet", scratch.path());
    if let Some(shared) = env::var_os("ARGTAPE_SHARED") {
        pytest.env("ARGTAPE_SHARED", std::path::absolute(shared)?);
    }
    shell::run(pytest.arg(package.join("tests")).args(pytest_args))?;
    eprintln!("the wheel is {}", wheel.display());
    Ok(())
}

/// Copies the one wheel in `folder` to `target/wheels`.
fn keep(folder: &Path) -> Result<PathBuf> {
    let wheel = fs::read_dir(folder)?.next().ok_or("maturin built no wheel")??;
    let wheels = shell::target()?.join("wheels");
    fs::create_dir_all(&wheels)?;
    let kept = wheels.join(wheel.file_name());
    fs::copy(wheel.path(), &kept)?;
    Ok(kept)
}
