//! Small buggy kernels, one for each kind of bug, and their correct twins.

use serde_json::json;

use super::*;

/// The twin is clean under the strictest flags; each bug gets its verdict, slot and words.
#[track_caller]
fn check(sandbox: &Sandbox, bugs: &[(&str, &str, &str, Option<u64>, &str)]) {
    let twin = replay_scene(sandbox, "--strict --repeat 3", 0);
    assert!(verdicts(&twin).iter().all(|&verdict| verdict == "exact"), "{twin:#}");
    for &(body, flags, verdict, slot, words) in bugs {
        let report = replay_with(sandbox, body, flags, 1);
        assert_task(&report, 0, verdict, words);
        assert_eq!(report["first_bad"]["slot"], json!(slot), "{body}");
    }
}

#[test]
fn accesses_outside_a_buffer_name_the_slot_and_the_distance() {
    let and = |more: &str| format!("{DOUBLE} {more}");
    check(
        &recorded(&[DOUBLE], &[X_TO_Y]),
        &[
            (&and("Y[n + 1] = X[n + 1];"), "", "differs", Some(1), "4 bytes past the end of slot 1"),
            (&and("Y[-1] = 0;"), "", "differs", Some(1), "4 bytes before the start of slot 1"),
            (
                &and("Y[n + 5000] = 0;"),
                "",
                "crashed",
                Some(1),
                "SIGSEGV: a bad write 20000 bytes past the end of slot 1",
            ),
            (&and("X[n + 5000];"), "", "crashed", Some(0), "20000 bytes past the end of slot 0"),
            (&and("X[-1];"), "--strict", "crashed", Some(0), "4 bytes before the start of slot 0"),
            (&and("Y[0] += X[n];"), "", "differs", Some(1), "reads outside the buffer of slot 0"),
            (&and("X[3] = 7;"), "", "differs", Some(0), "writes into the input in slot 0, 12 bytes"),
        ],
    );
}

#[test]
fn wrong_unwritten_and_reread_outputs_are_named() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    let short = "n -= 4; EACH Y[i] = 2 * X[i];";
    check(
        &sandbox,
        &[
            ("EACH Y[i] = 2 * X[i] + (i == 17);", "", "differs", Some(1), "first: [17]"),
            (short, "", "differs", Some(1), "4 of 100 elements of slot 1 (first: [96]) are left unwritten"),
            (
                "EACH Y[i] += 2 * X[i];",
                "",
                "differs",
                Some(1),
                "reads the output in slot 1 before writing it",
            ),
            // The larger of a number and NaN is the number, so one fill alone would pass this.
            ("EACH Y[i] = fmaxf(Y[i], 2 * X[i]);", "", "differs", Some(1), "slot 1"),
            ("EACH Y[i] = 2 * X[i] * (1 + 2e-7f);", "--exact", "differs", Some(1), "wrong"),
        ],
    );
    assert_task(&replay_with(&sandbox, short, "--partial k0:1", 0), 0, "exact", "");
    assert_task(
        &replay_with(&sandbox, "EACH Y[i] = 2 * X[i] * (1 + 2e-7f);", "", 0),
        0,
        "close",
        "by rounding only",
    );
}

#[test]
fn every_way_to_die_is_a_verdict() {
    check(
        &recorded(&[DOUBLE], &[X_TO_Y]),
        &[
            ("abort();", "", "crashed", None, "SIGABRT"),
            ("if (fork()) abort(); pause();", "", "crashed", None, "SIGABRT"),
            ("exit(0);", "", "crashed", None, "exit(0)"),
            ("*(volatile int *)a[5] = 1;", "", "crashed", None, "at address 0x0"),
            (
                "volatile char deep[4096]; deep[0] = 1; kernel_entry(a); deep[1] = 2;",
                "",
                "crashed",
                None,
                "SIGSEGV",
            ),
            ("for (;;) pause();", "--timeout 0.2", "timeout", None, "0.2 s"),
        ],
    );
}

#[test]
fn a_window_of_a_large_buffer_may_be_read_around_but_not_written_around() {
    let buffers = r#"buffer = [{ name = "x", dtype = "float32", shape = [512, 512], seed = 1 },
                               { name = "y", dtype = "float32", shape = [512, 512] }]"#;
    let window = "offset = 70000, shape = [4, 8], strides = [512, 1]";
    let copy = "EACH Y[i / 8 * 512 + i % 8] = X[i / 8 * 512 + i % 8];";
    let and = |more: &str| format!("{copy} {more}");
    let task = format!("args = [{{ in = \"x\", {window} }}, {{ out = \"y\", {window} }}]");
    let sandbox = scene(&[&and("X[9]; X[100000]; X[-60000];")], buffers, &[&task]);
    sandbox.run("run scene.toml -o run.tape", 0);
    check(
        &sandbox,
        &[
            (&and("Y[8] = 1;"), "", "differs", Some(1), "between the elements of slot 1"),
            (&and("Y[100000] = 1;"), "", "differs", Some(1), "past the end of slot 1, inside its buffer"),
            (&and("Y[0] += X[100000];"), "", "differs", Some(1), "reads outside the view of slot 0"),
        ],
    );
}

