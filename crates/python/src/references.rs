//! Python functions as a [`Reference`].

use std::path::Path;

use argtape::replay::{Argument, Inputs, Outputs, Reference};
use argtape::{Capture, Filter, Progress, Task};
use argtape_model::{KernelRef, Meta};
use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;

use crate::arrays::{self, Flat};
use crate::errors::raise;
use crate::keywords::parse;

pub struct References {
    /// An `argtape._references.References`, which knows its functions by their place in `kernels`.
    functions: Py<PyAny>,
    kernels: Vec<KernelRef>,
    progress: Progress,
    /// What ended the whole call, such as a `KeyboardInterrupt`.
    pub interruption: Option<PyErr>,
}

impl References {
    /// As for native kernels, a name must be in the capture, and an id need not.
    pub fn new(functions: Bound<'_, PyAny>, capture: &Capture, progress: Progress) -> PyResult<Self> {
        let keys = functions.getattr("kernels")?.try_iter()?;
        let kernels: Vec<KernelRef> = keys.map(|key| parse("references", &key?)).collect::<PyResult<_>>()?;
        let mut named = Filter::default();
        named.funcs.extend(kernels.iter().filter(|kernel| matches!(kernel, KernelRef::Name(_))).cloned());
        named.require_match(capture).map_err(raise)?;
        Ok(Self { functions: functions.unbind(), kernels, progress, interruption: None })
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
        if self.progress.is_cancelled() {
            return Err("interrupted".into());
        }
        Python::attach(|py| {
            self.call(py, inputs).unwrap_or_else(|error| {
                let message = error.to_string();
                if !error.is_instance_of::<PyException>(py) {
                    self.progress.cancel();
                    self.interruption = Some(error);
                }
                Err(message)
            })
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
    let source = argtape_model::text::read(path, argtape_model::text::MAX_FILE_BYTES)?;
    let names: Vec<&str> = capture.kernels().filter_map(|(_, name)| name).collect();
    Python::attach(|py| {
        let load = || {
            let loader = py.import("argtape._command")?.getattr("load")?;
            References::new(loader.call1((path, source, framework, names))?, capture, progress.clone())
        };
        match load() {
            Ok(references) => Ok(Box::new(references) as _),
            Err(error) => Err(argtape::Error::Usage(format!("{}: {}", path.display(), error.value(py)))),
        }
    })
}
