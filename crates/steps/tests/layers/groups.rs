//! Tasks that share an in-out.

use argtape_abi::Role;
use argtape_model::Capture;
use argtape_render::Kind;
use argtape_steps::{Outcome, Steps};

use crate::program::*;

const BANDS: usize = 4;
const TERMS: usize = 4;

fn term(term: usize) -> Vec<f32> {
    random(term as u64 + 1)
}

fn steps() -> Steps {
    let sum: Vec<f32> = (0..SIDE * SIDE).map(|at| (0..TERMS).map(|number| term(number)[at]).sum()).collect();
    matrices(&[("sum", &sum)])
}

/// Task `band * TERMS + term` adds a term to 8 columns. `fault` gives a task's term and factor.
fn run(in_turn: bool, fault: impl Fn(usize, usize) -> (usize, f32)) -> Capture {
    let mut program = Program::new(&[&random(9)]);
    program.in_turn = in_turn;
    for task in 0..BANDS * TERMS {
        let band = task / TERMS;
        let (number, factor) = fault(task, task % TERMS);
        program.scalars = vec![8 * band as u64, number as u64];
        let add = |(at, (sum, term)): (usize, (&f32, f32))| {
            if at % SIDE / 8 == band { sum + factor * term } else { *sum }
        };
        let args = [input(0), rows(Role::Inout, 1, ALL)];
        program.task(0, &args, |args| args[1].iter().zip(term(number)).enumerate().map(add).collect());
    }
    program.capture()
}

#[test]
fn partial_sums_that_the_reference_never_has_are_no_fault() {
    for in_turn in [false, true] {
        assert_eq!(against(&run(in_turn, |_, term| (term, 1.0)), &steps()).outcome, Outcome::Clean);
    }
}

#[test]
fn the_member_whose_term_is_off_is_named() {
    let report = against(&run(false, |task, term| (term, if task == 9 { 1.5 } else { 1.0 })), &steps());
    assert_eq!((blamed(&report), report.causes[0].finding.kind), (vec![9], Kind::Kernel));
}

#[test]
fn the_member_that_was_told_a_wrong_term_has_a_wrong_argument() {
    let report = against(&run(false, |task, term| (if task == 9 { 0 } else { term }, 1.0)), &steps());
    assert_eq!((blamed(&report), report.causes[0].finding.kind), (vec![9], Kind::Argument));
}

#[test]
fn a_chain_of_additions_with_one_wrong_term_has_no_innocent_cause() {
    for faulty in [8, 9, 11] {
        let report =
            against(&run(true, |task, term| (term, if task == faulty { 1.5 } else { 1.0 })), &steps());
        assert!(blamed(&report).iter().all(|&task| task == faulty as u64), "{:?}", blamed(&report));
        assert!(
            [blamed(&report), suspected(&report)].concat().contains(&(faulty as u64)),
            "{faulty}: {report:?}"
        );
    }
}

#[test]
fn a_large_group_whose_members_share_two_in_outs_has_only_suspects() {
    let term = term(0);
    let mut program = Program::new(&[&random(9)]);
    program.in_turn = false;
    for _ in 0..250 {
        let args = [rows(Role::Inout, 0, ALL), rows(Role::Inout, 1, ALL)];
        program
            .task(0, &args, |args| args[1].iter().zip(&term).map(|(sum, term)| sum + 1.02 * term).collect());
    }
    let sum: Vec<f32> = term.iter().map(|term| 250.0 * term).collect();
    let report = against(&program.capture(), &matrices(&[("sum", &sum)]));
    assert_eq!((report.outcome, report.suspects.len()), (Outcome::Suspects, 250));
}
