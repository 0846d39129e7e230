//! `diff` of two programs that make different calls, and of calls that it must not blame.

use argtape::DType::{self, Bfloat16, Float32};
use argtape::numeric::{Array, Number};
use argtape_tests::{Sandbox, sandbox};
use serde_json::{Value, json};

use super::model::{N, at};
use super::writer::{Mode, Writer};

/// A dump whose calls are on lines 1, 2 and so on.
struct Program<'a> {
    dump: Writer<'a>,
    dtype: DType,
    line: u32,
}

impl<'a> Program<'a> {
    fn new(sandbox: &'a Sandbox, folder: &str, mode: Mode, dtype: DType) -> Self {
        Self { dump: Writer::new(sandbox, folder, mode), dtype, line: 0 }
    }

    fn matrix(&self, mut value: impl FnMut(usize, usize) -> f64) -> Array {
        let values: Vec<f64> = (0..N * N).map(|at| value(at / N, at % N)).collect();
        Array::from_f64(self.dtype, &[1, 1, N as u64, N as u64], values).unwrap()
    }

    fn random(&self, seed: u64) -> Array {
        let mut random = fastrand::Rng::with_seed(seed);
        self.matrix(|_, _| 4.0 * random.f64() - 2.0)
    }

    fn call(&mut self, operator: &str, inputs: &[&Array], output: Array) -> Array {
        self.line += 1;
        let args: Vec<Value> = inputs.iter().map(|input| self.dump.tensor(input)).collect();
        let entry = json!({"input_args": args, "output": [self.dump.tensor(&output)]});
        let name = format!("{operator}.{}.forward", self.line);
        self.dump.entry(&name, Some("Module.block.Block.forward.0"), self.line, entry);
        output
    }

    fn map(&mut self, operator: &str, input: &Array, function: fn(f64) -> f64) -> Array {
        self.call(operator, &[input], self.matrix(|row, column| function(at(input, row, column))))
    }

    /// With a causal mask that also hides the first `padding` keys. A query that sees no key gets `unseen`.
    fn attention(&mut self, operator: &str, scale: f64, padding: usize, unseen: f64) {
        let [query, key, value] = [1, 2, 3].map(|seed| self.random(seed));
        let mask = self
            .matrix(|row, column| if (padding..=row).contains(&column) { 0.0 } else { f64::NEG_INFINITY });
        let power = |row, other| {
            let score: f64 = (0..N).map(|term| at(&query, row, term) * at(&key, other, term)).sum();
            (score * scale + at(&mask, row, other)).exp()
        };
        let mixed = self.matrix(|row, column| {
            let total: f64 = (0..N).map(|other| power(row, other)).sum();
            let sum: f64 = (0..N).map(|other| power(row, other) * at(&value, other, column)).sum();
            if row < padding { unseen } else { sum / total }
        });
        let mixed = self.call(operator, &[&query, &key, &value, &mask], mixed);
        self.map("Torch.tanh", &mixed, f64::tanh);
    }
}

