//! The arguments of a pair of calls, matched by their place in the call.

use std::collections::HashMap;

use argtape_abi::{Slot, Stage};
use argtape_model::{Literal, Parameter, Position, Record, Run, Task, Value};
use argtape_numeric::Number;
use argtape_render::reason::ArgumentDifference;

/// One call as one run has it.
pub(super) struct CallInRun<'a> {
    pub run: &'a Run,
    pub task: &'a Task,
    pub records: Vec<Record>,
}

#[derive(PartialEq, Eq, Hash)]
enum Place<'a> {
    InCall(&'a Position),
    Slot(Slot),
}

impl<'a> CallInRun<'a> {
    pub fn at(&self, stage: Stage) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| record.stage == stage)
    }

    /// What is passed under this keyword, or else at this place.
    pub fn argument(&self, index: usize, name: &str) -> Option<&Record> {
        let named = self.at(Stage::Before).find(|record| self.task.argument_name(record.slot) == Some(name));
        let place = Position::new(Parameter::Positional(index.try_into().unwrap_or(u32::MAX)), []);
        let placed = || self.at(Stage::Before).find(|record| self.task.position(record.slot) == Some(&place));
        named.or_else(placed).filter(|record| record.literal().is_none_or(|literal| literal.text() != "None"))
    }

    pub fn number(&self, index: usize, name: &str) -> Option<f64> {
        Number::from_scalar(self.argument(index, name)?.scalar()?).map(Number::to_f64)
    }

    fn place(&self, record: &Record) -> Place<'a> {
        self.task.position(record.slot).map_or(Place::Slot(record.slot), Place::InCall)
    }
}

/// A tensor's shape; empty for any other argument.
pub(super) fn shape(record: &Record) -> &[u32] {
    record.tensor().map_or(&[], |tensor| tensor.view.shape())
}

/// Each of A's records of a stage, with B's if it has one.
pub(super) fn matched<'a>(
    [a, b]: &'a [CallInRun<'_>; 2],
    stage: Stage,
) -> Vec<(&'a Record, Option<&'a Record>)> {
    let theirs: HashMap<_, _> = b.at(stage).map(|record| (b.place(record), record)).collect();
    a.at(stage).map(|record| (record, theirs.get(&a.place(record)).copied())).collect()
}

/// Whether a dump's two backward calls are of different steps. It has only the last one of each operator, and that may
/// be a cast in one run and a view or a product in the other.
pub(super) fn are_other_gradients(in_runs: &[CallInRun<'_>; 2]) -> bool {
    let step = |in_run: &CallInRun<'_>| {
        let incoming = in_run.at(Stage::Before).next().map(Record::dtype);
        let outgoing = in_run.at(Stage::After).filter_map(Record::tensor);
        outgoing.map(|it| (it.view.shape().to_vec(), Some(it.view.dtype()) == incoming)).collect::<Vec<_>>()
    };
    in_runs[0].task.is_backward() && !in_runs[0].task.is_module() && step(&in_runs[0]) != step(&in_runs[1])
}

/// How two arguments differ that are not both tensors. Floats within `tolerance` of each other do not.
pub(super) fn unlike(records: [&Record; 2], tolerance: f64) -> Option<ArgumentDifference> {
    match records.map(|record| &record.value) {
        [Value::Scalar(a, _), Value::Scalar(b, _)] => {
            let numbers = [Number::from_scalar(*a)?, Number::from_scalar(*b)?];
            let [a, b] = numbers.map(Number::to_f64);
            let is_float = numbers.iter().any(|number| number.dtype().is_float());
            // The least value of one dtype or another fills a mask, and the greatest bounds a clamp.
            let are_extremes = a * b > 0.0 && a.abs().min(b.abs()) >= 65504.0 && a.abs().max(b.abs()) > 1e38;
            let are_close = (a - b).abs() <= tolerance * a.abs().min(b.abs()) || a.is_nan() && b.is_nan();
            (a != b && !(is_float && (are_close || are_extremes)))
                .then_some(ArgumentDifference::Values(numbers))
        }
        [Value::Other(a), _] | [_, Value::Other(a)] if is_configuration(a) => None,
        [Value::Other(a), Value::Other(b)] => {
            (a != b && !is_configuration(b)).then(|| ArgumentDifference::Literals([a.clone(), b.clone()]))
        }
        values => Some(ArgumentDifference::Literals(values.map(spelling))),
    }
}

/// How an argument differs that only A passes, or with `side` 1 only B.
pub(super) fn lone(record: &Record, side: usize) -> Option<ArgumentDifference> {
    if record.literal().is_some_and(|literal| is_configuration(literal) || literal.text() == "None") {
        return None;
    }
    let mut both = [spelling(&record.value), Literal::new("not given")];
    both.rotate_left(side);
    Some(ArgumentDifference::Literals(both))
}

/// A dtype, a layout or a device, in which two configurations differ by design; or what is not known.
fn is_configuration(literal: &Literal) -> bool {
    !literal.is_known() || literal.text().starts_with("torch.") || literal.text().starts_with("device(")
}

fn spelling(value: &Value) -> Literal {
    match value {
        Value::Other(literal) => literal.clone(),
        Value::Tensor(_) => Literal::new("a tensor"),
        Value::Scalar(scalar, _) => Number::from_scalar(*scalar)
            .map_or_else(Literal::unknown, |number| Literal::new(&number.to_string())),
    }
}
