//! What `deps.json` and the name map add to a dump, and what they must not.

use argtape::{Role, Run, Stage, TaskId};
use argtape_tests::sandbox;
use serde_json::{Value, json};

use super::samples::*;

/// An argument is the id of the tensor that it reads, or 0 for an output that the runtime allocates.
fn submit(task: u64, func: i32, args: &[u64]) -> Value {
    let arg = |(idx, &tensor): (usize, &u64)| match tensor {
        0 => json!({"idx": idx, "type": "OUTPUT"}),
        _ => json!({"idx": idx, "type": "INPUT", "tensor_id": tensor.to_string(), "dtype": "FLOAT32",
            "shape": [2], "strides": [1], "start_offset": "0"}),
    };
    let args = Vec::from_iter(args.iter().enumerate().map(arg));
    json!({"task_id": task.to_string(), "kernel_ids": [-1, func, -1], "block_num": 3, "args": args})
}

/// Tensor `n` lies at address `1024 * n`. An edge with a slot is from the creator of that slot's buffer.
fn deps(tasks: &[Value], edges: &[(u64, u64, i32)]) -> String {
    let tensor = |id: u64| json!({"tensor_id": id.to_string(), "buffer_addr": (1024 * id).to_string(), "dtype": "FLOAT32", "buffer_numel": "2"});
    let edge = |&(pred, succ, arg): &(u64, u64, i32)| {
        let source = if arg < 0 { "explicit" } else { "creator" };
        json!({"pred": pred.to_string(), "succ": succ.to_string(), "arg": arg, "source": source})
    };
    json!({"tasks": tasks, "tensors": Vec::from_iter((1..10).map(tensor)), "edges": Vec::from_iter(edges.iter().map(edge))}).to_string()
}

/// The tensor id and the generation of each record's buffer.
fn buffers(run: &Run, task: u64) -> Vec<Option<(u64, u32)>> {
    let records = run.records(TaskId(task)).unwrap();
    records
        .iter()
        .map(|record| record.tensor()?.buffer.map(|buffer| (buffer.addr.0 / 1024, buffer.generation)))
        .collect()
}

#[test]
fn tasks_stay_ordered_around_those_without_records() {
    let sandbox = sandbox!();
    write_dump(&sandbox, "run", manifest(&chain(3)).replace("level\": 2", "level\": 1"));
    // 2, 1, then a barrier, an unmarked task and 0.
    let tasks = [(2, 0), (1, 0), (7, -1), (8, 5), (0, 0)].map(|(task, func)| submit(task, func, &[1, 0]));
    sandbox.write("run/deps.json", deps(&tasks, &[(2, 7, -1), (1, 7, -1), (7, 8, -1), (8, 0, -1)]));
    let tasks = open_run(&sandbox, "run").tasks().unwrap();
    assert_eq!(Vec::from_iter(tasks.iter().map(|task| task.id.0)), [2, 1, 0]);
    assert_eq!(
        (tasks[2].deps(), tasks[2].blocks, tasks[2].tensors),
        (&[1, 2, 8].map(TaskId)[..], Some(3), Some(2))
    );
}

#[test]
fn a_reused_address_is_a_new_buffer() {
    let sandbox = dumped(&chain(4));
    let tasks = [submit(0, 0, &[1, 0]), submit(1, 0, &[5, 0]), submit(2, 0, &[1, 0]), submit(3, 0, &[5, 0])];
    sandbox.write("run/deps.json", deps(&tasks, &[(0, 1, 0), (2, 3, 0)]));
    let run = open_run(&sandbox, "run");
    let expected = [
        [Some((1, 0)), Some((5, 0))],
        [Some((5, 0)), None],
        [Some((1, 0)), Some((5, 1))],
        [Some((5, 1)), None],
    ];
    assert_eq!([0, 1, 2, 3].map(|task| buffers(&run, task)), expected);
}

#[test]
fn a_buffer_that_a_manual_scope_used_is_the_same_once_an_edge_names_its_creator() {
    let sandbox = dumped(&chain(3));
    let mut tasks = [0, 1, 2].map(|task| submit(task, 0, &[5, 0]));
    tasks[0]["scope"] = "manual".into();
    sandbox.write("run/deps.json", deps(&tasks, &[(7, 1, 0), (8, 2, 0)]));
    let run = open_run(&sandbox, "run");
    assert_eq!(
        [0, 1, 2].map(|task| buffers(&run, task)[0]),
        [0, 0, 1].map(|generation| Some((5, generation)))
    );
}

