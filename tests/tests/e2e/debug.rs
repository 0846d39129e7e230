//! `debug` on rows of uneven widths, whose middle kernel skips the last element of an odd row.

use std::fs;

use argtape::debug::{Conclusion, Options, debug};
use argtape::numeric::Array;
use argtape::replay::{Inputs, Outputs};
use argtape::{Progress, TaskId};
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

const WIDTHS: [usize; 12] = [32, 32, 21, 32, 18, 32, 32, 27, 32, 32, 32, 32];
/// The `bend` tasks of the odd rows.
const FAULTY: [u64; 2] = [7, 22];

fn kernel(end: &str, value: &str) -> String {
    format!(
        "#include <argtape.h>
        ARGTAPE_KERNEL(args) {{
            const argtape_tensor *from = argtape_tensor_arg(args, 0), *to = argtape_tensor_arg(args, 1);
            for (uint32_t i = 0, len = from->shape[1]; i < {end}; i++) {{
                float x = ARGTAPE_AT(float, from, i);
                ARGTAPE_AT(float, to, i) = {value};
            }}
        }}"
    )
}

fn scene(bend: &str, seed: u32, rows: usize) -> String {
    let kernels = [("lift", "lift.c"), ("<b>bend", bend), ("drop", "drop.c")].into_iter().enumerate();
    let kernels = kernels.map(|(id, (name, source))| json!({"id": id, "name": name, "source": source}));
    let names = ["x", "a", "b", "y"];
    let mut buffers = names.map(|name| json!({"name": name, "dtype": "float32", "shape": [12, 32]}));
    buffers[0]["seed"] = seed.into();
    let mut tasks = Vec::new();
    for (row, &width) in WIDTHS.iter().enumerate().take(rows) {
        for kernel in 0..3 {
            let width = if kernel == 1 { width } else { 32 };
            let arg = |role: &str, name| json!({role: name, "offset": 32 * row, "shape": [1, width]});
            tasks.push(
                json!({"kernel": kernel, "args": [arg("in", names[kernel]), arg("out", names[kernel + 1])]}),
            );
        }
    }
    json!({"kernel": Vec::from_iter(kernels), "buffer": buffers, "task": tasks}).to_string()
}

/// `good.tape` and `bad.tape`, with the good run's buffers in `steps/`.
fn runs() -> Sandbox {
    let sandbox = sandbox!();
    sandbox.write("lift.c", kernel("len", "x * x + 3 * x"));
    sandbox.write("bend.c", kernel("len", "x / (5 + x * x)"));
    sandbox.write("bend-bug.c", kernel("len / 2 * 2", "x / (5 + x * x)"));
    sandbox.write("drop.c", kernel("len", "x * x * x - 7 * x"));
    sandbox.write("good.json", scene("bend.c", 1, 12));
    sandbox.write("bad.json", scene("bend-bug.c", 1, 12));
    sandbox.run("run good.json -o good.tape --save steps", 0);
    sandbox.run("run bad.json -o bad.tape", 0);
    sandbox
}

fn tasks(list: &Value) -> Vec<u64> {
    let task = |entry: &Value| u64::from_str_radix(&entry["task"].as_str().unwrap()[2..], 16).unwrap();
    list.as_array().unwrap().iter().map(task).collect()
}

#[test]
fn each_thing_to_judge_by_names_the_faulty_tasks_and_what_sets_them_apart() {
    let sandbox = runs();
    let each = ["--steps steps", "--against good.tape", "--kernels good.json"];
    for flags in each.map(String::from).into_iter().chain([each.join(" "), "--against steps".into()]) {
        assert_eq!(sandbox.json(&format!("debug good.tape {flags}"), 0)["verdict"], "clean", "{flags}");
        let answer = sandbox.json(&format!("debug bad.tape {flags}"), 1);
        let first = &answer["first"];
        assert_eq!(
            (&answer["verdict"], &first["kind"], &first["slot"]),
            (&json!("found"), &json!("kernel"), &json!(1)),
            "{flags}"
        );
        assert_eq!(
            (tasks(&answer["causes"]), tasks(&answer["suspects"])),
            (FAULTY.to_vec(), vec![]),
            "{flags}"
        );
        assert_eq!(answer["findings"].as_array().unwrap().len(), 1, "{flags}");
        assert!(
            first["evidence"].to_string().contains("only those whose slot 0 has an odd width"),
            "{flags}: {first}"
        );
    }
    assert!(sandbox.run(&format!("debug bad.tape {}", each.join(" ")), 1).stdout.lines().count() <= 24);
}

#[test]
fn a_golden_of_the_result_alone_gives_suspects_and_says_what_would_decide() {
    let sandbox = runs();
    let answer = sandbox.json("debug bad.tape --against steps/y.npy", 1);
    assert_eq!(
        (&answer["verdict"], &answer["first"], &answer["causes"]),
        (&json!("suspects"), &Value::Null, &json!([]))
    );
    let mut suspects = tasks(&answer["suspects"]);
    assert_eq!(suspects[..2], FAULTY);
    suspects.sort_unstable();
    assert_eq!(suspects, [6, 7, 8, 21, 22, 23]);
    assert!(answer["advice"].to_string().contains("--steps"));
}

