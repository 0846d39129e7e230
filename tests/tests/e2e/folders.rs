//! Build folders as pypto leaves them, weights that were not dumped, and arguments' names.

use argtape::DType;
use argtape::numeric::Array;
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

/// `h = x * w_up[4..8]`, and `out = h * w_down[0], w_down[2], …`. The weights have one dtype and shape.
const SCENE: &str = r#"
buffer = [
  { name = "x", dtype = "float32", shape = [4], values = [1, 2, 3, 4] },
  { name = "w_up", dtype = "float32", shape = [2, 4], values = [0, 0, 0, 0, 2, 3, 4, 5] },
  { name = "w_down", dtype = "float32", shape = [2, 4], values = [1, 0, 2, 0, 3, 0, 4, 0] },
  { name = "h", dtype = "float32", shape = [4] },
  { name = "out", dtype = "float32", shape = [4] },
]
kernel = [
  { id = 0, name = "up", source = "build/kernels/aiv/up.c", args = ["", "weight"] },
  { id = 1, name = "down", source = "build/kernels/aiv/down.c" },
]
task = [
  { kernel = 0, args = [{ in = "x" }, { in = "w_up", offset = 4, shape = [4] }, { out = "h" }] },
  { kernel = 1, args = [{ in = "h" }, { in = "w_down", shape = [2, 2], strides = [4, 2] }, { out = "out" }] },
]
"#;

const CONFIG: &str = "\u{feff}# Kernels (generated\r\nfrom pathlib import Path\r\nopen('ran', 'w')\r\n\
    _ROOT_DIR = Path(__file__).parent\r\nKERNELS = [\r\n\
    \t{\"func_id\": 0, \"name\": \"up\", \"source\": str(_ROOT_DIR / \"kernels\" / \"aiv\" / \"up.c\")},\r\n\
    \t{\"func_id\": 1, \"name\": \"down\", \"source\": \"kernels/aiv/down.c\", \"signature\": [_D.IN]},\r\n]\r\n";

const W_UP: [f64; 8] = [0., 0., 0., 0., 2., 3., 4., 5.];
const W_DOWN: [f64; 8] = [1., 0., 2., 0., 3., 0., 4., 0.];

fn kernel(names: &[&str], product: &str) -> String {
    let unpack = |(slot, name)| {
        format!(
            "// Unpack tensor: {name}_inline7__ssa_v1\n\
             float *t{slot} = ARGTAPE_DATA(float, (const argtape_tensor *)args[{slot}]);\n"
        )
    };
    let unpacked: String = names.iter().enumerate().map(unpack).collect();
    format!(
        "#include <argtape.h>\nARGTAPE_KERNEL(args) {{\n{unpacked}for (int i = 0; i < 4; i++) t2[i] = {product};\n}}\n"
    )
}

fn save(sandbox: &Sandbox, name: &str, shape: &[u64], values: &[f64]) {
    let array = Array::from_f64(DType::Float32, shape, values.iter().copied()).unwrap();
    argtape::tensors::save_npy(sandbox.write(&format!("{name}.npy"), ""), &array).unwrap();
}

/// `run.tape` has the payloads of `slots`. `build` has the same as a dump with no name map, and `data`.
fn built(slots: &[u8]) -> Sandbox {
    let sandbox = sandbox!();
    sandbox.write("scene.toml", SCENE);
    sandbox.write("build/kernels/aiv/up.c", kernel(&["x", "w_up", "h"], "t0[i] * t1[i]"));
    sandbox.write("build/kernels/aiv/down.c", kernel(&["h", "w_down", "out"], "t0[i] * t1[2 * i]"));
    let slots: String = slots.iter().map(|slot| format!(" --dump-args-payload-slot {slot}")).collect();
    sandbox.run(&format!("run scene.toml -o run.tape --dump-args 3{slots}"), 0);
    sandbox.run("export run.tape --format simpler -o build/dfx_outputs", 0);
    std::fs::remove_file(sandbox.path("build/dfx_outputs/name_map.json")).unwrap();
    sandbox.write("build/kernel_config.py", CONFIG);
    save(&sandbox, "build/data/in/x", &[4], &[1., 2., 3., 4.]);
    save(&sandbox, "build/data/in/w_up", &[2, 4], &W_UP);
    save(&sandbox, "build/data/in/w_down", &[2, 4], &W_DOWN);
    save(&sandbox, "build/data/out/out", &[4], &[2., 12., 36., 80.]);
    sandbox
}

