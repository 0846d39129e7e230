//! Scene files, good and bad, and the settings of a run.

use argtape_tests::{Printed, sandbox};
use serde_json::json;

use super::{PLATFORMS, STEP, chain, healthy, right_payloads, saved_ints};

const HEAD: &str = "[[kernel]]\nid = 0\nname = 'step'\nsource = 'step.c'\n\
                    [[buffer]]\nname = 'x'\ndtype = 'int32'\nshape = [4, 4]\n";

#[test]
fn a_run_saves_the_same_results_with_and_without_a_tape_on_both_platforms() {
    let sandbox = sandbox!();
    chain(&sandbox, 20, 8, healthy);
    for platform in PLATFORMS {
        let report =
            sandbox.json(&format!("run scene.toml -p {platform}sim -o {platform}.tape --save {platform}"), 0);
        assert_eq!(
            (&report["tasks"], &report["records"], &report["lost"]["records"]),
            (&json!(20), &json!(60), &json!(0))
        );
        assert_eq!(right_payloads(&sandbox.path(format!("{platform}.tape"))), 40);
    }
    assert_eq!(sandbox.json("run scene.toml --save off", 0)["records"], 0);
    for folder in ["a2a3", "a5", "off"] {
        let rows = saved_ints(&sandbox, &format!("{folder}/rows.npy"));
        assert_eq!(rows, (0..21).flat_map(|row| [row; 8]).collect::<Vec<_>>());
    }
    assert!(sandbox.run("run scene.toml -o a5.tape", 2).stderr.contains("--force"));
    for own in ["scene.toml", "./step.c", "off/rows.npy"] {
        let said = sandbox.run(&format!("run scene.toml -o {own} --save off --force"), 2).stderr;
        assert!(said.contains("another "), "{said}");
    }
    assert!(sandbox.run("run scene.toml --save off", 2).stderr.contains("rows.npy"));
}

#[test]
fn saved_buffers_never_replace_the_files_that_they_came_from() {
    let sandbox = sandbox!();
    sandbox.write("step.c", STEP);
    let task = "[[task]]\nkernel = 0\nargs = [{ in = 'x' }, { out = 'x' }, { scalar = 0 }]";
    sandbox.write("first.toml", format!("{HEAD}{task}"));
    sandbox.write("second.toml", format!("{HEAD}file = 'data/x.npy'\n{task}"));
    sandbox.run("run first.toml --save data", 0);
    assert!(sandbox.run("run second.toml --save ./data --force", 2).stderr.contains("being read"));
    sandbox.run("run second.toml --save other", 0);
    assert_eq!(["data/x.npy", "other/x.npy"].map(|file| saved_ints(&sandbox, file)[0]), [1, 2]);
}

#[test]
fn a_bad_scene_is_refused_with_its_place_and_cause_and_leaves_no_tape() {
    let task = |keys: &str| format!("{HEAD}[[task]]\nkernel = 'step'\n{keys}\n");
    let cases = [
        (format!("{HEAD}sead = 1"), "s.toml:9: buffer 0: unknown key \"sead\"; did you mean \"seed\"?"),
        (format!("{HEAD}seed = 1\nfill = 2"), "exclude each other"),
        (format!("{HEAD}fill = 0.5"), "s.toml:9: buffer 0: fill: 0.5"),
        (format!("{HEAD}file = 'absent.npy'"), "absent.npy"),
        (format!("{HEAD}[[task"), "s.toml:9: not valid TOML"),
        (HEAD.replace("[4, 4]", "[4000000, 4000000]"), "the device has 64.0 GiB"),
        (HEAD.replace("[4, 4]", "[1, 1, 1, 1, 1, 1]"), "6 dimensions"),
        (HEAD.replace("step.c", "plain.c"), "does not export kernel_entry"),
        (HEAD.replace("step.c", "broken.c"), "undeclared"),
        (
            task("args = [{ in = 'x', offset = 9, shape = [2, 4] }]"),
            "s.toml:11: task 0: argument 0: buffer \"x\": the view",
        ),
        (task("args = [{ in = 'y' }]"), "no buffer is named \"y\""),
        (task("args = [{ scalar = 1 }, { in = 'x' }]"), "a tensor comes after a scalar"),
        (
            task(&format!("args = [{}]", "{ in = 'x' },".repeat(33))),
            "33 tensors, but a task takes at most 32",
        ),
        (task(&format!("args = [{}]", "{ scalar = 1 },".repeat(17))), "17 scalars"),
        (
            task(&format!("{}blocks = -1", "[[task]]\nkernel = 0\n".repeat(600))),
            "s.toml:1211: task 600: blocks",
        ),
        (task("after = [0]"), "task 0 is not submitted before this one"),
        (task("blocks = 0"), "0 blocks"),
        (task("").replace("kernel = 'step'", "kernel = [0, 0, 0]"), "one aic and two aiv"),
        (String::new(), "not a scene"),
    ];
    let sandbox = sandbox!();
    sandbox.write("step.c", STEP);
    sandbox.write("plain.c", "int other(void) { return 0; }");
    sandbox.write("broken.c", "void kernel_entry(long *args) { *args = nothing; }");
    for (scene, cause) in cases {
        sandbox.write("s.toml", &scene);
        let said = sandbox.run("run s.toml -o t.tape --save saved", 2).stderr;
        assert!(said.contains("s.toml") && said.contains(cause), "{scene}\n{said}");
        assert!(!sandbox.path("t.tape").exists() && !sandbox.path("saved").exists());
    }
    assert!(sandbox.run("run absent.toml", 2).stderr.contains("absent.toml"));
    sandbox.write("binary", b"\x89\0\0");
    assert!(sandbox.run("run binary", 2).stderr.contains("binary: this is not a text file"));
}

