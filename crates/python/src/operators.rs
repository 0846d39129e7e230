//! torch as an [`OperatorJudge`]. All that knows torch is in `argtape._judge`.

use std::collections::HashMap;
use std::path::Path;

use argtape::capture::{KernelRef, Parameter, Place, Value};
use argtape::replay::{self, Judgement, Measured, OperatorJudge, Region, Unjudged, Verdict};
use argtape::{Capture, Filter, Progress, Record, Run, Task, TaskId};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use pyo3::{IntoPyObjectExt, intern};

use crate::arrays::{self, Flat};
use crate::errors::{Interruption, raise, usage_error};
use crate::references::{from_file, kernels_of};

/// One recorded call of an operator. Its payloads are read when they are asked for.
#[pyclass(frozen, module = "argtape._native")]
pub struct Call {
    run: Run,
    task: Task,
    records: Vec<Record>,
}

#[pymethods]
impl Call {
    #[getter]
    fn operator(&self) -> &str {
        self.task.operator().unwrap_or_default()
    }

    #[getter]
    fn label(&self) -> &str {
        self.task.label().unwrap_or_default()
    }

    fn pin(&self, name: &str) -> Option<&str> {
        self.run.meta().pins.get(name).map(String::as_str)
    }

    /// The fields of an `argtape._judge.calls.Entry` for each record.
    fn entries<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let entry = |record: &Record| {
            let position = self.task.names.as_ref().and_then(|names| names.positions.get(&record.slot));
            let (place, key) = match position.map(|position| &position.parameter) {
                Some(Parameter::Positional(index)) => ("positional", index.into_bound_py_any(py)?),
                Some(Parameter::Keyword(name)) => ("keyword", (**name).into_bound_py_any(py)?),
                Some(Parameter::Result(index)) => ("result", index.into_bound_py_any(py)?),
                Some(Parameter::Weight(_)) | None => ("other", 0.into_bound_py_any(py)?),
            };
            let items = position.map_or(&[][..], |position| &position.items);
            let (kind, value) = match &record.value {
                Value::Tensor(_) => ("tensor", Run::whole(record).is_ok().into_bound_py_any(py)?),
                Value::Scalar(scalar, _) => ("number", arrays::plain(py, *scalar)?),
                Value::Other(literal) => ("literal", literal.text().into_bound_py_any(py)?),
            };
            let shape = record.tensor().map_or(&[][..], |tensor| tensor.view.shape());
            let stage = record.stage.to_string();
            (record.slot.index(), stage, place, key, items, kind, value, record.dtype().name(), shape)
                .into_bound_py_any(py)
        };
        self.records.iter().map(entry).collect()
    }

    /// The payload of the record with this index.
    fn read<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyByteArray>> {
        let record = self.records.get(index).ok_or_else(|| PyIndexError::new_err(index))?;
        arrays::payload(py, &self.run, record)
    }
}

/// The fields of an `argtape._judge.measure.Measured`, after the index of the record.
type PlainMeasured = (usize, String, Option<f64>, Option<(Vec<(u64, u64)>, f64)>, Option<Flat>);

#[derive(FromPyObject)]
enum PlainJudgement {
    Measured(Vec<PlainMeasured>),
    Lacks(usize),
    /// A reason's code, and its detail.
    Unjudged(String, String),
}

fn measured((record, verdict, ratio, region, expected): PlainMeasured) -> PyResult<Measured> {
    let verdict = match verdict.as_str() {
        "exact" => Verdict::Exact,
        "close" => Verdict::Close,
        _ => Verdict::Differs,
    };
    let region = region.map(|(ranges, ratio)| Region {
        ranges: ranges.into_iter().map(|(start, end)| start..end).collect(),
        ratio,
    });
    Ok(Measured { record, verdict, ratio, region, expected: expected.map(arrays::from_flat).transpose()? })
}

fn unjudged(code: &str, detail: String) -> PyResult<Judgement> {
    Ok(Judgement::Unjudged(match code {
        "computes-nothing" => return Ok(Judgement::ComputesNothing),
        "reference-failed" => return Ok(Judgement::ReferenceFailed(detail)),
        "random" => Unjudged::Random,
        "uninitialised" => Unjudged::Uninitialised,
        "unknown" => Unjudged::Unknown,
        "collective" => Unjudged::Collective,
        "not-unique" => Unjudged::NotUnique,
        "argument" => Unjudged::Argument,
        "no-forward" => Unjudged::NoForward,
        "too-large" => Unjudged::TooLarge,
        "other-outputs" => Unjudged::OtherOutputs,
        "raised" => Unjudged::Raised(detail),
        _ => return Err(PyValueError::new_err(format!("no reason is called {code}"))),
    }))
}

