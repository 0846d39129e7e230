//! A layer of four kernels, with one fault or none, against references that keep more or fewer of its steps.

use argtape_abi::{DType, Role};
use argtape_model::Capture;
use argtape_render::Kind;
use argtape_steps::{Outcome, Steps, WriteState};

use crate::program::*;

const TILES: u64 = 4;
const KERNELS: u64 = 4;

/// What a faulty task does to its output, given its arguments.
type Fault = fn(&mut [f32], &[Vec<f32>]);

fn kernel(func: u64, args: &[Vec<f32>]) -> Vec<f32> {
    match func {
        0 | 2 => product(&args[0], &args[1]),
        1 => args[0].iter().map(|value| value / (1.0 + (-value).exp())).collect(),
        _ => args[0].iter().zip(&args[1]).map(|(down, x)| down + 8.0 * x).collect(),
    }
}

/// Task `func * TILES + tile` computes 8 rows. The activation is kept as `dtype`.
fn run(dtype: DType, faulty: &[u64], fault: Fault) -> Capture {
    let mut program = Program::new(&[&random(1), &random(2), &random(3)]);
    for task in 0..KERNELS * TILES {
        let func = task / TILES;
        let first = (task % TILES) as usize * 8;
        let tile = |role, buffer| Arg {
            dtype: if buffer == 4 { dtype } else { DType::Float32 },
            ..rows(role, buffer, first..first + 8)
        };
        let mut args = match func {
            0 => vec![tile(Role::Input, 0), input(1)],
            1 => vec![tile(Role::Input, 3)],
            2 => vec![tile(Role::Input, 4), input(2)],
            _ => vec![tile(Role::Input, 5), tile(Role::Input, 0)],
        };
        args.push(tile(Role::Output, 3 + func));
        program.task(func, &args, |args| {
            let mut output = kernel(func, args);
            if faulty.contains(&task) {
                fault(&mut output, args);
            }
            output
        });
    }
    program.capture()
}

fn reference(seed: u64, kept: &[&str]) -> Steps {
    let x = random(seed);
    let up = kernel(0, &[x.clone(), random(2)]);
    let act = kernel(1, std::slice::from_ref(&up));
    let down = kernel(2, &[act.clone(), random(3)]);
    let out = kernel(3, &[down.clone(), x]);
    let mut steps = vec![("up", &up[..]), ("act", &act), ("down", &down), ("out", &out)];
    steps.retain(|(name, _)| kept.contains(name));
    matrices(&steps)
}

const EVERY_STEP: &[&str] = &["up", "act", "down", "out"];

const FAULTS: &[(&str, Fault)] = &[
    ("a factor of 1.02", |output, _| output.iter_mut().for_each(|value| *value *= 1.02)),
    ("a factor of 3", |output, _| output.iter_mut().for_each(|value| *value *= 3.0)),
    ("one element", |output, _| output[77] += 5.0),
    ("a skipped row", |output, _| output[7 * SIDE..].fill(0.0)),
    ("a NaN", |output, _| output[3] = f32::NAN),
    ("zeros", |output, _| output.fill(0.0)),
    ("a copy of the input", |output, args| output.copy_from_slice(&args[0])),
    ("unrelated values", |output, _| {
        let size = output.iter().map(|value| value.abs()).sum::<f32>() / output.len() as f32;
        let noise = random(output[0].to_bits().into());
        for (value, noise) in output.iter_mut().zip(noise) {
            *value = size * noise;
        }
    }),
];

#[test]
fn a_healthy_run_is_clean_whichever_steps_the_reference_keeps() {
    for dtype in [DType::Float32, DType::Bfloat16] {
        let capture = run(dtype, &[], |_, _| {});
        for kept in 0..8 {
            let mut names: Vec<&str> =
                (0..3).filter(|bit| kept >> bit & 1 == 1).map(|bit| EVERY_STEP[bit]).collect();
            names.push("out");
            assert_eq!(against(&capture, &reference(1, &names)).outcome, Outcome::Clean, "{dtype} {names:?}");
        }
    }
}

