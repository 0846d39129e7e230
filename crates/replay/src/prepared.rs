//! From a task's arguments to a job that is ready to run.

mod placement;

use argtape_abi::Lanes;
use argtape_flow::covers;
use argtape_kernel::worker::{Argument, Fill, Job, Layout, Outcome, Region, Shared, Trial, Worker};
use argtape_model::TaskState;
use argtape_numeric::Deviation;
use argtape_render::reason::replay::{Ground, Refusal};
use rangemap::RangeSet;

use crate::case::{Case, Stop};
use crate::kernels::{self, Resolved};
use crate::operand::Operand;
use crate::ruling::{Ruling, Verdict};
use crate::task_judge::{Baseline, Overlay, Source, TaskJudge};
use crate::{Options, Result, TaskReport};

/// A task that is ready to run.
pub(crate) struct Prepared<'a> {
    pub case: Case<'a>,
    pub job: Job,
    kernels: &'a Resolved,
    other_lanes: Option<Lanes>,
    steered: bool,
}

/// A ruling, with what a chain needs to go on.
pub(crate) struct Judged {
    pub ruling: Ruling,
    /// See [`TaskJudge::sources`].
    pub sources: Option<Vec<Vec<Source>>>,
    /// See [`TaskJudge::deviations`].
    pub deviations: Vec<Option<Deviation>>,
}

impl<'a> Prepared<'a> {
    /// Places the tensors and puts their bytes in `shared`.
    pub fn new(
        mut case: Case<'a>,
        kernels: &'a Resolved,
        shared: &mut Shared,
        overlay: Overlay<'_>,
    ) -> Result<Self, Stop> {
        let options = case.options;
        let (mut lanes, other_lanes) = kernels::lanes(case.task, case.run.meta());
        if lanes == Lanes::default() {
            match kernels.only() {
                Some(only) if options.filter.tasks.contains(&case.task.id) => lanes.0[1] = Some(only),
                _ => return Err(Stop::lacking(None, Ground::UnknownKernel)),
            }
        }
        let on_lanes = kernels.on(lanes);
        let closures = on_lanes.iter().flatten().filter(|kernel| kernel.path().is_none()).count();
        if closures > 0 && closures < lanes.funcs().count() {
            return Err(Stop::lacking(None, Ground::MixesClosures));
        }
        let (regions, mut tensors, steered) = placement::place(&case, lanes)?;
        load_inputs(&mut case, &regions, &mut tensors, shared, overlay)?;
        let scalars = case.scalars.iter().map(|(scalar, _)| scalar.bits()).collect();
        let mut job = Job {
            kernels: on_lanes,
            blocks: case.blocks,
            place: (case.run.rank(), case.run.meta().ranks.unwrap_or(case.run.rank().saturating_add(1))),
            regions,
            tensors,
            scalars,
            trap_unused_slots: false,
            trials: trials(options),
            layout: None,
            watch: None,
        };
        job.layout = job.known_layout();
        Ok(Self { case, job, kernels, other_lanes, steered })
    }

    /// Rules on the task, whose job has run.
    pub fn judge(
        &self,
        outcome: &Outcome,
        worker: &mut Worker,
        baseline: &Baseline<'_>,
        overlay: Overlay<'_>,
    ) -> Result<Judged> {
        let rule = |job: &Job, outcome: &Outcome, worker: &mut Worker| -> Result<Judged> {
            let mut judge = TaskJudge { baseline, overlay, ..TaskJudge::new(&self.case, job, worker) };
            let ruling = judge.rule(outcome)?;
            let ruling = judge.excuse_dropped_barrier(ruling)?;
            Ok(Judged { ruling, sources: judge.sources, deviations: judge.deviations })
        };
        let mut judged = rule(&self.job, outcome, worker)?;
        if judged.ruling.verdict.is_bad()
            && let Some(lanes) = self.other_lanes
        {
            let job = Job { kernels: self.kernels.on(lanes), ..self.job.clone() };
            let other = rule(&job, &worker.run_one(&job)?, worker)?;
            judged =
                if other.ruling.verdict.is_bad() { Judged { ruling: judged.ruling, ..other } } else { other };
        }
        if self.may_be_compact(&judged.ruling, outcome, worker)? {
            let job = Job { layout: Some(Layout::Compact), ..self.job.clone() };
            let other = rule(&job, &worker.run_one(&job)?, worker)?;
            if other.ruling.verdict.is_good() {
                self.job.learn_layout(Layout::Compact);
                judged = other;
            } else {
                // A chain reads the results of the run that stands.
                worker.run_one(&self.job)?;
            }
        }
        Ok(Judged { ruling: self.qualified(judged.ruling), ..judged })
    }

