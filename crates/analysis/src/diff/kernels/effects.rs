//! Tells what a task did to inputs that differ only by rounding, when its output differs by more.

use argtape_numeric::{Comparison, Deviation};
use argtape_render::reason::Jump;

use crate::diff::tensors::{TensorPair, cosine, root_mean_square};

/// An error that is this large beside the tensor's values is no rounding, however badly a sum is conditioned.
const GROSS: f64 = 0.01;

/// What the values say of such an output.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// Rounding crossed an edge. What comes out is this far apart.
    Stepped(Jump, Deviation),
    /// The output differs where and as an input does, only by more.
    Amplified,
    /// Nothing in the inputs can explain it.
    Unrelated,
    Unclear,
}

/// Two runs' values of one tensor.
struct Pair {
    a: Vec<f64>,
    b: Vec<f64>,
    row: usize,
}

impl Pair {
    fn of(both: &TensorPair) -> Self {
        let [a, b] = both.values();
        let row = both.arrays[0].shape().last().map_or(1, |&len| len.max(1) as usize);
        Self { a, b, row }
    }

    fn gap(&self, at: usize) -> f64 {
        self.a[at] - self.b[at]
    }

    fn len(&self) -> usize {
        self.a.len()
    }

    fn different(&self) -> usize {
        (0..self.len()).filter(|&at| self.gap(at) != 0.0).count()
    }
}

/// The effect, and the output's error beside the size of its values. `inputs` are those that differ, by `incoming`.
pub(super) fn effect(
    output: &TensorPair,
    comparison: &Comparison,
    inputs: &[TensorPair],
    incoming: Deviation,
) -> (Effect, f32) {
    let wrong = output.wrong(comparison);
    let is_integer = !output.arrays[0].dtype().is_float();
    let output = Pair::of(output);
    let inputs: Vec<Pair> = inputs.iter().map(Pair::of).collect();
    let size = root_mean_square(output.b.iter().copied());
    let error = root_mean_square(wrong.iter().map(|&at| output.gap(at))) / size;
    let effect = if comparison.non_finite > 0 || wrong.is_empty() {
        Effect::Unrelated
    } else if is_integer && inputs.iter().any(|input| picks_among_ties(&output, &wrong, input, incoming)) {
        Effect::Stepped(Jump::Choice, Deviation::NONE)
    } else if crosses_levels(&output, &wrong, &inputs, incoming, is_integer) {
        let share = (wrong.len() as f64 / output.len() as f64).sqrt();
        Effect::Stepped(Jump::Quantiser, Deviation { rms: (error * share) as f32, peak: error as f32 })
    } else if inputs
        .iter()
        .any(|input| follows(&output, &wrong, input) || is_cancellation_of(&output, &wrong, input))
    {
        Effect::Amplified
    } else if is_integer || error > GROSS.max(25.0 * f64::from(incoming.rms)) || is_a_factor(&output, &wrong)
    {
        Effect::Unrelated
    } else {
        Effect::Unclear
    };
    (effect, error as f32)
}

/// Whether the output holds indices into the rows of `input`, and those that differ point at nearly equal values.
fn picks_among_ties(output: &Pair, wrong: &[usize], input: &Pair, incoming: Deviation) -> bool {
    let lens = [
        input.row,
        input.len(),
        input.len() / output.len(),
        input.len() / (output.len() / output.row).max(1),
    ];
    lens.into_iter().filter(|&len| len > 1 && input.len().is_multiple_of(len)).any(|len| {
        let rows = input.len() / len;
        let is_tie = |&at: &usize| {
            let row = &input.b[at / (output.len() / rows) * len..][..len];
            let value = |index: f64| if index >= 0.0 { row.get(index as usize) } else { None };
            value(output.a[at]).zip(value(output.b[at])).is_some_and(|(one, other)| {
                let size = one.abs().max(other.abs()).max(root_mean_square(row.iter().copied()));
                (one - other).abs() <= 4.0 * f64::from(incoming.peak) * size
            })
        };
        output.len().is_multiple_of(rows) && wrong.iter().all(is_tie)
    })
}

/// Whether the output lies on a grid, and each value that differs moved to the next level.
fn crosses_levels(
    output: &Pair,
    wrong: &[usize],
    inputs: &[Pair],
    incoming: Deviation,
    is_integer: bool,
) -> bool {
    let level = if is_integer { 1.0 } else { output.gap(wrong[0]).abs() };
    let on_grid = |value: &f64| (value / level - (value / level).round()).abs() < 1e-3;
    let reach = |at: usize| level * 1.001 + 2.0 * f64::from(incoming.peak) * output.b[at].abs();
    if !output.b.iter().all(on_grid) || wrong.iter().any(|&at| output.gap(at).abs() > reach(at)) {
        return false;
    }
    // An input of the same length must have moved the same way, unless a scale that differs can have done it.
    let moves_with = |input: &Pair| {
        let agreement = |&at: &usize| output.gap(at) * input.gap(at);
        wrong.iter().map(agreement).all(|it| it > 0.0) || wrong.iter().map(agreement).all(|it| it < 0.0)
    };
    if inputs.iter().any(|input| input.len() == output.len() && moves_with(input)) {
        return true;
    }
    let expected = f64::from(incoming.rms) * output.b.iter().map(|value| value.abs() / level).sum::<f64>();
    is_integer && expected > 0.01 && wrong.len() as f64 <= 2.0 + 8.0 * expected
}

