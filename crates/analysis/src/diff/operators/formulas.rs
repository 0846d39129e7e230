//! Single values of the common operators' outputs, from their inputs. How much these multiply a difference depends
//! on the values, so no fixed limit would do: a softmax shrinks one, or blows it up a hundred times.

use argtape_abi::Stage;
use argtape_model::Record;

use super::arguments::{self, CallInRun};
use super::attention::{Attention, HIDDEN};
use super::kinds::stem;

/// A value, and the size of the terms whose rounding stays in it.
pub(super) type Estimate = (f64, f64);

/// Flat indices: a start, a stride and a count.
pub(super) type Series = (u64, u64, u64);

pub(super) struct Formula<'a> {
    /// Tensors and scalars. One that is not given is a factor of 1 or a term of 0.
    pub operands: Vec<Option<&'a Record>>,
    form: Form,
    /// The output's.
    shape: &'a [u32],
}

enum Form {
    /// Of up to two operands, which broadcast.
    Pointwise(fn(f64, f64) -> Estimate),
    /// Along a dimension of this length and stride.
    Softmax { len: u64, stride: u64, is_log: bool },
    /// The same backwards, from the incoming gradient and the forward result.
    SoftmaxGradient { len: u64, stride: u64, is_log: bool },
    /// Over this many last values; then a weight and a bias.
    Norm { len: u64, eps: f64, is_centred: bool },
    /// Two matrices and a bias. The second may be stored with its rows as columns.
    Product { is_transposed: bool },
    /// A query, keys, values and a mask. Several heads may share their keys and values.
    Attention { scale: f64, is_causal: bool },
}

fn shape_of(record: Option<&Record>) -> &[u32] {
    record.map_or(&[], arguments::shape)
}

fn count(shape: &[u32]) -> u64 {
    shape.iter().map(|&len| u64::from(len)).product()
}

/// The flat index in a tensor of `shape` that is broadcast to index `at` of one of `wide`.
fn broadcast(shape: &[u32], wide: &[u32], mut at: u64) -> u64 {
    let mut index = 0;
    let mut stride = 1;
    for (&len, &wide) in shape.iter().rev().zip(wide.iter().rev()) {
        index += at % u64::from(wide) % u64::from(len) * stride;
        at /= u64::from(wide);
        stride *= u64::from(len);
    }
    index
}

fn pointwise(stem: &str) -> Option<fn(f64, f64) -> Estimate> {
    fn plain(value: f64) -> Estimate {
        (value, value.abs())
    }
    fn sigmoid(x: f64) -> f64 {
        1.0 / (1.0 + (-x).exp())
    }
    Some(match stem {
        "add" | "iadd" | "radd" => |x, y| (x + y, x.abs().max(y.abs())),
        "sub" | "isub" => |x, y| (x - y, x.abs().max(y.abs())),
        "rsub" => |x, y| (y - x, x.abs().max(y.abs())),
        "mul" | "imul" | "rmul" => |x, y| plain(x * y),
        "div" | "truediv" | "itruediv" => |x, y| plain(x / y),
        "pow" => |x, y| plain(x.powf(y)),
        "exp" => |x, _| plain(x.exp()),
        "log" => |x, _| plain(x.ln()),
        "sqrt" => |x, _| plain(x.sqrt()),
        "rsqrt" => |x, _| plain(1.0 / x.sqrt()),
        "sin" => |x, _| (x.sin(), 1.0),
        "cos" => |x, _| (x.cos(), 1.0),
        "tanh" => |x, _| plain(x.tanh()),
        "relu" => |x, _| plain(x.max(0.0)),
        "sigmoid" => |x, _| plain(sigmoid(x)),
        // From the incoming gradient and the forward result, of which little is left where that is near its limit.
        "sigmoid_backward" => |gradient, y| (gradient * y * (1.0 - y), (gradient * y).abs()),
        "tanh_backward" => |gradient, y| (gradient * (1.0 - y * y), gradient.abs()),
        "silu" => |x, _| plain(x * sigmoid(x)),
        // The form with `tanh`, which in a narrow type also stands for the exact one.
        "gelu" => |x, _| (x * sigmoid(1.595_769_121_605_730_8 * (x + 0.044715 * x.powi(3))), x.abs()),
        _ => return None,
    })
}