fn without_weights() -> Sandbox {
    built(&[0, 2])
}

fn used(report: &Value) -> Value {
    report["inputs"].as_array().unwrap().iter().map(|it| json!([it["name"], it["by"]])).collect()
}

fn pass<'a>(answer: &'a Value, name: &str) -> &'a Value {
    answer["passes"].as_array().unwrap().iter().find(|pass| pass["name"] == name).unwrap()
}

#[test]
fn a_build_folder_names_kernels_and_arguments_however_it_is_entered() {
    let sandbox = without_weights();
    for path in ["build", "build/dfx_outputs", "build/dfx_outputs/args_dump/args_dump.json"] {
        let record = sandbox.json(&format!("ls {path} --slot w_down"), 0);
        assert_eq!(json!([record["kernel"], record["slot"], record["arg"]]), json!(["down", 1, "w_down"]));
    }
    assert!(!sandbox.path("ran").exists() && !sandbox.path("build/ran").exists());
    assert_eq!(sandbox.json("why build --task 1 --slot h", 0)["producers"][0]["arg"], "h");
    assert!(sandbox.run("why build --task 1 --slot x", 2).stderr.contains("slot 1 `w_down`"));

    sandbox.run("pack build --task 1 -o pack.tape", 0);
    assert_eq!(sandbox.json("ls pack.tape --slot 1", 0)["arg"], "w_down");

    sandbox.write("build/kernel_config.py", "KERNELS = load()");
    assert!(sandbox.run("info build", 0).stderr.contains("kernel_config.py: KERNELS is not a plain list"));
}

#[test]
fn a_scene_names_an_argument_by_its_kernel_or_else_by_its_buffer() {
    let sandbox = without_weights();
    let records = sandbox.run("ls run.tape --task 0 --json", 0).json_lines();
    assert!(records.iter().map(|record| &record["arg"]).eq(["x", "weight", "h"].iter()));
    assert_eq!(sandbox.json("ls run.tape --slot w_up", 0)["arg"], "weight");

    let flags = "--kernels scene.toml --set-arg weight=@build/data/in/x.npy";
    let text = sandbox.run(&format!("replay run.tape {flags} --func up"), 1).stdout;
    assert!(text.starts_with("First bad: task 0x0, up (func 0), slot 2 `h`: differs"), "{text}");
    assert!(sandbox.run(&format!("replay run.tape {flags}"), 2).stderr.contains("has no argument weight"));
}

#[test]
fn debug_takes_the_folders_goldens_and_steps_and_runs_no_kernel_unasked() {
    let sandbox = without_weights();
    let answer = sandbox.json("debug build", 0);
    assert_eq!(pass(&answer, "diff")["used"], "build/data/out");
    assert!(pass(&answer, "replay")["needs"].as_str().unwrap().starts_with("--kernels build;"));
    let answer = sandbox.json("debug build --kernels build", 0);
    assert_eq!(used(pass(&answer, "replay")), json!([["w_up", "name"], ["w_down", "name"]]));

    sandbox.run("run scene.toml -o build/steps.tape", 0);
    assert_eq!(sandbox.json("info build", 0)["runs"][0]["format"], "simpler dump");
    assert_eq!(pass(&sandbox.json("debug build", 0), "steps")["used"], "build/steps.tape");

    std::fs::remove_dir_all(sandbox.path("build/dfx_outputs")).unwrap();
    assert!(sandbox.run("debug build", 2).stderr.contains("but no run"));
}