#[test]
fn an_unwritten_element_passes_where_the_capture_shows_what_it_held() {
    let half = "n /= 2; EACH Y[i] = X[i];";
    let second = r#"kernel = 1
                    args = [{ in = "z" }, { out = "y" }]"#;
    let after_a_writer = recorded(&[DOUBLE, half], &[X_TO_Y, second]);
    assert_eq!(verdicts(&replay_scene(&after_a_writer, "", 0)), ["exact", "exact"]);

    let alone = recorded(&[half], &[X_TO_Y]);
    assert_task(&replay_scene(&alone, "", 3), 0, "unchecked", "--partial 0:1");
    alone.run("run scene.toml -o run.tape --force --dump-outputs-before", 0);
    assert_task(&replay_scene(&alone, "", 0), 0, "exact", "");
    assert_task(&replay_with(&alone, "", "", 1), 0, "differs", "50 of 100 elements");
}

#[test]
fn overlapping_arguments_overlap_in_replay() {
    let shifted = r#"args = [{ in = "x", shape = [99] }, { out = "x", offset = 1, shape = [99] }]"#;
    check(
        &recorded(&["EACH Y[i] = X[i] + 1;"], &[shifted]),
        &[("for (int i = n; i--;) Y[i] = X[i] + 1;", "", "differs", Some(1), "98 of 99")],
    );
}

#[test]
fn repeating_exposes_chance_and_a_reliance_on_the_order_of_blocks() {
    let task = format!("blocks = 4\n{X_TO_Y}");
    let own = "for (int i = 25 * block; i < 25 * block + 25; i++) Y[i] = X[i];";
    let spill = format!("{own} if (block < 3) Y[25 * block + 25] = 0;");
    let sandbox = recorded(&[own], &[&task]);
    assert_task(&replay_with(&sandbox, &spill, "", 0), 0, "exact", "");
    check(
        &sandbox,
        &[
            (
                &spill,
                "--repeat 2",
                "differs",
                Some(1),
                "changes at [25] in run 2, with its blocks in another order",
            ),
            (
                &format!("{own} static int calls; if (++calls == 16) Y[99]++;"),
                "--repeat 5",
                "differs",
                Some(1),
                "not deterministic",
            ),
        ],
    );
}

#[test]
fn kernels_that_wait_for_each_other_run_at_once() {
    let meet =
        "Y[block] = X[block]; argtape_barrier(); for (int i = 4 + block; i < n; i += 4) Y[i] = Y[3 - block];";
    let blocks = recorded(&[meet], &[&format!("blocks = 4\n{X_TO_Y}")]);
    check(&blocks, &[(&meet.replace("argtape_barrier();", ""), "", "differs", Some(1), "slot 1")]);
    let spin =
        "static _Atomic int arrived; int mine = arrived++; while (arrived < (mine / 4 + 1) * 4) usleep(100);";
    assert_task(&replay_with(&blocks, &meet.replace("argtape_barrier();", spin), "", 0), 0, "exact", "");

    let flag = "_Atomic int *turn = argtape_cluster_memory(1, 4);";
    let ask = format!("{flag} *turn = 1; while (*turn != 2) usleep(100); EACH Y[i] += 1;");
    let answer = format!("{flag} while (*turn != 1) usleep(100); {DOUBLE} *turn = 2;");
    check(&recorded(&[&ask, &answer], &[&format!("kernel = [0, 1]\n{X_TO_Y}")]), &[]);
}

#[test]
fn a_device_pointer_in_a_scalar_is_no_crash() {
    for address in ["0x124000000000", "0x7fff000000001000"] {
        let task = format!(
            r#"args = [{{ in = "x" }}, {{ out = "y" }}, {{ scalar = {address}, dtype = "uint64" }}]"#
        );
        let sandbox = recorded(&[DOUBLE], &[&task]);
        assert_task(
            &replay_with(&sandbox, "EACH Y[i] = ((float *)a[2])[i + 9];", "", 3),
            0,
            "not-replayable",
            "slot 2 is a device address",
        );
        assert_task(&replay_with(&sandbox, "*(volatile int *)16 = 1;", "", 1), 0, "crashed", "0x10");
    }
}