/// One value of attention, for which a kernel may round its scores and its weights. NaN if every key is hidden.
fn attend(query: &[f64], keys: &[f64], values: &[f64], scale: f64, bias: impl Fn(usize) -> f64) -> Estimate {
    let score = |key: &[f64]| {
        let terms = || query.iter().zip(key).map(|(x, y)| x * y * scale);
        let sum: f64 = terms().sum();
        (sum, terms().map(|term| term * term).sum::<f64>().sqrt().max(sum.abs()))
    };
    let mut scores: Vec<Estimate> = keys.chunks(query.len()).map(score).collect();
    for (key, (score, _)) in scores.iter_mut().enumerate() {
        *score += bias(key);
    }
    let top = scores.iter().map(|&(score, _)| score).fold(f64::NEG_INFINITY, f64::max);
    if top <= HIDDEN {
        return (f64::NAN, 0.0);
    }
    let total: f64 = scores.iter().map(|(score, _)| (score - top).exp()).sum();
    let terms = || {
        scores.iter().zip(values).map(|(&(score, size), &value)| ((score - top).exp() / total, size, value))
    };
    let mixed: f64 = terms().map(|(weight, _, value)| weight * value).sum();
    let squares = terms()
        .map(|(weight, size, value)| weight.powi(2) * (value.powi(2) + (size * (value - mixed)).powi(2)));
    (mixed, squares.sum::<f64>().sqrt().max(mixed.abs()))
}

impl<'a> Formula<'a> {
    /// For a call's first output. An argument that changes the maths and is not known here makes the formula miss
    /// in both runs, and then it is not used.
    pub fn of(in_run: &'a CallInRun<'_>, output: &'a Record) -> Option<Self> {
        let first = in_run.at(Stage::After).next()?;
        let shape = shape_of(Some(output));
        if first.slot != output.slot || in_run.task.is_backward() || count(shape) == 0 {
            return None;
        }
        let input = in_run.argument(0, "input");
        let stem = stem(in_run.task);
        let last = shape.last().map_or(1, |&len| len.into());
        // The length and the stride of the dimension that this argument names.
        let axis = |index| {
            let dim = (in_run.number(index, "dim")? as i64).checked_rem_euclid(shape.len() as i64)? as usize;
            Some((u64::from(shape[dim]), count(&shape[dim + 1..])))
        };
        let is_log = stem.starts_with("log_softmax");
        let with_weights = || vec![input, in_run.argument(1, "weight"), in_run.argument(2, "bias")];
        let (form, operands) = match stem.as_str() {
            "softmax" | "safe_softmax" | "log_softmax" => {
                let (len, stride) = axis(1)?;
                (Form::Softmax { len, stride, is_log }, vec![input])
            }
            "softmax_backward_data" | "log_softmax_backward_data" => {
                let (len, stride) = axis(2)?;
                let operands = vec![in_run.argument(0, "grad_output"), in_run.argument(1, "output")];
                (Form::SoftmaxGradient { len, stride, is_log }, operands)
            }
            "layer_norm" | "native_layer_norm" | "layernorm" | "rms_norm" => {
                let is_centred = stem != "rms_norm";
                let weight = in_run.argument(2, "weight");
                let bias = if is_centred { in_run.argument(3, "bias") } else { None };
                let eps = in_run.number(if is_centred { 4 } else { 3 }, "eps").unwrap_or(1e-5);
                let len = if weight.is_some() { count(shape_of(weight)) } else { last };
                (Form::Norm { len, eps, is_centred }, vec![input, weight, bias])
            }
            "linear" => (Form::Product { is_transposed: true }, with_weights()),
            "conv1d" if in_run.task.is_module() => (Form::Product { is_transposed: false }, with_weights()),
            "matmul" | "mm" | "bmm" => {
                (Form::Product { is_transposed: false }, vec![input, in_run.argument(1, "other"), None])
            }
            "addmm" | "baddbmm" => {
                let operands = vec![in_run.argument(1, "mat1"), in_run.argument(2, "mat2"), input];
                (Form::Product { is_transposed: false }, operands)
            }
            _ if stem.starts_with("scaled_dot_product_") => {
                let Attention { mask, is_causal, scale } = Attention::of(in_run)?;
                let query = in_run.argument(0, "query");
                let scale = scale.unwrap_or(f64::from(*shape_of(query).last()?).sqrt().recip());
                let operands = vec![query, in_run.argument(1, "key"), in_run.argument(2, "value"), mask];
                (Form::Attention { scale, is_causal }, operands)
            }
            other => (Form::Pointwise(pointwise(other)?), vec![input, in_run.argument(1, "other")]),
        };
        let formula = Self { operands, form, shape };
        formula.fits().then_some(formula)
    }

