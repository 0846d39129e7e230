//! Whole runs on the simulator: from the first task's submission until the tape is closed.

use std::fs;

use argtape::kernel::Kernel;
use argtape::numeric::Array;
use argtape::sim::{Arg, Error, Level, RunReport, Tensor};

use crate::Result;
use crate::measure::{Cost, medians, time};
use crate::simulated::{self, TAPE, noise};
use crate::workspace::Workspace;

const MIB: u64 = 1 << 20;

/// Uploads `data`, which is not timed, and then runs `tasks` tasks of `kernel` on it.
fn run(
    workspace: &Workspace,
    level: Level,
    kernel: &Kernel,
    data: &Array,
    tasks: u32,
    arg: impl Fn(&Tensor, u32) -> Result<Arg, Error>,
) -> Result<(Cost, RunReport)> {
    simulated::run(workspace, level, kernel, &[("data", data)], data.bytes().len() as u64, |run, tensors| {
        (0..tasks).try_for_each(|task| run.submit(&[0], &arg(&tensors[0], task)?).map(drop))
    })
}

/// Two inputs and an output, each its own row of `data`.
fn three_rows(data: &Tensor, task: u32) -> Result<Arg, Error> {
    Ok(Arg::new().input(&data.at(3 * task)?).input(&data.at(3 * task + 1)?).output(&data.at(3 * task + 2)?))
}

pub fn small_tasks(workspace: &Workspace) -> Result {
    const TASKS: u32 = 50_000;
    let kernel = Kernel::open(workspace.path("add.c"))?;
    let data = noise(&[3 * u64::from(TASKS), 64])?;
    let levels = [Level::Off, Level::Hybrid(Default::default()), Level::Full];
    let small = |side: usize| {
        run(workspace, levels[side].clone(), &kernel, &data, TASKS, |data, task| {
            Ok(three_rows(data, task)?.scalar(2f32).scalar(task as f32))
        })
    };
    let [off, hybrid, full] = medians(11, |side| Ok(small(side)?.0))?;
    for (level, cost, most, most_ns) in [(3, hybrid, 1.15, 150.0), (2, full, 1.5, 500.0)] {
        let ratio = cost.seconds / off.seconds;
        let more = (cost.seconds - off.seconds) / f64::from(5 * TASKS);
        let result = format!("{ratio:.2}×, {} more a record", time(more));
        let target = format!("≤ {most}× or {most_ns} ns");
        let met = ratio <= most || more * 1e9 <= most_ns;
        let work = format!("50,000 small tasks: the whole run, level {level}");
        workspace.row(work, cost.time(), format!("{} off", off.time()), result, &target, met);
    }
    let (_, report) = small(2)?;
    let overhead = fs::metadata(workspace.path(TAPE))?.len() - report.stored_bytes;
    let each = overhead as f64 / report.records as f64;
    let work = "Tape bytes a record, without payload, level 2";
    workspace.row(work, format!("{each:.1} B"), "", "", "≤ 65 B", each <= 65.0);
    Ok(())
}

pub fn payload_to_disk(workspace: &Workspace) -> Result {
    let idle = Kernel::from_fn(|_| {});
    let data = noise(&[3000, MIB / 4])?;
    let costs = medians(5, |side| {
        if side == 1 {
            return simulated::write(workspace, TAPE, &[&data], 3000 * MIB);
        }
        let (cost, report) = run(workspace, Level::Full, &idle, &data, 1000, three_rows)?;
        if report.stored_bytes != 3000 * MIB {
            return Err("the payloads are not distinct".into());
        }
        Ok(cost)
    })?;
    workspace.at_rate("1,000 tasks of three 1 MiB tensors: to disk", 3000 * MIB, costs, "`write`", 0.8);
    let [ours, write] = costs.map(|cost| cost.cpu);
    let reference = format!("{} `write`", time(write));
    workspace.figure("Its CPU time, on all threads", time(ours), reference, format!("{:.2}×", ours / write));
    Ok(())
}

pub fn strided(workspace: &Workspace) -> Result {
    let idle = Kernel::from_fn(|_| {});
    let data = noise(&[65536, 4096])?;
    for (written, how) in [(false, "read"), (true, "written")] {
        let costs = medians(7, |side| {
            let tile = |data: &Tensor, tile: u32| match side {
                0 => data.view(u64::from(tile / 16 * 256 * 4096 + tile % 16 * 256), &[256, 256], &[4096, 1]),
                _ => data.view(u64::from(tile) * 65536, &[256, 256], &[256, 1]),
            };
            let arg = |data: &Tensor, task| {
                let tile = tile(data, task)?;
                Ok(if written { Arg::new().output(&tile) } else { Arg::new().input(&tile) })
            };
            Ok(run(workspace, Level::Full, &idle, &data, 4096, arg)?.0)
        })?;
        let work = format!("256 × 256 tiles of a 4096-wide matrix, {how}");
        workspace.at_rate(work, 1024 * MIB, costs, "contiguous", 0.8);
    }
    Ok(())
}

pub fn shared_weight(workspace: &Workspace) -> Result {
    let (_, report) =
        run(workspace, Level::Full, &Kernel::from_fn(|_| {}), &noise(&[2 * MIB])?, 200, |data, _| {
            Ok(Arg::new().input(data))
        })?;
    let file = fs::metadata(workspace.path(TAPE))?.len() as f64;
    let offered = report.payload_bytes as f64;
    let ours = format!("{:.1} MB", file / 1e6);
    let reference = format!("{:.0} MB offered", offered / 1e6);
    let work = "200 tasks that read the same 8 MiB: the tape";
    let share = file / offered;
    workspace.row(work, ours, reference, format!("{:.2}%", 100.0 * share), "< 1%", share < 0.01);
    Ok(())
}

pub fn idle(workspace: &Workspace) -> Result {
    let scene = "kernel = [{ id = 0, source = 'nap.c' }]\ntask = [{ kernel = 0, blocks = 48 }]";
    let [cost] = medians(3, |_| workspace.record(scene, TAPE, ""))?;
    let share = cost.cpu / cost.seconds;
    let reference = format!("{} elapsed", cost.time());
    let work = "CPU time of a run whose kernels sleep";
    workspace.row(work, time(cost.cpu), reference, format!("{:.1}%", 100.0 * share), "< 5%", share < 0.05);
    Ok(())
}
