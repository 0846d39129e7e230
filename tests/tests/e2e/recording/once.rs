//! Weights that are taken once, and replayed from one mapping.

use std::fs;

use argtape_tests::{Sandbox, sandbox};

use super::{PLATFORMS, await_hang, task_number, with_payload};

/// `y[i] = w[4096 i] + 1`. Its scalar has it write past `y`, or into the middle of `w`, or hang.
const PICK: &str = r#"
#include <argtape.h>
#include <unistd.h>

ARGTAPE_KERNEL(args) {
    int32_t *w = ARGTAPE_DATA(int32_t, argtape_tensor_arg(args, 0));
    int32_t *y = ARGTAPE_DATA(int32_t, argtape_tensor_arg(args, 1));
    for (int i = 0; i < 16; i++) y[i] = w[4096 * i] + 1;
    if (argtape_i32(args, 2) == 1) y[16] = 1000;
    if (argtape_i32(args, 2) == 2) w[40960] = w[40961] + 1;
    while (argtape_i32(args, 2) == 4) pause();
}
"#;

/// A chain of six tasks that read `w`, which lies right behind task 3's output. That task gets `fault`.
fn layer(sandbox: &Sandbox, fault: i32) {
    let buffers = "{ name = 'y', dtype = 'int32', shape = [6, 16] }, \
                   { name = 'w', dtype = 'int32', shape = [100, 1000], seed = 1 }";
    let mut scene = format!("kernel = [{{ id = 0, source = 'pick.c' }}]\nbuffer = [{buffers}]\n");
    for (task, row) in [0, 1, 2, 5, 4, 3].into_iter().enumerate() {
        let scalar = if task == 3 { fault } else { 0 };
        let after = task.checked_sub(1).map(|task| task.to_string()).unwrap_or_default();
        scene += &format!(
            "[[task]]\nkernel = 0\nafter = [{after}]\nargs = [{{ in = 'w' }}, \
             {{ out = 'y', offset = {}, shape = [16] }}, {{ scalar = {scalar}, dtype = 'int32' }}]\n",
            16 * row
        );
    }
    sandbox.write("pick.c", PICK);
    sandbox.write("scene.toml", scene);
}

fn verdicts(sandbox: &Sandbox, args: &str, code: i32) -> Vec<String> {
    let report = sandbox.json(&format!("replay {args} --kernels scene.toml --jobs 1"), code);
    report["tasks"].as_array().unwrap().iter().map(|task| task["verdict"].as_str().unwrap().into()).collect()
}

#[test]
fn a_tape_with_weights_taken_once_equals_a_full_one() {
    let sandbox = sandbox!();
    layer(&sandbox, 0);
    sandbox.run("run scene.toml -o full", 0);
    for platform in PLATFORMS {
        sandbox.run(&format!("run scene.toml -o once --force -p {platform} --dump-once"), 0);
        sandbox.run("diff once full --exact", 0);
    }
    sandbox.run("check once", 0);
    assert_eq!(verdicts(&sandbox, "once", 0), ["exact"; 6]);
    assert_eq!(verdicts(&sandbox, "once --chain", 0), ["exact"; 6]);
    assert_eq!(verdicts(&sandbox, "once --strict", 0), ["exact"; 6]);

    sandbox.run("run scene.toml -o few --dump-args 3 --dump-once w", 0);
    assert_eq!(with_payload(&sandbox, "few", "full"), (0..6).map(|task| (task, 0)).collect::<Vec<_>>());
    assert!(sandbox.run("run scene.toml -o t --dump-once y", 2).stderr.contains("a task writes that buffer"));
    assert!(sandbox.run("run scene.toml -o t --dump-once x", 2).stderr.contains("there are y, w"));
}

