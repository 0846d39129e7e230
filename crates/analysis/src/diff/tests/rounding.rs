//! With no tolerance given, rounding is told from a fault.

use argtape_abi::{DType, Role};
use argtape_flow::testing::{Arg, Program, typed, view};
use argtape_render::Reason;
use argtape_render::reason::{Jump, Parting};

use super::{compare, tasks};
use crate::Diff;

const LEN: u32 = 256;

fn read(buffer: u64) -> Arg {
    (Role::Input, buffer, view(0, &[LEN], &[1]))
}

fn write(buffer: u64) -> Arg {
    (Role::Output, buffer, view(0, &[LEN], &[1]))
}

/// A kernel that sets each element of its last slot from the same one of its first, and from its index.
fn map(each: impl Fn(usize, f32) -> f32) -> impl Fn(&mut [Vec<f32>]) {
    move |values| {
        let new = values[0].iter().enumerate().map(|(at, &value)| each(at, value)).collect();
        values[values.len() - 1] = new;
    }
}

fn amplifiers(found: &Diff) -> Vec<(u64, &Reason)> {
    found.amplifiers.iter().map(|it| (it.task.unwrap().0, &it.reason)).collect()
}

fn one_task(each: impl Fn(usize, f32) -> f32) -> Program {
    let mut program = Program::default();
    program.task_with(&[read(0), write(1)], map(each));
    program
}

#[test]
fn an_ulp_in_every_other_element_is_rounding_and_is_counted() {
    let mut rounded = one_task(|at, value| if at % 2 == 0 { value.next_up() } else { value });
    let found = compare(&mut rounded, &mut one_task(|_, value| value));
    assert_eq!((found.equal, found.compared.rounding), (true, 1), "{found}");
}

#[test]
fn a_wrong_sign_on_tiny_values_one_wrong_element_and_an_overflow_are_faults() {
    let faults: [fn(usize, f32) -> f32; 3] = [
        |_, value| -3e-6 * value,
        |at, value| if at == 100 { 3.3e-6 * value } else { 3e-6 * value },
        |at, value| if at == 100 { f32::INFINITY } else { 3e-6 * value },
    ];
    for fault in faults {
        let found = compare(&mut one_task(fault), &mut one_task(|_, value| 3e-6 * value));
        assert_eq!(tasks(&found.causes), [0], "{found}");
    }
}

#[test]
fn a_small_error_and_the_task_that_blows_it_up_are_both_named_for_what_they_did() {
    let run = |error: f32| {
        let mut program = one_task(move |_, value| 1000.0 + value + error);
        program.task_with(&[read(1), write(2)], map(|_, value| value));
        program.task_with(&[read(2), write(3)], map(|_, value| (value - 1000.0) * 50.0));
        program
    };
    let found = compare(&mut run(0.004), &mut run(0.0));
    assert_eq!(tasks(&found.causes), [0], "{found}");
    let is_born_here = matches!(
        &*found.causes[0].reason,
        Reason::Parting(Parting::Born { amplifier, .. }) if amplifier.task.0 == 2
    );
    assert!(is_born_here, "{found}");
    assert!(matches!(amplifiers(&found)[..], [(2, Reason::Parting(Parting::BlownUp { .. }))]), "{found}");
}

/// Element 9 of task 0's output is `edge`. Task 1 makes integers of it, `error` too high, and task 2 floats of those.
fn quantised(edge: f32, error: f32) -> Program {
    let mut program = one_task(move |at, value| if at == 9 { edge } else { 100.0 * value });
    let levels = |role: Role| typed(DType::Int8, (role, 2, write(2).2));
    program.task_with(&[read(1), levels(Role::Output)], map(move |_, value| value.round() + error));
    program.task_with(&[levels(Role::Input), write(3)], map(|_, value| value / 100.0));
    program
}

#[test]
fn a_quantiser_that_turns_an_ulp_into_a_level_is_said_and_not_blamed() {
    let found = compare(&mut quantised(40.5f32.next_down(), 0.0), &mut quantised(40.5, 0.0));
    assert!(found.causes.is_empty() && found.suspects.is_empty(), "{found}");
    assert_eq!(amplifiers(&found), [(1, &Parting::Stepped(Jump::Quantiser, 1).into())], "{found}");
}

#[test]
fn a_quantiser_that_is_a_level_off_everywhere_is_blamed_though_its_input_was_rounded() {
    let found = compare(&mut quantised(40.5f32.next_down(), 1.0), &mut quantised(40.5, 0.0));
    assert_eq!(tasks(&found.causes), [1], "{found}");
}

/// Elements 9 and 200 of task 0's output are its largest, and task 1 gives the index of the larger, plus `error`.
fn chosen(rivals: [f32; 2], error: f32) -> Program {
    let mut program = one_task(move |at, value| match at {
        9 => rivals[0],
        200 => rivals[1],
        _ => value,
    });
    let index = typed(DType::Int32, (Role::Output, 2, view(0, &[1], &[1])));
    program.task_with(&[read(1), index], |values| {
        values[1][0] = error + if values[0][9] >= values[0][200] { 9.0 } else { 200.0 };
    });
    program
}

#[test]
fn an_argmax_that_flips_at_a_near_tie_is_said_and_not_blamed() {
    let found = compare(&mut chosen([2.0, 2f32.next_up()], 0.0), &mut chosen([2.0, 2.0], 0.0));
    assert!(found.causes.is_empty() && found.suspects.is_empty(), "{found}");
    assert_eq!(amplifiers(&found), [(1, &Parting::Stepped(Jump::Choice, 1).into())], "{found}");
}

#[test]
fn an_argmax_that_is_wrong_with_no_tie_does_not_pass_as_rounding() {
    for error in [1.0, 50.0] {
        let found = compare(&mut chosen([3f32.next_up(), 2.0], error), &mut chosen([3.0, 2.0], 0.0));
        assert_eq!(tasks(&found.causes), [1], "{found}");
    }
}

#[test]
fn runs_in_two_dtypes_compare_by_value() {
    let run = |dtype: DType, factor: f32| {
        let mut program = Program::default();
        program.task_with(&[typed(dtype, read(0)), typed(dtype, write(1))], map(|_, value| 3.0 * value));
        program
            .task_with(&[typed(dtype, read(1)), typed(dtype, write(2))], map(move |_, value| factor * value));
        program
    };
    for dtype in [DType::Bfloat16, DType::Float16] {
        let found = compare(&mut run(dtype, 0.7), &mut run(DType::Float32, 0.7));
        assert!(found.equal, "{found}");
        let found = compare(&mut run(dtype, 0.9), &mut run(DType::Float32, 0.7));
        assert_eq!(tasks(&found.causes), [1], "{found}");
    }
}
