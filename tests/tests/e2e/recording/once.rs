//! Weights that are taken once, and replayed from one mapping.

use argtape_tests::{Sandbox, sandbox};

use super::{PLATFORMS, with_payload};

/// `y[i] = w[4096 i] + 1`. Its scalar has it write past `y`, or into the middle of `w`.
const PICK: &str = r#"
#include <argtape.h>

ARGTAPE_KERNEL(args) {
    int32_t *w = ARGTAPE_DATA(int32_t, argtape_tensor_arg(args, 0));
    int32_t *y = ARGTAPE_DATA(int32_t, argtape_tensor_arg(args, 1));
    for (int i = 0; i < 16; i++) y[i] = w[4096 * i] + 1;
    if (argtape_i32(args, 2) == 1) y[16] = 1000;
    if (argtape_i32(args, 2) == 2) w[40960] = 1000;
}
"#;

/// A chain of six tasks that read `w`, which lies right behind task 3's output. That task gets `fault`.
fn layer(sandbox: &Sandbox, fault: i32) {
    let buffers = "{ name = 'y', dtype = 'int32', shape = [6, 16] }, \
                   { name = 'w', dtype = 'int32', shape = [100, 1000], seed = 1 }";
    let mut scene = format!("kernel = [{{ id = 0, source = 'pick.c' }}]\nbuffer = [{buffers}]\n");
    for (task, row) in [0, 1, 2, 5, 4, 3].into_iter().enumerate() {
        let scalar = if task == 3 { fault } else { 0 };
        let after = task.checked_sub(1).map(|task| task.to_string()).unwrap_or_default();
        scene += &format!(
            "[[task]]\nkernel = 0\nafter = [{after}]\nargs = [{{ in = 'w' }}, \
             {{ out = 'y', offset = {}, shape = [16] }}, {{ scalar = {scalar}, dtype = 'int32' }}]\n",
            16 * row
        );
    }
    sandbox.write("pick.c", PICK);
    sandbox.write("scene.toml", scene);
}

fn verdicts(sandbox: &Sandbox, args: &str, code: i32) -> Vec<String> {
    let report = sandbox.json(&format!("replay {args} --kernels scene.toml --jobs 1"), code);
    report["tasks"].as_array().unwrap().iter().map(|task| task["verdict"].as_str().unwrap().into()).collect()
}

#[test]
fn a_tape_with_weights_taken_once_equals_a_full_one() {
    let sandbox = sandbox!();
    layer(&sandbox, 0);
    sandbox.run("run scene.toml -o full", 0);
    for platform in PLATFORMS {
        sandbox.run(&format!("run scene.toml -o once --force -p {platform} --dump-once"), 0);
        sandbox.run("diff once full --exact", 0);
    }
    sandbox.run("check once", 0);
    assert_eq!(verdicts(&sandbox, "once", 0), ["exact"; 6]);
    assert_eq!(verdicts(&sandbox, "once --chain", 0), ["exact"; 6]);
    assert_eq!(verdicts(&sandbox, "once --strict", 0), ["exact"; 6]);

    sandbox.run("run scene.toml -o few --dump-args 3 --dump-once w", 0);
    assert_eq!(with_payload(&sandbox, "few", "full"), (0..6).map(|task| (task, 0)).collect::<Vec<_>>());
    assert!(sandbox.run("run scene.toml -o t --dump-once y", 2).stderr.contains("a task writes that buffer"));
    assert!(sandbox.run("run scene.toml -o t --dump-once x", 2).stderr.contains("there are y, w"));
}

#[test]
fn a_change_to_them_is_a_finding_and_no_reader_is_blamed() {
    let sandbox = sandbox!();
    layer(&sandbox, 0);
    sandbox.run("run scene.toml -o good --dump-once w", 0);
    layer(&sandbox, 1);
    sandbox.run("run scene.toml -o bad --dump-once w", 0);

    let check = sandbox.json("check bad", 1);
    let message = check["findings"][0]["message"].as_str().unwrap();
    assert!(message.starts_with("buffer \"w\" was taken once") && message.contains("bytes 0.."), "{message}");
    assert_eq!(super::task_number(&check["suspects"][0]["task"]), 3);
    assert_eq!(verdicts(&sandbox, "bad --task 4 --task 5", 3), ["not-replayable"; 2]);
    assert_eq!(sandbox.json("diff bad good", 1)["causes"].as_array().unwrap().len(), 0);
    let answer = sandbox.json("debug bad --kernels scene.toml", 1);
    let causes = answer["causes"].as_array().unwrap();
    assert_eq!(causes.iter().map(|cause| super::task_number(&cause["task"])).collect::<Vec<_>>(), [3]);
}

#[test]
fn a_kernel_that_writes_into_mapped_weights_is_caught_and_spoils_no_later_task() {
    let sandbox = sandbox!();
    // Recorded without the fault, so that all tasks have the same weights.
    layer(&sandbox, 3);
    sandbox.run("run scene.toml -o t", 0);
    sandbox.write("pick.c", PICK.replace("== 2", "== 3"));
    let found = verdicts(&sandbox, "t", 1);
    assert_eq!(
        found.iter().map(|verdict| verdict == "exact").collect::<Vec<_>>(),
        [true, true, true, false, true, true]
    );
    let said = sandbox.run("replay t --kernels scene.toml", 1).stdout;
    assert!(said.contains("[40, 960]"), "{said}");
}