#[test]
fn weights_are_supplied_by_name_also_for_views_and_info_agrees() {
    let sandbox = without_weights();
    let report = sandbox.json("replay build --kernels build", 0);
    assert_eq!(report["counts"], json!({"exact": 2}));
    assert_eq!(sandbox.json("info build", 0)["replayable"], 2);
    assert!(sandbox.run("info build", 0).stdout.contains("build/data/in: w_up, w_down by name"));
    let text = sandbox.run("replay run.tape --kernels scene.toml --inputs build/data --chain", 0).stdout;
    assert!(text.contains("inputs from build/data: w_up, w_down by name"), "{text}");

    std::fs::remove_dir_all(sandbox.path("build/data")).unwrap();
    assert_eq!(sandbox.json("replay build --kernels build", 3)["counts"], json!({"not-replayable": 2}));
    let info = sandbox.json("info build", 0);
    assert_eq!(info["replayable"], 0);
    assert!(info["runs"][0]["capture_the_rest"].as_str().unwrap().ends_with("`full`, which writes 96 B"));
}

#[test]
fn a_weight_is_supplied_by_shape_only_where_one_tensor_fits_one_buffer() {
    let sandbox = without_weights();
    let replay = "replay build --kernels build --inputs given";
    save(&sandbox, "given/a", &[2, 4], &W_UP);
    assert!(sandbox.run(replay, 2).stderr.contains("a fits both slot 1 `w_up`"));

    save(&sandbox, "given/w_down", &[2, 4], &W_DOWN);
    assert_eq!(used(&sandbox.json(replay, 0)), json!([["a", "shape"], ["w_down", "name"]]));

    save(&sandbox, "given/b", &[2, 4], &W_DOWN);
    let error = sandbox.run(replay, 2).stderr;
    assert!(error.contains("2 tensors fit slot 1 `w_up`") && error.contains(": a, b;"), "{error}");
    let info = sandbox.run("info build --inputs given", 0).stdout;
    assert!(info.contains("a replay stops at given: 2 tensors fit slot 1 `w_up`"), "{info}");
}

#[test]
fn what_a_task_wrote_is_never_supplied() {
    let sandbox = built(&[2]);
    save(&sandbox, "build/data/in/h", &[4], &[0.; 4]);
    for capture in ["build", "run.tape --inputs build/data/in"] {
        let report = sandbox.json(&format!("replay {capture} --kernels build"), 3);
        assert_eq!(report["tasks"][0]["verdict"], "exact");
        assert!(report["tasks"][1]["reason"].as_str().unwrap().contains("what a task may have written"));
    }
    std::fs::remove_file(sandbox.path("build/dfx_outputs/deps.json")).unwrap();
    assert_eq!(sandbox.json("replay build --kernels build", 3)["tasks"][1]["verdict"], "not-replayable");
}

#[test]
fn inputs_of_another_run_blame_no_kernel() {
    let sandbox = without_weights();
    save(&sandbox, "build/data/in/x", &[4], &[9.; 4]);
    save(&sandbox, "build/data/in/w_up", &[2, 4], &[9.; 8]);
    let report = sandbox.json("replay build --kernels build", 3);
    assert!(report["tasks"][0]["reason"].as_str().unwrap().contains("another run's: x has other values"));
}

#[test]
fn a_kernel_that_does_not_build_costs_only_its_own_tasks() {
    let sandbox = without_weights();
    sandbox.write("build/kernels/aiv/down.c", "#include <only_on_a_chip.h>\n");
    let report = sandbox.json("replay build --kernels build/kernel_config.py", 3);
    assert_eq!(report["counts"], json!({"exact": 1}));
    assert!(report["notes"][0].as_str().unwrap().contains("only_on_a_chip.h"), "{report}");

    sandbox.write("build/kernels/aiv/up.c", "#include <only_on_a_chip.h>\n");
    sandbox.write("build/kernels/aiv/down.c", "#include <pto/pto-inst.hpp>\n");
    assert!(sandbox.run("replay build --kernels build", 2).stderr.contains("--simpler DIR"));
}