#[test]
fn a_task_that_a_reference_shows_right_is_no_suspect() {
    let sandbox = runs();
    let mut options = Options::default();
    options.against = Some(argtape::analysis::open_against(sandbox.path("steps/y.npy")).unwrap());
    let mut all_but_bend = |inputs: &Inputs<'_>| -> Outputs {
        let value: fn(f64) -> f64 = match inputs.task.id.0 % 3 {
            0 => |x| x * x + 3.0 * x,
            1 => return Ok(Vec::new()),
            _ => |x| x * x * x - 7.0 * x,
        };
        let x = inputs.tensor(0).unwrap();
        Ok(vec![(1, Array::from_f64(x.dtype(), x.shape(), x.values().map(|x| value(x.to_f64()))).unwrap())])
    };
    let capture = argtape::open(sandbox.path("bad.tape")).unwrap();
    let answer = debug(&capture, &options, Some(&mut all_but_bend), &Progress::default()).unwrap();
    let suspects: Vec<TaskId> = answer.suspects.iter().filter_map(|suspect| suspect.task).collect();
    assert_eq!((answer.verdict, suspects), (Conclusion::Suspects, FAULTY.map(TaskId).to_vec()));
}

#[test]
fn a_run_is_not_clean_while_nothing_judges_its_values() {
    let sandbox = runs();
    let answer = sandbox.json("debug bad.tape", 3);
    assert_eq!((&answer["verdict"], &answer["first"]), (&json!("unchecked"), &Value::Null));
    for pass in answer["passes"].as_array().unwrap() {
        assert_eq!(
            (pass["ran"] == true, pass["needs"].is_null()),
            (pass["name"] == "check", pass["name"] == "check")
        );
    }

    sandbox.write("other.json", scene("bend.c", 2, 12));
    sandbox.run("run other.json -o other.tape --save other", 0);
    for (side, name) in [("in", "x"), ("out", "y")] {
        sandbox.write(
            &format!("data/{side}/{name}.npy"),
            fs::read(sandbox.path(format!("other/{name}.npy"))).unwrap(),
        );
    }
    for flags in ["--steps other", "--against other.tape", "--against data"] {
        let answer = sandbox.json(&format!("debug good.tape {flags}"), 3);
        assert_eq!((&answer["causes"], &answer["suspects"]), (&json!([]), &json!([])), "{flags}");
        assert!(
            sandbox.run(&format!("debug good.tape {flags}"), 3).stdout.contains("other inputs"),
            "{flags}"
        );
    }
    sandbox.write("empty.safetensors", "");
    assert!(sandbox.run("debug good.tape --steps empty.safetensors", 2).stderr.contains("empty.safetensors"));
}

#[test]
fn a_row_that_nothing_writes_and_a_cut_tape_are_found_and_name_no_task() {
    let sandbox = runs();
    sandbox.write("short.json", scene("bend.c", 1, 11));
    sandbox.run("run short.json -o short.tape", 0);
    let tape = fs::read(sandbox.path("good.tape")).unwrap();
    sandbox.write("cut.tape", &tape[..tape.len() - 40]);
    for capture in ["short.tape", "cut.tape"] {
        let answer = sandbox.json(&format!("debug {capture} --against steps/y.npy"), 1);
        assert_eq!(
            (&answer["verdict"], &answer["first"]["task"], &answer["causes"]),
            (&json!("found"), &Value::Null, &json!([])),
            "{answer}"
        );
    }
}

#[test]
fn the_page_has_the_answer_and_a_replays_heat_map_and_replaces_nothing() {
    let sandbox = runs();
    let tape = sandbox.path("bad.tape");
    let steps = sandbox.path("steps");
    let command = format!("debug {} --steps {} --kernels good.json", tape.display(), steps.display());
    sandbox.run(&format!("{command} -o page.html"), 1);
    let page = fs::read_to_string(sandbox.path("page.html")).unwrap();
    for text in ["Found: task 0x7", "odd width", "against its replay", "aria-label=\"heat map\""] {
        assert!(page.contains(text), "{text}");
    }
    assert!(!page.contains("<b>bend") && !page.contains(tape.parent().unwrap().to_str().unwrap()));

    assert!(sandbox.run(&format!("{command} -o page.html"), 2).stderr.contains("--force"));
    sandbox.run(&format!("{command} -o page.html --force"), 1);
    for input in ["bad.tape", "steps/b.npy", "good.json"] {
        assert!(
            sandbox.run(&format!("{command} --force -o {input}"), 2).stderr.contains("being read"),
            "{input}"
        );
    }
}

#[test]
fn a_wrong_view_is_a_wrong_argument_even_beside_a_run_with_other_inputs() {
    let sandbox = runs();
    let mut narrow: Value = serde_json::from_str(&scene("bend.c", 2, 12)).unwrap();
    narrow["task"][10]["args"][0]["shape"] = json!([1, 16]);
    sandbox.write("narrow.json", narrow.to_string());
    sandbox.run("run narrow.json -o narrow.tape", 0);
    let answer = sandbox.json("debug narrow.tape --against good.tape", 1);
    assert_eq!(
        (tasks(&answer["causes"]), &answer["first"]["kind"]),
        (vec![10], &json!("argument")),
        "{answer}"
    );
}
