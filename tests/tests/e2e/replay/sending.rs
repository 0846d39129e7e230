//! What leaves the user's machine, and what must stay on it.

use super::*;

/// Tiny and huge values in turn, as pointers look when they are read as floats.
fn leftovers(count: usize) -> Vec<f32> {
    (1..=count).map(|at| at as f32 * if at % 2 == 0 { 3e-30 } else { 7e21 }).collect()
}

/// `x` is random, `y` starts with `values`, and `z` is zero.
fn with_inout(body: &str, values: &[f32], tasks: &[&str]) -> Sandbox {
    let buffers = format!(
        r#"buffer = [{{ name = "x", dtype = "float32", shape = [16], seed = 1 }},
        {{ name = "y", dtype = "float32", shape = [16], values = {values:?} }},
        {{ name = "z", dtype = "float32", shape = [16] }}]"#
    );
    let sandbox = scene(&[body], &buffers, tasks);
    sandbox.run("run scene.toml -o run.tape", 0);
    sandbox
}

/// Packs tasks, proves that the pack replays and is sound, and gives `y` before task `task`.
#[track_caller]
fn packed(sandbox: &Sandbox, task: u64, flags: &str) -> Vec<f32> {
    sandbox.run(&format!("pack run.tape --task {task} {flags} -o pack.tape --force"), 0);
    let report = sandbox.json("replay pack.tape --kernels scene.toml", 0);
    assert!(verdicts(&report).iter().all(|&verdict| verdict == "exact"), "{report}");
    sandbox.run("check pack.tape", 0);
    let bytes = payload(sandbox, "pack.tape", task, 1);
    bytes.chunks(4).map(|word| f32::from_le_bytes(word.try_into().unwrap())).collect()
}

#[test]
fn a_result_that_only_the_last_task_stores_is_packed_without_its_first_contents() {
    let task = |last| {
        format!(r#"args = [{{ in = "x" }}, {{ inout = "y" }}, {{ scalar = {last}, dtype = "float32" }}]"#)
    };
    let sandbox = with_inout(
        "if (argtape_f32(a, 2)) EACH Y[i] = X[i];",
        &leftovers(16),
        &[&task(0), &task(0), &task(1)],
    );
    for (task, flags) in [(1, ""), (2, ""), (2, "--producers")] {
        assert_eq!(packed(&sandbox, task, flags), [0.0; 16]);
    }
    assert_eq!(packed(&sandbox, 1, "--keep-all"), leftovers(16));
}

#[test]
fn a_pack_keeps_the_rows_of_a_cache_that_hold_data_and_leftovers_that_were_used() {
    let task = r#"args = [{ in = "x" }, { inout = "y" }, { out = "z" }]"#;
    let mut cache = leftovers(16);
    cache[..4].copy_from_slice(&[1.0, 2.0, 3.0, 4.0]);
    let sandbox = with_inout("Y[4] = X[0]; EACH SLOT(float, 2)[i] = Y[i % 5];", &cache, &[task]);
    assert_eq!(packed(&sandbox, 0, "")[..8], [1.0, 2.0, 3.0, 4.0, 0.0, 0.0, 0.0, 0.0]);
    let sandbox = with_inout("EACH SLOT(float, 2)[i] = Y[i];", &cache, &[task]);
    assert_eq!(packed(&sandbox, 0, ""), cache);
    let sandbox = with_inout("EACH { Y[i] += X[i]; SLOT(float, 2)[i] = 0; }", &cache, &[task]);
    assert_eq!(packed(&sandbox, 0, ""), cache);
}

#[test]
fn a_pack_and_a_page_hold_no_flags_and_no_folders() {
    let sandbox = scene(&[DOUBLE], BUFFERS, &[X_TO_Y]);
    sandbox.run("run scene.toml -o private/a.tape --cflags -DSECRET=1 --pin cann=/home/private/cann", 0);
    sandbox.run("run scene.toml -o private/b.tape --cflags -DSECRET=2", 0);
    let a = sandbox.path("private/a.tape");
    sandbox.run("pack private/a.tape --task 0 -o pack.tape", 0);
    sandbox.run(&format!("report {} private/b.tape -o page.html", a.display()), 0);
    let text = |name: &str| String::from_utf8_lossy(&std::fs::read(sandbox.path(name)).unwrap()).into_owned();
    assert!(text("private/a.tape").contains("SECRET") && text("page.html").contains("differs in its flags"));
    for name in ["pack.tape", "page.html"] {
        assert!(!text(name).contains("SECRET") && !text(name).contains("private"), "{name}");
    }
}

#[test]
fn force_replaces_no_file_that_the_command_reads_under_any_name() {
    let sandbox = scene(&["#include \"body.h\""], BUFFERS, &[X_TO_Y]);
    sandbox.write("body.h", DOUBLE);
    sandbox.write("rules.toml", "rtol = 1e-3\n");
    sandbox.write("steer.toml", "[[rule]]\nat = \"arena\"\nnth = 99\nfail = true\n");
    sandbox.run("run scene.toml -o run.tape --save gold", 0);
    for (command, file) in [
        ("report run.tape gold", "gold/y.npy"),
        ("report run.tape run.tape --rules rules.toml", "rules.toml"),
        ("run scene.toml --steer steer.toml", "steer.toml"),
        ("run scene.toml", "body.h"),
        ("run scene.toml", "k0.c"),
        ("run scene.toml", "scene.toml"),
        ("pack run.tape --task 0", "run.tape"),
        ("export run.tape --format safetensors", "run.tape"),
    ] {
        let before = std::fs::read(sandbox.path(file)).unwrap();
        std::fs::hard_link(sandbox.path(file), sandbox.path("hard")).unwrap();
        std::os::unix::fs::symlink(file, sandbox.path("soft")).unwrap();
        for name in [file, "hard", "soft"] {
            assert!(sandbox.run(&format!("{command} -o {name} --force"), 2).stderr.contains("being read"));
            assert_eq!(std::fs::read(sandbox.path(name)).unwrap(), before);
        }
        ["hard", "soft"].iter().for_each(|name| std::fs::remove_file(sandbox.path(name)).unwrap());
    }
    // The same holds for a file inside a folder that is written.
    std::fs::create_dir(sandbox.path("out")).unwrap();
    std::fs::copy(sandbox.path("run.tape"), sandbox.path("out/0x0000000000000000_before_0.bin")).unwrap();
    sandbox.run("export out/0x0000000000000000_before_0.bin --format raw -o out --force", 2);
}

#[test]
fn an_export_of_tensors_says_that_it_leaves_out_the_scalars() {
    let sandbox =
        recorded(&[DOUBLE], &[r#"args = [{ in = "x" }, { out = "y" }, { scalar = 2, dtype = "float32" }]"#]);
    for format in ["npy", "raw", "safetensors"] {
        let printed = sandbox.run(&format!("export run.tape --format {format} -o {format}"), 0);
        assert!(printed.stdout.contains("leaves out 1 scalar"), "{printed:?}");
    }
}
