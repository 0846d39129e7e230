//! `msprof`: a workspace that runs one task on the vendor's cycle-accurate simulator.

mod arguments;
mod kernels;
mod options;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use argtape_abi::Platform;
use argtape_model::{Capture, Run, Task, text};

use self::arguments::Arguments;
pub use self::options::Msprof;
use super::job::Job;
use super::out::Out;
use crate::{Error, Result};

/// The vendor's model of one chip.
struct Model {
    /// What the templates call it, in the order of [`Model::KEYS`].
    names: [&'static str; 5],
    /// The memory past which a case gets a warning. The vendor gives no figure, only a time to stay
    /// under; its a5 model is by far the slower.
    large_case_bytes: u64,
}

impl Model {
    const KEYS: [&str; 5] = ["@CHIP@", "@SOC@", "@CORE_ARCH@", "@CORE_NUMBER@", "@PTO_ARCH@"];

    fn of(run: &Run, options: &Msprof, job: &mut Job<'_>) -> Result<Self> {
        let platform = options.platform.or_else(|| run.meta().platform.as_ref()?.parse().ok());
        if platform.is_none() {
            job.note("the capture does not name its chip, so this is for a2a3; see --platform");
        }
        let (names, large_case_bytes) = match platform.unwrap_or(Platform::A2a3) {
            Platform::A2a3 => (["a2a3", "dav_2201", "dav-c220", "220", "PTO_NPU_ARCH_A2A3"], 16 << 20),
            Platform::A5 => (["a5", "dav_3510", "dav-c310", "310", "PTO_NPU_ARCH_A5"], 4 << 20),
            other => return Err(Error::Request(format!("no workspace can be written for {other}"))),
        };
        Ok(Self { names, large_case_bytes })
    }
}

pub(super) fn write(capture: &Capture, folder: &Path, options: &Msprof, job: &mut Job<'_>) -> Result<()> {
    if !Msprof::TIMEOUT_MINUTES.contains(&options.timeout_minutes) {
        let (least, most) = Msprof::TIMEOUT_MINUTES.into_inner();
        return Err(Error::Request(format!(
            "--msprof-timeout is {} minutes; it must be {least} to {most}",
            options.timeout_minutes
        )));
    }
    job.inputs.extend(options.kernels.iter().map(|(_, source)| source));
    job.inputs.extend(options.set_args.iter().filter_map(|(_, value)| value.path()));
    let (run, task) = chosen_task(capture, job)?;
    let model = Model::of(&run, options, job)?;
    let blocks = block_count(&task, options.block, job)?;

    let (includes, calls) = kernels::write(folder, &run, &task, options, job)?;
    let mut overrides = BTreeMap::new();
    for (slot, value) in &options.set_args {
        overrides.insert(job.filter.slot_of(capture, slot)?, value);
    }
    let arguments = Arguments::restore(folder, &run, &task, &overrides, options.zero_fill, job)?;
    if arguments.bytes() > model.large_case_bytes {
        job.warn(format!(
            "this case takes {} of device memory, which may be too large for the cycle-accurate model: above \
             about {} expect hours, or a time-out and no trace. Cut it down: record smaller shapes with the \
             same tiles, or lower a loop count to 3 or 4 with --set-arg (see docs/reference/export.md)",
            text::size(arguments.bytes()),
            text::size(model.large_case_bytes),
        ));
    }

    let values = [
        ("@TASK@", task.id.to_string()),
        ("@BLOCK@", options.block.to_string()),
        ("@BLOCKS@", blocks.to_string()),
        ("@TIMEOUT@", options.timeout_minutes.to_string()),
        ("@INCLUDES@", includes),
        ("@CALLS@", calls),
        ("@ARGUMENTS@", arguments.to_string()),
    ];
    let values = values.iter().map(|(key, value)| (*key, value.as_str()));
    let values: Vec<_> = values.chain(Model::KEYS.into_iter().zip(model.names)).collect();
    job.exported.tasks = 1;
    fill_templates(folder, &values)
}

/// The task's number of blocks, of which `block` must be one.
fn block_count(task: &Task, block: u32, job: &mut Job<'_>) -> Result<u32> {
    let blocks = task.blocks.unwrap_or(1);
    if block >= blocks.max(1) {
        let has = text::count(blocks.into(), "block");
        return Err(Error::Request(format!("--block is {block}, but task {} has {has}", task.id)));
    }
    match task.blocks {
        None => job.warn("the capture does not tell the task's block count; 1 is assumed"),
        Some(0 | 1) => {}
        Some(_) => job.note(format!("block {block} of {blocks} runs; see --block")),
    }
    Ok(blocks)
}

fn fill_templates(folder: &Path, values: &[(&str, &str)]) -> Result<()> {
    for (name, template) in [
        ("replay_host.cpp", include_str!("../../templates/replay_host.cpp.in")),
        ("replay_kernel.cpp", include_str!("../../templates/replay_kernel.cpp.in")),
        ("replay_launch.cpp", include_str!("../../templates/replay_launch.cpp.in")),
        ("CMakeLists.txt", include_str!("../../templates/CMakeLists.txt.in")),
        ("run_collect.sh", include_str!("../../templates/run_collect.sh.in")),
    ] {
        let filled = values.iter().fold(template.to_owned(), |text, (key, value)| text.replace(key, value));
        Out::save(&folder.join(name), filled)?;
    }
    let script = folder.join("run_collect.sh");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755))
        .map_err(argtape_model::Error::io(&script))?;
    Ok(())
}

fn chosen_task(capture: &Capture, job: &Job<'_>) -> Result<(Run, Task)> {
    if job.filter.picks_records() {
        return Err(Error::Request(
            "a workspace holds every argument of its task, so --slot, --stage and --role do not apply".into(),
        ));
    }
    let mut found: Option<(Run, Task)> = None;
    job.filter.for_each(capture, |run, task, _| match found.replace((run.clone(), task.clone())) {
        None => Ok(()),
        Some((other_run, other)) => Err(Error::Request(format!(
            "a workspace holds one task, and several are chosen; pick one, such as --task {}{}",
            other.id,
            other_run.place().flags()
        ))),
    })?;
    found.ok_or_else(|| Error::Request(format!("{} has no tasks", capture.path().display())))
}
