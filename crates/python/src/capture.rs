//! An open capture, and the calls on it.

use std::fmt::Display;
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use argtape::analysis::{self, Against, DiffOptions, Question};
use argtape::replay::{self, Options, Override, Report};
use argtape::{Capture, Error, Filter, Progress, Slot};
use argtape_model::SlotRef;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde::Serialize;

use crate::arrays::{self, Flat};
use crate::debugging::{Maths, Request};
use crate::errors::raise;
use crate::inputs::GivenInputs;
use crate::json::json;
use crate::keywords::{Keywords, parse};
use crate::listing::{self, Record, Task};
use crate::operators::{self, Torch};
use crate::references::References;
use crate::sources::{Building, KernelSources};
use crate::waiting::interruptible;

/// A result's text and its JSON.
type Views = (String, String);

fn views(result: &(impl Display + Serialize)) -> argtape::Result<Views> {
    Ok((result.to_string(), json(result)?))
}

/// With the JSON of what is most asked of a report, so that Python need not parse every task.
fn report_views(report: &Report) -> argtape::Result<(Views, String)> {
    let failed = report.tasks.iter().any(|task| task.reference_failed);
    let brief =
        (report.passed(), &report.counts, report.skipped, report.bad().next(), failed, report.has_fault());
    Ok((views(report)?, json(&brief)?))
}

/// A capture that is open, or the path of one or of goldens.
#[derive(FromPyObject)]
enum Other {
    Open(Py<Handle>),
    Path(PathBuf),
}

impl Other {
    /// With its warnings, if it had to be opened.
    fn open(self) -> argtape::Result<(Against, Vec<String>)> {
        Ok(match self {
            Self::Open(handle) => (handle.get().0.clone().into(), Vec::new()),
            Self::Path(path) => {
                let against = analysis::open_against(path)?;
                let warnings = against.warnings();
                (against, warnings)
            }
        })
    }
}

/// What stands in for a recorded argument.
#[derive(FromPyObject)]
enum Replacement {
    Tensor(Flat),
    Scalar(String),
    File(PathBuf),
}

/// The options that `verify` and `replay` share.
fn judging(keywords: &Keywords<'_>, capture: &Capture) -> PyResult<Options> {
    let mut options = Options::default();
    options.filter = keywords.filter()?;
    options.rules = keywords.rules()?;
    options.shard = keywords.one("shard")?;
    options.slowest = keywords.one::<NonZeroUsize>("slowest")?.map(usize::from);
    options.inputs = GivenInputs::read(keywords)?.map(GivenInputs::open).transpose().map_err(raise)?;
    let given: Vec<(Bound<'_, PyAny>, Replacement)> = keywords.get("set_arg")?.unwrap_or_default();
    for (slot, replacement) in given {
        let replacement = match replacement {
            Replacement::Tensor(flat) => Override::tensor(arrays::from_flat(flat)?),
            Replacement::Scalar(text) => Override::scalar(text),
            Replacement::File(path) => Override::file(path),
        };
        let slot = options.filter.slot_of(capture, &parse("set_arg", &slot)?).map_err(raise)?;
        options.overrides.insert(slot, replacement);
    }
    Ok(options)
}

/// The options that only kernels have.
fn running(keywords: &Keywords<'_>, options: &mut Options) -> PyResult<()> {
    options.partial = keywords.many("partial")?;
    options.zero_fill = keywords.flag("zero_fill")?;
    options.strict = keywords.flag("strict")?;
    options.chain = keywords.flag("chain")?;
    options.mappings = keywords.many("map")?;
    options.shuffle = keywords.one("shuffle")?;
    options.repeat = keywords.one::<NonZeroU32>("repeat")?.map_or(options.repeat, u32::from);
    options.jobs = keywords.one::<NonZeroU16>("jobs")?.map(|jobs| jobs.get().into());
    if let Some(seconds) = keywords.get("timeout")? {
        let time = Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
        options.timeout = time.ok_or_else(|| PyValueError::new_err("timeout: expected seconds above 0"))?;
    }
    Ok(())
}

/// What `argtape.Capture` holds until it is closed.
#[pyclass(frozen, module = "argtape._native")]
pub struct Handle(Capture);

impl Handle {
    fn with<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Capture, &Progress) -> argtape::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let capture = self.0.clone();
        interruptible(py, move |progress| work(&capture, progress))
    }

    /// The same, for work that takes only the filters.
    fn filtered<T: Send + 'static>(
        &self,
        keywords: &Bound<'_, PyDict>,
        work: fn(&Capture, &Filter, &Progress) -> argtape::Result<T>,
    ) -> PyResult<T> {
        let filter = Keywords::read(keywords, Keywords::filter)?;
        self.with(keywords.py(), move |capture, progress| work(capture, &filter, progress))
    }
}

