//! Running a scene.

use std::path::{Path, PathBuf};

use argtape_kernel::Toolchain;

use super::{Scene, SceneBuffer, located};
use crate::comm::SEPARATE_PROCESSES;
use crate::config::check_rank_count;
use crate::{
    Arg, Error, Orchestrator, Result, RunConfig, RunReport, Simulator, Tensor, enable_dump_tensor_selective,
};

/// One rank's share of a run.
struct Part<'a> {
    /// The scene as that rank reads it.
    scene: &'a Scene,
    /// For each buffer, whether it is taken once.
    taken_once: Vec<bool>,
    /// Where its buffers are saved.
    folder: Option<PathBuf>,
}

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
        // Without a rank of its own, this process runs them all.
        let simulated = if rank.is_none() { ranks } else { None };
        if let Some(ranks) = simulated {
            check_rank_count(ranks)?;
        }
        let first = rank.unwrap_or(0);
        let own_ranks = first..=first + (simulated.unwrap_or(1) - 1);
        let count = ranks.unwrap_or(first.saturating_add(1));
        let variants = own_ranks.clone().map(|rank| self.on_rank(rank, count)).collect::<Result<Vec<_>>>()?;
        let scenes: Vec<&Self> = variants.iter().map(|variant| variant.as_ref().unwrap_or(self)).collect();
        self.check_windows(&scenes, count)?;

        let has_folder_each = simulated.is_some() || ranks > Some(1);
        let mut parts = Vec::new();
        for (rank, &scene) in own_ranks.zip(&scenes) {
            let folder_in =
                |root: &Path| if has_folder_each { root.join(format!("rank{rank}")) } else { root.into() };
            let taken_once = scene.taken_once(&simulator.config.dump_once)?;
            parts.push(Part { scene, taken_once, folder: save.map(folder_in) });
        }
        // `run_ranks` checks the tapes of several ranks itself.
        let tape = if simulated.is_none() { simulator.config.tape.clone() } else { None };
        if let Some(tape) = &tape {
            self.check_tape_path(tape, save)?;
        }
        self.load_kernels(&mut simulator, toolchain)?;
        simulator.config.inputs.extend(scenes.iter().flat_map(|scene| scene.inputs()));
        if let Some(tape) = &tape {
            simulator.config.inputs.check_output(tape)?;
        }
        let distinct = if self.text.is_some() { &scenes[..] } else { &scenes[..1] };
        distinct.iter().try_for_each(|scene| scene.check(&simulator))?;
        for Part { scene, folder, .. } in &parts {
            if let Some((root, folder)) = save.zip(folder.as_deref()) {
                scene.check_savable(root, folder, force, &simulator.config.inputs)?;
            }
            simulator.progress.expect(scene.task_count().saturating_mul(rounds.get().into()));
        }

        let play = |orchestrator: &mut Orchestrator<'_>| {
            let part = &parts[(orchestrator.rank() - first) as usize];
            part.scene.orchestrate(orchestrator, &part.taken_once)
        };
        let (mut report, buffers) = match simulated {
            Some(ranks) => simulator.run_ranks(ranks, play)?,
            None => simulator.run(|orchestrator| Ok(vec![play(orchestrator)?]))?,
        };
        if let Some(buffers) = buffers {
            save_all(&parts, &buffers, &report)?;
        } else if let Some(folder) = save {
            let folder = folder.display();
            report.warnings.push(format!("the run did not complete, so nothing is saved in {folder}"));
        }
        Ok(report)
    }

    /// `scenes` are those of the ranks in this process, and `ranks` counts all.
    fn check_windows(&self, scenes: &[&Self], ranks: u32) -> Result<()> {
        let windows = |scene: &Self| -> Vec<_> {
            let windows = scene.buffers.iter().filter(|buffer| buffer.window);
            windows.map(|buffer| (buffer.name.clone(), buffer.view)).collect()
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
        for SceneBuffer { name, view, contents, .. } in &self.buffers {
            contents
                .check(view)
                .map_err(|error| located(&self.path, None, &format!("buffer {name:?}: {error}")))?;
        }
        Ok(())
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

fn save_all(parts: &[Part<'_>], buffers: &[Vec<Tensor>], report: &RunReport) -> Result<()> {
    for (part, buffers) in parts.iter().zip(buffers) {
        let Some(folder) = &part.folder else { continue };
        part.scene.save(folder, buffers).map_err(|error| match &report.failure {
            Some(failure) => Error::Invalid(format!("{error}; the tape is not whole either: {failure}")),
            None => error,
        })?;
    }
    Ok(())
}
