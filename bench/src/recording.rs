//! Whole runs on the simulator: from the first task's submission until the tape is closed.

use std::fs::{self, File};
use std::io::Write;

use argtape::DType;
use argtape::kernel::Kernel;
use argtape::numeric::Array;
use argtape::sim::{self, Arg, CoreKind, Error, Level, RunConfig, RunReport, Tensor};

use crate::Result;
use crate::measure::{Cost, Stopwatch, medians, time};
use crate::workspace::Workspace;

const MIB: u64 = 1 << 20;

/// Floats in [1, 2) of which no two pieces are alike.
pub fn noise(shape: &[u64]) -> Result<Array> {
    let words = (0..shape.iter().product::<u64>())
        .map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 41) as u32 | 0x3f80_0000);
    Ok(Array::new(DType::Float32, shape, words.flat_map(u32::to_le_bytes).collect())?)
}

/// Uploads `data`, which is not timed, and then runs `tasks` tasks of `kernel` on it.
fn run(
    workspace: &Workspace,
    level: Level,
    kernel: &Kernel,
    data: &Array,
    tasks: u32,
    arg: impl Fn(&Tensor, u32) -> Result<Arg, Error>,
) -> Result<(Cost, RunReport)> {
    let mut config = RunConfig::default();
    config.tape = (level != Level::Off).then(|| workspace.path("run.tape"));
    (config.platform, config.dump) = (workspace.platform(), level.into());
    let _ = fs::remove_file(workspace.path("run.tape"));
    let mut simulator = sim::simulator(config)?;
    simulator.add_kernel(0, "", CoreKind::Aiv, kernel.clone())?;
    let mut warmed = Ok(());
    let (report, started) = simulator.run(|run| {
        let bytes = data.bytes().len() as u64;
        let data = run.upload("data", data)?;
        warmed = workspace.warm_page_cache(bytes);
        let start = Stopwatch::start();
        (0..tasks).try_for_each(|task| run.submit(&[0], &arg(&data, task)?).map(drop))?;
        // Handing the buffer back keeps its unmapping out of the time.
        Ok((start, data))
    })?;
    let cost = started.as_ref().filter(|_| report.is_clean()).ok_or_else(|| report.to_string())?.0.read();
    warmed.map(|()| (cost, report))
}

/// Two inputs and an output, each its own row of `data`.
fn three_rows(data: &Tensor, task: u32) -> Result<Arg, Error> {
    Ok(Arg::new().input(&data.at(3 * task)?).input(&data.at(3 * task + 1)?).output(&data.at(3 * task + 2)?))
}

pub fn small_tasks(workspace: &Workspace) -> Result {
    const TASKS: u32 = 50_000;
    let (kernel, data) = (Kernel::open(workspace.path("add.c"))?, noise(&[3 * u64::from(TASKS), 64])?);
    let levels = [Level::Off, Level::Hybrid(Default::default()), Level::Full];
    let small = |side: usize| {
        run(workspace, levels[side].clone(), &kernel, &data, TASKS, |data, task| {
            Ok(three_rows(data, task)?.scalar(2f32).scalar(task as f32))
        })
    };
    let [off, hybrid, full] = medians(11, |side| Ok(small(side)?.0))?;
    for (level, cost, most, most_ns) in [(3, hybrid, 1.15, 150.0), (2, full, 1.5, 500.0)] {
        let (ratio, more) = (cost.seconds / off.seconds, (cost.seconds - off.seconds) / f64::from(5 * TASKS));
        let (result, target) =
            (format!("{ratio:.2}×, {} more a record", time(more)), format!("≤ {most}× or {most_ns} ns"));
        let met = ratio <= most || more * 1e9 <= most_ns;
        workspace.row(
            format!("50,000 small tasks: the whole run, level {level}"),
            cost.time(),
            format!("{} off", off.time()),
            result,
            &target,
            met,
        );
    }
    let (_, report) = small(2)?;
    let each = (fs::metadata(workspace.path("run.tape"))?.len() - report.stored_bytes) as f64
        / report.records as f64;
    workspace.row(
        "Tape bytes a record, without payload, level 2",
        format!("{each:.1} B"),
        "",
        "",
        "≤ 65 B",
        each <= 65.0,
    );
    Ok(())
}

pub fn payload_to_disk(workspace: &Workspace) -> Result {
    let (idle, data) = (Kernel::from_fn(|_| {}), noise(&[3000, MIB / 4])?);
    let costs = medians(5, |side| {
        if side == 0 {
            let (cost, report) = run(workspace, Level::Full, &idle, &data, 1000, three_rows)?;
            return if report.stored_bytes == 3000 * MIB {
                Ok(cost)
            } else {
                Err("the payloads are not distinct".into())
            };
        }
        let _ = fs::remove_file(workspace.path("run.tape"));
        workspace.warm_page_cache(3000 * MIB)?;
        let (start, mut file) = (Stopwatch::start(), File::create(workspace.path("run.tape"))?);
        data.bytes().chunks(MIB as usize).try_for_each(|piece| file.write_all(piece))?;
        Ok(start.read())
    })?;
    workspace.at_rate("1,000 tasks of three 1 MiB tensors: to disk", 3000 * MIB, costs, "`write`", 0.8);
    let [ours, write] = costs.map(|cost| cost.cpu);
    let reference = format!("{} `write`", time(write));
    workspace.figure("Its CPU time, on all threads", time(ours), reference, format!("{:.2}×", ours / write));
    Ok(())
}

pub fn strided(workspace: &Workspace) -> Result {
    let (idle, data) = (Kernel::from_fn(|_| {}), noise(&[65536, 4096])?);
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
    let (file, offered) =
        (fs::metadata(workspace.path("run.tape"))?.len() as f64, report.payload_bytes as f64);
    let (ours, reference) = (format!("{:.1} MB", file / 1e6), format!("{:.0} MB offered", offered / 1e6));
    workspace.row(
        "200 tasks that read the same 8 MiB: the tape",
        ours,
        reference,
        format!("{:.2}%", 100.0 * file / offered),
        "< 1%",
        file / offered < 0.01,
    );
    Ok(())
}

pub fn idle(workspace: &Workspace) -> Result {
    let scene = "kernel = [{ id = 0, source = 'nap.c' }]\ntask = [{ kernel = 0, blocks = 48 }]";
    let [cost] = medians(3, |_| workspace.record(scene, "run.tape", ""))?;
    let (share, reference) = (cost.cpu / cost.seconds, format!("{} elapsed", cost.time()));
    workspace.row(
        "CPU time of a run whose kernels sleep",
        time(cost.cpu),
        reference,
        format!("{:.1}%", 100.0 * share),
        "< 5%",
        share < 0.05,
    );
    Ok(())
}
