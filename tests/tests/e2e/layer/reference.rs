//! Each kernel of the layer as a user would write it for `verify`: in double precision, and alone on its in-out.

use std::ops::Range;

use argtape::DType;
use argtape::numeric::Array;
use argtape::replay::{Inputs, Outputs};

use super::scene::{DOWN_PROJ, GATE_PROJ, NORM, ROWS, SEED, SILU, UP_PROJ, WIDTH};

fn matrix(inputs: &Inputs<'_>, slot: usize) -> Vec<Vec<f64>> {
    let values = Vec::from_iter(inputs.tensor(slot).unwrap().values().map(|value| value.to_f64()));
    values.chunks(WIDTH).map(Vec::from).collect()
}

fn range(inputs: &Inputs<'_>, slot: usize) -> Range<usize> {
    let integer = |slot| inputs.scalar(slot).unwrap().to_integer().unwrap() as usize;
    integer(slot)..integer(slot) + integer(slot + 1)
}

fn output(slot: usize, value: impl Fn(usize, usize) -> f64) -> Outputs {
    let values = (0..ROWS * WIDTH).map(|flat| value(flat / WIDTH, flat % WIDTH));
    Ok(vec![(slot, Array::from_f64(DType::Float64, &[ROWS as u64, WIDTH as u64], values).unwrap())])
}

/// The in-out in slot 2, with the task's own columns changed. `value` also gets the old one.
fn own_columns(inputs: &Inputs<'_>, value: impl Fn(usize, usize, f64) -> f64) -> Outputs {
    let old = matrix(inputs, 2);
    let columns = range(inputs, 3);
    output(2, |r, c| if columns.contains(&c) { value(r, c, old[r][c]) } else { old[r][c] })
}

pub fn outputs(func: usize, inputs: &Inputs<'_>) -> Outputs {
    if func == SEED {
        return output(0, |_, _| 0.0);
    }
    let a = matrix(inputs, 0);
    let b = matrix(inputs, 1);
    let product = |r: usize, c: usize, depth: Range<usize>| depth.map(|k| a[r][k] * b[k][c]).sum::<f64>();
    let mean_square = |r: usize| a[r].iter().map(|x| x * x).sum::<f64>() / WIDTH as f64;
    match func {
        NORM => output(2, |r, c| a[r][c] * b[0][c] / (mean_square(r) + 1e-6).sqrt()),
        GATE_PROJ => own_columns(inputs, |r, c, _| product(r, c, 0..WIDTH)),
        UP_PROJ | DOWN_PROJ => own_columns(inputs, |r, c, old| old + product(r, c, range(inputs, 5))),
        SILU => own_columns(inputs, |r, c, _| a[r][c] * b[r][c] / (1.0 + (-a[r][c]).exp())),
        _ => output(2, |r, c| a[r][c] + b[r][c]),
    }
}
