//! The commands that read captures, each as a whole process, with the files in the page cache.

use std::process::Command;
use std::time::Instant;

use argtape::kernel::Kernel;
use argtape_abi::{DType, DeviceAddr, Lane, TensorDescriptor, View};
use argtape_kernel::{Launch, call};

use crate::Result;
use crate::measure::{self, Cost, medians, time};
use crate::workspace::Workspace;

/// Tasks of three 256-byte tensors and two scalars, each with new contents.
pub fn small_scene(tasks: u64) -> String {
    format!(
        "kernel = [{{ id = 0, source = 'add.c' }}]
         buffer = [{{ name = 'x', dtype = 'float32', shape = [64], seed = 1 }}, {{ name = 'y', dtype = 'float32', shape = [64], seed = 2 }}]
         task = [{{ kernel = 0, repeat = {tasks}, args = [{{ in = 'x' }}, {{ in = 'y' }}, {{ out = 'x' }}, {{ scalar = 1.0 }}, {{ scalar = 0.5 }}] }}]"
    )
}

/// Tasks that each write a new MiB.
fn large_scene(tasks: u64) -> String {
    format!(
        "kernel = [{{ id = 0, source = 'ramp.c' }}]
         buffer = [{{ name = 'out', dtype = 'float32', shape = [512, 512] }}, {{ name = 'calls', dtype = 'uint32', shape = [1] }}]
         task = [{{ kernel = 0, repeat = {tasks}, args = [{{ out = 'out' }}, {{ inout = 'calls' }}] }}]"
    )
}

pub fn million_records(workspace: &Workspace) -> Result {
    let recorded = workspace.record(&small_scene(200_000), "million", "")?;
    workspace.record(&small_scene(200), "thousand", "")?;
    let mut costs = Vec::new();
    for (name, commands) in [
        ("info", ["info million", "info thousand"]),
        ("show", ["show million --task 123456", "show thousand --task 123"]),
    ] {
        let [million, thousand] = medians(21, |side| workspace.argtape(commands[side], 0))?;
        workspace.at_most(format!("`{name}` on a million records"), million, thousand, "on a thousand", 3.0);
        costs.push(million);
    }
    workspace.memory("Their memory", &costs, 100.0);
    let [diff, check, replay] = ["diff million million", "check million", "replay million --kernel 0=add.c"]
        .map(|command| workspace.argtape(command, 0));
    workspace.memory(
        "A million records: memory of `run`, `diff`, `check`, `replay`",
        &[recorded, diff?, check?, replay?],
        256.0,
    );

    workspace.argtape("export million --format simpler -o dump", 0)?;
    let load = "import json, time
start = time.perf_counter()
manifest = json.load(open('dump/args_dump/args_dump.json'))
open('seconds', 'w').write(str(time.perf_counter() - start))";
    // Only the manifest is to be read, on both sides.
    let _ = std::fs::remove_file(workspace.path("dump/deps.json"));
    let open = |side| if side == 0 { workspace.argtape("info dump", 0) } else { workspace.python(load) };
    let [ours, python] = medians(3, open)?;
    let faster = python.seconds / ours.seconds;
    let smaller = python.megabytes / ours.megabytes;
    let [ours, python] = [ours, python].map(|cost| format!("{}, {:.0} MB", cost.time(), cost.megabytes));
    let result = format!("{faster:.1}× faster, {smaller:.0}× smaller");
    let work = "Opening a million-record manifest";
    workspace.row(work, ours, python + " `json.load`", result, "≥ 4×, ≥ 5×", faster >= 4.0 && smaller >= 5.0);
    Ok(())
}

/// The targets are a third of the CPU time that the commands once took on the machine of `docs/performance.md`.
pub fn many_tasks(workspace: &Workspace) -> Result {
    const COMMANDS: [(&str, &str, f64); 3] = [
        ("diff", "diff many again", 21.0 / 3.0),
        ("check", "check many", 11.0 / 3.0),
        ("replay", "replay many --kernel 0=add.c", 14.0 / 3.0),
    ];
    let recorded = workspace.record(&small_scene(650_000), "many", "")?;
    workspace.record(&small_scene(650_000), "again", "")?;
    let costs: [Cost; 3] = medians(3, |side| workspace.argtape(COMMANDS[side].1, 0))?;
    for ((name, _, most), cost) in COMMANDS.into_iter().zip(costs) {
        workspace.row(
            format!("650,000 small tasks: CPU time of `{name}`"),
            time(cost.cpu),
            format!("{} `run`", time(recorded.cpu)),
            format!("{:.2}×", cost.cpu / recorded.cpu),
            &format!("≤ {most:.1} s"),
            cost.cpu <= most,
        );
    }
    workspace.memory("650,000 small tasks: memory of `diff`, `check`, `replay`", &costs, 256.0);
    Ok(())
}

