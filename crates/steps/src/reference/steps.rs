//! Opens a reference's steps, wherever they are kept.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use argtape_abi::Stage;
use argtape_flow::payloads::{digest, readable};
use argtape_interop::tensors::Goldens;
use argtape_model::{Capture, Error, InputFiles, Record, Run, Task, text};
use argtape_numeric::Array;
use argtape_render::reason::StepName;

use super::step::{Bytes, Step};
use crate::Result;

/// The intermediate values of a reference, under any names and in any number. Values are read when they are needed.
#[derive(Debug, Clone)]
pub struct Steps {
    path: PathBuf,
    steps: Vec<Step>,
    warnings: Vec<String>,
    files: InputFiles,
}

impl Steps {
    /// Opens a tensor file, a folder of them, or a tape. It is an error if there is no tensor in it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_tape = path.is_file()
            && (argtape_format::is_tape(path) || path.extension().is_some_and(|it| it == "tape"));
        if is_tape {
            return Self::from_capture(&argtape_interop::open(path)?);
        }
        let files = Goldens::open(path)?;
        let steps = files.entries().iter().map(|entry| {
            let name = StepName::variable(entry.name());
            Step::new(name, entry.dtype(), entry.shape().to_vec(), Bytes::File(entry.clone()))
        });
        let mut steps = Self::new(path, steps.collect(), files.warnings().to_vec())?;
        steps.files.extend(files.files());
        Ok(steps)
    }

    /// Takes each output of each task as a step, with its operator, source line and variable.
    pub fn from_capture(capture: &Capture) -> Result<Self> {
        let mut steps: Vec<Step> = Vec::new();
        let mut known: HashMap<_, usize> = HashMap::new();
        for run in capture.runs() {
            for task in run.tasks()?.iter() {
                let mut operands = Vec::new();
                for record in run.records(task.id)? {
                    let step = recorded_step(run, task, &record).filter(Step::has_values);
                    let Some(mut step) = step else { continue };
                    let Some(digest) = digest(run, &record)? else { continue };
                    // A view of a tensor is recorded again, and only the last may have the user's name for it.
                    let first = *known.entry((digest, step.dtype, step.dims.clone())).or_insert(steps.len());
                    if step.is_input {
                        operands.push(first);
                    } else {
                        step.operator = task.names.as_ref().and_then(|names| names.operator.clone());
                        step.operands.clone_from(&operands);
                    }
                    match steps.get_mut(first) {
                        None => steps.push(step),
                        Some(first) if has_better_name(&step, first) => first.name = step.name,
                        Some(_) => {}
                    }
                }
            }
        }
        Ok(Self { files: capture.files(), ..Self::new(capture.path(), steps, capture.damage_warnings())? })
    }

    /// Takes arrays that are in memory, each with its name.
    pub fn from_arrays(arrays: impl IntoIterator<Item = (String, Array)>) -> Result<Self> {
        let step = |(name, array): (String, Array)| {
            let name = StepName::variable(&text::name(&name));
            Step::new(name, array.dtype(), array.shape().to_vec(), Bytes::Memory(array.into()))
        };
        Self::new(Path::new("the steps"), arrays.into_iter().map(step).collect(), Vec::new())
    }

    fn new(path: &Path, mut steps: Vec<Step>, warnings: Vec<String>) -> Result<Self> {
        steps.retain(Step::has_values);
        if steps.iter().all(|step| step.is_input) {
            return Err(Error::invalid(
                path,
                "it holds no computed values, so there is nothing to compare with",
            ));
        }
        Ok(Self { path: path.into(), steps, warnings, files: InputFiles::default() })
    }

    /// The path that they were opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The files that they are read from.
    pub fn files(&self) -> &InputFiles {
        &self.files
    }

    /// The steps, in the order of their source.
    pub(crate) fn list(&self) -> &[Step] {
        &self.steps
    }

    /// A sentence for each tensor that cannot be read.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// The operator that first computed some values says more than one that copies them.
fn has_better_name(step: &Step, first: &Step) -> bool {
    !step.is_input && first.name.variable.is_none() && (step.name.variable.is_some() || first.is_input)
}

fn recorded_step(run: &Run, task: &Task, record: &Record) -> Option<Step> {
    if record.copy > 0 || !readable(record) {
        return None;
    }
    let view = &record.tensor()?.view;
    let stored = Run::whole(record).ok().filter(|stored| stored.bytes() == view.bytes())?;
    let is_input = record.stage == Stage::Before;
    let name = StepName {
        variable: task.argument_name(record.slot).map(Into::into),
        operator: Some(run.meta().describe_task(task)),
        source: task.source().cloned(),
    };
    let shape = view.shape().iter().map(|&len| len.into()).collect();
    let mut step = Step::new(name, view.dtype(), shape, Bytes::Tape(run.clone(), stored.clone()));
    step.is_input = is_input;
    Some(step)
}
