//! `why`, `diff` and `replay` on ranks that share windows.

use super::*;

/// Rank 0 makes `x` and sends it, by a put or for a get; rank 1 takes it and doubles its window into `y`.
fn relay(send: &str, receive: &str) -> Sandbox {
    let dir = sandbox!();
    let kernels = [
        ("make", "for (int i = 0; i < 16; i++) ARGTAPE_AT(int32_t, T(0), i) = i + argtape_i32(a, 1);"),
        (
            "send",
            &format!(
                "argtape_tensor w = argtape_peer(T(1), 1), f = argtape_peer(T(2), 1); {send} argtape_notify(&f, 0, 1, ARGTAPE_SET);"
            ),
        ),
        (
            "take",
            &format!(
                "argtape_tensor w = argtape_peer(T(0), 0); argtape_wait(T(1), 0, 1, ARGTAPE_EQ); {receive}"
            ),
        ),
        (
            "twice",
            "for (int i = 0; i < 16; i++) ARGTAPE_AT(int32_t, T(1), i) = 2 * ARGTAPE_AT(int32_t, T(0), i);",
        ),
    ];
    let mut scene = String::from(
        r#"buffer = [
             { name = "x", dtype = "int32", shape = [16] }, { name = "y", dtype = "int32", shape = [16] },
             { name = "w", dtype = "int32", shape = [16], window = true },
             { name = "f", dtype = "int32", shape = [1], window = true },
           ]
           task = [
             { kernel = "make", ranks = 0, args = [{ out = "x" }, { scalar = 1 }] },
             { kernel = "send", ranks = 0, args = [{ in = "x" }, { inout = "w" }, { in = "f" }] },
             { kernel = "make", ranks = 1, args = [{ out = "w" }, { scalar = 50 }] },
             { kernel = "take", ranks = 1, args = [{ in = "w" }, { inout = "f" }, { out = "x" }] },
             { kernel = "twice", ranks = 1, after = [0, 1], args = [{ in = "w" }, { out = "y" }] },
           ]
        "#,
    );
    for (id, (name, body)) in kernels.iter().enumerate() {
        let prelude = "#include <argtape.h>\n#define T(slot) argtape_tensor_arg(a, slot)\n";
        dir.write(&format!("{name}.c"), format!("{prelude}ARGTAPE_KERNEL(a) {{ {body} }}\n"));
        scene += &format!("[[kernel]]\nid = {id}\nname = \"{name}\"\nsource = \"{name}.c\"\n");
    }
    dir.write("scene.toml", scene);
    dir.run("run scene.toml --ranks 2 -o job", 0);
    dir
}

const PUT_HALF: &str = "argtape_put(&w, 0, argtape_data(T(0)), 8, ARGTAPE_SET); argtape_fence();";

/// The rank, func, depth and call of each producer.
fn producers(dir: &Sandbox, question: &str) -> Value {
    let why = dir.json(&format!("why job --rank 1 {question}"), 0);
    assert_eq!(why["by"], "address");
    let one = |it: &Value| json!([it["rank"], it["func"][0], it["depth"], it["via"]]);
    why["producers"].as_array().unwrap().iter().map(one).collect()
}

#[test]
fn why_follows_each_element_of_a_window_to_the_rank_that_wrote_it() {
    let dir = relay(PUT_HALF, "");
    assert_eq!(producers(&dir, "--task 2 --slot 0 --element 3"), json!([[0, 1, 1, "put"], [0, 0, 2, null]]));
    assert_eq!(producers(&dir, "--task 2 --slot 0 --element 12"), json!([[1, 0, 1, null]]));
    let whole = json!([[1, 3, 1, null], [0, 1, 2, "put"], [1, 0, 2, null], [0, 0, 3, null]]);
    assert_eq!(producers(&dir, "--task 2 --slot 1"), whole);
    assert!(dir.run("why job --rank 1 --task 2 --slot 1", 0).stdout.contains("on rank 1 (by put)"));
}