    /// A library does not tell which of simpler's two descriptors it reads. Does the other one change its results?
    fn may_be_compact(&self, ruling: &Ruling, outcome: &Outcome, worker: &mut Worker) -> Result<bool> {
        if !matches!(ruling.verdict, Verdict::Differs | Verdict::Crashed | Verdict::Unchecked) {
            return Ok(false);
        }
        // What another task has shown since this one was sent changes nothing here.
        if self.job.layout.is_some() {
            return Ok(false);
        }
        let mut judge = self.task_judge(worker);
        let (compact, results) = judge.rerun(|job| job.layout = Some(Layout::Compact))?;
        let has_returned = matches!(outcome, Outcome::Returned | Outcome::Varied { .. });
        if compact != Outcome::Returned {
            if has_returned {
                self.job.learn_layout(Layout::Usual);
            }
            return Ok(false);
        }
        Ok(!has_returned || results != judge.results(&self.job)?)
    }

    /// For its results, and for running it again.
    pub fn task_judge<'j>(&'j self, worker: &'j mut Worker) -> TaskJudge<'j> {
        TaskJudge::new(&self.case, &self.job, worker)
    }

    pub fn report(&self, ruling: Ruling) -> TaskReport {
        let zero_filled = self.case.zeroed.iter().collect();
        TaskReport { zero_filled, ..TaskReport::new(self.case.run, self.case.task, ruling) }
    }

    /// Weighs a ruling by how sure its inputs were.
    fn qualified(&self, mut ruling: Ruling) -> Ruling {
        let case = &self.case;
        if !case.zeroed.is_empty() {
            let zeros = Ground::ZeroFilled { slots: case.zeroed, matches: ruling.verdict.is_good() };
            ruling = match ruling.verdict {
                Verdict::Exact | Verdict::Close => Ruling::new(Verdict::Unchecked, None, zeros),
                Verdict::Differs => Ruling { verdict: Verdict::Unchecked, ..ruling.and(zeros) },
                _ => ruling.and(zeros),
            };
        }
        ruling = case.qualified(ruling);
        if self.steered && ruling.verdict.is_bad() {
            ruling = ruling.and(Ground::Steered);
        }
        if matches!(case.task.state, TaskState::Faulted { .. }) && ruling.verdict == Verdict::Unchecked {
            ruling = ruling.and(Ground::CrashedOnlyInRecording);
        }
        ruling
    }
}

/// Gives each tensor its place in `shared`, and its bytes from before the task.
fn load_inputs(
    case: &mut Case<'_>,
    regions: &[Region],
    tensors: &mut [Argument],
    shared: &mut Shared,
    overlay: Overlay<'_>,
) -> Result<(), Stop> {
    let options = case.options;
    let task_bytes = case.bytes();
    let mut lacks = Vec::new();
    for (index, argument) in tensors.iter_mut().enumerate() {
        let Operand { slot, role, .. } = case.tensors[index];
        let bytes = argument.view.bytes();
        let given = case.tensors[index].given.is_some();
        if !case.fed.contains(slot) {
            let page_offset = argument.page_offset(regions[argument.region]);
            argument.kept = case.context.kept.get(case.run, &case.tensors[index], task_bytes, page_offset)?;
        }
        if argument.kept.is_some() {
            argument.priority = 1;
            continue;
        }
        let mut allocate = || {
            shared.allocate(bytes).map_err(|error| {
                let cause = Refusal::System(bytes, error.to_string());
                Stop::lacking(Some(slot), Ground::NoMemory { slot, cause })
            })
        };
        if role.writes() {
            argument.result = Some(allocate()?);
        }
        if role.reads() || given {
            argument.input = Some(allocate()?);
        }
        let Some(payload) = argument.input.map(|at| shared.get_mut(at, bytes)) else { continue };
        let read = case.read_input(index, payload)?;
        let mut fed = RangeSet::new();
        if read.is_err() && options.zero_fill {
            payload.fill(0);
        }
        if !given {
            overlay(&case.tensors[index], payload, &mut fed);
        }
        argument.priority = if given { 2 } else { 1 };
        if let Err(lack) = read
            && !covers(&fed, 0..payload.len())
        {
            lacks.push((slot, lack));
            case.zeroed.insert(slot);
            argument.priority = 0;
        }
    }
    if !lacks.is_empty() && !options.zero_fill {
        let ground = Ground::NoPayload { inputs: lacks, could_run_on_zeros: true };
        return Err(Stop::lacking(case.zeroed.iter().next(), ground));
    }
    Ok(())
}

fn trials(options: &Options) -> Vec<Trial> {
    let mut trials: Vec<Trial> =
        (0..options.repeat.max(1)).map(|order| Trial { order, ..Trial::default() }).collect();
    if options.strict {
        trials.push(Trial { front: true, ..Trial::default() });
    }
    // The other fill comes last: a kernel that may leave gaps always varies there.
    trials.push(Trial { fill: Fill::OTHER, ..Trial::default() });
    trials
}
