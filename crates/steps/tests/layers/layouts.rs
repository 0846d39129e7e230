//! The ways in which an output can lie in a step.

use argtape_abi::{DType, Role};
use argtape_steps::{Outcome, Steps};

use crate::program::*;

/// The outcomes of one task that writes `values`, as they are and with one of them wrong.
fn outcomes(output: Arg, values: &[f32], steps: &Steps) -> [Outcome; 2] {
    [0.0, 1.0].map(|error| {
        let mut values = values.to_vec();
        values[1] += error;
        let mut program = Program::new(&[]);
        program.task(0, std::slice::from_ref(&output), |_| values);
        against(&program.capture(), steps).outcome
    })
}

#[test]
fn an_output_is_found_as_a_tile_a_row_a_column_a_transpose_a_reshape_or_a_cast() {
    let step = random(1);
    let steps = matrices(&[("other", &random(2)), ("step", &step)]);
    let pick =
        |len: usize, place: &dyn Fn(usize) -> usize| (0..len).map(|at| step[place(at)]).collect::<Vec<_>>();
    let tile = pick(128, &|at| (8 + at / 16) * SIDE + 16 + at % 16);
    let out = |shape: &[u32]| dense(Role::Output, 0, shape);
    let cases = [
        ("tile", out(&[8, 16]), tile.clone()),
        ("tile off the grid", out(&[8, 16]), pick(128, &|at| (3 + at / 16) * SIDE + 5 + at % 16)),
        ("tile in a flat buffer", out(&[128]), tile.clone()),
        ("cast", Arg { dtype: DType::Bfloat16, ..out(&[8, 16]) }, tile),
        ("row", out(&[32]), pick(32, &|at| 7 * SIDE + at)),
        ("column", out(&[32, 1]), pick(32, &|at| at * SIDE + 7)),
        ("transposed tile", out(&[16, 8]), pick(128, &|at| (8 + at % 8) * SIDE + 16 + at / 8)),
        ("reshape", out(&[4, 4, 64]), step.clone()),
        ("heads first", out(&[4, 32, 8]), pick(1024, &|at| at / 8 % 32 * SIDE + at / 256 * 8 + at % 8)),
    ];
    for (name, output, values) in cases {
        assert_eq!(outcomes(output, &values, &steps), [Outcome::Clean, Outcome::Found], "{name}");
    }
}

#[test]
fn what_lies_past_the_edge_of_a_step_is_padding() {
    let values = random(1);
    let junk = random(2);
    let steps =
        Steps::from_arrays([("scores".into(), array(DType::Float32, &[16, 9], &values[..144]))]).unwrap();
    let padded: Vec<f32> =
        (0..256).map(|at| if at % 16 < 9 { values[at / 16 * 9 + at % 16] } else { junk[at] }).collect();
    assert_eq!(
        outcomes(dense(Role::Output, 0, &[16, 16]), &padded, &steps),
        [Outcome::Clean, Outcome::Found]
    );
}

#[test]
fn an_output_is_found_where_the_reference_computes_it_a_row_at_a_time() {
    let values = random(1);
    let row = |(row, values)| (format!("row{row}"), array(DType::Float32, &[SIDE], values));
    let steps = Steps::from_arrays(values.chunks(SIDE).enumerate().map(row)).unwrap();
    assert_eq!(outcomes(output(0), &values, &steps), [Outcome::Clean, Outcome::Found]);
}

#[test]
fn the_nearest_of_two_steps_within_a_percent_is_taken() {
    let step = random(1);
    let near: Vec<f32> = step.iter().map(|value| value * 0.993).collect();
    let mut program = Program::new(&[]);
    program.task(0, &[Arg { dtype: DType::Bfloat16, ..output(0) }], |_| step.clone());
    let report = against(&program.capture(), &matrices(&[("near", &near), ("step", &step)]));
    assert_eq!((report.outcome, report.writes[0].step), (Outcome::Clean, Some(1)));
}

#[test]
fn zeros_that_a_step_has_too_prove_nothing() {
    let zeros = vec![0.0; SIDE * SIDE];
    let mut program = Program::new(&[&random(1)]);
    program.task(0, &[input(0), output(1)], |_| zeros.clone());
    assert_eq!(against(&program.capture(), &matrices(&[("zeros", &zeros)])).outcome, Outcome::Unchecked);
}
