//! The demo: record paged attention, then find a planted bug from one failing run and its golden.

mod reference;
mod workload;

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use argtape_model::{Error as FileError, Output, text};
use argtape_numeric::{Array, Rule, compare, decoded};
use serde::Serialize;

use self::reference::Reference;
use self::workload::{HEADS, OUTPUT_SHAPE, SEQUENCES, Workload};
use crate::debug::{self, Answer, Steps};
use crate::kernel::Toolchain;
use crate::replay::{self, Kernels, Report};
use crate::sim::{self, Platform, RunConfig, RunReport, Scene};
use crate::{DType, Error, Progress, Result, tensors};

/// What the demo did and found.
#[derive(Debug, Serialize)]
pub(crate) struct Demo {
    /// The folder that it left its files in.
    pub folder: String,
    /// The recorded run, with the right kernels.
    run: RunReport,
    /// How far that run's result is from the plain reference, at most.
    reference_error: f64,
    /// What `debug` says of the run with the faulty kernel, given the reference's steps.
    debug: Answer,
    /// The good tape, replayed against the faulty kernel.
    #[serde(flatten)]
    replay: Report,
}

/// `argtape-demo`, or the first of `argtape-demo-2` and so on that is free.
pub(crate) fn free_folder() -> PathBuf {
    let numbered = (2..u32::MAX).map(|number| format!("argtape-demo-{number}"));
    let mut names = std::iter::once("argtape-demo".to_owned()).chain(numbered).map(PathBuf::from);
    names.find(|name| fs::symlink_metadata(name).is_err()).unwrap_or_default()
}

/// Runs the demo in `folder`. `seed` picks the data, the lengths and the block table.
pub(crate) fn demo(
    folder: &Path,
    force: bool,
    platform: Platform,
    seed: u32,
    progress: &Progress,
) -> Result<Demo> {
    let workload = Workload::new(seed);
    let output = Output::new(folder, force)?;
    let staging = output.path();
    fs::create_dir_all(staging.join("kernels")).map_err(FileError::io(folder))?;
    let kernels = workload::kernel_files().map(|(name, text)| (format!("kernels/{name}"), text));
    let scenes = [
        ("scene.toml".into(), workload.scene("softmax.c")),
        ("scene-bug.toml".into(), workload.scene("softmax-bug.c")),
    ];
    for (name, text) in kernels.into_iter().chain(scenes) {
        fs::write(staging.join(name), text).map_err(FileError::io(folder))?;
    }
    output.commit()?;

    let record = |scene: &Scene, tape: &str, save: Option<&Path>| -> Result<RunReport> {
        let mut config = RunConfig::recording(folder.join(tape));
        config.platform = platform;
        config.force = force;
        config.runtime_profiling = true;
        let report = scene.run(sim::simulator(config)?, &Toolchain::default(), save)?;
        if report.is_clean() { Ok(report) } else { Err(Error::Usage(report.to_string())) }
    };
    let run = record(&Scene::open(folder.join("scene.toml"))?, "good.tape", Some(&folder.join("buffers")))?;
    let reference_error = check_result(&workload, folder)?;
    let faulty = Scene::open(folder.join("scene-bug.toml"))?;
    record(&faulty, "bug.tape", None)?;

    let kernels: Kernels = faulty.build_kernels(&Toolchain::default())?.into_iter().collect();
    let replay =
        replay::replay(&crate::open(folder.join("good.tape"))?, &kernels, &Default::default(), progress)?;
    let mut options = debug::Options::default();
    options.steps = Some(Steps::open(folder.join("steps"))?);
    let debug = debug::debug(&crate::open(folder.join("bug.tape"))?, &options, None, progress)?;
    Ok(Demo { folder: folder.display().to_string(), run, reference_error, debug, replay })
}

/// Holds the saved result against the reference, which it leaves as a golden and as steps.
/// Returns the largest error.
fn check_result(workload: &Workload, folder: &Path) -> Result<f64> {
    let load = |name: &str| tensors::load(folder.join(format!("buffers/{name}.npy")), Some(DType::Float32));
    let values = |array: &Array| decoded(array.dtype(), array.bytes());
    let Reference { out: reference, steps } = Reference::compute(
        workload,
        &values(&load("query")?),
        &values(&load("key_cache")?),
        &values(&load("value_cache")?),
    );
    let out = load("out")?;
    let golden = Array::from_f64(DType::Float32, &OUTPUT_SHAPE, reference.iter().copied())?;
    if let Some(wrong) = compare(&Rule::default(), &out, &golden, None)?.first {
        return Err(Error::Usage(format!("the simulator's result is not the reference's: out{wrong}")));
    }
    let goldens = folder.join("goldens");
    fs::create_dir_all(&goldens).map_err(FileError::io(&goldens))?;
    tensors::save_npy(goldens.join("out.npy"), &golden)?;
    fs::create_dir_all(folder.join("steps")).map_err(FileError::io(folder))?;
    let blocks = workload.blocks().len();
    for (name, values) in steps {
        let shape = [blocks, HEADS, values.len() / blocks / HEADS].map(|len| len as u64);
        tensors::save_npy(
            folder.join(format!("steps/{name}.npy")),
            &Array::from_f64(DType::Float32, &shape, values)?,
        )?;
    }
    Ok(values(&out).iter().zip(reference).map(|(out, reference)| (out - reference).abs()).fold(0.0, f64::max))
}

impl fmt::Display for Demo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { folder, run, debug, .. } = self;
        let platform = run.platform;
        let tasks = run.tasks;
        writeln!(
            f,
            "1. Ran paged attention with a planted bug on the {platform} simulator: {SEQUENCES} sequences, {tasks} tasks."
        )?;
        writeln!(f, "2. Saved the variables of its golden, a plain reference.")?;
        let [tape, steps] =
            ["bug.tape", "steps"].map(|name| text::shell_word(format_args!("{folder}/{name}")));
        write!(f, "3. argtape debug {tape} --steps {steps}\n\n{debug}")
    }
}
