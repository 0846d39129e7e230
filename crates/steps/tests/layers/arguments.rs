//! Right kernels that are handed wrong arguments, beside wrong kernels that look like them.

use argtape_abi::{DType, Role, Slot, Stage, TaskId};
use argtape_model::{MemorySource, Names, Record, Task, Tensor, View};
use argtape_render::{Finding, Kind};
use argtape_steps::Steps;

use crate::program::*;

type Kernel = fn(f32, f32) -> f32;

/// The one cause, where the second of two tasks should give `right` and is handed `handed`.
fn cause(right: Kernel, kernel: Kernel, handed: f32) -> Finding {
    let x = random(1);
    let mut program = Program::new(&[&x]);
    program.scalar_dtype = DType::Float32;
    for (buffer, kernel, scalar) in [(1, right, 1.5), (2, kernel, handed)] {
        program.scalars = vec![scalar.to_bits().into()];
        let args = [input(0), output(buffer)];
        program.task(0, &args, |args| args[0].iter().map(|&value| kernel(value, scalar)).collect());
    }
    let [first, second] = [1.5, 2.0].map(|it| x.iter().map(|&value| right(value, it)).collect::<Vec<_>>());
    cause_of(program, &matrices(&[("first", &first), ("second", &second)]), &[1])
}

#[test]
fn a_scalar_that_is_applied_correctly_is_the_fault_and_its_right_value_is_given() {
    let kernels: [Kernel; 2] = [|value, scalar| value + scalar, |value, scalar| value * scalar];
    for kernel in kernels {
        let finding = cause(kernel, kernel, 2.125);
        assert_eq!((finding.kind, finding.slot), (Kind::Argument, Slot::new(2)));
        assert!(finding.reason.to_string().contains("is 2.125, and 2.0 would give"), "{finding:?}");
    }
}

#[test]
fn a_kernel_that_misuses_the_right_scalar_is_the_fault() {
    let add: Kernel = |value, scalar| value + scalar;
    let misuses: [Kernel; 2] = [|value, scalar| value + 1.05 * scalar, |value, scalar| value - scalar];
    for misuse in misuses {
        assert_eq!(cause(add, misuse, 2.0).kind, Kind::Kernel);
    }
}

fn each(operation: Kernel, left: &[f32], right: &[f32]) -> Vec<f32> {
    left.iter().zip(right).map(|(&left, &right)| operation(left, right)).collect()
}

/// A recorded reference: each operator with its inputs, and last its result.
fn tape(operators: &[(&str, &[&Vec<f32>])]) -> Steps {
    let mut source = MemorySource::new("reference");
    for (id, &(operator, tensors)) in (0..).map(TaskId).zip(operators) {
        let mut records = Vec::new();
        for (slot, values) in tensors.iter().enumerate() {
            let payload = source.store(array(DType::Float32, &[SIDE; 2], values).bytes());
            let tensor = Tensor::new(View::contiguous(DType::Float32, &[SIDE as u32; 2]).unwrap(), payload);
            let (stage, role) = if slot + 1 < tensors.len() {
                (Stage::Before, Role::Input)
            } else {
                (Stage::After, Role::Output)
            };
            records.push(Record::new(id, Slot::new(slot as u64).unwrap(), stage, role, tensor));
        }
        let mut names = Names::default();
        names.operator = Some(format!("aten.{operator}.Tensor").into());
        let mut task = Task::new(id);
        task.names = Some(names.into());
        source.push(task, records);
    }
    Steps::from_capture(&source.into()).unwrap()
}

