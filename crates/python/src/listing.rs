//! Tasks and records. Each keeps its run's files open, and reads nothing until it is asked.

use argtape::capture::Value;
use argtape::inspect::{self, Listed};
use argtape::{Capture, Filter, Progress, Run};
use argtape_model::Error;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};

use crate::arrays;
use crate::errors::raise;
use crate::json::json;
use crate::keywords::Keywords;

fn task_id(py: Python<'_>, id: argtape::TaskId) -> PyResult<Bound<'_, PyAny>> {
    py.import("argtape._results")?.getattr("TaskId")?.call1((id.0,))
}

/// One dispatch of one to three kernels.
#[pyclass(frozen, module = "argtape")]
pub struct Task {
    run: Run,
    task: argtape::Task,
}

pub fn tasks(capture: &Capture, filter: &Filter, progress: &Progress) -> argtape::Result<Vec<Task>> {
    let mut tasks = Vec::new();
    filter.for_each(capture, |run, task, _| {
        tasks.push(Task { run: run.clone(), task: task.clone() });
        progress.advance(1)
    })?;
    Ok(tasks)
}

#[pymethods]
impl Task {
    /// Unique within one run.
    #[getter]
    fn id<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        task_id(py, self.task.id)
    }

    /// The func ids of its kernels, in lane order.
    #[getter]
    fn func<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.task.funcs().map(|func| func.get()).collect::<Vec<_>>())
    }

    /// Its kernels in words.
    #[getter]
    fn kernel(&self) -> String {
        self.run.meta().describe_task(&self.task)
    }

    /// The source's own name for it, if there is one.
    #[getter]
    fn label(&self) -> Option<&str> {
        self.task.label()
    }

    /// The path of the module that ran it, if the capture tells.
    #[getter]
    fn module(&self) -> Option<&str> {
        self.task.module()
    }

    /// The file and line of the user's code that ran it, if the capture tells.
    #[getter]
    fn source(&self) -> Option<(&str, u32)> {
        self.task.source().map(|source| (&*source.file, source.line))
    }

    /// The rank of its run.
    #[getter]
    fn rank(&self) -> u32 {
        self.run.rank()
    }

    /// Which run of that rank it is in.
    #[getter]
    fn dispatch(&self) -> u32 {
        self.run.dispatch()
    }

    /// The number of SPMD blocks, if the capture tells.
    #[getter]
    fn blocks(&self) -> Option<u32> {
        self.task.blocks
    }

    /// The tasks that it waited for, if the capture tells.
    #[getter]
    fn deps<'py>(&self, py: Python<'py>) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let deps = self.task.deps.as_ref();
        deps.map(|deps| deps.to_list().into_iter().map(|id| task_id(py, id)).collect()).transpose()
    }

    /// Its records: all, or those of some slots, stages or roles.
    #[pyo3(signature = (*, slot=None, stage=None, role=None))]
    fn records<'py>(
        &self,
        py: Python<'py>,
        slot: Option<Bound<'py, PyAny>>,
        stage: Option<Bound<'py, PyAny>>,
        role: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let given = [("slot", slot), ("stage", stage), ("role", role)].into_py_dict(py)?;
        let mut filter = Keywords::read(&given, Keywords::filter)?;
        filter.tasks = vec![self.task.id];
        let found = py.detach(|| records(&self.run.clone().into(), &filter, &Progress::default()));
        let mut found = found.map_err(raise)?;
        found.iter_mut().for_each(|record| record.listed.place = self.run.place());
        py.import("argtape._results")?.getattr("Listing")?.call1((found,))
    }

    fn __repr__(&self) -> String {
        format!("{}task {}, {}", self.run.place(), self.task.id, self.kernel())
    }
}

/// One argument of one task, before dispatch or after completion.
#[pyclass(frozen, module = "argtape")]
pub struct Record {
    run: Run,
    listed: Listed,
}

pub fn records(capture: &Capture, filter: &Filter, progress: &Progress) -> argtape::Result<Vec<Record>> {
    let mut records = Vec::new();
    inspect::list(capture, filter, |listed| {
        let run = capture.runs().iter().find(|run| run.place() == listed.place);
        records.extend(run.map(|run| Record { run: run.clone(), listed }));
        progress.advance(1)
    })?;
    Ok(records)
}

