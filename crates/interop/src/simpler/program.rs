//! The names that a build folder around a dump gives its kernels and their arguments.

use std::path::{Path, PathBuf};

use argtape_model::{Error, Meta, Result, Task};

use crate::pypto::{BuildFolder, KernelConfig, Parameters};

/// Names the kernels that `tasks` run, and adds the files that this reads to `files`. `dump` is the run's manifest.
pub(super) fn add_names(
    dump: &Path,
    tasks: &[Task],
    meta: &mut Meta,
    files: &mut Vec<PathBuf>,
) -> Result<()> {
    let Some(path) = BuildFolder::around(dump).kernel_config_for(dump) else { return Ok(()) };
    files.push(path.clone());
    let config = KernelConfig::open(&path)?;
    if let Some(why) = config.contradiction(meta) {
        return Err(Error::invalid(&path, format_args!("it describes another program: {why}")));
    }
    let users = tasks.iter().flat_map(|task| task.funcs().map(move |func| (func, task)));
    let users: std::collections::HashMap<_, _> = users.collect();
    for kernel in config.kernels {
        let Some(task) = users.get(&kernel.func) else { continue };
        let info = meta.kernels.entry(kernel.func).or_default();
        info.name = info.name.take().or(kernel.name);
        info.core = kernel.core;
        let parameters = kernel.source.as_deref().map(Parameters::of_file).unwrap_or_default();
        if parameters.fit(task) {
            info.arguments = parameters.names;
        }
        files.extend(kernel.source);
    }
    Ok(())
}
