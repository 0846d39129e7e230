//! Right kernels that are handed wrong arguments, beside wrong kernels that look like them.

use argtape_abi::{DType, Role};
use argtape_render::{Finding, Kind};

use crate::program::*;

type Kernel = fn(f32, f32) -> f32;

/// The one cause, where the second of two tasks should give `right` and is handed `handed`.
fn cause(right: Kernel, kernel: Kernel, handed: f32) -> Finding {
    let x = random(1);
    let mut program = Program::new(&[&x]);
    program.scalar_dtype = DType::Float32;
    for (buffer, kernel, scalar) in [(1, right, 1.5), (2, kernel, handed)] {
        program.scalars = vec![scalar.to_bits().into()];
        let args = [rows(Role::Input, 0, ALL), rows(Role::Output, buffer, ALL)];
        program.task(0, &args, |args| args[0].iter().map(|&value| kernel(value, scalar)).collect());
    }
    let [first, second] = [1.5, 2.0].map(|it| x.iter().map(|&value| right(value, it)).collect::<Vec<_>>());
    let report = against(&program.capture(), &matrices(&[("first", &first), ("second", &second)]));
    assert_eq!(blamed(&report), [1], "{report:?}");
    report.causes[0].finding.clone()
}

#[test]
fn a_scalar_that_is_applied_correctly_is_the_fault_and_its_right_value_is_given() {
    let kernels: [Kernel; 2] = [|value, scalar| value + scalar, |value, scalar| value * scalar];
    for kernel in kernels {
        let finding = cause(kernel, kernel, 2.125);
        assert_eq!(
            (finding.kind, finding.slot.map(|slot| slot.to_string())),
            (Kind::Argument, Some("2".into()))
        );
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
