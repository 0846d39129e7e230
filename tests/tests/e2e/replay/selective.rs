//! Replay from captures that hold only some payloads.

use super::*;

#[test]
fn a_control_tensor_alone_sends_the_kernel_down_the_recorded_path() {
    let buffers = r#"buffer = [{ name = "x", dtype = "float32", shape = [100], seed = 1 },
                               { name = "y", dtype = "float32", shape = [100] },
                               { name = "lengths", dtype = "int32", shape = [1], fill = 37 }]"#;
    let body = r#"int turns = 0; EACH Y[i] = 0; while (turns < *SLOT(int, 2)) Y[0] += X[turns++];
                  fprintf(stderr, "turns=%d.\n", turns);"#;
    let sandbox = scene(&[body], buffers, &[r#"args = [{ in = "x" }, { out = "y" }, { in = "lengths" }]"#]);
    sandbox.run("run scene.toml -o control.tape --dump-args 3 --dump-args-payload-slot 2", 0);
    sandbox.run("run scene.toml -o bare.tape --dump-args 3", 0);

    assert_task(
        &sandbox.json("replay control.tape --kernels scene.toml", 3),
        0,
        "not-replayable",
        "payload of slot 0",
    );
    for (tape, turns, zeros) in
        [("control", "turns=37.", "slot 0 `x` ran"), ("bare", "turns=0.", "slots 0, 2 ran")]
    {
        let printed = sandbox.run(&format!("replay {tape}.tape --kernels scene.toml --zero-fill"), 3);
        assert!(printed.stderr.contains(turns) && printed.stdout.contains(zeros), "{printed:?}");
        assert!(printed.stdout.contains("1 unchecked"), "{printed:?}");
    }
}

#[test]
fn set_arg_overrides_a_scalar_or_a_tensor() {
    let task = r#"args = [{ in = "x" }, { out = "y" }, { scalar = 0.5, dtype = "float32" }]"#;
    let sandbox = recorded(&["EACH Y[i] = X[i] * argtape_f32(a, 2);"], &[task]);
    sandbox.run("run scene.toml -o outputs.tape --dump-args 3 --dump-args-payload-slot 1 --save saved", 0);
    let replay =
        |flags: &str, code| sandbox.run(&format!("replay outputs.tape --kernels scene.toml {flags}"), code);
    replay("", 3);
    assert!(replay("--set-arg 0=@saved/x.npy", 0).stdout.contains("1 exact"));
    assert!(replay("--set-arg 0=@saved/x.npy --set-arg 2=0.25", 1).stdout.contains("differs"));
    assert!(replay("--set-arg 0=@saved/y.npy --set-arg 2=1", 0).stdout.contains("1 exact"));
    for (flag, complaint) in [
        ("0=1", "is a tensor"),
        ("2=@saved/x.npy", "is a scalar"),
        ("9=1", "no such slot"),
        ("2=abc", "abc"),
        ("0=@no.npy", "no.npy"),
    ] {
        assert!(replay(&format!("--set-arg {flag}"), 2).stderr.contains(complaint), "{flag}");
    }
}

#[test]
fn a_fingerprint_confirms_equal_outputs_and_refutes_distant_ones() {
    let sandbox = scene(&[DOUBLE], BUFFERS, &[X_TO_Y]);
    sandbox.run("run scene.toml -o run.tape --dump-args 3 --dump-args-payload-slot 0 --fingerprint", 0);
    assert_task(&replay_with(&sandbox, DOUBLE, "", 0), 0, "exact", "");
    assert_task(&replay_with(&sandbox, "EACH Y[i] = 3 * X[i];", "", 1), 0, "differs", "fingerprint");
    assert_task(
        &replay_with(&sandbox, "EACH Y[i] = 2 * X[n - 1 - i];", "", 3),
        0,
        "unchecked",
        "--exact makes that a finding",
    );
    assert_task(&replay_with(&sandbox, "EACH Y[i] = 2 * X[n - 1 - i];", "--exact", 1), 0, "differs", "hash");
}

#[test]
fn a_damaged_input_is_never_restored() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    let input = payload(&sandbox, "run.tape", 0, 0);
    let mut tape = std::fs::read(sandbox.path("run.tape")).unwrap();
    let at = tape.windows(input.len()).position(|bytes| bytes == input).unwrap();
    tape[at + 9] ^= 1;
    sandbox.write("flipped.tape", tape);
    assert_task(&sandbox.json("replay flipped.tape --kernels scene.toml", 1), 0, "not-replayable", "damaged");
}