    fn operand_shape(&self, operand: usize) -> &[u32] {
        shape_of(self.operands[operand])
    }

    /// Whether the operands have the shapes that the form takes, and are small enough.
    fn fits(&self) -> bool {
        let has_empty = (0..self.operands.len()).any(|operand| count(self.operand_shape(operand)) == 0);
        if has_empty || self.terms() > 1 << 22 || self.operands[0].is_none() {
            return false;
        }
        let first = self.operand_shape(0);
        match self.form {
            Form::Pointwise(_) => true,
            Form::Softmax { .. } | Form::Norm { .. } => first == self.shape,
            Form::SoftmaxGradient { .. } => first == self.shape && self.operand_shape(1) == self.shape,
            Form::Product { .. } => {
                first.len() >= 2 && self.operand_shape(1).len() >= 2 && self.shape.len() >= 2
            }
            Form::Attention { .. } => {
                let &[batch, heads, queries, width] = first else { return false };
                let &[_, shared, keys, columns] = self.operand_shape(2) else { return false };
                self.terms() <= 1 << 18
                    && heads % shared == 0
                    && self.operand_shape(1) == [batch, shared, keys, width]
                    && self.operand_shape(2)[0] == batch
                    && self.shape == [batch, heads, queries, columns]
                    && self.operand_shape(3).last().is_none_or(|&len| len == keys)
            }
        }
    }

    /// Whether its output can be wrong and still differ less than its input does.
    pub fn can_shrink(&self) -> bool {
        matches!(self.form, Form::Softmax { .. } | Form::Attention { .. })
    }

    /// How many values of an operand go into one of the output.
    pub fn terms(&self) -> u64 {
        match self.form {
            Form::Pointwise(_) => 1,
            Form::Softmax { len, .. } | Form::SoftmaxGradient { len, .. } | Form::Norm { len, .. } => len,
            Form::Attention { .. } => count(self.operand_shape(1).get(2..).unwrap_or_default()),
            Form::Product { .. } => self.operand_shape(0).last().map_or(1, |&len| len.into()),
        }
    }