impl Record {
    fn recorded(&self) -> PyResult<argtape::Record> {
        let Listed { task, slot, stage, copy, .. } = self.listed;
        let all = self.run.records(task).map_err(raise)?;
        let found = all.into_iter().find(|it| (it.slot, it.stage, it.copy) == (slot, stage, copy));
        let gone = || Error::damaged(self.run.path(), format!("task {task} no longer has slot {slot}"));
        found.ok_or_else(|| raise(gone()))
    }

    /// The payload as `argtape._arrays.<maker>` shapes it.
    fn read<'py>(&self, py: Python<'py>, maker: &str) -> PyResult<Bound<'py, PyAny>> {
        let record = self.recorded()?;
        if record.tensor().is_none() {
            let Listed { task, slot, .. } = self.listed;
            return Err(PyTypeError::new_err(format!("task {task} slot {slot} is a scalar; use its value")));
        }
        let bytes = arrays::payload(py, &self.run, &record)?;
        py.import("argtape._arrays")?.getattr(maker)?.call1((self.dtype(), &self.listed.shape, bytes))
    }
}

#[pymethods]
impl Record {
    /// The id of its task.
    #[getter]
    fn task<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        task_id(py, self.listed.task)
    }

    /// The func ids of the task's kernels, in lane order.
    #[getter]
    fn func<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.listed.func.funcs().map(|func| func.get()).collect::<Vec<_>>())
    }

    /// The task's kernels in words.
    #[getter]
    fn kernel(&self) -> &str {
        &self.listed.kernel
    }

    /// The source's own name for its task, if there is one.
    #[getter]
    fn label(&self) -> Option<&str> {
        self.listed.label.as_deref()
    }

    /// The file and line of the user's code that ran its task, if the capture tells.
    #[getter]
    fn source(&self) -> Option<(&str, u32)> {
        self.listed.source.as_ref().map(|source| (&*source.file, source.line))
    }

    /// The argument's name, if it has one.
    #[getter]
    fn arg(&self) -> Option<&str> {
        self.listed.arg.as_deref()
    }

    /// The rank of its run.
    #[getter]
    fn rank(&self) -> u32 {
        self.run.rank()
    }

    /// Which run of that rank it is in.
    #[getter]
    fn dispatch(&self) -> u32 {
        self.run.dispatch()
    }

    /// The argument's position: tensors first, then scalars.
    #[getter]
    fn slot(&self) -> usize {
        self.listed.slot.index()
    }

    /// "before" or "after".
    #[getter]
    fn stage(&self) -> String {
        self.listed.stage.to_string()
    }

    /// "input", "output" or "inout".
    #[getter]
    fn role(&self) -> String {
        self.listed.role.to_string()
    }

    /// "tensor", "scalar", or "other" for an operator's lists, strings and the like.
    #[getter]
    fn kind(&self) -> &'static str {
        match self.listed.kind {
            inspect::Kind::Tensor => "tensor",
            inspect::Kind::Scalar => "scalar",
            _ => "other",
        }
    }

    /// The name of its dtype.
    #[getter]
    fn dtype(&self) -> &'static str {
        self.listed.dtype.name()
    }

    /// Empty for a scalar.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.listed.shape)
    }

    /// On the device, in elements. The payload is always gathered.
    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.listed.strides)
    }

    /// What the capture holds of it. Only "full" can be read.
    #[getter]
    fn payload(&self) -> String {
        self.listed.payload.to_string()
    }

    /// A scalar's number, a tensor's payload as a numpy array, or the spelling of any other value.
    #[getter]
    fn value<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.recorded()?.value {
            Value::Tensor(_) => self.numpy(py),
            Value::Scalar(scalar, _) => arrays::plain(py, scalar),
            Value::Other(literal) => literal.text().into_bound_py_any(py),
        }
    }

    /// Reads the payload into a new numpy array.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.read(py, "to_numpy")
    }

    /// Reads the payload into a new torch tensor.
    fn torch<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.read(py, "to_torch")
    }

    /// Its line of `argtape ls --json`.
    fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("json")?.getattr("loads")?.call1((json(&self.listed).map_err(raise)?,))
    }

    /// Without this, numpy would wrap the record itself in an array.
    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let _always_new = copy;
        py.import("numpy")?.getattr("asarray")?.call1((self.value(py)?, dtype))
    }

    fn __repr__(&self) -> String {
        self.listed.to_string()
    }
}