#[pymethods]
impl Handle {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        interruptible(py, |_| argtape::open(path)).map(Self)
    }

    /// Those of opening it, and of the damage that reading has met since.
    fn warnings(&self) -> Vec<String> {
        [self.0.warnings(), self.0.damage_warnings()].concat()
    }

    fn kernel_names(&self) -> Vec<&str> {
        self.0.kernels().filter_map(|(_, name)| name).chain(operators::names(&self.0)).collect()
    }

    fn has_operators(&self) -> bool {
        replay::has_operators(&self.0)
    }

    fn tasks(&self, keywords: &Bound<'_, PyDict>) -> PyResult<Vec<Task>> {
        self.filtered(keywords, listing::tasks)
    }

    fn records(&self, keywords: &Bound<'_, PyDict>) -> PyResult<Vec<Record>> {
        self.filtered(keywords, listing::records)
    }

    fn info(&self, keywords: &Bound<'_, PyDict>) -> PyResult<Views> {
        self.filtered(keywords, |capture, filter, _| views(&argtape::info::info(capture, filter)?))
    }

    fn check(&self, keywords: &Bound<'_, PyDict>) -> PyResult<Views> {
        self.filtered(keywords, |capture, filter, progress| {
            views(&analysis::check(capture, filter, progress)?)
        })
    }

    /// Also gives the warnings of `other`, if it had to be opened.
    fn diff(&self, other: Other, keywords: &Bound<'_, PyDict>) -> PyResult<(Views, Vec<String>)> {
        let options = Keywords::read(keywords, |keywords| {
            let mut options = DiffOptions::default();
            options.filter = keywords.filter()?;
            options.rules = keywords.rules()?;
            options.ignore_pointers = keywords.flag("ignore_pointers")?;
            options.mappings = keywords.many("map")?;
            Ok(options)
        })?;
        self.with(keywords.py(), move |capture, progress| {
            let (against, warnings) = other.open()?;
            Ok((views(&analysis::diff_against(capture, &against, &options, progress)?)?, warnings))
        })
    }

    fn why(
        &self,
        task: &Bound<'_, PyAny>,
        slot: &Bound<'_, PyAny>,
        keywords: &Bound<'_, PyDict>,
    ) -> PyResult<Views> {
        let slot: SlotRef = parse("slot", slot)?;
        let mut question = Question::new(parse("task", task)?, Slot::default());
        Keywords::read(keywords, |keywords| {
            question.stage = keywords.one("stage")?;
            question.element = Some(keywords.many("element")?).filter(|indices| !indices.is_empty());
            question.depth = keywords.one::<NonZeroU32>("depth")?.map(u32::from);
            question.rank = keywords.one("rank")?;
            question.dispatch = keywords.one("dispatch")?;
            Ok(())
        })?;
        self.with(keywords.py(), move |capture, progress| {
            let mut task = Filter::task(question.task);
            task.ranks.extend(question.rank);
            task.dispatches.extend(question.dispatch);
            question.slot = task.slot_of(capture, &slot)?;
            views(&analysis::why(capture, &question, progress)?)
        })
    }

    /// Each of `kernels` is one kernel's file with its id or name, or a source of several with `None`.
    fn replay(
        &self,
        kernels: Vec<(Option<Bound<'_, PyAny>>, PathBuf)>,
        keywords: &Bound<'_, PyDict>,
    ) -> PyResult<(Views, String)> {
        let sources = KernelSources::parse(kernels)?;
        let (mut options, building, against, steer) = Keywords::read(keywords, |keywords| {
            let mut options = judging(keywords, &self.0)?;
            running(keywords, &mut options)?;
            let against = keywords.get::<Other>("against")?;
            let steer = keywords.get::<PathBuf>("steer")?;
            Ok((options, Building::read(keywords)?, against, steer))
        })?;
        self.with(keywords.py(), move |capture, progress| {
            let kernels = sources.open(&building, capture, progress)?;
            let (against, warnings) = against.map(Other::open).transpose()?.unzip();
            options.against = against;
            let rules = steer.map(argtape::steer::open).transpose()?.map(Arc::new);
            options.steer = rules.clone().map(|rules| rules as _);
            let mut report = replay::replay(capture, &kernels, &options, progress)?;
            report.notes.extend(warnings.into_iter().flatten());
            report.notes.extend(rules.iter().flat_map(|rules| rules.unfired()));
            report_views(&report)
        })
    }

    /// Also gives the warnings of what it had to open. With `references` or operators, it runs on the calling thread.
    #[pyo3(signature = (kernels, references, keywords))]
    fn debug(
        &self,
        kernels: Option<Vec<(Option<Bound<'_, PyAny>>, PathBuf)>>,
        references: Option<Bound<'_, PyAny>>,
        keywords: &Bound<'_, PyDict>,
    ) -> PyResult<(Views, Vec<String>)> {
        let py = keywords.py();
        let kernels = kernels.map(KernelSources::parse).transpose()?;
        let (request, against) = Keywords::read(keywords, |keywords| {
            Ok((Request::read(keywords, kernels)?, keywords.get::<Other>("against")?))
        })?;
        let answer = move |capture: &Capture, maths: Maths<'_>, progress: &Progress| {
            let (answer, warnings) =
                request.answer(against.map(Other::open).transpose()?, capture, maths, progress)?;
            Ok((views(&answer)?, warnings))
        };
        let progress = Progress::default();
        if self.has_operators()
            && let Some(mut torch) = Torch::new(py, references.as_ref(), &self.0, &progress)?
        {
            let answer = py.detach(|| answer(&self.0, Maths::Operators(&mut torch), &progress));
            return torch.interruption.into_result(answer);
        }
        let Some(references) = references else {
            return self.with(py, move |capture, progress| answer(capture, Maths::Nothing, progress));
        };
        let mut references = References::new(references, &self.0, &progress)?;
        let answer = py.detach(|| answer(&self.0, Maths::References(&mut references), &progress));
        references.interruption.into_result(answer)
    }

    /// Judges operators by torch and by `references`, or with `only_references` by those alone, on the calling thread.
    fn judge(
        &self,
        references: Option<Bound<'_, PyAny>>,
        only_references: bool,
        keywords: &Bound<'_, PyDict>,
    ) -> PyResult<(Views, String)> {
        let py = keywords.py();
        let options = Keywords::read(keywords, |keywords| judging(keywords, &self.0))?;
        let progress = Progress::default();
        let missing = || raise(Error::Usage("operators are judged by torch, which is not installed".into()));
        let mut torch = Torch::new(py, references.as_ref(), &self.0, &progress)?.ok_or_else(missing)?;
        torch.only_references = only_references;
        let report =
            py.detach(|| report_views(&replay::judge_operators(&self.0, &mut torch, &options, &progress)?));
        torch.interruption.into_result(report)
    }

    /// The references run on the calling thread, where its debugger, its warning filters and torch's
    /// modes apply, and where signals are handled. The GIL is held only for them.
    fn verify(
        &self,
        references: Bound<'_, PyAny>,
        keywords: &Bound<'_, PyDict>,
    ) -> PyResult<(Views, String)> {
        let options = Keywords::read(keywords, |keywords| judging(keywords, &self.0))?;
        let progress = Progress::default();
        let mut references = References::new(references, &self.0, &progress)?;
        let py = keywords.py();
        let report =
            py.detach(|| report_views(&replay::verify(&self.0, &mut references, &options, &progress)?));
        references.interruption.into_result(report)
    }
}
