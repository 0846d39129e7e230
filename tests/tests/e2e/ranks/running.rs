//! `run --ranks`: its files, its scenes, its refusals and its stops.

use argtape_tests::Printed;

use super::*;

const EXCHANGE: &str =
    "argtape_put(next_data, 0, values, 8, ARGTAPE_SET); argtape_fence(); SIGNAL; AWAIT(1);";

fn notes(dir: &Sandbox, capture: &str, code: i32) -> String {
    dir.json(&format!("check {capture}"), code)["notes"].to_string()
}

#[test]
fn each_rank_writes_a_tape_and_a_smaller_job_replaces_a_larger_one_only_by_force() {
    let Program { dir, .. } = Program::new(EXCHANGE, &[1]);
    let report = dir.json("run scene.toml --ranks 4 -o job -p a5", 0);
    assert_eq!(
        (&report["tasks"], &report["tape"], &report["ranks"][3]["tasks"]),
        (&json!(4), &json!("job"), &json!(1))
    );
    assert_eq!(dir.json("info job", 0)["tasks"], 4);
    assert!(dir.run("run scene.toml --ranks 2 -o job", 2).stderr.contains("--force"));
    assert!(dir.path("job/rank3.tape").exists());
    dir.run("run scene.toml --ranks 2 -o job --force", 0);
    assert_eq!(dir.json("info job", 0)["tasks"], 2);
    for (flags, why) in [
        ("--ranks 65", "1 to 64"),
        ("--ranks 0", "1 to 64"),
        ("--ranks 2 --rank 1", "one of them"),
        ("--ranks 2 -o kernel.c --force", "folder"),
    ] {
        assert!(dir.run(&format!("run scene.toml {flags}"), 2).stderr.contains(why), "{flags}");
    }
}

#[test]
fn a_warning_is_given_once_for_all_ranks() {
    let Program { dir, .. } = Program::new(EXCHANGE, &[1]);
    for flags in ["--rounds 3 --dump-args 2", "-o job --dump-args 3 --dump-args-payload-func-id 9"] {
        let printed = dir.run(&format!("run scene.toml --ranks 4 {flags}"), 0);
        assert_eq!(printed.stderr.matches("warning").count(), 1, "{}", printed.stderr);
    }
}

#[test]
fn a_scene_differs_by_rank_through_formulas_and_lists_of_ranks() {
    let dir = sandbox!();
    dir.write("k.c", "#include <argtape.h>\nARGTAPE_KERNEL(a) { *ARGTAPE_DATA(int32_t, argtape_tensor_arg(a, 0)) = argtape_i32(a, 1) + argtape_rank(); }");
    dir.write(
        "scene.toml",
        r#"kernel = [{ id = 0, source = "k.c" }]
           buffer = [{ name = "x", dtype = "int32", shape = ["{ranks}"], fill = "{(rank - 1) % ranks}" }]
           task = [{ kernel = 0, ranks = [1, 2], args = [{ out = "x", offset = "{rank}", shape = [1] }, { scalar = "{10 * ranks}" }] }]"#,
    );
    dir.run("run scene.toml --ranks 3 -o job --save saved", 0);
    let x = |rank| saved(&dir, rank, "x").into_iter().map(i32::from_le_bytes).collect::<Vec<_>>();
    assert_eq!([x(0), x(1), x(2)], [[2, 2, 2], [0, 31, 0], [1, 1, 32]]);
    // Asking for the rank is no communication: replay knows it.
    assert_eq!(dir.json("replay job --kernels scene.toml", 0)["tasks"][1]["verdict"], "exact");
    assert!(notes(&dir, "job", 0).contains("could not check for signal-before-data"));
}

