//! Samples in the spellings of simpler's later releases, and of other tools. No run produced the dumps.

use argtape::tensors::Goldens;
use argtape_tests::{Sandbox, sandbox, shared};

fn among_samples() -> Sandbox {
    let sandbox = sandbox!();
    for entry in std::fs::read_dir(shared("dumps-later")).unwrap() {
        let entry = entry.unwrap();
        std::os::unix::fs::symlink(entry.path(), sandbox.path(entry.file_name())).unwrap();
    }
    sandbox
}

#[test]
fn each_later_dump_gets_its_answer() {
    let sandbox = among_samples();
    for (command, code, answer) in [
        ("info discarded", 1, "incomplete; lost 500 records, 1 payload"),
        ("diff window-good window-good", 0, "Equal"),
        ("diff window-good window-bad", 1, "dispatch 1"),
        ("check window-good", 0, "3 executions"),
        ("check window-bad", 1, "NaN"),
        ("info orphan", 2, "killed, crashed or hung"),
        ("info func-1024", 0, "func 1024"),
        ("diff graph-good graph-wrong", 1, "100000400, func 1: same inputs"),
        ("check graph-nan", 1, "100000400, func 1, made a NaN"),
        ("diff tensor-files/run tensor-files/npu.pt", 0, "Equal"),
        ("diff tensor-files/run tensor-files/y.npz", 0, "Equal"),
        ("diff tensor-files/run-fp4 tensor-files/fp4.npy", 0, "Equal"),
    ] {
        let printed = sandbox.run(command, code);
        assert!(printed.stdout.contains(answer) || printed.stderr.contains(answer), "{command}: {printed:?}");
    }
}

#[test]
fn the_later_swimlane_marks_every_dispatch() {
    let sandbox = among_samples();
    std::fs::create_dir(sandbox.path("run")).unwrap();
    std::os::unix::fs::symlink(
        sandbox.path("scheduler-tasks.json"),
        sandbox.path("run/chip_swimlane_records.json"),
    )
    .unwrap();
    let tasks = argtape::open(sandbox.path("run")).unwrap().runs()[0].tasks().unwrap();
    assert_eq!(tasks.iter().filter_map(|task| task.timing.as_ref()?.dispatch).count(), 5);
}

#[test]
fn tensors_are_found_among_other_things_that_people_save() {
    let goldens = Goldens::open(shared("dumps-later/tensor-files")).unwrap();
    let names = Vec::from_iter(goldens.entries().iter().map(|entry| entry.name()));
    assert_eq!(names, ["defaultdict.y", "fp4", "npscalar.y", "npu", "topk.values", "topk.indices", "y.y"]);
    assert!(goldens.entries().iter().all(|entry| entry.read().is_ok()));
}
