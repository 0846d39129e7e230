//! Running a scene, and saving its buffers.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use argtape_format::Output;
use argtape_interop::tensors::NpyWriter;
use argtape_kernel::Toolchain;

use super::{Scene, located};
use crate::tensor::wide;
use crate::{Arg, Error, Orchestrator, Result, RunReport, Simulator, Tensor, enable_dump_tensor_selective};

impl Scene {
    /// Runs the scene on `simulator`, which has no kernels yet. With `save`, a run that completes
    /// leaves every buffer there as `<name>.npy`.
    ///
    /// Whatever is wrong with the scene, its kernels or its files is found before anything is written.
    pub fn run(
        &self,
        mut simulator: Simulator,
        toolchain: &Toolchain,
        save: Option<&Path>,
    ) -> Result<RunReport> {
        self.prepare(&mut simulator, toolchain)?;
        save.map(|folder| self.check_savable(folder, simulator.config.force)).transpose()?;
        simulator.progress.expect(self.task_count().saturating_mul(simulator.config.rounds.get().into()));
        let (mut report, buffers) = simulator.run(|orchestrator| self.orchestrate(orchestrator))?;
        match (save, buffers) {
            (Some(folder), Some(buffers)) => {
                self.save(folder, &buffers).map_err(|error| match &report.failure {
                    Some(failure) => {
                        Error::Invalid(format!("{error}; the tape is not whole either: {failure}"))
                    }
                    None => error,
                })?
            }
            (Some(folder), None) => report
                .warnings
                .push(format!("the run did not complete, so nothing is saved in {}", folder.display())),
            (None, _) => {}
        }
        Ok(report)
    }

    fn prepare(&self, simulator: &mut Simulator, toolchain: &Toolchain) -> Result<()> {
        for (kernel, (_, built)) in self.kernels.iter().zip(self.build_kernels(toolchain)?) {
            simulator
                .add_kernel(kernel.id.get(), &kernel.name, kernel.core, built)
                .map_err(|error| self.kernel_error(kernel, error))?;
        }
        let mut id = 0;
        for task in &self.tasks {
            simulator
                .lanes(&task.kernels, task.blocks)
                .map_err(|why| located(&self.path, task.line, &format!("task {id}: {why}")))?;
            id += task.repeat;
        }
        self.buffers.iter().try_for_each(|buffer| {
            buffer
                .contents
                .check(&buffer.view)
                .map_err(|error| located(&self.path, None, &format!("buffer {:?}: {error}", buffer.name)))
        })
    }

    fn orchestrate(&self, orchestrator: &mut Orchestrator<'_>) -> Result<Vec<Tensor>> {
        if self.selective {
            enable_dump_tensor_selective();
        }
        let mut buffers = Vec::new();
        for buffer in &self.buffers {
            orchestrator.watchdog.check()?;
            let tensor = orchestrator.zeros(&buffer.name, buffer.view.dtype(), buffer.view.shape())?;
            buffer.contents.upload(&tensor)?;
            buffers.push(tensor);
        }
        for task in &self.tasks {
            let mut arg = Arg::new().blocks(task.blocks);
            for &(buffer, view, role) in &task.tensors {
                arg = arg.tensor(&buffers[buffer].with_layout(view)?, role);
            }
            arg.scalars.clone_from(&task.scalars);
            (arg.marks, arg.after) = (task.marks, task.after.clone());
            for _ in 0..task.repeat {
                orchestrator.submit(&task.kernels, &arg)?;
            }
        }
        Ok(buffers)
    }

    fn check_savable(&self, folder: &Path, force: bool) -> Result<()> {
        if folder.exists() && !folder.is_dir() {
            return Err(
                argtape_format::Error::invalid(folder, "--save needs a folder, and this is a file").into()
            );
        }
        let taken =
            self.buffers.iter().map(|buffer| folder.join(file_name(&buffer.name))).find(|path| path.exists());
        taken.filter(|_| !force).map_or(Ok(()), |path| Err(argtape_format::Error::Exists(path).into()))
    }

    fn save(&self, folder: &Path, buffers: &[Tensor]) -> Result<()> {
        // The folder may hold other files, such as the tape; `check_savable` has looked at ours.
        let output = Output::new(folder, true)?;
        fs::create_dir(output.path()).map_err(argtape_format::Error::io(folder))?;
        for (buffer, tensor) in self.buffers.iter().zip(buffers) {
            let name = file_name(&buffer.name);
            write_npy(&output.path().join(&name), tensor)
                .map_err(argtape_format::Error::io(&folder.join(name)))?;
        }
        Ok(output.commit()?)
    }
}

fn write_npy(path: &Path, tensor: &Tensor) -> io::Result<()> {
    let view = tensor.layout();
    let mut writer = NpyWriter::new(BufWriter::new(File::create(path)?), view.dtype(), &wide(view.shape()))?;
    tensor.read_pieces(|piece| writer.write(piece))?;
    writer.finish()?.flush()
}

/// `<name>.npy`, with `%XX` for whatever could lead out of the folder.
fn file_name(name: &str) -> String {
    let spelled = |c: char| {
        if c.is_ascii_control() || "/\\%".contains(c) { format!("%{:02X}", c as u8) } else { c.to_string() }
    };
    name.chars().map(spelled).chain([".npy".into()]).collect()
}