#[test]
fn outputs_in_a_manual_scope_lie_side_by_side_where_later_tasks_read() {
    let sandbox = dumped(&chain(6));
    let outputs = |inputs: [u64; 6], edges: &[(u64, u64, i32)]| {
        let mut tasks = Vec::from_iter((0..).zip(inputs).map(|(task, input)| submit(task, 0, &[input, 0])));
        tasks.iter_mut().for_each(|task| task["scope"] = "manual".into());
        sandbox.write("run/deps.json", deps(&tasks, edges));
        let run = open_run(&sandbox, "run");
        [0, 1, 2, 3, 4, 5].map(|task| buffers(&run, task)[1].map_or(0, |(tensor, _)| tensor))
    };
    // Task 3 does not wait for task 2.
    let edges = [(0, 1, -1), (1, 2, -1), (3, 4, -1), (4, 5, -1)];
    assert_eq!(outputs([1, 3, 4, 5, 6, 7], &edges), [3, 4, 5, 6, 7, 0]);
    let race = &sandbox.json("check run", 1)["findings"][0];
    assert_eq!((&race["kind"], &race["task"]), (&json!("race"), &json!("0x0000000000000003")));
    // Independent tasks whose own inputs lie side by side, and a chain that reads a few scattered weights.
    assert_eq!(outputs([2, 3, 4, 5, 6, 7], &[]), [0; 6]);
    assert_eq!(outputs([1, 3, 4, 1, 9, 1], &edges), [0; 6]);
}

#[test]
fn two_outputs_of_one_shape_are_placed_only_when_consumers_tell_them_apart() {
    let records = [(0, 0, "output"), (0, 1, "output"), (1, 0, "input"), (1, 1, "input")];
    let sandbox = dumped(&records.map(|(task, slot, role)| tensor(task, slot, role, 0)));
    for (second_input, expected) in
        [(4, [Some((4, 0)), Some((5, 0))]), (6, [Some((5, 0)), Some((6, 0))]), (9, [None; 2])]
    {
        sandbox.write(
            "run/deps.json",
            deps(&[submit(0, 0, &[0, 0]), submit(1, 0, &[5, second_input])], &[(0, 1, 0)]),
        );
        assert_eq!(buffers(&open_run(&sandbox, "run"), 0), expected);
    }
}

#[test]
fn a_sidecar_of_another_run_or_a_broken_one_is_left_out_with_a_warning() {
    let sandbox = dumped(&chain(1));
    for (text, cause) in
        [(deps(&[submit(0, 4, &[1, 0])], &[]), "another run"), ("{\"tasks\": [{".into(), "ends too early")]
    {
        sandbox.write("run/deps.json", text);
        let capture = open(&sandbox, "run");
        assert!(capture.warnings()[0].contains("deps.json") && capture.warnings()[0].contains(cause));
        assert_eq!(capture.runs()[0].tasks().unwrap()[0].deps, None);
    }
}

#[test]
fn names_come_only_from_a_chip_level_map_and_are_safe_to_print() {
    let sandbox = dumped(&chain(1));
    for (level, expected) in [(2, Some(r"a\u{1b}[2J")), (3, None)] {
        sandbox.write(
            "run/name_map_x.json",
            json!({"level": level, "callable_id_to_name": {"0": "a\x1b[2J"}}).to_string(),
        );
        assert_eq!(open_run(&sandbox, "run").meta().kernel_name(Default::default()), expected);
    }
}

/// A task whose slots have these types, each on the tensor with that id.
fn typed(task: u64, func: i32, args: &[(&str, u64)]) -> Value {
    let mut entry = submit(task, func, &Vec::from_iter(args.iter().map(|&(_, tensor)| tensor)));
    for (at, (kind, _)) in args.iter().enumerate() {
        entry["args"][at]["type"] = json!(kind);
    }
    entry
}

#[test]
fn the_roles_of_deps_json_replace_those_of_a_stale_signature() {
    use {Role::*, Stage::*};
    let sandbox = sandbox!();
    let after = |offset| with(tensor(0, 0, "inout", offset), json!({"stage": "after_completion"}));
    let inout = |offset| vec![tensor(0, 0, "inout", 0), after(offset)];
    let only = |role| vec![tensor(0, 0, role, 0)];
    for (records, kind, expected, warned) in [
        (only("output"), "INPUT", &[(Input, Before)][..], true),
        (only("output"), "INOUT", &[(Inout, After)], true),
        (only("output"), "UNKNOWN", &[(Output, After)], false),
        (only("input"), "OUTPUT_EXISTING", &[(Output, Before)], true),
        (only("input"), "INOUT", &[(Inout, Before)], true),
        (inout(0), "INPUT", &[(Input, Before)], false),
        (inout(8), "INPUT", &[(Inout, Before), (Inout, After)], false),
        (inout(8), "OUTPUT_EXISTING", &[(Inout, Before), (Inout, After)], false),
    ] {
        write_dump(&sandbox, "run", manifest(&records));
        sandbox.write("run/deps.json", deps(&[typed(0, 0, &[(kind, 1)])], &[]));
        let run = open_run(&sandbox, "run");
        let records = run.records(TaskId(0)).unwrap();
        assert_eq!(Vec::from_iter(records.iter().map(|record| (record.role, record.stage))), expected);
        assert_eq!(run.read(&records[0]).unwrap(), floats(&[1.0, 2.0]));
        assert_eq!(run.summary().warnings.iter().any(|warning| warning.contains("stale")), warned, "{kind}");
    }
}

