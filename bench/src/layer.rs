//! A layer of a model: many tasks take the same weights whole, and each writes a small part of one in-out.

use std::fs::{self, File};
use std::io::Write;
use std::time::Instant;

use argtape::kernel::Kernel;
use argtape::numeric::Array;
use argtape::sim::{self, Arg, CoreKind, Level, RunConfig};

use crate::Result;
use crate::measure::{Cost, medians, time};
use crate::recording::noise;
use crate::workspace::Workspace;

const TASKS: u64 = 200;
const WEIGHTS: u64 = 8 << 20;
/// The floats that each task writes.
const PART: u64 = 1024;
/// The weights, and the in-out before and after.
const DISTINCT_BYTES: u64 = 4 * (WEIGHTS + 2 * TASKS * PART);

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
    fn run(&self, level: Level, way: Way) -> Result<Cost> {
        let mut config = RunConfig::default();
        config.tape = (level != Level::Off).then(|| self.workspace.path("layer.tape"));
        (config.platform, config.dump) = (self.workspace.platform(), level.into());
        let _ = fs::remove_file(self.workspace.path("layer.tape"));
        let mut simulator = sim::simulator(config)?;
        simulator.add_kernel(0, "", CoreKind::Aiv, self.kernel.clone())?;
        let mut warmed = Ok(());
        let (report, started) = simulator.run(|run| {
            let weights = run.upload("weights", &self.weights)?;
            let out = run.upload("out", &self.start)?;
            warmed = self.workspace.warm_page_cache(2 * DISTINCT_BYTES);
            let start = Instant::now();
            if way != Way::Copied {
                run.dump_once(&weights)?;
            }
            for task in 0..TASKS as i32 {
                let arg = Arg::new().input(&weights).after([]);
                let arg = match way {
                    Way::OwnPart => arg.inout(&out.at(task as u32)?).scalar(0i32),
                    _ => arg.inout(&out).scalar(task),
                };
                run.submit(&[0], &arg)?;
            }
            // Handing the buffers back keeps their unmapping out of the time.
            Ok((start, weights, out))
        })?;
        let cost =
            Cost::since(started.as_ref().filter(|_| report.is_clean()).ok_or_else(|| report.to_string())?.0);
        warmed.map(|()| cost)
    }

    fn write_distinct_bytes(&self) -> Result<Cost> {
        let _ = fs::remove_file(self.workspace.path("distinct"));
        self.workspace.warm_page_cache(2 * DISTINCT_BYTES)?;
        let start = Instant::now();
        let mut file = File::create(self.workspace.path("distinct"))?;
        for array in [&self.weights, &self.start, &self.start] {
            array.bytes().chunks(1 << 20).try_for_each(|piece| file.write_all(piece))?;
        }
        Ok(Cost::since(start))
    }
}

pub fn costs(workspace: &Workspace) -> Result {
    let kernel = Kernel::open(workspace.path("layer.c"))?;
    let layer = Layer { workspace, kernel, weights: noise(&[WEIGHTS])?, start: noise(&[TASKS, PART])? };

    for (way, how) in [(Way::TakenOnce, ""), (Way::OwnPart, ", and each task's view only its part")] {
        let [once, off, write] = medians(11, |side| match side {
            0 => layer.run(Level::Full, way),
            1 => layer.run(Level::Off, way),
            _ => layer.write_distinct_bytes(),
        })?;
        let added = once.seconds - off.seconds;
        let ratio = added / write.seconds;
        workspace.row(
            format!("Layer: what recording adds, with the weights taken once{how}"),
            format!("{} to {} off", time(added), off.time()),
            format!("{} `write` of the distinct bytes", write.time()),
            format!("{ratio:.2}×"),
            "≤ 2×",
            ratio <= 2.0,
        );
    }

    let mut sizes = Vec::new();
    for _ in 0..3 {
        layer.run(Level::Full, Way::Copied)?;
        sizes.push(fs::metadata(workspace.path("layer.tape"))?.len());
    }
    sizes.sort_unstable();
    let ratio = sizes[1] as f64 / DISTINCT_BYTES as f64;
    workspace.row(
        "Layer: the tape",
        format!("{:.1} MB", sizes[1] as f64 / 1e6),
        format!("{:.1} MB distinct", DISTINCT_BYTES as f64 / 1e6),
        format!("{ratio:.2}×"),
        "≤ 1.5×",
        ratio <= 1.5,
    );

    let [all, one] = medians(7, |side| {
        workspace.argtape(&format!("replay layer.tape --kernel 0=layer.c {}", ["", "--task 0"][side]), 0)
    })?;
    workspace.at_most("Layer: `replay`", all, one, "for one task", 20.0);
    Ok(())
}
