//! A small attention module, with faults to plant.

use argtape::DType;
use argtape::numeric::Array;
use argtape_tests::Sandbox;
use serde_json::json;

use super::writer::{Mode, Writer};

pub const N: usize = 16;
const ATTENTION: &str = "Module.attn.Attention.forward.0";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    SoftmaxScale,
    /// The second product's last row lacks some terms.
    ProductTail,
    Nan,
    MaskSlice,
    Constant,
}

#[derive(Clone, Copy)]
pub struct Model {
    pub dtype: DType,
    pub mode: Mode,
    pub fault: Fault,
    /// Only the modules are recorded.
    pub is_level_0: bool,
}

pub const BF16: Model =
    Model { dtype: DType::Bfloat16, mode: Mode::Tensor, fault: Fault::None, is_level_0: false };
pub const FP32: Model = Model { dtype: DType::Float32, ..BF16 };

pub fn at(array: &Array, row: usize, column: usize) -> f64 {
    array.get(row * N + column).unwrap().to_f64()
}

impl Model {
    fn matrix(&self, mut value: impl FnMut(usize, usize) -> f64) -> Array {
        let values: Vec<f64> = (0..N * N).map(|at| value(at / N, at % N)).collect();
        Array::from_f64(self.dtype, &[N as u64; 2], values).unwrap()
    }

    /// In bf16 it has a cast of its own, and other call counts.
    pub fn write(self, sandbox: &Sandbox, folder: &str) {
        let mut random = fastrand::Rng::with_seed(1);
        let [x, first, second] = [(); 3].map(|()| self.matrix(|_, _| 2.0 * random.f64() - 1.0));
        let has = |fault| self.fault == fault;
        let product = |x: &Array, weight: &Array, row, column, terms| {
            (0..terms).map(|term| at(x, row, term) * at(weight, column, term)).sum::<f64>()
        };
        let scores = self.matrix(|row, column| match (row, column) {
            (8, 3) if has(Fault::Nan) => f64::NAN,
            _ => product(&x, &first, row, column, N),
        });
        let factor = if has(Fault::Constant) { 1.501 } else { 1.5 };
        let scaled = self.matrix(|row, column| at(&scores, row, column) * factor);
        let lowest = usize::from(has(Fault::MaskSlice));
        let mask = self.matrix(|row, column| if column > row + lowest { f64::NEG_INFINITY } else { 0.0 });
        let masked = self.matrix(|row, column| at(&scaled, row, column) + at(&mask, row, column));
        let power = |row, column| {
            (at(&masked, row, column) * if has(Fault::SoftmaxScale) { 1.05 } else { 1.0 }).exp()
        };
        let weights = self
            .matrix(|row, column| power(row, column) / (0..N).map(|other| power(row, other)).sum::<f64>());
        let turned = self.matrix(|row, column| at(&weights, column, N - 1 - row));
        let terms = |row| if has(Fault::ProductTail) && row == N - 1 { N - 4 } else { N };
        let y = self.matrix(|row, column| product(&turned, &second, row, column, terms(row)));

        let mut dump = Writer::new(sandbox, folder, self.mode);
        let is_bf16 = self.dtype == DType::Bfloat16;
        let linear = |number| format!("Functional.linear.{}.forward", number + usize::from(is_bf16));
        let qk = "Module.attn.qk.Linear.forward.0";
        let out = "Module.attn.out.Linear.forward.0";
        let calls = [
            ("Tensor.to.0.forward", ATTENTION, vec![&x], vec![json!({})], &x),
            (&linear(0), qk, vec![&x, &first], vec![json!(null)], &scores),
            (qk, ATTENTION, vec![&x], vec![], &scores),
            (
                "Tensor.__mul__.0.forward",
                ATTENTION,
                vec![&scores],
                vec![json!({"type": "float", "value": factor})],
                &scaled,
            ),
            ("Tensor.__add__.0.forward", ATTENTION, vec![&scaled, &mask], vec![], &masked),
            (
                "Functional.softmax.0.forward",
                ATTENTION,
                vec![&masked],
                vec![json!({"type": "int", "value": -1})],
                &weights,
            ),
            (&linear(1), out, vec![&turned, &second], vec![json!(null)], &y),
            (out, ATTENTION, vec![&turned], vec![], &y),
            (ATTENTION, "", vec![&x], vec![], &y),
        ];
        for (line, (name, around, tensors, others, output)) in (10..).zip(calls).skip(usize::from(!is_bf16)) {
            if !self.is_level_0 || name.starts_with("Module.") {
                let mut args: Vec<_> = tensors.into_iter().map(|tensor| dump.tensor(tensor)).collect();
                args.extend(others);
                let entry = json!({"input_args": args, "input_kwargs": {}, "output": [dump.tensor(output)]});
                dump.entry(name, Some(around).filter(|around| !around.is_empty()), line, entry);
            }
        }
        dump.finish();
    }
}
