//! The line of a kernel at which its fault shows. Each kernel marks the expected one with `HERE`.

use super::*;

const HEADER: &str = "#include <string.h>
static inline __attribute__((always_inline)) void put(volatile float *to, float value) { *to = value; }
static __attribute__((noinline, unused)) void copy(volatile float *to, const float *from, int n) {
    memcpy((float *)to, from, n * sizeof *to);
}
";

/// Writes `other.c`, and returns its marked line as JSON has it.
fn write_marked(sandbox: &Sandbox, body: &str) -> Value {
    let text = format!("#include \"moves.h\"\n{}", source(body));
    sandbox.write("moves.h", HEADER);
    sandbox.write("other.c", &text);
    serde_json::json!({ "file": "other.c", "line": 1 + text.lines().position(|line| line.contains("HERE")).unwrap() })
}

#[track_caller]
fn assert_line(sandbox: &Sandbox, body: &str, act: &str) -> Value {
    let marked = write_marked(sandbox, body);
    let report = sandbox.json("replay run.tape --kernel 0=other.c", 1);
    for found in [&report["first_bad"], &report["findings"][0], &report["tasks"][0]] {
        assert!(found["source"] == marked && found["source_act"] == act, "{body}\n{found:#}");
    }
    report["first_bad"].clone()
}

fn functions(found: &Value) -> Vec<&str> {
    found["backtrace"].as_array().unwrap().iter().map(|frame| frame["function"].as_str().unwrap()).collect()
}

#[test]
fn a_crash_has_its_backtrace_and_the_users_own_line() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    let found = assert_line(&sandbox, "Y[0] = 1;\nput(Y + 5000, 1); // HERE\nY[1] = 1;", "crash");
    assert_eq!(functions(&found), ["put", "kernel_entry"]);
    let text = sandbox.run("replay run.tape --kernel 0=other.c", 1).stdout;
    assert!(
        text.contains("It crashes at other.c:13: put(Y + 5000, 1);") && text.contains("in put at moves.h:2"),
        "{text}"
    );

    let found = assert_line(&sandbox, "Y[0] = 1;\ncopy(Y, 0, n); // HERE", "crash");
    assert_eq!(functions(&found).last_chunk(), Some(&["copy", "kernel_entry"]));
    assert_line(
        &sandbox,
        "if (n == 7) abort();\nif (n == 100) abort(); // HERE\nif (X[0] > 9) abort();",
        "crash",
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_wrong_element_has_the_line_of_its_last_store() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    for body in [
        "EACH Y[i] = 2 * X[i];\nput(Y + 50, 7); // HERE\nY[51] = 2 * X[51];\nY[49] = 2 * X[49];",
        // An optimiser makes these two stores one.
        "float *y = (float *)Y;\nEACH if (i == 70)\ny[i] = X[i]; // HERE\nelse\ny[i] = 2 * X[i];",
        "float *y = (float *)Y;\nEACH if (i != 70)\ny[i] = 2 * X[i];\nelse\ny[i] = X[i]; // HERE",
        "float tile[100];\nEACH Y[i] = 0;\nEACH tile[i] = 2 * X[i] + (i == 37);\ncopy(Y, tile, n); // HERE",
    ] {
        assert_line(&sandbox, body, "store");
    }
    assert_line(&sandbox, &format!("{DOUBLE}\nX[3] = 5; // HERE\nY[3] = Y[3];"), "stray-write");
    assert_line(&sandbox, &format!("{DOUBLE}\nY[-2] = 5; // HERE\nY[0] = Y[0];"), "stray-write");

    let marked = write_marked(&sandbox, "EACH Y[i] = 3 * X[i]; // HERE");
    assert_eq!(sandbox.json("replay run.tape --kernel 0=other.c --chain", 1)["first_bad"]["source"], marked);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_bad_read_has_the_line_whose_value_reaches_the_result() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    for body in [
        "X[-1];\nfloat before = X[-2]; // HERE\nEACH Y[i] = 2 * X[i];\nY[0] += before;",
        "float tile[100];\ncopy(tile, (float *)X - 1, n); // HERE\nEACH Y[i] = 2 * X[i];\nY[0] = tile[0];",
        "Y[0] = 1;\nfloat own = Y[0];\nfloat old = Y[1]; // HERE\nEACH Y[i] = 2 * X[i] * own;\nY[1] += old;",
    ] {
        assert_line(&sandbox, body, "read");
    }
}