#[test]
fn a_simulator_build_stands_for_its_source_and_device_code_does_not() {
    let sandbox = without_weights();
    sandbox.write("build/kernel_config.py", CONFIG.replace("\"name\"", "\"core_type\": \"aiv\", \"name\""));
    sandbox.write("argtape.h", argtape::kernel::HEADER);
    sandbox.write("wrong.c", kernel(&["a", "b", "c"], "7"));
    sandbox.write("build/cache/incore_0_aiv_up.bin", "device code");
    let verdicts = |code| {
        let report = sandbox.json("replay build --kernels build", code);
        json!([report["tasks"][0]["verdict"], report["tasks"][1]["verdict"]])
    };
    assert_eq!(verdicts(0), json!(["exact", "exact"]));
    for (library, expected) in [("cache/incore_1_aiv_down.bin", "exact"), ("kernels/aiv/up.so", "differs")] {
        let mut compiler = std::process::Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-I.", "wrong.c", "-o", &format!("build/{library}")]);
        argtape_tests::Printed::expect(compiler.current_dir(sandbox.path("")), 0);
        assert_eq!(verdicts(1), json!([expected, "differs"]));
    }
    let text = sandbox.run("replay build --kernels build", 1).stdout;
    assert!(text.contains("up.so has no line tables"), "{text}");
    let built_here = sandbox.json("replay build --kernels build --cflags -O1", 0);
    assert_eq!(built_here["counts"], json!({"exact": 2}));
}

#[test]
fn each_dispatch_gets_the_kernels_of_its_own_program() {
    let sandbox = built(&[0, 1, 2]);
    for (dispatch, program) in ["first", "second"].into_iter().enumerate() {
        let folder = format!("job/dfx_outputs/rank0/d{dispatch}");
        sandbox.write(&format!("{folder}.txt"), "");
        sandbox.run(&format!("export run.tape --task 0 --format simpler -o {folder}"), 0);
        std::fs::remove_file(sandbox.path(format!("{folder}/name_map.json"))).unwrap();
        sandbox.write(&format!("{folder}/dispatch_program.json"), json!({"program": program}).to_string());
        let config = format!("KERNELS = [{{'func_id': 0, 'source': '{program}.c'}}]");
        sandbox.write(&format!("job/next_levels/{program}/kernel_config.py"), config);
        let product = format!("t0[i] * t1[i] + {dispatch}");
        sandbox.write(&format!("job/next_levels/{program}/{program}.c"), kernel(&["a", "b", "c"], &product));
    }
    let report = sandbox.json("replay job --kernels job", 1);
    let tasks = report["tasks"].as_array().unwrap().iter();
    let tasks: Value = tasks.map(|task| json!([task["kernel"], task["verdict"]])).collect();
    assert_eq!(tasks, json!([["first", "exact"], ["second", "differs"]]));
}

#[test]
fn kernels_of_another_program_get_one_message() {
    let sandbox = built(&[0, 1, 2]);
    let refusal = |args: &str| {
        let printed = sandbox.run(args, 2);
        assert!(printed.stdout.is_empty() && printed.stderr.contains("do not belong"), "{printed:?}");
        printed.stderr
    };
    sandbox.write("other/kernel_config.py", CONFIG.replace("\"up\"", "\"softmax\""));
    assert!(refusal("replay build --kernels other").contains("func 0 is softmax there, and up in the run"));
    sandbox.write("four.c", kernel(&["a", "b", "c", "d"], "t3[i]"));
    assert!(refusal("replay build --kernel up=four.c").contains("four.c takes 4 tensors"));

    sandbox.write("long.toml", SCENE.replace("{ kernel =", "{ repeat = 4, kernel ="));
    sandbox.run("run long.toml -o long.tape", 0);
    sandbox.write("wild.c", kernel(&["a", "b", "c"], "*(volatile float *)8"));
    let wild = "long.tape --kernel 0=wild.c --kernel 1=wild.c";
    assert!(refusal(&format!("replay {wild}")).contains("2 kernels crash in 8 tasks"));
    assert_eq!(sandbox.json(&format!("replay {wild} --func up"), 1)["counts"], json!({"crashed": 4}));
    assert_eq!(sandbox.json(&format!("debug {wild}"), 3)["causes"], json!([]));
}
