//! Runs the passes.

use argtape_analysis::{Against, DiffOptions, Mapping, check_indexed, diff_against_indexed};
use argtape_flow::Index;
use argtape_model::{Capture, Filter, Output, Progress};
use argtape_replay::{Reference, replay_indexed, verify_indexed};
use argtape_steps::Steps;

use crate::answer::Answer;
use crate::flows::Flows;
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
    Mapping::require_goldens(&options.mappings, options.against.as_ref())?;
    options.rules.require_known(capture.kernels()).map_err(argtape_analysis::Error::from)?;
    let mut inputs = capture.files();
    inputs.merge(&options.inputs);
    if let Some(against) = &options.against {
        inputs.merge(&against.files());
    }
    if let Some(steps) = &options.steps {
        inputs.merge(steps.files());
    }
    let output =
        options.output.as_ref().map(|path| Output::sparing(path, options.force, inputs)).transpose()?;

    let index = Index::new(capture);
    let mut evidence = gather(&index, options, reference, progress)?;
    let flows = Flows(capture.runs().iter().map(|run| index.flow(run, progress)).collect::<Result<_, _>>()?);
    for cause in evidence.iter_mut().flat_map(|one| &mut one.causes) {
        overflow::trace(cause, &flows)?;
    }
    let mut answer = weigh(&evidence, &flows)?;
    if let Some((output, path)) = output.zip(options.output.as_ref()) {
        let paths: Vec<_> = [
            Some(capture.path()),
            options.against.as_ref().map(Against::path),
            options.steps.as_ref().map(Steps::path),
        ]
        .into_iter()
        .flatten()
        .collect();
        let html = page::html(&answer, &evidence, &flows, &paths);
        std::fs::write(output.path(), html).map_err(argtape_model::Error::io(path))?;
        output.commit()?;
        answer.path = Some(path.clone());
    }
    Ok(answer)
}

fn gather(
    index: &Index,
    options: &Options,
    reference: Option<&mut dyn Reference>,
    progress: &Progress,
) -> Result<Vec<Evidence>> {
    let not_run = |pass| Evidence::new(PassReport::not_run(pass));
    let check = Evidence::of_check(check_indexed(index, &Filter::default(), progress)?);

    let mut matching = argtape_steps::Options::default();
    matching.rules = options.rules.clone();
    let steps = match &options.steps {
        Some(steps) => Evidence::of_steps(argtape_steps::compare(index, steps, &matching, progress)?),
        None => not_run(Pass::Steps),
    };

    let mut diff = match &options.against {
        Some(against) => diff(index, against, options, progress)?,
        None => not_run(Pass::Diff),
    };
    if options.goldens_come_with_steps
        && steps.report.outcome == Outcome::OtherInputs
        && diff.report.outcome == Outcome::Wrong
    {
        let message = "the goldens differ, but they are of the same inputs as the steps".into();
        diff = Evidence::new(PassReport::ran(Pass::Diff, Outcome::OtherInputs, message));
    }

    let mut running = argtape_replay::Options::default();
    running.rules = options.rules.clone();
    let replay = match &options.kernels {
        Some(kernels) => {
            Evidence::of_replay(Pass::Replay, replay_indexed(index, kernels, &running, progress)?)
        }
        None => not_run(Pass::Replay),
    };
    let reference = match reference {
        Some(reference) => {
            Evidence::of_replay(Pass::Reference, verify_indexed(index, reference, &running, progress)?)
        }
        None => not_run(Pass::Reference),
    };
    Ok(vec![check, steps, diff, replay, reference])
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
