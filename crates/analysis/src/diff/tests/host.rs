//! What the host chose is an input: a task that was handed something else is no bad kernel.

use argtape_abi::{Role, Scalar};
use argtape_flow::testing::{Arg, Keep, Program, inout, input, output, view};

use super::{compare, tasks};
use crate::{Diff, Kind};

fn part(role: Role, buffer: u64, offset: u64, stride: u32) -> Arg {
    (role, buffer, view(offset, &[8], &[stride]))
}

fn wide(role: Role, buffer: u64) -> Arg {
    (role, buffer, view(0, &[32], &[1]))
}

/// Tasks 0 and 1 fill buffers 1 and 2, task 2 has these arguments, and task 3 reads all of buffer 3.
fn around(args: &[Arg], keep: Keep) -> Program {
    let mut program = Program::keeping(keep);
    program.task(&[wide(Role::Input, 10), wide(Role::Output, 1)]);
    program.task(&[wide(Role::Input, 11), wide(Role::Output, 2)]);
    program.task(args).task(&[wide(Role::Input, 3), wide(Role::Output, 4)]);
    program
}

/// The first task is `task`, for an argument, and no kernel is blamed.
#[track_caller]
fn assert_argument(found: &Diff, task: u64, words: &str) {
    let Some(first) = &found.first else { panic!("{found}") };
    assert_eq!((first.site.task.0, first.kind), (task, Kind::Argument), "{found}");
    assert!(first.message.contains(words), "{found}");
    assert!(found.findings.iter().all(|finding| finding.kind != Kind::Kernel), "{found}");
}

#[track_caller]
fn assert_named(args: &[Arg], words: &str) {
    for keep in [Keep::Bytes, Keep::Fingerprint] {
        let found = compare(&mut around(args, keep), &mut around(&[input(1), input(2), output(3)], keep));
        assert_argument(&found, 2, words);
        assert_eq!(found.findings.len(), 1, "{found}");
    }
}

#[test]
fn another_offset_is_named() {
    assert_named(&[input(1), part(Role::Input, 2, 8, 1), output(3)], "slot 1 starts at 8, and at 0 in B");
}

#[test]
fn another_stride_is_named() {
    assert_named(
        &[part(Role::Input, 1, 0, 2), input(2), output(3)],
        "slot 0 has the strides [2], and [1] in B",
    );
}

#[test]
fn an_output_in_another_place_is_named_and_its_reader_is_not() {
    assert_named(&[input(1), input(2), part(Role::Output, 3, 16, 1)], "slot 2 starts at 16, and at 0 in B");
}

#[test]
fn swapped_slots_are_named() {
    let run = |[left, right]: [u64; 2]| {
        let mut program = around(&[input(left), input(right), output(3)], Keep::Bytes);
        program.task(&[input(1), input(2), output(5), output(6)]);
        program
    };
    assert_argument(&compare(&mut run([2, 1]), &mut run([1, 2])), 2, "slots 0 and 1 are swapped");
}

#[test]
fn another_producer_is_named() {
    assert_named(&[input(1), input(1), output(3)], "slot 1 is slot 1 of task 0x0");
}

#[test]
fn an_accumulator_with_other_first_contents_is_no_bad_kernel() {
    let run = |start: f32| {
        let mut program = Program::default();
        for at in 0..8 {
            program.poke(2, at, start);
        }
        program.task(&[input(0), output(1)]).task(&[input(1), inout(2)]).task(&[input(2), output(3)]);
        program
    };
    assert_argument(&compare(&mut run(3.0), &mut run(0.0)), 1, "first contents");
}

/// Three tasks in a row on an input that depends on `seed`. The second reads at `offset`; the third has `scale`.
fn seeded(seed: f32, offset: u64, scale: f32) -> Program {
    let mut program = Program::default();
    for at in 0..32 {
        program.poke(0, at, seed + at as f32);
    }
    program.task(&[wide(Role::Input, 0), wide(Role::Output, 1)]);
    program.task(&[part(Role::Input, 1, offset, 1), output(2)]).scalar = Some(Scalar::from(scale));
    program
        .task_with(&[input(2), output(3)], |values| values[1].iter_mut().for_each(|value| *value *= scale));
    program
}

#[test]
fn runs_with_other_inputs_say_so_once_and_blame_no_kernel() {
    let found = compare(&mut seeded(1.0, 0, 2.0), &mut seeded(5.0, 0, 2.0));
    assert_argument(&found, 0, "own inputs differ");
    assert_eq!(found.findings.len(), 1, "{found}");
}

#[test]
fn runs_with_other_inputs_lead_with_a_scalar_and_only_then_with_an_offset() {
    for offset in [0, 8] {
        assert_argument(
            &compare(&mut seeded(1.0, offset, 3.0), &mut seeded(5.0, 0, 2.0)),
            2,
            "scalar in slot 2",
        );
    }
    assert_argument(&compare(&mut seeded(1.0, 8, 2.0), &mut seeded(5.0, 0, 2.0)), 1, "starts at 8");
}

#[test]
fn runs_with_other_inputs_lead_with_swapped_slots() {
    let run = |seed: f32, [left, right]: [u64; 2]| {
        let mut program = Program::default();
        program.poke(0, 0, seed).task(&[input(0), output(1)]).task(&[input(1), input(0), output(2)]);
        program.task(&[input(left), input(right), output(3)]);
        program
    };
    assert_argument(&compare(&mut run(1.0, [2, 1]), &mut run(5.0, [1, 2])), 2, "swapped");
}

/// Task 0 writes the first of a cache's four rows, and task 1 is handed all four and uses the first.
/// The `errors` are those of tasks 0 and 2.
fn cached(junk: f32, errors: [f32; 2]) -> Program {
    let mut program = Program::default();
    for at in 0..32 {
        program.poke(1, at, junk);
    }
    program.task_with(&[input(0), wide(Role::Inout, 1)], |values| {
        let row: Vec<f32> = values[0].iter().map(|value| value * (1.0 + errors[0])).collect();
        values[1].fill(junk);
        values[1][..8].copy_from_slice(&row);
    });
    program.task(&[wide(Role::Input, 1), output(2)]);
    program.task_with(&[input(2), output(3)], |values| values[1][3] += errors[1]);
    program
}

#[test]
fn junk_in_a_caches_unused_rows_fails_no_healthy_pair() {
    for junk in [1e30, f32::NAN] {
        let found = compare(&mut cached(junk, [0.0; 2]), &mut cached(-7.0, [0.0; 2]));
        assert!(found.equal, "{found}");
    }
}

#[test]
fn junk_in_a_caches_unused_rows_hides_no_fault_of_its_writer_or_of_a_later_task() {
    for junk in [1e30, f32::NAN] {
        for (errors, faulty) in [([0.5, 0.0], 0), ([0.0, 0.5], 2)] {
            let found = compare(&mut cached(junk, errors), &mut cached(-7.0, [0.0; 2]));
            assert_eq!(tasks(&found.causes), [faulty], "{found}");
        }
    }
}