#[test]
fn a_fault_in_one_task_or_in_all_of_a_kernel_names_just_those_tasks() {
    let steps = reference(1, EVERY_STEP);
    let mut missed = Vec::new();
    for (name, fault) in FAULTS {
        for func in 1..KERNELS {
            for faulty in [vec![func * TILES + 2], (func * TILES..(func + 1) * TILES).collect()] {
                let report = against(&run(DType::Bfloat16, &faulty, *fault), &steps);
                // A kernel that only ever copies may be meant to, and then the next one is at fault.
                if name.contains("copy") && faulty.len() > 1 && func < 3 {
                    assert!(
                        report.causes.is_empty() && suspected(&report).contains(&faulty[0]),
                        "{report:?}"
                    );
                } else if blamed(&report) != faulty || report.causes[0].finding.kind != Kind::Kernel {
                    missed.push(format!("{name} in {faulty:?}: {:?} {:?}", report.outcome, blamed(&report)));
                }
            }
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn a_fault_in_an_output_that_has_no_step_is_bracketed_and_no_task_is_blamed() {
    let mut missed = Vec::new();
    for kept in [&["up", "down", "out"][..], &["up", "out"], &["out"]] {
        for (name, fault) in FAULTS {
            let report = against(&run(DType::Float32, &[6], *fault), &reference(1, kept));
            let is_in_its_rows = suspected(&report).iter().all(|task| task % TILES == 2);
            if report.outcome != Outcome::Suspects || !suspected(&report).contains(&6) || !is_in_its_rows {
                missed.push(format!("{name} with {kept:?}: {:?} {:?}", blamed(&report), suspected(&report)));
            }
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn a_cause_comes_with_its_step_its_wrong_elements_and_the_state_of_each_write() {
    let report = against(&run(DType::Float32, &[6], FAULTS[3].1), &reference(1, EVERY_STEP));
    let cause = &report.causes[0];
    assert!(cause.finding.message.ends_with("has the right inputs, but slot 1 differs from `act`"));
    assert!(cause.finding.evidence.iter().any(|line| line == "the output lies at [16, 0] in that step"));
    assert!(cause.finding.evidence.iter().any(|line| line == "slot 0 matches `up`"));
    let tensors = cause.tensors.as_ref().unwrap();
    assert_eq!(tensors.difference.comparison.elements, 8 * 32);
    assert_eq!(tensors.difference.comparison.first.as_ref().unwrap().position, [7, 0]);
    let differing = report.writes.iter().filter(|write| write.state == WriteState::Differs);
    assert_eq!(differing.map(|write| write.task.0).collect::<Vec<_>>(), [6, 10, 14]);
}

#[test]
fn a_run_whose_result_has_no_step_is_unchecked() {
    let report = against(&run(DType::Float32, &[], |_, _| {}), &reference(1, &["up", "act", "down"]));
    assert_eq!(report.outcome, Outcome::Unchecked);
    assert!(report.notes[0].message.contains("has a result in slot 2 that is in no step"));
}

#[test]
fn steps_from_other_inputs_blame_nobody() {
    let report = against(&run(DType::Float32, &[], |_, _| {}), &reference(9, EVERY_STEP));
    assert_eq!(report.outcome, Outcome::OtherInputs);
    assert!(report.causes.is_empty() && report.suspects.is_empty());
}

#[test]
fn a_task_that_was_handed_a_siblings_rows_has_a_wrong_argument() {
    let x = random(1);
    let y = kernel(1, std::slice::from_ref(&x));
    let mut program = Program::new(&[&x]);
    for tile in 0..8 {
        let from = if tile == 5 { 8 } else { 4 * tile };
        let args = [rows(Role::Input, 0, from..from + 4), rows(Role::Output, 1, 4 * tile..4 * tile + 4)];
        program.task(1, &args, |args| kernel(1, args));
    }
    let finding = cause_of(program, &matrices(&[("y", &y)]), &[5]);
    assert_eq!(finding.kind, Kind::Argument);
    assert!(finding.message.ends_with("slot 0 starts at 256, where the kernel's other tasks call for 640"));
}