pub fn large_captures(workspace: &Workspace) -> Result {
    let record = |tasks, tape, salt| {
        workspace.warm_page_cache(tasks << 20)?;
        workspace.record(&large_scene(tasks), tape, &format!("--cflags=-DSALT={salt}"))
    };
    record(205, "a10", 0)?;
    record(205, "b10", 1)?;
    record(2048, "b", 1)?;
    let [run, run10] =
        medians(5, |side| if side == 0 { record(2048, "a", 0) } else { record(205, "a10", 0) })?;

    // numpy gets the bytes in memory already: as two whole arrays, or a MiB at a time, its quickest.
    let isclose = |parts: u32| {
        format!(
            "import time, numpy
a, b = (numpy.tile(numpy.linspace(low, low + 1, 1 << 18, dtype='f4'), 2048).reshape({parts}, -1) for low in (0, 1.5))
start = time.perf_counter()
wrong = sum(numpy.count_nonzero(~numpy.isclose(x, y, 1e-5, 1e-5)) for x, y in zip(a, b))
open('seconds', 'w').write(str(time.perf_counter() - start))"
        )
    };
    // numpy's whole arrays can push the tapes out of the page cache.
    let cached = |tapes: [&str; 2]| {
        measure::process(Command::new("cat").args(tapes.map(|tape| workspace.path(tape))), 0)
    };
    let [diff, whole, by_mib, same, diff10] = medians(5, |side| match side {
        0 => cached(["a", "b"]).and_then(|_| workspace.argtape("diff a b", 1)),
        1 => workspace.python(&isclose(1)),
        2 => workspace.python(&isclose(2048)),
        3 => workspace.argtape("diff a a", 0),
        _ => cached(["a10", "b10"]).and_then(|_| workspace.argtape("diff a10 b10", 1)),
    })?;
    for (numpy, how) in [(whole, "whole"), (by_mib, "by the MiB")] {
        let faster = numpy.seconds / diff.seconds;
        let reference = format!("{} `isclose`, {how}", numpy.time());
        let work = "`diff` of 2 GiB that differ everywhere";
        workspace.row(work, diff.time(), reference, format!("{faster:.1}× as fast"), "≥ 5×", faster >= 5.0);
    }

    let [check, cat, check10] = medians(7, |side| match side {
        0 => workspace.argtape("check a", 0),
        1 => measure::process(Command::new("cat").arg(workspace.path("a")), 0),
        _ => workspace.argtape("check a10", 0),
    })?;
    workspace.at_most("`diff` of equal tapes of 2 GiB, by hash", same, cat, "`cat` of one", 0.5);
    workspace.at_most("`check` of 2 GiB", check, cat, "`cat`", 2.0);
    let [replay, replay10] =
        medians(3, |side| workspace.argtape(&format!("replay {} --kernel 0=ramp.c", ["a", "a10"][side]), 0))?;
    workspace.memory("2 GiB: memory of `run`, `diff`, `check`, `replay`", &[run, diff, check, replay], 256.0);
    crate::scaling::row(
        workspace,
        "Ten times the bytes",
        [[run, run10], [diff, diff10], [check, check10], [replay, replay10]],
    );
    Ok(())
}

pub fn replay(workspace: &Workspace) -> Result {
    const TASKS: u32 = 10_000;
    workspace.record(&small_scene(TASKS.into()), "small", "")?;
    let kernel = Kernel::open(workspace.path("add.c"))?;
    let view = View::contiguous(DType::Float32, &[64])?;
    let mut memory = [[1f32; 64]; 3];
    let tensors =
        memory.each_mut().map(|row| TensorDescriptor::new(DeviceAddr(row.as_mut_ptr() as u64), 256, &view));
    let [isolated, direct] = medians(9, |side| {
        if side == 0 {
            return workspace.argtape("replay small --kernel 0=add.c", 0);
        }
        let launch = Launch::on(1, [Lane::Aiv0]);
        let start = Instant::now();
        // SAFETY: the descriptors describe `memory`, and the kernel stays within them.
        (0..TASKS).try_for_each(|_| unsafe { call(&kernel, &launch, &tensors, &[0, 0], 0, Lane::Aiv0) })?;
        Ok(Cost::since(start))
    })?;
    let more = (isolated.seconds - direct.seconds) / f64::from(TASKS);
    let reference = format!("{} in-process", direct.time());
    let result = format!("{} more a task", time(more));
    let work = "`replay` of 10,000 small tasks, isolated";
    workspace.row(work, isolated.time(), reference, result, "≤ 50 µs", more <= 50e-6);
    Ok(())
}
