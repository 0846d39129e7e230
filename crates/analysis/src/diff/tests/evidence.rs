//! Missing evidence never names a task, and bytes that changed between two tasks name neither.

use argtape_abi::Role;
use argtape_flow::testing::{Keep, Program, inout, input, output, view};

use super::{compare, spoil, tasks};
use crate::Agreement;

const STEPS: u64 = 5;

/// A row of like tasks, each on the one before. Task `lacking` keeps only `keep`, and task `faulty` is wrong.
fn row(in_place: bool, (lacking, keep): (u64, Keep), faulty: Option<u64>) -> Program {
    let mut program = Program::default();
    for step in 0..STEPS {
        program.keep = if step == lacking { keep } else { Keep::Bytes };
        let args = if in_place { [input(9), inout(0)] } else { [input(step), output(step + 1)] };
        program.task_with(&args, |values| {
            if Some(step) == faulty {
                spoil(values);
            }
        });
    }
    program
}

fn whole(in_place: bool) -> Program {
    row(in_place, (0, Keep::Bytes), None)
}

#[test]
fn damage_to_any_task_of_a_healthy_run_names_none_and_is_not_equal() {
    for in_place in [false, true] {
        for lacking in 0..STEPS {
            let damaged = || row(in_place, (lacking, Keep::Damage), None);
            for found in
                [compare(&mut damaged(), &mut whole(in_place)), compare(&mut whole(in_place), &mut damaged())]
            {
                assert_eq!((found.verdict, found.compared.tasks), (Agreement::Damaged, STEPS), "{found}");
                assert!(found.first.is_none() && found.suspects.is_empty(), "{found}");
            }
        }
    }
}

#[test]
fn damage_elsewhere_neither_hides_a_fault_nor_shifts_the_pairing() {
    for in_place in [false, true] {
        for lacking in [0, 1, 3, 4] {
            let mut other = whole(in_place);
            let found = compare(&mut row(in_place, (lacking, Keep::Damage), Some(2)), &mut other);
            assert_eq!(tasks(&found.causes), [2], "{found}");
            assert_eq!(found.causes[0].task_in_b.map(|task| task.0), Some(2), "{found}");
            assert!(found.only_in_a.is_empty() && found.only_in_b.is_empty(), "{found}");
        }
    }
}

#[test]
fn the_reader_of_a_faulty_task_with_no_bytes_is_not_blamed() {
    for keep in [Keep::Damage, Keep::Nothing] {
        let found = compare(&mut row(false, (2, keep), Some(2)), &mut whole(false));
        let suspects = found.suspects.iter().map(|suspect| suspect.task.unwrap().0);
        let named: Vec<u64> = tasks(&found.causes).into_iter().chain(suspects).collect();
        assert_eq!((found.verdict, named), (Agreement::Differs, vec![2]), "{found}");
    }
}

#[test]
fn a_result_that_was_not_captured_is_no_pass() {
    let found = compare(&mut row(false, (STEPS - 1, Keep::Nothing), None), &mut whole(false));
    assert_eq!(found.verdict, Agreement::Unchecked, "{found}");
}

#[test]
fn a_stray_write_makes_a_suspect_of_the_neighbour_and_no_cause_of_the_reader() {
    let run = |strays: bool| {
        let row = |role, number: u64| (role, 1, view(8 * number, &[8], &[1]));
        let mut program = Program::default();
        program.task(&[input(5), row(Role::Output, 1)]).task(&[input(6), row(Role::Output, 0)]);
        if strays {
            program.poke(1, 8, 7.0);
        }
        program.task(&[row(Role::Input, 1), output(2)]);
        program
    };
    let found = compare(&mut run(true), &mut run(false));
    assert!(found.causes.is_empty(), "{found}");
    assert_eq!(found.suspects.first().map(|suspect| suspect.task.unwrap().0), Some(1), "{found}");
}
