//! `cargo xtask torch [trial|bench] [ARGS]`: real models under the Python package. Without a name it runs both.
//!
//! `PYTHON` names the interpreter. What it lacks of torch, transformers and msprobe goes into `target/torch-venv`.

use std::env;

use crate::shell::{self, cargo, command};

pub fn run(args: &[String]) -> crate::Result {
    let (part, rest) = args.split_first().map_or((None, args), |(part, rest)| (Some(part.as_str()), rest));
    if part.is_some_and(|part| !["trial", "bench"].contains(&part)) {
        return Err("usage: cargo xtask torch [trial|bench] [ARGS]".into());
    }
    let target = shell::target()?;
    let environment = target.join("torch-venv");
    let python = environment.join("bin/python");
    let package = shell::root().join("crates/python");
    let base = env::var_os("PYTHON").unwrap_or("python3".into());
    shell::run(command(base, "-m venv --system-site-packages").arg(&environment))?;
    shell::run(&mut command(&python, "-m pip install --quiet torch transformers>=4.56 mindstudio-probe"))?;
    // pip makes an optimised build.
    shell::run(command(&python, "-m pip install --quiet").arg(&package))?;
    if part != Some("bench") {
        shell::run(command(&python, "").arg(package.join("benches/torch_trial.py")).args(rest))?;
    }
    if part != Some("trial") {
        shell::run(&mut cargo("build --locked --release --package argtape"))?;
        let script = package.join("benches/beside_msprobe.py");
        shell::run(command(&python, "").arg(script).arg(target.join("release/argtape")).args(rest))?;
    }
    Ok(())
}