#[test]
fn a_library_without_line_tables_gives_functions_and_no_line() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    sandbox.write("argtape.h", argtape::kernel::HEADER);
    let replay_built = |body: &str, flags: &str| {
        let marked = write_marked(&sandbox, body);
        build(&sandbox, "cc", &format!("-I. other.c -o other.so {flags}"));
        (sandbox.json("replay run.tape --kernel 0=other.so", 1)["first_bad"].clone(), marked)
    };
    let (found, _) = replay_built("copy(Y, 0, n); // HERE", "");
    assert!(found["source"].is_null() && functions(&found) == ["copy", "kernel_entry"], "{found:#}");
    assert!(replay_built("EACH Y[i] = X[i]; // HERE", "").0["source"].is_null());
    let (found, marked) = replay_built("copy(Y, 0, n); // HERE", "-g");
    assert_eq!(found["source"], marked);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn debug_gives_the_line_for_a_kernel_that_replays_to_its_own_wrong_values() {
    let sandbox = recorded(&[DOUBLE], &[X_TO_Y]);
    let scene = std::fs::read_to_string(sandbox.path("scene.toml")).unwrap();
    sandbox.write("bad.toml", scene.replace("k0.c", "other.c"));
    let marked = write_marked(&sandbox, &format!("{DOUBLE}\nif (n < 200) Y[60] = 9; // HERE"));
    sandbox.run("run bad.toml -o bad.tape", 0);
    let command = "debug bad.tape --against run.tape --kernels bad.toml";
    let answer = sandbox.json(command, 1);
    assert!(answer["first"]["source"] == marked && answer["causes"][0]["source"] == marked, "{answer:#}");
    let text = sandbox.run(&format!("{command} -o page.html"), 1).stdout;
    assert!(text.contains("is stored at other.c:13: if (n < 200) Y[60] = 9;"), "{text}");
    let page = std::fs::read_to_string(sandbox.path("page.html")).unwrap();
    assert!(page.contains("other.c:13: if (n &") && !page.contains("n < 200"));

    let marked = write_marked(&sandbox, &format!("{DOUBLE}\nY[60] = NAN; // HERE"));
    sandbox.run("run bad.toml -o nan.tape", 0);
    assert_eq!(sandbox.json("debug nan.tape --kernels bad.toml", 1)["first"]["source"], marked);
    let text = sandbox.run("debug nan.tape --kernels bad.toml --cflags -g0 --cflags -s", 1).stdout;
    assert!(text.contains("other.c has no line tables"), "{text}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_output_that_resembles_no_step_has_the_line_that_stores_it() {
    let buffers = r#"buffer = [
      { name = "x", dtype = "float32", shape = [100], seed = 1 },
      { name = "z", dtype = "float32", shape = [100], seed = 2 },
      { name = "y", dtype = "float32", shape = [100] },
      { name = "w", dtype = "float32", shape = [100] },
    ]"#;
    let tasks = [
        r#"args = [{ in = "x" }, { out = "y" }, { scalar = 0 }]"#,
        r#"args = [{ in = "z" }, { out = "w" }, { scalar = 1 }]"#,
    ];
    let sandbox = scene(&[DOUBLE], buffers, &tasks);
    sandbox.run("run scene.toml -o run.tape", 0);
    let scene = std::fs::read_to_string(sandbox.path("scene.toml")).unwrap();
    sandbox.write("bad.toml", scene.replace("k0.c", "other.c"));
    let body = format!("{DOUBLE}\nif (argtape_i64(a, 2)) EACH Y[i] = sinf(999 * X[i]); // HERE");
    let marked = write_marked(&sandbox, &body);
    sandbox.run("run bad.toml -o bad.tape", 0);
    let first = &sandbox.json("debug bad.tape --steps run.tape --kernels bad.toml", 1)["first"];
    assert!(first["source"] == marked && first["task"] == "0x0000000000000001", "{first:#}");
}
