//! Runs the passes.

use argtape_analysis::{Against, DiffOptions, Mapping, check_indexed, diff_against_indexed};
use argtape_flow::Index;
use argtape_model::{Capture, Filter, InputFiles, Output, Progress, text};
use argtape_replay::{
    InputTensors, OperatorJudge, Reference, Report, has_operators, judge_operators, replay_indexed,
    verify_indexed,
};
use argtape_steps::Steps;

use crate::answer::Answer;
use crate::flows::Flows;
use crate::given::Found;
use crate::lines::Lines;
use crate::outcome::{Outcome, Pass, PassReport};
use crate::passes::Evidence;
use crate::weigh::weigh;
use crate::{Options, Result, overflow, page};

/// Judges `capture` by all that `options` give, and by `reference` if there is one, which is called on this thread.
pub fn debug(
    capture: &Capture,
    options: &Options,
    reference: Option<&mut dyn Reference>,
    progress: &Progress,
) -> Result<Answer> {
    answer(capture, options, reference.map(TaskJudge::Reference), progress)
}

/// As [`debug`], for a capture that [has operators](has_operators). `judge` is called on this thread.
pub fn debug_operators(
    capture: &Capture,
    options: &Options,
    judge: Option<&mut dyn OperatorJudge>,
    progress: &Progress,
) -> Result<Answer> {
    answer(capture, options, judge.map(TaskJudge::Operators), progress)
}

/// What computes each task's right outputs.
enum TaskJudge<'a, 'b> {
    Reference(&'a mut (dyn Reference + 'b)),
    Operators(&'a mut (dyn OperatorJudge + 'b)),
}

fn answer(
    capture: &Capture,
    options: &Options,
    task_judge: Option<TaskJudge<'_, '_>>,
    progress: &Progress,
) -> Result<Answer> {
    let found = Found::beside(capture, options)?;
    let against = options.against.as_ref().or(found.against.as_ref());
    let steps = options.steps.as_ref().or(found.steps.as_ref());
    Mapping::require_goldens(&options.mappings, against)?;
    let named = options.kernels.as_ref().map(|kernels| kernels.naming_arguments(capture));
    let named = named.as_ref().unwrap_or(capture);
    argtape_flow::require_known_rules(&options.rules, named)?;
    let protect =
        |path| Output::protecting(path, options.force, read_files(capture, options, against, steps));
    let output = options.output.as_deref().map(protect).transpose()?;

    let index = Index::new(named);
    let mut evidence = gather(&index, options, &found, task_judge, progress)?;
    let flows = Flows(capture.runs().iter().map(|run| index.flow(run, progress)).collect::<Result<_, _>>()?);
    // Replay minds such buffers itself, and still sees a kernel that writes one.
    for one in evidence.iter_mut().filter(|one| matches!(one.pass(), Pass::Steps | Pass::Diff)) {
        argtape_analysis::doubt_unconfirmed(capture, &mut one.causes, &mut one.suspects)?;
    }
    for cause in evidence.iter_mut().flat_map(|one| &mut one.causes) {
        overflow::trace(cause, &flows)?;
    }
    let lines = Lines { index: &index, options, progress };
    let mut answer = weigh(&evidence, &flows, &lines)?;
    if let Some((output, path)) = output.zip(options.output.as_ref()) {
        let paths = [Some(capture.path()), against.map(Against::path), steps.map(Steps::path)];
        let paths: Vec<_> = paths.into_iter().flatten().collect();
        let html = page::html(&answer, &evidence, &flows, &paths);
        std::fs::write(output.path(), html).map_err(argtape_model::Error::io(path))?;
        output.commit()?;
        answer.path = Some(path.clone());
    }
    Ok(answer)
}

/// All that the page must not replace.
fn read_files(
    capture: &Capture,
    options: &Options,
    against: Option<&Against>,
    steps: Option<&Steps>,
) -> InputFiles {
    let mut files = capture.files();
    files.merge(&options.read_files);
    for tensors in options.inputs.iter().chain(&InputTensors::beside(capture).unwrap_or_default()) {
        files.merge(&tensors.files());
    }
    if let Some(against) = against {
        files.merge(&against.files());
    }
    if let Some(steps) = steps {
        files.merge(steps.files());
    }
    files
}

fn gather(
    index: &Index,
    options: &Options,
    found: &Found,
    task_judge: Option<TaskJudge<'_, '_>>,
    progress: &Progress,
) -> Result<Vec<Evidence>> {
    let check = Evidence::of_check(check_indexed(index, &Filter::default(), progress)?);
    let [steps, diff] = by_values(index, options, found, progress)?;
    let [replay, recomputed] = by_running(index, options, found, task_judge, progress)?;
    if recomputed.pass() == Pass::Operators && options.kernels.is_none() {
        return Ok(vec![check, recomputed, steps, diff]);
    }
    Ok(vec![check, steps, diff, replay, recomputed])
}