#[test]
fn a_change_to_them_is_a_finding_and_no_reader_is_blamed() {
    let sandbox = sandbox!();
    layer(&sandbox, 0);
    sandbox.run("run scene.toml -o good --dump-once w", 0);
    layer(&sandbox, 1);
    let changed =
        |printed: argtape_tests::Printed| assert!(printed.stderr.contains("changed"), "{printed:?}");
    changed(sandbox.run("run scene.toml -o bad --dump-once w", 0));
    changed(sandbox.run("export bad --format npy -o npy", 0));
    sandbox.run("pack bad --task 4 -o packed", 0);
    assert_eq!(verdicts(&sandbox, "packed", 3), ["not-replayable"]);

    let check = sandbox.json("check bad", 1);
    let message = check["findings"][0]["message"].as_str().unwrap();
    assert!(message.starts_with("buffer \"w\" was taken once") && message.contains("bytes 0.."), "{message}");
    assert_eq!(task_number(&check["suspects"][0]["task"]), 3);
    assert_eq!(verdicts(&sandbox, "bad --task 4 --task 5", 3), ["not-replayable"; 2]);
    assert_eq!(sandbox.json("diff bad good", 1)["causes"].as_array().unwrap().len(), 0);
    let answer = sandbox.json("debug bad --kernels scene.toml", 1);
    let causes = answer["causes"].as_array().unwrap();
    assert_eq!(causes.iter().map(|cause| task_number(&cause["task"])).collect::<Vec<_>>(), [3]);
}

#[test]
fn a_kernel_that_writes_into_mapped_weights_is_caught_and_spoils_no_later_task() {
    let sandbox = sandbox!();
    // Recorded without the fault, so that all tasks have the same weights.
    layer(&sandbox, 3);
    sandbox.run("run scene.toml -o t", 0);
    sandbox.write("pick.c", PICK.replace("== 2", "== 3"));
    let found = verdicts(&sandbox, "t", 1);
    assert_eq!(
        found.iter().map(|verdict| verdict == "exact").collect::<Vec<_>>(),
        [true, true, true, false, true, true]
    );
    let said = sandbox.run("replay t --kernels scene.toml", 1).stdout;
    assert!(said.contains("163840 bytes from its first element") && said.contains("pick.c:10"), "{said}");
}

#[test]
fn a_killed_run_keeps_the_weights_and_says_that_they_were_not_checked_again() {
    let sandbox = sandbox!();
    layer(&sandbox, 4);
    let mut child = sandbox.command("run scene.toml -o t --dump-once").spawn().unwrap();
    // Three tasks, and the input and the scalar of the one that hangs.
    await_hang(&sandbox, 6, 11);
    child.kill().and_then(|()| child.wait()).unwrap();

    let check = sandbox.json("check t", 1);
    assert!(check["notes"].to_string().contains("checked again"), "{check}");
    assert_eq!(verdicts(&sandbox, "t --task 0 --task 2", 1), ["exact"; 2]);
}

/// Sets the 1,024 values of `y` that its scalar names, from the first of `w`.
const PART: &str = r#"
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    const int32_t part = argtape_i32(args, 2);
    for (int i = 0; i < 1024; i++)
        ARGTAPE_AT(int32_t, argtape_tensor_arg(args, 1), 1024 * part + i) =
            ARGTAPE_AT(int32_t, argtape_tensor_arg(args, 0), i) ^ 0x5eed0000 + part;
}
"#;
const WEIGHT_BYTES: u64 = 64 * 512 * 4;

/// A chain of 16 tasks. Each reads its own columns of `w`, and sets a sixteenth of the in-out `y`.
fn tiles(sandbox: &Sandbox) {
    let mut scene = "kernel = [{ id = 0, source = 'part.c' }]\nbuffer = [\
        { name = 'w', dtype = 'int32', shape = [64, 512], seed = 1 }, \
        { name = 'y', dtype = 'int32', shape = [16, 1024], seed = 2 }]\n"
        .to_owned();
    for task in 0..16 {
        scene += &format!(
            "[[task]]\nkernel = 0\nargs = [{{ in = 'w', offset = {}, shape = [64, 32], strides = [512, 1] }}, \
             {{ inout = 'y' }}, {{ scalar = {task}, dtype = 'int32' }}]\n",
            32 * task
        );
    }
    sandbox.write("part.c", PART);
    sandbox.write("scene.toml", scene);
}

fn stored_bytes(sandbox: &Sandbox, tape: &str) -> u64 {
    argtape::open(sandbox.path(tape)).unwrap().runs()[0].summary().stored_bytes
}

