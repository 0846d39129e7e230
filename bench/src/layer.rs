//! A layer of a model: many tasks take the same weights whole, and each writes a small part of one in-out.

use std::fs;

use argtape::kernel::Kernel;
use argtape::numeric::Array;
use argtape::sim::{Arg, Level};

use crate::Result;
use crate::measure::{Cost, medians, time};
use crate::simulated::{self, TAPE, noise};
use crate::workspace::Workspace;

const TASKS: u64 = 200;
const WEIGHTS: u64 = 8 << 20;
/// The floats that each task writes.
const PART: u64 = 1024;
/// The weights, and the in-out before and after.
const DISTINCT_BYTES: u64 = 4 * (WEIGHTS + 2 * TASKS * PART);
/// More than any of its tapes takes.
const TAPE_BYTES: u64 = 2 * DISTINCT_BYTES;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Copied,
    TakenOnce,
    /// Taken once, and each task is handed only its own part of the in-out.
    OwnPart,
}

struct Layer<'a> {
    workspace: &'a Workspace,
    kernel: Kernel,
    weights: Array,
    start: Array,
}

impl Layer<'_> {
    /// From after the uploads until the tape is closed.
    fn run(&self, level: Level, way: Way, tasks: u64) -> Result<Cost> {
        let buffers = [("weights", &self.weights), ("out", &self.start)];
        let (cost, _) =
            simulated::run(self.workspace, level, &self.kernel, &buffers, TAPE_BYTES, |run, tensors| {
                let weights = &tensors[0];
                let out = &tensors[1];
                if way != Way::Copied {
                    run.dump_once(weights)?;
                }
                for task in 0..tasks as i32 {
                    let arg = Arg::new().input(weights).after([]);
                    let arg = match way {
                        Way::OwnPart => arg.inout(&out.at(task as u32)?).scalar(0i32),
                        _ => arg.inout(out).scalar(task),
                    };
                    run.submit(&[0], &arg)?;
                }
                Ok(())
            })?;
        Ok(cost)
    }

    fn recording(&self, way: Way, work: &str) -> Result {
        let [once, off, write] = medians(11, |side| match side {
            0 => self.run(Level::Full, way, TASKS),
            1 => self.run(Level::Off, way, TASKS),
            _ => simulated::write(
                self.workspace,
                "distinct",
                &[&self.weights, &self.start, &self.start],
                TAPE_BYTES,
            ),
        })?;
        let added = once.seconds - off.seconds;
        let ratio = added / write.seconds;
        self.workspace.row(
            work,
            format!("{} to {} off", time(added), off.time()),
            format!("{} `write` of the distinct bytes", write.time()),
            format!("{ratio:.2}×, {:.2}× in CPU time", (once.cpu - off.cpu) / write.cpu),
            "≤ 2×",
            ratio <= 2.0,
        );
        Ok(())
    }

    /// Of a run in which every task copies the weights.
    fn tape_and_replay(&self) -> Result {
        let workspace = self.workspace;
        // In the layer's own tape, one task may need its whole group to be judged.
        self.run(Level::Full, Way::Copied, 1)?;
        fs::rename(workspace.path(TAPE), workspace.path("one.tape"))?;
        let [copied] = medians(3, |_| {
            let cost = self.run(Level::Full, Way::Copied, TASKS)?;
            Ok(Cost { megabytes: fs::metadata(workspace.path(TAPE))?.len() as f64 / 1e6, ..cost })
        })?;
        let distinct = DISTINCT_BYTES as f64 / 1e6;
        let ratio = copied.megabytes / distinct;
        workspace.row(
            "Layer: the tape",
            format!("{:.1} MB", copied.megabytes),
            format!("{distinct:.1} MB distinct"),
            format!("{ratio:.2}×"),
            "≤ 1.5×",
            ratio <= 1.5,
        );

        let replay = |side: usize| {
            workspace.argtape(&format!("replay {} --kernel 0=layer.c", [TAPE, "one.tape"][side]), 0)
        };
        let [all, one] = medians(5, replay)?;
        workspace.at_most("Layer: `replay`", all, one, "for one task", 20.0);
        let reference = format!("{} for one task", time(one.cpu));
        workspace.figure("Its CPU time", time(all.cpu), reference, format!("{:.2}×", all.cpu / one.cpu));
        workspace.figure("Layer: recording, where every task copies the weights", copied.time(), "", "");
        Ok(())
    }
}

pub fn costs(workspace: &Workspace) -> Result {
    let kernel = Kernel::open(workspace.path("layer.c"))?;
    let layer = Layer { workspace, kernel, weights: noise(&[WEIGHTS])?, start: noise(&[TASKS, PART])? };
    layer.tape_and_replay()?;
    layer.recording(Way::TakenOnce, "Layer: what recording adds, with the weights taken once")?;
    layer.recording(Way::OwnPart, "The same, where each task's view is only its part of the in-out")
}