fn not_run(pass: Pass) -> Evidence {
    Evidence::new(PassReport::not_run(pass))
}

/// The passes that hold the run against values from elsewhere: the steps, and another run or goldens.
fn by_values(index: &Index, options: &Options, found: &Found, progress: &Progress) -> Result<[Evidence; 2]> {
    let mut steps = match options.steps.as_ref().or(found.steps.as_ref()) {
        Some(steps) => Evidence::of_steps(argtape_steps::compare(index, steps, &options.rules, progress)?),
        None => not_run(Pass::Steps),
    };

    let mut diff = match options.against.as_ref().or(found.against.as_ref()) {
        Some(against) => diff(index, against, options, progress)?,
        None => not_run(Pass::Diff),
    };
    let come_together = options.goldens_come_with_steps || found.against.is_some() && found.steps.is_some();
    if come_together && steps.report.outcome == Outcome::OtherInputs && diff.report.outcome == Outcome::Wrong
    {
        let message = "the goldens differ, but they are of the same inputs as the steps".into();
        diff = Evidence::new(PassReport::ran(Pass::Diff, Outcome::OtherInputs, message));
    }
    if let Some(file) = &found.steps {
        steps.report.used = Some(file.path().display().to_string());
        steps.report.notes.extend_from_slice(file.warnings());
    }
    if let Some(goldens) = &found.against {
        diff.report.used = Some(goldens.path().display().to_string());
        diff.report.notes.extend(goldens.warnings());
    }
    Ok([steps, diff])
}

/// The passes that run each task again: by its kernels, and by `task_judge`.
fn by_running(
    index: &Index,
    options: &Options,
    found: &Found,
    task_judge: Option<TaskJudge<'_, '_>>,
    progress: &Progress,
) -> Result<[Evidence; 2]> {
    let mut running = argtape_replay::Options::default();
    running.rules = options.rules.clone();
    running.inputs = options.inputs.clone();
    let mut replay = match &options.kernels {
        Some(kernels) => replayed(Pass::Replay, replay_indexed(index, kernels, &running, progress), options)?,
        None => not_run(Pass::Replay),
    };
    if !replay.report.ran
        && let Some(folder) = &found.kernels
    {
        let folder = text::shell_word(folder.display());
        replay.report.needs = Some(format!("--kernels {folder}; the folder's kernels run only when you ask"));
    }
    let capture = index.capture();
    let has_values = capture.runs().iter().any(|run| run.summary().counts.payload_bytes > 0);
    let recomputed = match task_judge {
        Some(TaskJudge::Reference(reference)) => {
            replayed(Pass::Reference, verify_indexed(index, reference, &running, progress), options)?
        }
        Some(TaskJudge::Operators(judge)) if has_values => {
            Evidence::of_operators(judge_operators(capture, judge, &running, progress)?)
        }
        _ if has_operators(capture) => not_run(Pass::Operators),
        _ => not_run(Pass::Reference),
    };
    Ok([replay, recomputed])
}

/// Kernels or a folder's inputs that do not suit the run should not keep the other passes from answering.
fn replayed(pass: Pass, report: argtape_replay::Result<Report>, options: &Options) -> Result<Evidence> {
    use argtape_replay::Error;
    let why = match report {
        Err(error @ Error::ForeignKernels(_)) => error,
        Err(error @ Error::AmbiguousInput(_)) if options.inputs.is_none() => error,
        report => return Ok(Evidence::of_replay(pass, report?)),
    };
    Ok(Evidence::new(PassReport::ran(pass, Outcome::Unchecked, why.to_string())))
}

fn diff(index: &Index, against: &Against, options: &Options, progress: &Progress) -> Result<Evidence> {
    let mut comparing = DiffOptions::default();
    comparing.rules = options.rules.clone();
    comparing.mappings = options.mappings.clone();
    comparing.ignore_pointers = options.ignore_pointers;
    match diff_against_indexed(index, against, &comparing, progress) {
        // A golden that cannot be placed should not keep the other passes from answering.
        Err(argtape_analysis::Error::Goldens(why)) if options.mappings.is_empty() => {
            let mut report =
                PassReport::ran(Pass::Diff, Outcome::Unchecked, "the goldens could not be placed".into());
            report.notes.push(why);
            Ok(Evidence::new(report))
        }
        diff => Ok(Evidence::of_diff(diff?)),
    }
}
