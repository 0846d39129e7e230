//! Picking tasks and kernels, and wrong usage.

use serde_json::json;

use super::*;

#[test]
fn shards_cover_each_task_of_each_rank_once() {
    let sandbox = recorded(&[DOUBLE], &[&format!("repeat = 4\n{X_TO_Y}")]);
    for rank in 0..2 {
        sandbox.write(
            &format!("ranks/rank{rank}/d0/run.tape"),
            std::fs::read(sandbox.path("run.tape")).unwrap(),
        );
    }
    let tasks = |flags: String| {
        sandbox.json(&format!("replay ranks --kernels scene.toml {flags}"), 0)["tasks"]
            .as_array()
            .unwrap()
            .clone()
    };
    let mut sharded: Vec<Value> = (0..3).flat_map(|shard| tasks(format!("--shard {shard}/3"))).collect();
    sharded.sort_by_key(|task| (task["rank"].as_u64(), task["task"].to_string()));
    assert_eq!((sharded.len(), &sharded[4]["rank"]), (8, &json!(1)));
    assert_eq!(sharded, tasks(String::new()));
    assert!(tasks("--shard 8/9".into()).is_empty());
    assert!(sandbox.run("pack ranks --task 1 -o one.tape", 2).stderr.contains("--rank 1"));
    sandbox.run("pack ranks --task 1 --rank 1 -o one.tape", 0);
}

#[test]
fn slowest_picks_by_the_recorded_times() {
    let slow = format!("kernel = 1\n{X_TO_Y}");
    let sandbox = recorded(&[DOUBLE, &format!("usleep(300000); {DOUBLE}")], &[X_TO_Y, &slow, X_TO_Y]);
    assert!(
        sandbox
            .run("replay run.tape --kernels scene.toml --slowest 1", 2)
            .stderr
            .contains("--runtime-profiling")
    );
    sandbox.run("run scene.toml -o run.tape --force --runtime-profiling", 0);
    let report = sandbox.json("replay run.tape --kernel 0=k0.c --kernel 1=k0.c --slowest 1", 0);
    assert_eq!((verdicts(&report).len(), &report["tasks"][0]["func"]), (1, &json!([1])));
}

#[test]
fn another_build_is_mentioned_and_tasks_without_a_kernel_are_counted() {
    let sandbox = recorded(&[DOUBLE, DOUBLE], &[X_TO_Y, &format!("kernel = 1\n{X_TO_Y}")]);
    sandbox.write("moved/K0.c", source(DOUBLE));
    let same = sandbox.json("replay run.tape --kernels moved", 0);
    assert_eq!((&same["builds"], &same["skipped"], verdicts(&same)), (&json!([]), &json!(1), vec!["exact"]));
    let other = sandbox.run("replay run.tape --kernels moved --cflags -O0", 0).stdout;
    assert!(other.contains("differs in its flags") && other.contains("differs in its hash"), "{other}");
}

#[test]
fn wrong_usage_names_the_file_or_the_flag_and_the_cause() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    sandbox.write("broken.c", "int x = no_such_name;");
    sandbox.write("empty.c", "int x;");
    sandbox.write("unlinked.c", source("void absent(void); absent();"));
    sandbox.write("callable.bin", [0; 64]);
    for (flags, complaint) in [
        ("--kernel 0=broken.c", "no_such_name"),
        ("--kernel 0=empty.c", "empty.c: it does not export kernel_entry"),
        ("--kernel 0=unlinked.c", "unlinked.c does not load"),
        ("--kernel 0=gone.so", "gone.so"),
        ("--kernel softmax=k0.c", "k0"),
        ("--kernel k0.c", "ID=PATH"),
        ("--kernels callable.bin", "not a callable.bin"),
        ("--kernels k0.c", "--kernel ID=PATH"),
        ("--kernel 0=k0.c --task 5", "no task 0x5;"),
        ("--kernel 0=k0.c --shard 2/2", "I/N"),
        ("--kernel 0=k0.c --chain --shard 0/2", "--shard"),
    ] {
        let printed = sandbox.run(&format!("replay run.tape {flags}"), 2);
        assert!(printed.stderr.contains(complaint), "{flags}: {printed:?}");
    }
    assert_eq!(sandbox.json("replay run.tape --kernel 7=k0.c", 2)["skipped"], 1);
}

#[test]
fn a_python_reference_needs_the_wheels_command() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    sandbox.write("ref.py", "func_0 = lambda x: 2 * x");
    assert!(sandbox.run("replay run.tape --reference ref.py", 2).stderr.contains("Python wheel"));
}

#[test]
fn a_time_out_is_spelled_as_for_run() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    assert_task(&replay_with(&sandbox, "sleep(600);", "--timeout 0.2s", 1), 0, "timeout", "0.2 s");
}
