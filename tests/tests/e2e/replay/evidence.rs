//! What a capture must show before a task passes, and before it is blamed.

use serde_json::json;

use super::*;

const HALF: &str = "n /= 2; EACH Y[i] = 2 * X[i];";

#[test]
fn unwritten_elements_are_a_fault_only_if_a_result_depends_on_them() {
    let replayed = |reader: &str, code| {
        recorded(&[HALF, reader], &[X_TO_Y, Y_TO_Z]).json("replay run.tape --kernels scene.toml", code)
    };
    let unused = replayed("EACH Y[i] = X[i / 2];", 3);
    assert_task(&unused, 0, "unchecked", "--partial 0:1");
    let used = replayed(DOUBLE, 1);
    assert_task(&used, 0, "differs", "the result of task 0x1 depends on them");
    assert_task(&used, 1, "exact", "");
}

#[test]
fn padding_that_only_becomes_more_padding_is_no_fault() {
    let z_to_x = "kernel = 2\nargs = [{ in = \"z\" }, { out = \"x\" }]";
    let sandbox = recorded(&[HALF, DOUBLE, "EACH Y[i] = X[i / 2];"], &[X_TO_Y, Y_TO_Z, z_to_x]);
    assert_eq!(verdicts(&replay_scene(&sandbox, "", 3)), ["unchecked", "exact", "exact"]);
}

#[test]
fn a_kernel_that_writes_nothing_has_not_passed() {
    let sandbox = scene(&[""], BUFFERS, &[X_TO_Y]);
    sandbox.run("run scene.toml -o run.tape --dump-outputs-before", 0);
    assert_task(&replay_scene(&sandbox, "", 3), 0, "unchecked", "it writes nothing");
    sandbox.run("replay run.tape --kernels scene.toml --partial 0:1", 0);
}

#[test]
fn in_a_dump_a_result_from_bytes_that_are_no_input_is_the_kernels_or_the_signatures_fault() {
    let window = r#"args = [{ in = "x", shape = [50] }, { out = "y", shape = [50] }]"#;
    let sandbox = recorded(&[DOUBLE], &[window]);
    sandbox.run("export run.tape --format simpler -o dump", 0);
    for (body, code) in [
        ("EACH Y[i] = 2 * X[i]; Y[0] += X[n];", 1),
        ("EACH Y[i] += 2 * X[i];", 1),
        ("X[n]; EACH Y[i] = 2 * X[i];", 0),
    ] {
        sandbox.write("other.c", source(body));
        let printed = sandbox.run("replay dump --kernel 0=other.c", code);
        assert_eq!(printed.stdout.contains("of the kernel or of its signature"), code == 1, "{printed:?}");
    }
}

#[test]
fn the_tasks_of_one_fault_are_one_finding() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y; 17]);
    let report = replay_with(&sandbox, "EACH Y[i] = -2 * X[i];", "", 1);
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(
        [&finding["kind"], &finding["kernel"], &finding["count"]],
        [&json!("kernel"), &json!("k0"), &json!(17)]
    );
    assert_eq!(report["first_bad"]["kernel"], "k0");
    let text = sandbox.run("replay run.tape --kernel 0=other.c", 1).stdout;
    assert!(text.contains("16 more tasks") && text.lines().count() < 14, "{text}");
}

#[test]
fn a_chain_carries_the_rounding_that_came_in() {
    // The difference of two near values makes much of the last bits of either.
    let sandbox = recorded(&["EACH Y[i] = 1 + X[i] / 16;", "EACH Y[i] = X[i] - 1;"], &[X_TO_Y, Y_TO_Z]);
    let noisy = "EACH Y[i] = (1 + X[i] / 16) * (1 + (i % 2 ? 2e-6f : -2e-6f));";
    assert_eq!(verdicts(&replay_with(&sandbox, noisy, "--kernel 1=k1.c --chain", 0)), ["close", "close"]);
}

#[test]
fn what_a_filter_leaves_out_was_not_asked_for() {
    let sandbox = scene(&[DOUBLE, DOUBLE], BUFFERS, &[X_TO_Y, Y_TO_Z]);
    sandbox.run("run scene.toml -o run.tape --dump-args 3 --dump-args-payload-kernel k0", 0);
    for (flags, code) in
        [("--kernels scene.toml", 3), ("--kernels scene.toml --task 0", 0), ("--kernel 0=k0.c", 0)]
    {
        sandbox.run(&format!("replay run.tape {flags}"), code);
    }
}

#[test]
fn a_chain_does_not_pass_a_golden_of_which_it_writes_only_part() {
    let half =
        |offset| format!(r#"args = [{{ in = "x" }}, {{ out = "y", offset = {offset}, shape = [50] }}]"#);
    let whole = scene(&[DOUBLE], BUFFERS, &[&half(0), &half(50)]);
    whole.run("run scene.toml -o run.tape --save goldens", 0);
    whole.run("replay run.tape --kernels scene.toml --against goldens/y.npy", 0);

    let short = recorded(&[DOUBLE], &[&half(0)]);
    short.write("y.npy", std::fs::read(whole.path("goldens/y.npy")).unwrap());
    let report = replay_scene(&short, "--against y.npy", 1);
    assert_eq!([&report["findings"][0]["kind"], &report["first_bad"]], [&json!("unwritten"), &Value::Null]);
}

#[test]
fn in_a_dump_a_skipped_tail_is_told_from_what_the_output_held_before() {
    // `z` starts with values that are as plausible as any result.
    let x_to_z = r#"args = [{ in = "x" }, { out = "z" }]"#;
    for (recorded_kernel, verdict, code) in [(DOUBLE, "differs", 1), (HALF, "unchecked", 3)] {
        let sandbox = recorded(&[recorded_kernel], &[x_to_z]);
        sandbox.run("export run.tape --format simpler -o dump", 0);
        sandbox.write("half.c", source(HALF));
        assert_task(&sandbox.json("replay dump --kernel 0=half.c", code), 0, verdict, "are left unwritten");
    }
}

#[test]
fn a_chain_prefers_a_readers_record_to_that_of_a_writer_which_was_not_replayed() {
    // The second task writes into `y` behind the capture's back, as another rank may.
    let behind = "kernel = 1\nafter = [0]\nargs = [{ in = \"x\" }, { in = \"y\" }]";
    let reader = "kernel = 2\nafter = [1]\nargs = [{ in = \"y\" }, { out = \"z\" }]";
    let sandbox = recorded(&[DOUBLE, "Y[3] = 9;", DOUBLE], &[X_TO_Y, behind, reader]);
    assert_eq!(verdicts(&sandbox.json("replay run.tape --kernel 2=k2.c --chain", 0)), ["exact"]);
}

#[test]
fn a_difference_of_large_terms_keeps_their_rounding_and_hides_no_fault() {
    let centre = |mean: &str| format!("float s = 0; EACH s += X[i]; EACH Y[i] = X[i] - ({mean});");
    let sandbox = recorded(&["EACH Y[i] = X[i] / 8 + 300;", &centre("s / n")], &[X_TO_Y, Y_TO_Z]);
    for (mean, verdict, code) in [("s / n + 3e-5f", "close", 0), ("s / n + 0.01f", "differs", 1)] {
        sandbox.write("other.c", source(&centre(mean)));
        assert_eq!(verdicts(&sandbox.json("replay run.tape --kernel 1=other.c", code)), [verdict]);
    }
}