/// Writes `a` in bf16 and `b` in fp32. `body` is told whether it writes `a`.
fn write_both(sandbox: &Sandbox, mode: Mode, body: impl Fn(&mut Program<'_>, bool)) {
    for (folder, dtype) in [("a", Bfloat16), ("b", Float32)] {
        let mut program = Program::new(sandbox, folder, mode, dtype);
        body(&mut program, folder == "a");
        program.dump.finish();
    }
}

fn first_message(body: impl Fn(&mut Program<'_>, bool)) -> String {
    let sandbox = sandbox!();
    write_both(&sandbox, Mode::Tensor, body);
    let findings = sandbox.json("diff a b", 1)["findings"].clone();
    assert_eq!(findings.as_array().unwrap().len(), 1);
    findings[0]["message"].as_str().unwrap().into()
}

#[test]
fn a_call_that_only_one_run_makes_is_named_with_its_line() {
    let message = first_message(|program, is_a| {
        let mut x = program.map("Torch.sin", &program.random(1), f64::sin);
        if is_a {
            x = program.map("Torch.abs", &x, f64::abs);
        }
        program.map("Torch.tanh", &x, f64::tanh);
    });
    assert!(message.ends_with("only A calls Torch.abs (task 0x1) in block at net.py:2"), "{message}");
}

#[test]
fn the_wrong_variable_is_named_with_the_lines_that_made_both() {
    let message = first_message(|program, is_a| {
        let sine = program.map("Torch.sin", &program.random(1), f64::sin);
        let cosine = program.map("Torch.cos", &program.random(1), f64::cos);
        program.map("Torch.tanh", if is_a { &sine } else { &cosine }, f64::tanh);
    });
    let both = "Torch.sin (task 0x0) in block at net.py:1 in A, and from Torch.cos (task 0x1) in block at net.py:2 in B";
    assert!(message.ends_with(both), "{message}");
}

const FUSED: &str = "Functional.scaled_dot_product_attention";

#[test]
fn a_fused_attention_is_held_against_its_own_inputs() {
    let message =
        first_message(|program, is_a| program.attention(FUSED, if is_a { 0.2625 } else { 0.25 }, 0, 0.0));
    assert!(message.contains(FUSED) && message.contains("its output in A is off"), "{message}");
    let sandbox = sandbox!();
    write_both(&sandbox, Mode::Tensor, |program, _| program.attention(FUSED, 0.25, 0, 0.0));
    sandbox.run("diff a b", 0);
}

#[test]
fn what_two_attentions_make_of_padding_is_no_fault_and_no_pass() {
    let sandbox = sandbox!();
    write_both(&sandbox, Mode::Tensor, |program, is_a| match is_a {
        true => program.attention(FUSED, 0.25, 3, 0.0),
        false => program.attention("NPU.attention", 0.25, 3, 1.0),
    });
    assert!(sandbox.run("diff a b", 3).stdout.contains("as left padding does"));
}

#[test]
fn checksums_of_float32_are_no_evidence_after_a_narrower_type() {
    let sandbox = sandbox!();
    write_both(&sandbox, Mode::Md5, |program, _| {
        let narrow = program.map("Torch.sin", &program.random(1), f64::sin);
        program.dtype = Float32;
        program.map("Torch.tanh", &narrow.cast(Float32).unwrap(), f64::tanh);
    });
    sandbox.run("diff a b", 3);
}

#[test]
fn equal_statistics_of_integers_are_no_difference() {
    let sandbox = sandbox!();
    write_both(&sandbox, Mode::Statistics, |program, _| {
        program.dtype = DType::Int64;
        program.map("Torch.neg", &program.matrix(|row, _| row as f64), |value| -value);
    });
    let diff = sandbox.json("diff a b", 3);
    assert_eq!((&diff["findings"], &diff["amplifiers"]), (&json!([]), &json!([])));
}

#[test]
fn the_terms_of_a_sum_may_come_in_another_order() {
    let sandbox = sandbox!();
    for (order, code) in [([1, 0, 2], 0), ([2, 0, 1], 0), ([0, 2, 1], 0), ([0, 2, 2], 1)] {
        write_both(&sandbox, Mode::Tensor, |program, is_a| {
            let terms = if is_a { order } else { [0, 1, 2] }.map(|seed| program.random(seed));
            let sum = terms.into_iter().reduce(|x, y| {
                let sum = program.matrix(|row, column| at(&x, row, column) + at(&y, row, column));
                program.call("Torch.add", &[&x, &y], sum)
            });
            program.map("Torch.tanh", &sum.unwrap(), f64::tanh);
        });
        sandbox.run("diff a b", code);
    }
}

#[test]
fn a_small_value_that_is_broadcast_is_no_wrong_row() {
    let sandbox = sandbox!();
    write_both(&sandbox, Mode::Tensor, |program, is_a| {
        let left_of_a_cancellation = if is_a { 0.03 } else { 0.02 };
        let rows = program.matrix(|row, _| if row == 5 { left_of_a_cancellation } else { 1.0 });
        program.map("Torch.tanh", &rows, f64::tanh);
    });
    sandbox.run("diff a b", 0);
}

#[test]
fn a_backward_call_may_show_a_cast_in_one_run_and_a_view_in_the_other() {
    let sandbox = sandbox!();
    write_both(&sandbox, Mode::Tensor, |program, is_a| {
        let gradient = program.map("Torch.sin", &program.random(1), f64::sin);
        let shape = if is_a { gradient.shape() } else { &[4, 64] };
        let passed_on = Array::from_f64(Float32, shape, gradient.values().map(Number::to_f64)).unwrap();
        let entry =
            json!({"input": [program.dump.tensor(&gradient)], "output": [program.dump.tensor(&passed_on)]});
        program.dump.entry("Torch.sin.1.backward", None, 1, entry);
    });
    sandbox.run("diff a b", 0);
}
