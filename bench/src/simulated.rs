//! Timing a whole run on the simulator, and the plain write that it is held against.

use std::fs::{self, File};
use std::io::Write;

use argtape::DType;
use argtape::kernel::Kernel;
use argtape::numeric::Array;
use argtape::sim::{self, CoreKind, Error, Level, Orchestrator, RunConfig, RunReport, Tensor};

use crate::Result;
use crate::measure::{Cost, Stopwatch};
use crate::workspace::Workspace;

/// Where [`run`] records.
pub const TAPE: &str = "run.tape";

/// Floats in [1, 2) of which no two pieces are alike.
pub fn noise(shape: &[u64]) -> Result<Array> {
    let words = (0..shape.iter().product::<u64>())
        .map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 41) as u32 | 0x3f80_0000);
    Ok(Array::new(DType::Float32, shape, words.flat_map(u32::to_le_bytes).collect())?)
}

/// Uploads `buffers`, and readies the page cache for `tape_bytes`. Then it times `submit`, for which `kernel` is
/// func 0, until the tape is closed.
pub fn run(
    workspace: &Workspace,
    level: Level,
    kernel: &Kernel,
    buffers: &[(&str, &Array)],
    tape_bytes: u64,
    submit: impl Fn(&mut Orchestrator<'_>, &[Tensor]) -> Result<(), Error>,
) -> Result<(Cost, RunReport)> {
    let mut config = RunConfig::default();
    config.tape = (level != Level::Off).then(|| workspace.path(TAPE));
    config.platform = workspace.platform();
    config.dump = level.into();
    let _ = fs::remove_file(workspace.path(TAPE));
    let mut simulator = sim::simulator(config)?;
    simulator.add_kernel(0, "", CoreKind::Aiv, kernel.clone())?;
    let (report, started) = simulator.run(|run| {
        let tensors = buffers.iter().map(|(name, array)| run.upload(name, array));
        let tensors = tensors.collect::<Result<Vec<_>, _>>()?;
        workspace.warm_page_cache(tape_bytes)?;
        let start = Stopwatch::start();
        submit(run, &tensors)?;
        // Handing the buffers back keeps their unmapping out of the time.
        Ok((start, tensors))
    })?;
    match started {
        Some((start, _tensors)) if report.is_clean() => Ok((start.read(), report)),
        _ => Err(report.to_string().into()),
    }
}

/// Times writing `arrays` to the file `name`, with the page cache as ready as for [`run`].
pub fn write(workspace: &Workspace, name: &str, arrays: &[&Array], tape_bytes: u64) -> Result<Cost> {
    let _ = fs::remove_file(workspace.path(name));
    workspace.warm_page_cache(tape_bytes)?;
    let start = Stopwatch::start();
    let mut file = File::create(workspace.path(name))?;
    for array in arrays {
        array.bytes().chunks(1 << 20).try_for_each(|piece| file.write_all(piece))?;
    }
    Ok(start.read())
}