#[test]
fn a_launchers_ranks_write_one_folder_and_cannot_share_windows() {
    let Program { dir, .. } = Program::new(EXCHANGE, &[1]);
    dir.write("plain.toml", r#"buffer = [{ name = "x", dtype = "int32", shape = [1], fill = "{rank}" }]"#);
    let launched = |scene: &str, rank: &str, code| {
        let mut command = dir.command(&format!("run {scene} -o job --save saved"));
        Printed::expect(command.env("OMPI_COMM_WORLD_RANK", rank).env("OMPI_COMM_WORLD_SIZE", "2"), code)
    };
    assert!(launched("scene.toml", "1", 2).stderr.contains("--ranks N") && !dir.path("job").exists());
    launched("plain.toml", "1", 0);
    assert!(dir.path("job/rank1.tape").exists());
    assert_eq!(saved(&dir, 1, "x"), [1i32.to_le_bytes()]);
}

#[test]
fn a_deadlock_is_reported_with_who_waits_for_whom_and_needs_no_timeout() {
    let Program { dir, .. } = Program::new("SIGNAL; AWAIT(2); SIGNAL;", &[1]);
    let stdout = dir.run("run scene.toml --ranks 3 -o job", 1).stdout;
    assert!(stdout.contains("deadlock: rank 0, task 0x"), "{stdout}");
    assert!(stdout.contains("waits for rank 2 to make flags[0] >= 2 (it holds 1); rank 1,"), "{stdout}");
    let waits: Vec<Value> = findings(&dir, "job", 1)
        .iter()
        .map(|it| json!([it["kind"], it["rank"], it["deadlock"], it["waits_for"]]))
        .collect();
    assert_eq!(
        waits,
        [(0, 2), (1, 0), (2, 1)].map(|(rank, owing)| json!(["unfinished", rank, true, [owing]]))
    );
}

#[test]
fn a_crash_or_a_hang_on_one_rank_stops_the_others_and_is_no_deadlock() {
    for (fault, flags, kind) in
        [("*(volatile int *)8 = 1;", "", "crashed"), ("for (;;) pause();", "--timeout 2", "timeout")]
    {
        // Signals land once every kernel sleeps, so the fault comes while the other ranks wait.
        let body = format!("SIGNAL; if (rank == 2) {{ AWAIT(1); {fault} }} AWAIT(3);");
        let Program { dir, .. } = Program::new(&body, &[1]);
        let report = dir.json(&format!("run scene.toml --ranks 3 -o job --save saved {flags}"), 1);
        assert_eq!((&report["stop"]["kind"], &report["stop"]["rank"]), (&json!(kind), &json!(2)));
        assert_eq!(report["ranks"][0]["stop"]["kind"], "peer");
        let found = findings(&dir, "job", 1);
        assert!(
            found.iter().all(|it| it["kind"] == "unfinished" && it["deadlock"] != true) && found.len() == 3
        );
        assert!(!dir.path("saved").exists());
    }
}

#[test]
fn a_call_that_cannot_be_is_refused_where_it_is_made() {
    let cases = [
        ("argtape_peer(data, 2);", "argtape_peer: there is no rank 2: the run has 2 ranks"),
        (
            "argtape_tensor t = *data; t.dtype = ARGTAPE_FP4E2M1; argtape_peer(&t, 1);",
            "fp4e2m1 is a sub-byte dtype",
        ),
        ("argtape_put(data, 250, values, 7, ARGTAPE_SET);", "outside shape [16, 16]"),
        ("argtape_load_i32(argtape_tensor_arg(a, 2), 0);", "`window = true`"),
        ("argtape_wait(next_flags, 0, 1, ARGTAPE_EQ);", "waits on its own window"),
        ("argtape_cacheinvalid(data, (uint32_t[]){2, 0}, (uint32_t[]){4, 16});", "(tensor, shapes, offsets)"),
    ];
    let body: String =
        (0..).zip(cases).map(|(case, (call, _))| format!("if (step == {case}) {{ {call} }}\n")).collect();
    let Program { dir, .. } = Program::new(&body, &[1]);
    let scene = std::fs::read_to_string(dir.path("scene.toml")).unwrap();
    for (case, (_, why)) in cases.iter().enumerate() {
        dir.write("scene.toml", scene.replacen("scalar = 0", &format!("scalar = {case}"), 1));
        let stdout = dir.run("run scene.toml --ranks 2", 1).stdout;
        assert!(stdout.contains(why), "{stdout}");
    }
    dir.write("rules.toml", "[[rule]]\nat = \"alloc\"\nbuffer = \"data\"\nnth = 1\noffset = 2\n");
    let stdout = dir.run("run scene.toml --ranks 2 --steer rules.toml", 1).stdout;
    assert!(stdout.contains("no whole number of int32 elements"), "{stdout}");
}

#[test]
fn calls_survive_a_copy_and_a_capture_that_lacks_some_says_so() {
    let program = Program::new("argtape_put(next_data, 0, values, 8, ARGTAPE_SET); SIGNAL; AWAIT(1);", &[1]);
    let found = program.run(2, false);
    let dir = &program.dir;
    dir.run("export job --format tape -o copy", 0);
    assert_eq!(findings(dir, "copy", 1), found);
    assert!(!notes(dir, "job", 1).contains("could not check"));
    assert!(notes(dir, "job/rank1.tape", 0).contains("every call of every rank"));
    dir.run("run scene.toml --ranks 2 -o bare --dump-args 0 --ring-size 4KiB", 0);
    assert_eq!(gist(&findings(dir, "bare", 1)), gist(&found));
}
