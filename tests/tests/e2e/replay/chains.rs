//! Chains, shuffles and packs.

use super::*;

const ADD_ONE: &str = "EACH Y[i] = X[i] + 1;";

#[test]
fn a_chain_from_the_runs_inputs_shows_whether_a_fix_repairs_the_result() {
    let sandbox = recorded(&[DOUBLE, ADD_ONE], &[X_TO_Y, Y_TO_Z]);
    sandbox.run("run scene.toml --save goldens", 0);
    std::fs::remove_file(sandbox.path("goldens/y.npy")).unwrap();
    sandbox.write("fixed.c", source(DOUBLE));
    sandbox.write("k0.c", source("EACH Y[i] = 2 * X[i] + (i == 5);"));
    sandbox.run("run scene.toml -o bad.tape --dump-args 3 --dump-inputs", 0);

    let replay =
        |flags: &str, code| sandbox.json(&format!("replay bad.tape --kernels scene.toml {flags}"), code);
    assert_eq!(verdicts(&replay("", 3)), ["unchecked", "not-replayable"]);
    assert_eq!(verdicts(&replay("--chain --against run.tape", 1)), ["differs", "differs"]);
    assert_eq!(verdicts(&replay("--kernel k0=fixed.c --chain --against run.tape", 0)), ["exact", "exact"]);
    assert_task(&replay("--chain --against goldens", 1), 1, "differs", "first: [5]");
    assert_eq!(verdicts(&replay("--kernel k0=fixed.c --chain --against goldens", 0)), ["unchecked", "exact"]);
}

#[test]
fn a_chain_feeds_a_wrong_output_forward_and_a_plain_replay_does_not() {
    let sandbox = recorded(&[DOUBLE, ADD_ONE], &[X_TO_Y, Y_TO_Z]);
    assert_eq!(verdicts(&replay_with(&sandbox, ADD_ONE, "--kernel 1=k1.c", 1)), ["differs", "exact"]);
    let chained = replay_with(&sandbox, ADD_ONE, "--kernel 1=k1.c --chain --task 1", 1);
    assert_task(&chained, 0, "differs", "its input in slot 0 already differs");
}

#[test]
fn a_shuffle_names_both_tasks_of_each_kind_of_missing_dependency() {
    // The second task sleeps, so that the recorded run is right by luck.
    let late = format!("usleep(50000); {ADD_ONE}");
    for (second, blamed, other) in [
        (r#"args = [{ in = "y" }, { out = "z" }]"#, 1, 0),
        (r#"args = [{ in = "z" }, { out = "x" }]"#, 0, 1),
        (r#"args = [{ in = "z" }, { out = "y" }]"#, 0, 1),
    ] {
        let ordered = recorded(&[DOUBLE, ADD_ONE], &[X_TO_Y, &format!("kernel = 1\n{second}")]);
        assert_eq!(verdicts(&replay_scene(&ordered, "--shuffle 7", 0)), ["exact", "exact"]);

        let racy = recorded(&[DOUBLE, &late], &[X_TO_Y, &format!("kernel = 1\nafter = []\n{second}")]);
        let report = replay_scene(&racy, "--shuffle 7", 1);
        assert_task(&report, blamed, "differs", "--shuffle 7 repeats this");
        assert_eq!(report["tasks"][blamed]["unordered_with"], report["tasks"][other]["task"], "{report:#}");
    }
}

#[test]
fn a_shuffle_of_independent_tasks_on_one_buffer_finds_nothing() {
    let every_other = |offset| {
        format!(r#"args = [{{ in = "x" }}, {{ out = "y", offset = {offset}, shape = [50], strides = [2] }}]"#)
    };
    let sandbox =
        recorded(&["EACH Y[2 * i] = X[i];", ADD_ONE], &[every_other(0), every_other(1), Y_TO_Z.into()]);
    assert_eq!(replay_scene(&sandbox, "--shuffle 1", 0)["counts"]["exact"], 3);
}

#[test]
fn a_pack_holds_a_task_or_its_ancestors_and_leaves_out_what_is_blanked() {
    let sandbox = recorded(&[DOUBLE, ADD_ONE], &[X_TO_Y, Y_TO_Z, X_TO_Y]);
    assert!(sandbox.run("pack run.tape --task 1 -o one.tape", 0).stdout.contains("raw memory"));
    assert_eq!(verdicts(&sandbox.json("replay one.tape --kernels scene.toml", 0)), ["exact"]);
    sandbox.run("check one.tape", 0);
    assert!(sandbox.run("pack run.tape --task 1 -o one.tape", 2).stderr.contains("--force"));
    assert!(sandbox.run("pack run.tape --task 1 -o run.tape --force", 2).stderr.contains("being read"));
    sandbox.run("pack run.tape --task 1 --blank 1:5 -o none.tape", 2);
    assert!(!sandbox.path("none.tape").exists());

    let secret = payload(&sandbox, "run.tape", 0, 0);
    for (blank, held) in [("", true), ("--blank k0:0", false)] {
        assert_eq!(
            sandbox.json(&format!("pack run.tape --task 1 --producers {blank} -o two.tape --force"), 0)["tasks"],
            2
        );
        assert_eq!(
            std::fs::read(sandbox.path("two.tape")).unwrap().windows(16).any(|it| it == &secret[..16]),
            held
        );
    }
    assert_eq!(
        verdicts(&sandbox.json("replay two.tape --kernels scene.toml", 3)),
        ["not-replayable", "exact"]
    );
}
