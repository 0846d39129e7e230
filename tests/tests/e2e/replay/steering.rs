//! Rare placements and refusals, made to happen.

use super::*;

#[track_caller]
fn steered(sandbox: &Sandbox, rule: &str, code: i32) -> Value {
    sandbox.write("rules.toml", format!("[[rule]]\nat = \"placement\"\n{rule}"));
    replay_scene(sandbox, "--steer rules.toml", code)
}

#[test]
fn a_kernel_fails_only_at_a_misaligned_address() {
    let sandbox = recorded(&["Y = (float *)((uintptr_t)Y & ~15ul); EACH Y[i] = X[i];"], &[X_TO_Y]);
    assert_task(&steered(&sandbox, "slot = 1\noffset = 16", 0), 0, "exact", "");
    assert_task(
        &steered(&sandbox, "buffer = \"y\"\noffset = 4", 1),
        0,
        "differs",
        "4 bytes before the start of slot 1",
    );
}

#[test]
fn a_kernel_fails_only_when_two_buffers_alias() {
    let sandbox = recorded(&["EACH Y[i] = X[n - 1 - i];"], &[X_TO_Y]);
    sandbox.run("replay run.tape --kernels scene.toml", 0);
    assert_task(&steered(&sandbox, "slot = 1\nalias = 0", 1), 0, "differs", "50 of 100 elements wrong");
    sandbox.write(
        "k0.c",
        source("for (int i = 0; i < n / 2; i++) { float x = X[i]; Y[i] = X[n - 1 - i]; Y[n - 1 - i] = x; }"),
    );
    assert_task(&steered(&sandbox, "slot = 1\nalias = 0", 0), 0, "exact", "");
}

#[test]
fn a_refused_payload_leaves_every_other_task_replayable() {
    let sandbox = scene(&[DOUBLE], BUFFERS, &[&format!("repeat = 3\n{X_TO_Y}")]);
    sandbox.write("arena.toml", "[[rule]]\nat = \"arena\"\ntask = 1\nslot = 0\nfail = true");
    sandbox.command("run scene.toml -o run.tape --steer arena.toml").output().unwrap();
    let report = replay_scene(&sandbox, "", 3);
    assert_eq!(verdicts(&report), ["exact", "not-replayable", "exact"]);
    assert_task(&report, 1, "not-replayable", "injected");
}

#[test]
fn refusals_impossible_requests_and_idle_rules_are_reported() {
    let sandbox = recorded(&[DOUBLE], &[&format!("repeat = 3\n{X_TO_Y}")]);
    let refused = steered(&sandbox, "slot = 0\nnth = 2\nfail = true", 3);
    assert_eq!(verdicts(&refused), ["exact", "not-replayable", "exact"]);
    assert!(
        steered(&sandbox, "task = 9\noffset = 4", 0)["notes"][0]
            .as_str()
            .unwrap()
            .contains("rule 1 never fired")
    );
    assert_eq!(steered(&sandbox, "align = \"64KiB\"\nbytes = 9000", 0)["counts"]["exact"], 3);
    for rule in ["bytes = 8", "slot = 1\nalias = 7"] {
        sandbox.write("rules.toml", format!("[[rule]]\nat = \"placement\"\n{rule}"));
        assert!(
            sandbox
                .run("replay run.tape --kernels scene.toml --steer rules.toml", 2)
                .stderr
                .contains("a steering hook")
        );
    }
}
