//! Folders of ranks, in each layout.

use argtape_model::MemorySource;
use argtape_tests::{Sandbox, sandbox};

use super::samples::*;

/// The rank, dispatch and task count of each run; and the warnings.
fn opened(sandbox: &Sandbox, folder: &str) -> (Vec<(u32, u32, u64)>, String) {
    let capture = open(sandbox, folder);
    let runs = capture.runs().iter().map(|run| (run.rank(), run.dispatch(), run.summary().counts.tasks));
    (runs.collect(), capture.warnings().join("\n"))
}

fn dumps(sandbox: &Sandbox, folders: &[&str]) {
    folders.iter().zip(1..).for_each(|(folder, tasks)| write_dump(sandbox, folder, manifest(&chain(tasks))));
}

fn tape(sandbox: &Sandbox, name: &str, rank: Option<u32>, ranks: Option<u32>) {
    let mut source = MemorySource::new(name);
    (source.meta_mut().rank, source.meta_mut().ranks) = (rank, ranks);
    source.push(task(0, [0, -1, -1], 0), Vec::new());
    sandbox.write_tape(name, source);
}

#[test]
fn ranks_and_dispatches_sort_as_numbers_and_gaps_are_named() {
    let sandbox = sandbox!();
    dumps(
        &sandbox,
        &[
            "w/dfx_outputs/rank10/d0",
            "w/dfx_outputs/rank2/d10",
            "w/dfx_outputs/rank2/d9",
            "w/dfx_outputs/rank0",
        ],
    );
    let (runs, warnings) = opened(&sandbox, "w");
    assert_eq!(runs, [(0, 0, 4), (2, 9, 3), (2, 10, 2), (10, 0, 1)]);
    assert!(warnings.contains("ranks 1, 3, 4") && warnings.contains("dispatch 0 is missing"), "{warnings}");
    assert_eq!(opened(&sandbox, "w/dfx_outputs/rank2").0, [(2, 9, 3), (2, 10, 2)]);
}

#[test]
fn dispatches_that_were_pinned_to_no_chip_come_after_the_last_rank() {
    let sandbox = sandbox!();
    dumps(&sandbox, &["w/rank0/d0", "w/rank_local/d0", "w"]);
    let (runs, warnings) = opened(&sandbox, "w");
    assert_eq!(runs, [(0, 0, 1), (1, 0, 2), (1, 1, 3)]);
    assert!(warnings.contains("shown as rank 1"));
}

#[test]
fn dependencies_that_lie_alone_belong_to_the_next_dispatch() {
    let sandbox = sandbox!();
    dumps(&sandbox, &["w/rank0/d1"]);
    sandbox.write("w/rank0/d0/deps.json", r#"{"tasks": [{"task_id": "0", "block_num": 5}]}"#);
    assert_eq!(open_run(&sandbox, "w").tasks().unwrap()[0].blocks, Some(5));
}

#[test]
fn a_tapes_rank_comes_from_its_path_else_from_the_tape() {
    let sandbox = sandbox!();
    for (name, rank) in [
        ("a/rank0.tape", None),
        ("a/rank1.tape", None),
        ("b/rank0/d0/run.tape", None),
        ("b/rank1/d0/run.tape", None),
    ] {
        tape(&sandbox, name, rank, None);
    }
    tape(&sandbox, "c/x.tape", Some(1), Some(3));
    tape(&sandbox, "c/y.tape", Some(0), Some(3));
    for folder in ["a", "b", "c"] {
        let (runs, warnings) = opened(&sandbox, folder);
        assert_eq!(
            (runs, warnings.contains("rank 2 is missing")),
            (vec![(0, 0, 1), (1, 0, 1)], folder == "c")
        );
    }
    tape(&sandbox, "c/z.tape", Some(0), None);
    let error = argtape::open(sandbox.path("c")).unwrap_err().to_string();
    assert!(error.contains("y.tape") && error.contains("z.tape") && error.contains("both rank 0"), "{error}");
}

#[test]
fn an_unreadable_rank_is_damage_and_hides_no_other() {
    let sandbox = sandbox!();
    dumps(&sandbox, &["w/rank0/d0", "w/rank1/d0", "w/rank2/d0"]);
    std::fs::remove_file(sandbox.path("w/rank1/d0/args_dump/args_dump.json")).unwrap();
    sandbox.write("w/rank3.tape", "not a tape");
    assert_eq!(opened(&sandbox, "w").0, [(0, 0, 1), (1, 0, 0), (2, 0, 3), (3, 0, 0)]);
    let exported = sandbox.json("export w --format raw -o out", 1);
    assert_eq!((&exported["payloads"], exported["damage"].as_array().unwrap().len()), (&8.into(), 2));
}

#[test]
fn several_runs_are_exported_into_folders_that_open_again() {
    let sandbox = sandbox!();
    dumps(&sandbox, &["w/rank0/d0", "w/rank0/d1", "w/rank1/d0"]);
    for format in ["tape", "simpler"] {
        sandbox.run(&format!("export w --format {format} -o {format}"), 0);
        assert_eq!(opened(&sandbox, format), opened(&sandbox, "w"));
    }
    sandbox.run("export w --format npy --task 2 --stage after -o npy", 0);
    assert_eq!(names(sandbox.path("npy")), ["rank1"]);
    assert_eq!(names(sandbox.path("npy/rank1/d0")), ["0x0000000000000002_after_1.npy"]);
}
