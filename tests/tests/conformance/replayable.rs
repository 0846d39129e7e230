//! `info` and `replay` agree on which tasks can be replayed, in every real run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use argtape::replay::{Inputs, Options, Outputs, verify};
use argtape::{Filter, Progress};
use argtape_tests::shared;

use crate::qwen::qwen;

fn folders(parent: &Path) -> impl Iterator<Item = PathBuf> {
    let paths = std::fs::read_dir(parent).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.join("args_dump").is_dir() || path.join("rank0").is_dir())
}

#[test]
fn info_counts_the_tasks_that_replay_has_every_input_of() {
    let sandbox = qwen();
    let parents = [shared("runs/healthy"), shared("runs/pa"), shared("dumps"), sandbox.path("qwen")];
    let mut with_addresses = BTreeSet::new();
    for path in parents.iter().flat_map(|parent| folders(parent)) {
        let Ok(capture) = argtape::open(&path) else { continue };
        let mut run = BTreeSet::new();
        let mut reference = |inputs: &Inputs<'_>| -> Outputs {
            run.insert((inputs.run.rank(), inputs.run.dispatch(), inputs.task.id));
            Ok(Vec::new())
        };
        verify(&capture, &mut reference, &Options::default(), &Progress::default()).unwrap();

        let info = argtape::info::info(&capture, &Filter::default()).unwrap();
        let is_listed = |&(rank, dispatch, id): &(u32, u32, _)| {
            let of_run = info
                .runs
                .iter()
                .find(|it| (it.rank.unwrap_or(0), it.dispatch.unwrap_or(0)) == (rank, dispatch));
            of_run.unwrap().replayable_tasks.iter().any(|&(first, last)| (first..=last).contains(&id))
        };
        let listed = run.iter().filter(|task| is_listed(task)).count();
        assert_eq!(listed as u64, info.totals.replayable, "{}", path.display());
        // A reference is handed a pointer as a number. Only a kernel finds nothing behind it.
        if listed < run.len() {
            assert!(info.to_string().contains("looks like a device address"), "{info}");
            with_addresses.insert(path.file_name().unwrap().to_string_lossy().into_owned());
        }
    }
    assert_eq!(Vec::from_iter(with_addresses), ["hazards", "two-ranks"]);
}

#[test]
fn a_kernel_that_follows_its_context_is_refused_where_info_says_so() {
    let sandbox = qwen();
    std::os::unix::fs::symlink(shared("runs/healthy/two-ranks"), sandbox.path("ranks")).unwrap();
    sandbox.write("k.c", "#include <argtape.h>\nARGTAPE_KERNEL(a) { *(volatile int *)((int64_t *)a)[4]; }\n");
    assert_eq!(sandbox.json("replay ranks --kernel 1=k.c", 3)["counts"]["not-replayable"], 2);
    let info = sandbox.json("info ranks", 0);
    assert_eq!([&info["tasks"], &info["replayable"]], [4, 2]);

    let advice = sandbox.run("info qwen/healthy", 0).stdout;
    assert!(advice.contains("--inputs, or dump again at simpler's level `full`, which writes 4"), "{advice}");
}