/// The cause in `(x + 1) * (x + 2) + x`, where the product is handed buffer `second` and runs `multiply`. With
/// `(x + 1)` squared, the result is nearer to the right product than the wrong product is.
fn cause_in_polynomial(second: u64, multiply: Kernel) -> Finding {
    let x: Vec<f32> = random(1).iter().map(|value| 5.0 + value / 2.0).collect();
    let [one, two] = [1.0, 2.0].map(|more| x.iter().map(|value| value + more).collect::<Vec<_>>());
    let both = each(|a, b| a * b, &one, &two);
    let sum = each(|a, b| a + b, &both, &x);
    let steps = tape(&[
        ("add", &[&x, &one]),
        ("add", &[&x, &two]),
        ("mul", &[&one, &two, &both]),
        ("add", &[&both, &x, &sum]),
    ]);

    let mut program = Program::new(&[&x]);
    program.task(0, &[input(0), output(1)], |_| one);
    program.task(0, &[input(0), output(2)], |_| two);
    program.task(1, &[input(1), input(second), output(3)], |args| each(multiply, &args[0], &args[1]));
    program.task(2, &[input(3), input(0), output(4)], |args| each(|a, b| a + b, &args[0], &args[1]));
    cause_of(program, &steps, &[2])
}

#[test]
fn a_step_stays_with_the_task_that_read_its_operands() {
    assert_eq!(cause_in_polynomial(2, |left, _| left * left).kind, Kind::Kernel);
}

#[test]
fn the_right_operation_on_another_tensor_is_a_wrong_argument() {
    let finding = cause_in_polynomial(1, |left, right| left * right);
    assert_eq!((finding.kind, finding.slot), (Kind::Argument, Slot::new(1)), "{finding:?}");
}

#[test]
fn sums_that_swapped_their_inputs_have_wrong_arguments_though_either_may_be_the_wrong_one() {
    let [a, b, c, d] = [1, 2, 3, 4].map(random);
    let add: Kernel = |left, right| left + right;
    let steps = tape(&[("add", &[&a, &b, &each(add, &a, &b)]), ("add", &[&c, &d, &each(add, &c, &d)])]);
    let mut program = Program::new(&[&a, &b, &c, &d]);
    for [left, right, sum] in [[0, 3, 4], [2, 1, 5]] {
        let args = [input(left), input(right), output(sum)];
        program.task(0, &args, |args| each(add, &args[0], &args[1]));
    }
    let finding = cause_of(program, &steps, &[0, 1]);
    assert_eq!((finding.kind, finding.slot), (Kind::Argument, None));
}

/// The cause among four tasks that each should make their rows of `tanh(x * w)`. The last two are handed the rows of
/// `w` from `handed`, and read those from `read`.
fn cause_in_tiles(handed: fn(usize) -> usize, read: fn(usize) -> usize) -> Finding {
    let x = random(1);
    let w = random(2);
    let kernel: Kernel = |x, w| (x * w).tanh();
    let mut program = Program::new(&[&x, &w]);
    for start in [0, 8, 16, 24] {
        let [handed, read] = [handed, read].map(|moved| if start < 16 { start } else { moved(start) });
        let own = start..start + 8;
        let args = [
            rows(Role::Input, 0, own.clone()),
            rows(Role::Input, 1, handed..handed + 8),
            rows(Role::Output, 2, own),
        ];
        program.task(0, &args, |args| each(kernel, &args[0], &w[read * SIDE..]));
    }
    cause_of(program, &matrices(&[("y", &each(kernel, &x, &w))]), &[2, 3])
}

#[test]
fn a_view_that_another_task_has_is_the_fault_where_healthy_tasks_have_their_own() {
    let wrapped = |start| start % 16;
    let finding = cause_in_tiles(wrapped, wrapped);
    assert_eq!((finding.kind, finding.slot), (Kind::Argument, Slot::new(1)), "{finding:?}");
    assert_eq!(cause_in_tiles(|start| start, wrapped).kind, Kind::Kernel);
}

#[test]
fn a_right_product_of_flat_buffers_shows_a_wrong_operand() {
    let [x, w, other] = [1, 2, 3].map(random);
    let flat = |role, buffer| dense(role, buffer, &[(SIDE * SIDE) as u32]);
    let mut program = Program::new(&[&x, &w, &other]);
    for (left, output) in [(0, 3), (2, 4)] {
        let args = [flat(Role::Input, left), flat(Role::Input, 1), flat(Role::Output, output)];
        program.task(0, &args, |args| product(&args[0], &args[1]));
    }
    let steps = matrices(&[("first", &product(&x, &w)), ("second", &product(&random(4), &w))]);
    let finding = cause_of(program, &steps, &[1]);
    assert_eq!(finding.kind, Kind::Argument);
}
