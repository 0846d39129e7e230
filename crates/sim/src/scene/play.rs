//! Running a scene.

use std::path::Path;

use argtape_kernel::Toolchain;

use super::{Scene, located};
use crate::comm::SEPARATE_PROCESSES;
use crate::{
    Arg, Error, Orchestrator, Result, RunConfig, RunReport, Simulator, Tensor, enable_dump_tensor_selective,
};

impl Scene {
    /// Runs the scene on `simulator`, which has no kernels yet. With `save`, a run that completes
    /// leaves every buffer there as `<name>.npy`; one of several ranks, in `rank<r>/`.
    ///
    /// Whatever is wrong with the scene, its kernels or its files is found before anything is written.
    pub fn run(
        &self,
        mut simulator: Simulator,
        toolchain: &Toolchain,
        save: Option<&Path>,
    ) -> Result<RunReport> {
        let RunConfig { rank, ranks, force, rounds, .. } = simulator.config;
        let simulated = ranks.filter(|_| rank.is_none());
        if let Some(ranks) = simulated {
            crate::config::check_rank_count(ranks)?;
        }
        let first = rank.unwrap_or(0);
        let chips = simulated.unwrap_or(1);
        let count = ranks.unwrap_or(first.saturating_add(1));
        let variants =
            (0..chips).map(|chip| self.on_rank(first + chip, count)).collect::<Result<Vec<_>>>()?;
        let scenes: Vec<&Self> = variants.iter().map(|variant| variant.as_ref().unwrap_or(self)).collect();
        self.check_windows(&scenes, count)?;
        let taken_once = scenes
            .iter()
            .map(|scene| scene.taken_once(&simulator.config.dump_once))
            .collect::<Result<Vec<_>>>()?;
        if let Some(tape) = &simulator.config.tape
            && simulated.is_none()
        {
            self.check_tape_path(tape, save)?;
        }
        self.load_kernels(&mut simulator, toolchain)?;
        simulator.config.inputs.extend(scenes.iter().flat_map(|scene| scene.inputs()));
        if let Some(tape) = simulator.config.tape.as_ref().filter(|_| simulated.is_none()) {
            simulator.config.inputs.check_output(tape)?;
        }
        variants
            .iter()
            .flatten()
            .chain(variants[0].is_none().then_some(self))
            .try_for_each(|scene| scene.check(&simulator))?;

        let folder_of = |folder: &Path, chip: u32| {
            if simulated.is_some() || ranks > Some(1) {
                folder.join(format!("rank{}", first + chip))
            } else {
                folder.to_owned()
            }
        };
        for (chip, scene) in (0..).zip(&scenes) {
            if let Some(folder) = save {
                scene.check_savable(folder, &folder_of(folder, chip), force, &simulator.config.inputs)?;
            }
            simulator.progress.expect(scene.task_count().saturating_mul(rounds.get().into()));
        }
        let play = |orchestrator: &mut Orchestrator<'_>| {
            let chip = (orchestrator.rank() - first) as usize;
            scenes[chip].orchestrate(orchestrator, &taken_once[chip])
        };
        let (mut report, buffers) = match simulated {
            Some(ranks) => simulator.run_ranks(ranks, play)?,
            None => {
                simulator.run(play).map(|(report, buffers)| (report, buffers.map(|buffers| vec![buffers])))?
            }
        };
        match (save, buffers) {
            (Some(folder), Some(buffers)) => {
                let mut all = (0..).zip(scenes).zip(&buffers);
                let saved = all
                    .try_for_each(|((chip, scene), buffers)| scene.save(&folder_of(folder, chip), buffers));
                saved.map_err(|error| match &report.failure {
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

    /// `scenes` are those of the ranks in this process, and `ranks` counts all.
    fn check_windows(&self, scenes: &[&Self], ranks: u32) -> Result<()> {
        let windows = |scene: &Self| -> Vec<_> {
            scene
                .buffers
                .iter()
                .filter(|buffer| buffer.window)
                .map(|buffer| (buffer.name.clone(), buffer.view))
                .collect()
        };
        let first = windows(scenes[0]);
        let why = match scenes.iter().position(|scene| windows(scene) != first) {
            Some(rank) => format!(
                "ranks 0 and {rank} differ in their windows, which have one name, dtype and shape on all"
            ),
            None if !first.is_empty() && scenes.len() as u32 != ranks => {
                format!("window {:?}: {SEPARATE_PROCESSES}", first[0].0)
            }
            None => return Ok(()),
        };
        Err(located(&self.path, None, &why))
    }

    fn load_kernels(&self, simulator: &mut Simulator, toolchain: &Toolchain) -> Result<()> {
        for (kernel, (_, built)) in self.kernels.iter().zip(self.build_kernels(toolchain)?) {
            simulator.config.inputs.extend(built.files());
            simulator
                .add_kernel(kernel.id.get(), &kernel.name, kernel.core, built)
                .and_then(|()| simulator.name_arguments(kernel.id.get(), &kernel.args))
                .map_err(|error| self.kernel_error(kernel, error))?;
        }
        Ok(())
    }

    fn check(&self, simulator: &Simulator) -> Result<()> {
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

    fn orchestrate(&self, orchestrator: &mut Orchestrator<'_>, taken_once: &[bool]) -> Result<Vec<Tensor>> {
        if self.selective {
            enable_dump_tensor_selective();
        }
        let mut buffers = Vec::new();
        for (buffer, &is_taken_once) in self.buffers.iter().zip(taken_once) {
            orchestrator.watchdog.check()?;
            let tensor = orchestrator.zeros(&buffer.name, buffer.view.dtype(), buffer.view.shape())?;
            buffer.contents.upload(&tensor)?;
            if is_taken_once {
                orchestrator.dump_once(&tensor)?;
            }
            buffers.push(if buffer.window { orchestrator.share(&buffer.name, tensor)? } else { tensor });
        }
        for task in &self.tasks {
            let mut arg = Arg::new().blocks(task.blocks);
            for &(buffer, view, role) in &task.tensors {
                arg = arg.tensor(&buffers[buffer].with_layout(view)?, role);
            }
            arg.scalars.clone_from(&task.scalars);
            arg.marks = task.marks;
            arg.after = task.after.clone();
            for _ in 0..task.repeat {
                orchestrator.submit(&task.kernels, &arg)?;
            }
        }
        Ok(buffers)
    }
}
