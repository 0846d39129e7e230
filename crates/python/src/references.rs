//! Python functions as a [`Reference`].

use std::path::Path;

use argtape::replay::{Argument, Inputs, Outputs, Reference};
use argtape::{Capture, Filter, Progress, Task};
use argtape_model::{KernelRef, Meta, text};
use pyo3::intern;
use pyo3::prelude::*;

use crate::arrays::{self, Flat};
use crate::errors::{Interruption, raise, usage_error};
use crate::keywords::parse;

pub struct References {
    /// An `argtape._references.References`, which knows its functions by their place in `kernels`.
    functions: Py<PyAny>,
    kernels: Vec<KernelRef>,
    pub interruption: Interruption,
}

/// The kernel of each function of an `argtape._references.References`.
pub fn kernels_of(functions: &Bound<'_, PyAny>) -> PyResult<Vec<KernelRef>> {
    functions.getattr("kernels")?.try_iter()?.map(|key| parse("references", &key?)).collect()
}

impl References {
    /// As for native kernels, a name must be in the capture, and an id need not.
    pub fn new(functions: Bound<'_, PyAny>, capture: &Capture, progress: &Progress) -> PyResult<Self> {
        let kernels = kernels_of(&functions)?;
        let mut named = Filter::default();
        named.funcs.extend(kernels.iter().filter(|kernel| matches!(kernel, KernelRef::Name(_))).cloned());
        named.require_match(capture).map_err(raise)?;
        Ok(Self { functions: functions.unbind(), kernels, interruption: Interruption::of(progress) })
    }

    /// The functions for a task's kernels, in lane order. Of two for one kernel, the later counts.
    fn chosen(&self, task: &Task, meta: &Meta) -> impl Iterator<Item = usize> {
        task.funcs().filter_map(|func| self.kernels.iter().rposition(|kernel| kernel.names(func, meta)))
    }

    fn call(&self, py: Python<'_>, inputs: &Inputs<'_>) -> PyResult<Outputs> {
        let mut arguments = Vec::new();
        let mut outputs = Vec::new();
        for (slot, argument) in inputs.arguments.iter().enumerate() {
            match argument {
                Argument::Input(array) | Argument::Inout(array) => {
                    arguments.push(arrays::to_flat(py, array)?)
                }
                Argument::Scalar(scalar) => arguments.push(arrays::plain(py, *scalar)?),
                _ => {}
            }
            if matches!(argument, Argument::Inout(_) | Argument::Output(_)) {
                outputs.push(slot);
            }
        }
        let chosen: Vec<usize> = self.chosen(inputs.task, inputs.run.meta()).collect();
        let answer =
            self.functions.bind(py).call_method1(intern!(py, "call"), (chosen, arguments, outputs))?;
        if answer.is_instance_of::<pyo3::types::PyString>() {
            return Ok(Err(answer.extract()?));
        }
        let answers = answer.extract::<Vec<(usize, Flat)>>()?.into_iter();
        let array = |flat| arrays::from_flat(flat).map_err(|error| error.value(py).to_string());
        Ok(answers.map(|(slot, flat)| Ok((slot, array(flat)?))).collect())
    }
}

impl Reference for References {
    fn covers(&self, task: &Task, meta: &Meta) -> bool {
        self.chosen(task, meta).next().is_some()
    }

    fn compute(&mut self, inputs: &Inputs<'_>) -> Outputs {
        if self.interruption.is_cancelled() {
            return Err("interrupted".into());
        }
        Python::attach(|py| {
            self.call(py, inputs).unwrap_or_else(|error| Err(self.interruption.note(py, error)))
        })
    }
}

/// The references in the file that `replay --reference` names.
pub fn load(
    path: &Path,
    framework: Option<&str>,
    capture: &Capture,
    progress: &Progress,
) -> argtape::Result<Box<dyn Reference>> {
    let names = capture.kernels().filter_map(|(_, name)| name).collect();
    Ok(Box::new(from_file(path, framework, names, |functions| {
        References::new(functions, capture, progress)
    })?))
}

/// Runs a file of references for kernels with these `names`, and hands its functions to `wrap`.
pub fn from_file<T>(
    path: &Path,
    framework: Option<&str>,
    names: Vec<&str>,
    wrap: impl FnOnce(Bound<'_, PyAny>) -> PyResult<T>,
) -> argtape::Result<T> {
    let source = text::read(path, text::MAX_FILE_BYTES)?;
    Python::attach(|py| {
        let load =
            || wrap(py.import("argtape._command")?.call_method1("load", (path, source, framework, names))?);
        load().map_err(|error| usage_error(path, py, &error))
    })
}