pub struct Torch {
    /// An `argtape._judge.judge.Judge`, which knows the user's references by their place in `kernels`.
    judge: Py<PyAny>,
    kernels: Vec<KernelRef>,
    /// Operators without a reference are skipped.
    pub only_references: bool,
    /// The tasks of the run that was last asked for one, by label.
    labels: Option<(Place, HashMap<String, TaskId>)>,
    pub interruption: Interruption,
}

impl Torch {
    /// `references` is an `argtape._references.References`. Without any, there is no judge if torch is missing.
    pub fn new(
        py: Python<'_>,
        references: Option<&Bound<'_, PyAny>>,
        capture: &Capture,
        progress: &Progress,
    ) -> PyResult<Option<Self>> {
        let arrays = py.import("argtape._arrays")?;
        let mut named = Filter::default();
        if let Some(references) = references {
            named.funcs = kernels_of(references)?;
            named.require_match(capture).map_err(raise)?;
        } else if !arrays.call_method0("has_torch")?.is_truthy()? {
            return Ok(None);
        }
        arrays.call_method0("import_torch")?;
        let judge = py.import("argtape._judge.judge")?.getattr("Judge")?.call1((references,))?.unbind();
        let interruption = Interruption::of(progress);
        Ok(Some(Self { judge, kernels: named.funcs, only_references: false, labels: None, interruption }))
    }

    /// Of two references for one operator, the later counts.
    fn reference(&self, task: &Task) -> Option<usize> {
        let operator = task.operator()?;
        self.kernels.iter().rposition(|kernel| kernel.names_operator(operator))
    }

    /// For a call whose label says that it is the backward pass of another, that other.
    fn forward(&mut self, call: &replay::Call<'_>) -> Result<Option<Call>, argtape::capture::Error> {
        let Some(stem) = call.task.label().and_then(|label| label.strip_suffix(".backward")) else {
            return Ok(None);
        };
        let run = call.run;
        if self.labels.as_ref().is_none_or(|(place, _)| *place != run.place()) {
            let tasks = run.tasks()?;
            let labels = tasks.iter().filter_map(|task| Some((task.label()?.to_owned(), task.id)));
            self.labels = Some((run.place(), labels.collect()));
        }
        let id = self.labels.as_ref().and_then(|(_, labels)| labels.get(&format!("{stem}.forward")));
        let Some(task) = id.map(|&id| run.task(id)).transpose()?.flatten() else { return Ok(None) };
        Ok(Some(Call { run: run.clone(), records: run.records(task.id)?, task }))
    }

    fn ask(&mut self, py: Python<'_>, call: &replay::Call<'_>) -> PyResult<Judgement> {
        let own = Call { run: call.run.clone(), task: call.task.clone(), records: call.records.to_vec() };
        let arguments =
            (own, self.forward(call).map_err(raise)?, self.reference(call.task), call.wants_values);
        Ok(match self.judge.bind(py).call_method1(intern!(py, "judge"), arguments)?.extract()? {
            PlainJudgement::Measured(all) => {
                Judgement::Measured(all.into_iter().map(measured).collect::<PyResult<_>>()?)
            }
            PlainJudgement::Lacks(index) => Judgement::Lacks(index),
            PlainJudgement::Unjudged(code, detail) => unjudged(&code, detail)?,
        })
    }
}

impl OperatorJudge for Torch {
    fn covers(&self, task: &Task) -> bool {
        !self.only_references || self.reference(task).is_some()
    }

    fn judge(&mut self, call: &replay::Call<'_>) -> Judgement {
        Python::attach(|py| {
            let judgement = self.ask(py, call);
            judgement.unwrap_or_else(|error| {
                Judgement::Unjudged(Unjudged::Raised(self.interruption.note(py, error)))
            })
        })
    }
}

/// The command line's judge, with the references in the file that `--reference` names.
pub fn load(
    file: Option<&Path>,
    capture: &Capture,
    progress: &Progress,
) -> argtape::Result<Option<Box<dyn OperatorJudge>>> {
    let judge = match file {
        Some(path) => from_file(path, Some("torch"), names(capture), |functions| {
            Torch::new(functions.py(), Some(&functions), capture, progress)
        })?,
        None => Python::attach(|py| {
            Torch::new(py, None, capture, progress).map_err(|error| usage_error(capture.path(), py, &error))
        })?,
    };
    Ok(judge.map(|judge| Box::new(judge) as _))
}

/// What a file's functions may be named after: the part of each operator's name that follows its namespace.
pub fn names(capture: &Capture) -> Vec<&str> {
    let operators = capture.runs().iter().flat_map(|run| run.summary().counts.operators.keys());
    operators.filter_map(|operator| operator.split('.').nth(1)).collect()
}