#[test]
fn a_scene_means_the_same_in_json_and_as_another_editor_saves_it() {
    let sandbox = sandbox!();
    sandbox.write("naïve dir/step.c", STEP);
    let toml = "\u{feff}[Run]\r\nPlatform = 'A5'\r\n[[Kernel]]\r\nID = 0\r\nName = 'step'\r\ncore = 'AIV'\r\nsource = 'step.c'\r\n\
                [[buffer]]\r\nname = '../x'\r\ndtype = 'I32'\r\nshape = [2]\r\nfill = 0x10\r\n\
                [[task]]\r\nkernel = 'STEP'\r\nrepeat = 3\r\nargs = [{ in = '../x' }, { out = '../x' }, { scalar = 0 }]\r\n";
    let json = json!({
        "run": {"platform": "a5"},
        "kernel": [{"id": 0, "source": "step.c"}],
        "buffer": [{"name": "../x", "dtype": "int32", "shape": [2.0], "values": [16, 16], "seed": null}],
        "task": [{"kernel": 0, "repeat": 3, "args": [{"in": "../x"}, {"out": "../x"}, {"scalar": 0}]}],
    });
    for (name, text) in [("s.toml", toml.to_owned()), ("s.json", json.to_string())] {
        let scene = sandbox.write(&format!("naïve dir/{name}"), text);
        let printed = Printed::expect(sandbox.command("run --save saved --force").arg(scene), 0);
        assert!(printed.stdout.starts_with("Ran 3 tasks on a5"));
        assert_eq!(saved_ints(&sandbox, "saved/..%2Fx.npy"), [19, 19]);
    }
}

#[test]
fn what_a_kernel_prints_stays_out_of_the_json() {
    let sandbox = sandbox!();
    chain(&sandbox, 1, 2, |_| (5, ""));
    let printed = sandbox.run("run scene.toml --json", 0);
    assert_eq!((printed.json_lines().len(), printed.stderr.trim()), (1, "a kernel's words"));
}

#[test]
fn profiling_gives_times_with_dumping_off() {
    let sandbox = sandbox!();
    chain(&sandbox, 6, 8, healthy);
    sandbox.run("run scene.toml -o t.tape --dump-args off --runtime-profiling --pin ptoas=0.52", 0);
    let info = sandbox.json("info t.tape", 0);
    let run = &info["runs"][0];
    assert_eq!((&info["records"], &run["pins"]["ptoas"]), (&json!(0), &json!("0.52")));
    assert_eq!(run["critical_path"]["tasks"].as_array().unwrap().len(), 6);
    assert!(run["builds"]["1"]["hash"].is_string() && run["builds"]["1"]["version"].is_string());

    sandbox.write("s.toml", format!("[run]\nenable_profiling = true\n{HEAD}"));
    assert!(sandbox.run("run s.toml", 2).stderr.contains("did you mean \"runtime_profiling\"?"));
    assert!(sandbox.run("run scene.toml --enable-profiling", 2).stderr.contains("'--runtime-profiling'"));
}

#[test]
fn under_a_launcher_each_rank_writes_its_own_tape() {
    let sandbox = sandbox!();
    chain(&sandbox, 2, 2, healthy);
    for rank in ["0", "2"] {
        Printed::expect(sandbox.command("run scene.toml -o job").env("RANK", rank).env("WORLD_SIZE", "3"), 0);
    }
    let info = sandbox.json("info job", 0);
    assert_eq!(
        (&info["tasks"], &info["missing_ranks"], &info["complete"]),
        (&json!(4), &json!([1]), &json!(false))
    );
    Printed::expect(
        sandbox.command("run scene.toml -o job --rank 1").env("RANK", "0").env("WORLD_SIZE", "3"),
        0,
    );
    assert_eq!(sandbox.json("info job", 0)["complete"], true);
}