    /// The flat indices of the values of `operand` that go into value `at` of the output.
    pub fn needs(&self, operand: usize, at: u64) -> Series {
        let shape = self.operand_shape(operand);
        match (&self.form, operand) {
            (&(Form::Softmax { len, stride, .. } | Form::SoftmaxGradient { len, stride, .. }), _) => {
                (at - at / stride % len * stride, stride, len)
            }
            (&Form::Norm { len, .. }, 0) => (at - at % len, 1, len),
            (&Form::Product { is_transposed }, 0 | 1) => {
                let (batch, matrix) = self.shape.split_at(self.shape.len() - 2);
                let (own_batch, own_matrix) = shape.split_at(shape.len() - 2);
                let start = broadcast(own_batch, batch, at / count(matrix)) * count(own_matrix);
                let terms = self.terms();
                let columns = u64::from(matrix[1]);
                match (operand, is_transposed) {
                    (0, _) => (start + at % count(matrix) / columns * terms, 1, terms),
                    (_, true) => (start + at % columns * terms, 1, terms),
                    (_, false) => (start + at % columns, columns, terms),
                }
            }
            (Form::Attention { .. }, _) => {
                let [_, heads, queries, columns] = [0, 1, 2, 3].map(|dim| u64::from(self.shape[dim]));
                let [_, shared, keys, width] = [0, 1, 2, 3].map(|dim| u64::from(self.operand_shape(1)[dim]));
                let row = at / columns;
                let matrix = row / queries / (heads / shared);
                match operand {
                    0 => (row * width, 1, width),
                    1 => (matrix * keys * width, 1, keys * width),
                    2 => (matrix * keys * columns + at % columns, columns, keys),
                    _ => {
                        let rows = shape.split_last().map_or(&[][..], |(_, rows)| rows);
                        (broadcast(rows, &self.shape[..3], row) * keys, 1, keys)
                    }
                }
            }
            _ => (broadcast(shape, self.shape, at), 1, 1),
        }
    }

    /// Value `at` of the output, from what it [needs](Self::needs) of each operand.
    pub fn value(&self, at: u64, values: &[&[f64]]) -> Estimate {
        let single = |operand: usize, default: f64| values[operand].first().copied().unwrap_or(default);
        let row = values[0];
        let own = |index: u64| row.get(index as usize).copied().unwrap_or(f64::NAN);
        match self.form {
            Form::Pointwise(function) => function(single(0, 0.0), single(1, 0.0)),
            Form::Softmax { len, stride, is_log } => {
                let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                let sum: f64 = row.iter().map(|value| (value - top).exp()).sum();
                let log = own(at / stride % len) - top - sum.ln();
                if is_log { (log, log.abs() + 1.0) } else { (log.exp(), log.exp() + 0.01 / len as f64) }
            }
            Form::SoftmaxGradient { len, stride, is_log } => {
                let index = at / stride % len;
                let result = values[1].get(index as usize).copied().unwrap_or(f64::NAN);
                let terms = || {
                    row.iter()
                        .zip(values[1])
                        .map(|(&gradient, result)| if is_log { gradient } else { gradient * result })
                };
                let (first, share) =
                    if is_log { (own(index), result.exp()) } else { (own(index) * result, result) };
                (
                    first - share * terms().sum::<f64>(),
                    first.abs() + share * terms().map(f64::abs).sum::<f64>(),
                )
            }
            Form::Norm { len, eps, is_centred } => {
                let mean = if is_centred { row.iter().sum::<f64>() / len as f64 } else { 0.0 };
                let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / len as f64;
                let factor = single(1, 1.0) / (variance + eps).sqrt();
                let value = own(at % len);
                let bias = single(2, 0.0);
                ((value - mean) * factor + bias, (value.abs() + mean.abs()) * factor.abs() + bias.abs())
            }
            Form::Attention { scale, is_causal } => {
                let query = (at / u64::from(self.shape[3]) % u64::from(self.shape[2])) as usize;
                let is_boolean = self.operands[3].is_some_and(|mask| !mask.dtype().is_float());
                let bias = |key: usize| match values[3].get(key) {
                    _ if is_causal && key > query => f64::NEG_INFINITY,
                    Some(0.0) if is_boolean => f64::NEG_INFINITY,
                    Some(&bias) if !is_boolean => bias,
                    _ => 0.0,
                };
                attend(row, values[1], values[2], scale, bias)
            }
            Form::Product { .. } => {
                let terms = || row.iter().zip(values[1]).map(|(x, y)| x * y);
                let sum = terms().sum::<f64>();
                let bias = single(2, 0.0);
                (sum + bias, terms().map(|term| term * term).sum::<f64>().sqrt().max(sum.abs()) + bias.abs())
            }
        }
    }
}
