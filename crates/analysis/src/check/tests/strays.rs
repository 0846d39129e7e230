//! Who is suspected when bytes change between their writer and their reader.

use argtape_abi::Role;
use argtape_flow::testing::{Arg, Program, view};

use super::{checked, of_tasks};
use crate::Kind;

fn row(role: Role, number: u64) -> Arg {
    (role, 0, view(8 * number, &[8], &[1]))
}

fn suspects(program: &mut Program, reader: u64) -> Vec<u64> {
    let check = checked(program);
    assert_eq!(of_tasks(&check.findings), [(Kind::Race, reader)], "{check}");
    of_tasks(&check.suspects).into_iter().map(|(_, task)| task).collect()
}

#[test]
fn the_task_whose_output_is_nearest_to_the_change_is_the_first_suspect() {
    for (changed, expected) in [(16, [2, 3, 1]), (23, [3, 2, 1])] {
        let mut program = Program::default();
        for number in [2, 0, 1, 3] {
            program.task(&[row(Role::Output, number)]);
        }
        let found = suspects(program.poke(0, changed, 7.1).task(&[row(Role::Input, 2)]), 4);
        assert_eq!(found, expected);
    }
}

#[test]
fn a_neighbour_that_ran_before_the_writer_or_after_the_reader_is_no_suspect() {
    let mut program = Program::default();
    program.task(&[row(Role::Output, 0)]).task(&[row(Role::Output, 1)]).poke(0, 8, 7.1);
    program.task(&[row(Role::Input, 1)]).task(&[row(Role::Output, 2)]);
    assert_eq!(suspects(&mut program, 2), [0u64; 0]);
}

#[test]
fn a_neighbour_that_nothing_orders_is_a_suspect_wherever_it_was_submitted() {
    let mut program = Program::default();
    program.task(&[row(Role::Output, 1)]).poke(0, 8, 7.1).task(&[row(Role::Input, 1)]);
    assert_eq!(suspects(program.after(&[]).task(&[row(Role::Output, 0)]), 1), [2]);
}

#[test]
fn a_task_that_writes_far_away_is_no_suspect() {
    let mut program = Program::default();
    program.task(&[row(Role::Output, 1)]).task(&[row(Role::Output, 5000)]).poke(0, 8, 7.1);
    assert_eq!(suspects(program.task(&[row(Role::Input, 1)]), 2), [0u64; 0]);
}