/// Whether the output's errors lie where the input's few do, or are a multiple of the input's.
fn follows(output: &Pair, wrong: &[usize], input: &Pair) -> bool {
    if input.len() != output.len() {
        return false;
    }
    let is_sparse = 8 * input.different() <= input.len();
    let gaps = (0..input.len()).map(|at| (input.gap(at), output.gap(at)));
    is_sparse && wrong.iter().all(|&at| input.gap(at) != 0.0) || input.len() >= 8 && cosine(gaps).abs() > 0.8
}

/// The size of the values' mean, if they lie close around it; else 0.
pub(super) fn offset(values: &[f64]) -> f64 {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let spread = root_mean_square(values.iter().map(|value| value - mean));
    if mean.abs() > 4.0 * spread { mean.abs() } else { 0.0 }
}

/// Whether the output is what is left of the input without its offset, and errs by no more than the input does.
fn is_cancellation_of(output: &Pair, wrong: &[usize], input: &Pair) -> bool {
    let offset = offset(&input.b);
    let handed = (0..input.len()).map(|at| input.gap(at).abs()).fold(0.0, f64::max);
    let size = root_mean_square(output.b.iter().copied());
    let spread = root_mean_square(input.b.iter().map(|value| value.abs() - offset));
    let most = 2.5 * handed + 4.0 * f64::from(f32::EPSILON) * offset;
    offset > 4.0 * size && size > spread / 8.0 && wrong.iter().all(|&at| output.gap(at).abs() <= most)
}

fn is_a_factor(output: &Pair, wrong: &[usize]) -> bool {
    wrong.len() >= 8 && cosine(wrong.iter().map(|&at| (output.gap(at), output.b[at]))).abs() > 0.95
}

/// Whether what an in-out held at first explains how it fails `comparison` now. A task that only overwrites junk
/// leaves no trace of it.
pub(super) fn uses_first_contents(
    before: &TensorPair,
    mut after: TensorPair,
    comparison: &Comparison,
) -> bool {
    if before.arrays[0] == before.arrays[1] {
        return false;
    }
    after.mask(before);
    let wrong = after.wrong(comparison);
    let before = Pair::of(before);
    let after = Pair::of(&after);
    let differed = |at: usize| before.a[at].to_bits() != before.b[at].to_bits();

    if 10 * wrong.iter().filter(|&&at| differed(at)).count() < 9 * wrong.len() {
        // A task that works in place, as a norm does, spreads a difference over its row.
        let row_differed =
            |&at: &usize| (0..before.row).any(|column| differed(at - at % before.row + column));
        return wrong.iter().all(row_differed) && resembles(&before, &after, &wrong);
    }
    let different = (0..before.len()).filter(|&at| differed(at)).count();
    let is_same_few = 2 * different <= before.len() && different <= 2 * wrong.len();
    let keeps_a_nan = |&at: &usize| {
        [(&before.a, &after.a), (&before.b, &after.b)]
            .iter()
            .any(|(old, new)| old[at].is_nan() && new[at].is_nan())
    };
    let [old, new] = [&before, &after].map(|pair| root_mean_square(wrong.iter().map(|&at| pair.gap(at))));
    let carries_over = (1e-3..1e3).contains(&(new / old))
        && cosine(wrong.iter().map(|&at| (before.gap(at), after.gap(at)))).abs() > significant(wrong.len());
    is_same_few && wrong.len() > 1
        || wrong.iter().all(keeps_a_nan)
        || carries_over
        || resembles(&before, &after, &wrong)
}

/// The correlation that chance hardly gives in this many values.
fn significant(count: usize) -> f64 {
    (3.0 / (count as f64).sqrt()).clamp(0.3, 0.95)
}

/// Whether, in both runs, the new values or their sizes go with the old ones.
fn resembles(before: &Pair, after: &Pair, places: &[usize]) -> bool {
    let correlation = |old: &[f64], new: &[f64], of: fn(f64) -> f64| {
        let mean =
            |values: &[f64]| places.iter().map(|&at| of(values[at])).sum::<f64>() / places.len() as f64;
        let old_mean = mean(old);
        let new_mean = mean(new);
        cosine(places.iter().map(|&at| (of(old[at]) - old_mean, of(new[at]) - new_mean))).abs()
    };
    let goes_with = |old: &[f64], new: &[f64]| {
        correlation(old, new, |value| value).max(correlation(old, new, f64::abs)) > significant(places.len())
    };
    places.len() > 2 && goes_with(&before.a, &after.a) && goes_with(&before.b, &after.b)
}