#[test]
fn why_follows_a_get_to_what_the_peer_wrote_through_a_pointer() {
    let dir = relay(
        "memcpy(argtape_data(T(1)), argtape_data(T(0)), 64);",
        "argtape_get(&w, 0, argtape_data(T(2)), 16);",
    );
    assert_eq!(
        producers(&dir, "--task 1 --slot 2"),
        json!([[1, 2, 1, null], [0, 1, 2, "get"], [0, 0, 3, null]])
    );
}

#[test]
fn a_window_that_a_peer_changes_gives_no_race_and_no_difference() {
    let dir = relay(PUT_HALF, "");
    let check = dir.json("check job", 0);
    assert_eq!((&check["findings"], &check["notes"]), (&json!([]), &json!([])));
    dir.run("run scene.toml --ranks 2 -o again -p a5", 0);
    dir.run("diff job again --exact", 0);

    let scene = std::fs::read_to_string(dir.path("scene.toml")).unwrap();
    dir.write("make.c", "#include <argtape.h>\nARGTAPE_KERNEL(a) { for (int i = 0; i < 16; i++) ARGTAPE_AT(int32_t, argtape_tensor_arg(a, 0), i) = i + argtape_i32(a, 1) + !argtape_rank(); }");
    dir.write("bad.toml", scene);
    dir.run("run bad.toml --ranks 2 -o bad", 0);
    let diff = dir.json("diff job bad", 1);
    assert_eq!((&diff["first"]["rank"], &diff["first"]["func"]), (&json!(0), &json!([0])));
}

#[test]
fn diff_names_the_rank_that_sent_other_bytes_and_not_those_that_passed_them_on() {
    for take in ["argtape_get(data, 0, out, 1);", "out[0] = plain[0];"] {
        let program = Program::new(
            &format!(
                "if (rank != 2) {{ AWAIT(1); {take} }} else out[0] = 7 + BUG;
                 if (rank != 1) {{ argtape_put(next_data, 0, out, 1, ARGTAPE_SET); argtape_fence(); SIGNAL; }}"
            ),
            &[1],
        );
        program.dir.run("run scene.toml --ranks 4 -o good --cflags -DBUG=0", 0);
        program.dir.run("run scene.toml --ranks 4 -o bad --cflags -DBUG=1", 0);
        let diff = program.dir.json("diff good bad", 1);
        let count = |key: &str| diff[key].as_array().unwrap().len();
        assert_eq!((&diff["first"]["rank"], count("causes"), count("follows")), (&json!(2), 1, 3), "{take}");
    }
}

#[test]
fn replay_rules_a_kernel_that_communicates_not_replayable_and_judges_the_others() {
    let dir = relay(PUT_HALF, "");
    let verdicts = |flags: &str| -> Vec<Value> {
        let printed = dir.command(&format!("replay job --json {flags}")).output().unwrap();
        let report: Value = serde_json::from_slice(&printed.stdout).unwrap();
        let tasks = report["tasks"].as_array().unwrap();
        for task in tasks.iter().filter(|task| task["verdict"] != "exact") {
            assert!(task["reason"].as_str().unwrap().contains("communication call"), "{task}");
        }
        tasks.iter().map(|task| task["verdict"].clone()).collect()
    };
    for flags in ["--kernels scene.toml", "--kernels scene.toml --chain"] {
        assert_eq!(
            verdicts(flags),
            ["exact", "not-replayable", "exact", "not-replayable", "exact"],
            "{flags}"
        );
    }
    // Here only the call itself shows it: the recorded kernel made none.
    dir.write(
        "fenced.c",
        "#include <argtape.h>\nARGTAPE_KERNEL(a) { argtape_fence(); *(volatile int *)8 = 1; }",
    );
    assert_eq!(verdicts("--kernel 3=fenced.c"), ["not-replayable"]);
}