#[test]
fn a_record_after_a_task_is_no_input_if_the_task_wrote_those_bytes() {
    let sandbox = dumped(&[tensor(0, 0, "output", 0), tensor(0, 1, "output", 0)]);
    sandbox.write("run/deps.json", deps(&[typed(0, 0, &[("INPUT", 1), ("OUTPUT_EXISTING", 1)])], &[]));
    let run = open_run(&sandbox, "run");
    assert!(run.read(&run.records(TaskId(0)).unwrap()[0]).is_err());
}

#[test]
fn the_tasks_of_a_graph_take_its_place_and_their_writes_are_no_race() {
    let [first, second] = [0x1_0000_0400, 0x1_0000_0401];
    // Task 0 writes tensor 2, the Graph changes it in two steps, and task 2 reads it.
    let records = [0, first, second, 2].into_iter().zip(0..).flat_map(|(task, step)| {
        [tensor(task, 0, "input", 8 * step), tensor(task, 1, "output", 8 * step + 8)]
    });
    let sandbox = dumped(&Vec::from_iter(records));
    let tasks = [
        typed(0, 0, &[("INPUT", 1), ("OUTPUT_EXISTING", 2)]),
        typed(1, -1, &[("INOUT", 2)]),
        typed(2, 0, &[("INPUT", 2), ("OUTPUT_EXISTING", 3)]),
    ];
    sandbox.write("run/deps.json", deps(&tasks, &[(0, 1, -1), (1, 2, -1)]));
    let run = open_run(&sandbox, "run");
    let tasks = run.tasks().unwrap();
    assert_eq!(Vec::from_iter(tasks.iter().map(|task| task.id.0)), [0, first, second, 2]);
    assert_eq!((tasks[1].deps(), tasks[3].deps()), (&[TaskId(0)][..], &[first, second].map(TaskId)[..]));
    assert_eq!([buffers(&run, first), buffers(&run, second)], [[Some((2, 0)), None], [None, None]]);
    assert_eq!(sandbox.json("check run", 0)["findings"], json!([]));
    assert_eq!(sandbox.json("why run --task 2 --slot 0", 0)["producers"][0]["task"], "0x0000000100000401");
}

#[test]
fn a_task_that_a_full_dump_lacks_is_reported_and_may_be_a_writer() {
    let mut records = chain(3);
    records.drain(2..4);
    let sandbox = dumped(&records);
    let tasks = [0, 1, 2].map(|task| typed(task, 0, &[("INPUT", task + 1), ("OUTPUT_EXISTING", task + 2)]));
    sandbox.write("run/deps.json", deps(&tasks, &[(0, 1, -1), (1, 2, -1)]));
    let run = open_run(&sandbox, "run");
    assert!(run.summary().warnings[0].contains("no record of 1 task"));
    assert_eq!((run.tasks().unwrap()[1].id, run.records(TaskId(1)).unwrap()), (TaskId(1), vec![]));
    let why = sandbox.json("why run --task 2 --slot 0", 0);
    assert_eq!(why["inputs"][0]["unrecorded"], json!(["0x0000000000000001"]));
}

#[test]
fn a_folder_above_one_run_opens_it_and_above_two_lists_them() {
    let sandbox = sandbox!();
    write_dump(&sandbox, "build/x/first/dfx_outputs/rank0/d0", manifest(&chain(2)));
    sandbox.write("build/d1/notes.txt", "");
    let capture = open(&sandbox, "build");
    assert_eq!(capture.path(), sandbox.path("build/x/first/dfx_outputs"));
    write_dump(&sandbox, "build/second", manifest(&chain(1)));
    let error = argtape::open(sandbox.path("build")).unwrap_err().to_string();
    assert!(error.contains("x/first") && error.contains("second"), "{error}");
}