/// Records [`tiles`] into a tape that stores less than `most` beside the weights. A record that arrives far ahead of
/// its turn is stored whole. With rings that are much smaller than the in-out, none can, however busy the host is.
fn record_within(sandbox: &Sandbox, tape: &str, flags: &str, most: u64) {
    sandbox.run(&format!("run scene.toml -o {tape} --dump-once --ring-size 4KiB {flags}"), 0);
    let stored = stored_bytes(sandbox, tape);
    assert!(stored < WEIGHT_BYTES + most, "{stored} bytes are stored");
}

#[test]
fn tiles_of_weights_and_a_patched_in_out_are_exported_and_packed_as_they_were() {
    let sandbox = sandbox!();
    tiles(&sandbox);
    sandbox.run("run scene.toml -o full", 0);
    record_within(&sandbox, "once", "", 2 * 65_536 + 4096);
    sandbox.run("check once", 0);
    sandbox.run("diff once full --exact", 0);
    for format in ["tape", "simpler"] {
        sandbox.run(&format!("export once --format {format} -o {format}"), 0);
        sandbox.run(&format!("diff {format} full --exact"), 0);
        assert_eq!(verdicts(&sandbox, format, 0), ["exact"; 16]);
    }
    // A pack has the task's tile, and no other weight.
    sandbox.run("pack once --task 9 -o packed", 0);
    assert!(stored_bytes(&sandbox, "packed") <= WEIGHT_BYTES / 16 + 65_536 + 4200);
    assert_eq!(verdicts(&sandbox, "packed", 0), ["exact"]);
}

#[test]
fn keep_last_and_a_budget_hold_with_shared_bytes() {
    let sandbox = sandbox!();
    tiles(&sandbox);
    record_within(&sandbox, "last", "--keep-last 2", 65_536 + 3 * 4096);
    assert_eq!(
        with_payload(&sandbox, "last", "full"),
        [(14, 0), (14, 1), (14, 1), (15, 0), (15, 1), (15, 1)]
    );
    assert_eq!(verdicts(&sandbox, "last --task 14 --task 15", 0), ["exact"; 2]);

    sandbox.run(&format!("run scene.toml -o fits --dump-once --budget {WEIGHT_BYTES}"), 0);
    assert_eq!(with_payload(&sandbox, "fits", "full"), (0..16).map(|task| (task, 0)).collect::<Vec<_>>());
    assert_eq!(stored_bytes(&sandbox, "fits"), WEIGHT_BYTES);
    let said = sandbox.run("run scene.toml -o small --dump-once --budget 100KiB", 0).stderr;
    assert!(said.contains("1 buffer could not be taken once"), "{said}");
    assert!(stored_bytes(&sandbox, "small") <= 100 << 10);
}

#[test]
fn a_flipped_byte_is_damage_to_the_payloads_that_hold_it_and_blames_no_task() {
    let sandbox = sandbox!();
    tiles(&sandbox);
    record_within(&sandbox, "t", "", 2 * 65_536 + 4096);
    let capture = argtape::open(sandbox.path("t")).unwrap();
    let run = &capture.runs()[0];
    let payload = |task, nth: usize| run.read(&run.records(argtape::TaskId(task)).unwrap()[nth]).unwrap();
    let whole = fs::read(sandbox.path("t")).unwrap();
    // A row of task 5's tile; what task 14 wrote, which task 15 got too.
    for (bytes, lost) in [(&payload(5, 0)[..128], &[5][..]), (&payload(15, 1)[14 * 4096..][..128], &[14, 15])]
    {
        let mut file = whole.clone();
        file[whole.windows(128).position(|it| it == bytes).unwrap() + 7] ^= 0x10;
        sandbox.write("flipped", file);
        let damage =
            argtape::open(sandbox.path("flipped")).unwrap().runs()[0].verify(&Default::default()).unwrap();
        let mut tasks: Vec<u64> = damage.iter().map(|it| it.record.unwrap().0.0).collect();
        tasks.dedup();
        assert_eq!(tasks, lost);
        sandbox.run("check flipped", 1);
        let diff = sandbox.json("diff flipped t", 1);
        assert!(diff["verdict"] == "damaged" && diff["first"].is_null(), "{diff}");
        assert!(!verdicts(&sandbox, "flipped", 1).contains(&"differs".to_owned()));
    }
}
