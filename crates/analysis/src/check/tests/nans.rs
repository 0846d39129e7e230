//! NaNs that no result shows, or that no task made.

use argtape_abi::{DType, Role};
use argtape_flow::testing::{Arg, Program, inout, input, output, typed, view};

use super::{checked, of_tasks};
use crate::Kind;

fn argmax(program: &mut Program, scores: u64) -> &mut Program {
    let index = typed(DType::Int32, (Role::Output, 9, view(0, &[1], &[1])));
    program.task_with(&[input(scores), index], |values| values[1][0] = 3.0)
}

#[test]
fn a_nan_that_feeds_an_argmax_is_a_finding_of_the_task_that_made_it() {
    let mut program = Program::default();
    program.task_with(&[input(0), output(1)], |values| values[1][3] = f32::NAN).task(&[input(1), output(2)]);
    assert_eq!(of_tasks(&checked(argmax(&mut program, 2)).findings), [(Kind::NanOrigin, 0)]);
}

#[test]
fn a_given_nan_that_feeds_an_argmax_is_a_finding_of_the_input() {
    let mut program = Program::default();
    assert_eq!(of_tasks(&checked(argmax(program.poke(0, 3, f32::NAN), 0)).findings), [(Kind::NanInput, 0)]);
}

#[test]
fn an_accumulator_that_was_never_zeroed_is_found_at_its_first_task_and_not_at_its_readers() {
    for junk in [5..6, 0..8] {
        let mut program = Program::default();
        for at in junk {
            program.poke(1, at, f32::NAN);
        }
        program.task(&[input(0), inout(1)]).task(&[input(2), inout(1)]).task(&[input(1), output(3)]);
        let check = checked(&mut program);
        assert_eq!(of_tasks(&check.findings), [(Kind::NanInput, 0)], "{check}");
        assert!(check.findings[0].message.contains("never zeroed"), "{check}");
    }
}

#[test]
fn an_accumulator_that_a_task_zeroes_first_may_start_as_nans() {
    let mut program = Program::default();
    for at in 0..8 {
        program.poke(1, at, f32::NAN);
    }
    program.task_with(&[inout(1)], |values| values[0].fill(0.0)).task(&[input(0), inout(1)]);
    assert_eq!(of_tasks(&checked(&mut program).findings), []);
}

#[test]
fn a_given_nan_does_not_hide_one_that_a_task_makes_elsewhere() {
    let mut program = Program::default();
    program.poke(0, 1, f32::NAN).task(&[input(0), output(1)]);
    program.task_with(&[input(2), input(3), output(4)], |values| values[2][5] = f32::NAN);
    let mut found = of_tasks(&checked(&mut program).findings);
    found.sort();
    assert_eq!(found, [(Kind::NanOrigin, 1), (Kind::NanInput, 0)]);
}

/// Task 0 writes the first of a cache's four rows of NaNs. Task 1 is handed all four, and uses the first.
fn cached(last: fn(&mut [Vec<f32>])) -> Program {
    let cache = |role: Role| -> Arg { (role, 1, view(0, &[4, 8], &[8, 1])) };
    let mut program = Program::default();
    for at in 0..32 {
        program.poke(1, at, f32::NAN);
    }
    program.task_with(&[input(0), cache(Role::Inout)], |values| values[1][..8].fill(1.0));
    program.task(&[cache(Role::Input), output(2)]).task_with(&[input(2), output(3)], last);
    program
}

#[test]
fn nans_in_a_caches_unused_rows_are_no_finding_and_hide_none() {
    assert_eq!(of_tasks(&checked(&mut cached(|_| {})).findings), []);
    let mut faulty = cached(|values| values[1][2] = f32::NAN);
    assert_eq!(of_tasks(&checked(&mut faulty).findings), [(Kind::NanOrigin, 2)]);
}
