//! From a task's arguments to a job that is ready to run.

use argtape_abi::Lanes;
use argtape_format::{TaskState, text};
use argtape_kernel::worker::{Fill, Job, Outcome, Shared, Trial, Worker};
use rangemap::RangeSet;

use crate::case::{Case, Operand, Stop, slots_text};
use crate::fills::Source;
use crate::judge::{Bench, Overlay, Standard, qualified_difference};
use crate::kernels::{self, Resolved};
use crate::report::{Ruling, TaskReport, Verdict};
use crate::{Result, placement};
use argtape_flow::covers;

/// A task that is ready to run.
pub(crate) struct Prepared<'a> {
    pub case: Case<'a>,
    pub job: Job,
    kernels: &'a Resolved,
    other_lanes: Option<Lanes>,
    steered: bool,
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
            let only = kernels.only().filter(|_| options.filter.tasks.contains(&case.task.id));
            let reason = "the capture does not say which kernel it ran; name the task with --task and give one --kernel";
            lanes.0[1] = Some(only.ok_or_else(|| Stop::lacking(None, reason))?);
        }
        let on_lanes = kernels.on(lanes);
        let closures = on_lanes.iter().flatten().filter(|kernel| kernel.path().is_none()).count();
        if closures > 0 && closures < lanes.funcs().count() {
            return Err(Stop::lacking(
                None,
                "it mixes a closure, which runs in this process, with a native kernel, which cannot",
            ));
        }
        let (regions, mut tensors, steered) = placement::place(&case, lanes)?;
        let mut lacks = Vec::new();
        for (index, argument) in tensors.iter_mut().enumerate() {
            let Operand { slot, role, .. } = case.tensors[index];
            let bytes = argument.view.bytes();
            let given = case.tensors[index].given.is_some();
            let mut allocate = || {
                let refused =
                    |error| format!("no memory for the {} of slot {slot}: {error}", text::size(bytes));
                shared.allocate(bytes).map_err(|error| Stop::lacking(Some(slot), refused(error)))
            };
            argument.result = role.writes().then(&mut allocate).transpose()?;
            argument.input = (role.reads() || given).then(&mut allocate).transpose()?;
            let Some(payload) = argument.input.map(|at| shared.get_mut(at, bytes)) else { continue };
            let read = case.read_input(index, payload)?;
            let mut fed = RangeSet::new();
            if read.is_err() && options.zero_fill {
                payload.fill(0);
            }
            if !given {
                overlay(&case.tensors[index], payload, &mut fed);
            }
            argument.rank = 1 + u8::from(given);
            if let Some(why) = read.err().filter(|_| !covers(&fed, 0..payload.len())) {
                lacks.push(format!("slot {slot} ({why})"));
                case.zeroed.insert(slot);
                argument.rank = 0;
            }
        }
        if !lacks.is_empty() && !options.zero_fill {
            let reason = format!(
                "the capture lacks the payload of {}; --zero-fill runs it on zeros",
                lacks.join(", ")
            );
            return Err(Stop::lacking(case.zeroed.iter().next(), reason));
        }
        // The other fill comes last: a kernel that may leave gaps always varies there.
        let mut trials: Vec<Trial> =
            (0..options.repeat.max(1)).map(|order| Trial { order, ..Trial::default() }).collect();
        trials.extend(options.strict.then_some(Trial { front: true, ..Trial::default() }));
        trials.push(Trial { fill: Fill::OTHER, ..Trial::default() });
        let scalars = case.scalars.iter().map(|(scalar, _)| scalar.bits()).collect();
        let job = Job {
            kernels: on_lanes,
            blocks: case.blocks,
            place: (case.run.rank(), case.run.meta().ranks.unwrap_or(case.run.rank().saturating_add(1))),
            regions,
            tensors,
            scalars,
            trap_spare_slots: false,
            trials,
        };
        Ok(Self { case, job, kernels, other_lanes, steered })
    }

    /// Rules on the task, whose job has run. Also returns how each output's elements came about, if
    /// the results in shared memory can be used.
    pub fn judge(
        &self,
        outcome: &Outcome,
        worker: &mut Worker,
        standard: &Standard<'_>,
        overlay: Overlay<'_>,
    ) -> Result<(TaskReport, Option<Vec<Vec<Source>>>)> {
        let mut rule = |job: &Job, outcome: Option<&Outcome>| {
            let outcome =
                outcome.cloned().map_or_else(|| worker.run(&[job]).map(|mut all| all.remove(0)), Ok)?;
            let mut bench = Bench::new(&self.case, job, worker, standard, overlay);
            Ok::<_, crate::Error>((bench.rule(&outcome)?, bench.sources))
        };
        let mut ruled = rule(&self.job, Some(outcome))?;
        if let Some(lanes) = self.other_lanes.filter(|_| ruled.0.verdict.is_bad()) {
            let other = rule(&Job { kernels: self.kernels.on(lanes), ..self.job.clone() }, None)?;
            ruled = if other.0.verdict.is_bad() { (ruled.0, other.1) } else { other };
        }
        let mut report = TaskReport::new(self.case.run, self.case.task, self.qualified(ruled.0));
        report.zero_filled = self.case.zeroed.iter().collect();
        Ok((report, ruled.1))
    }

    /// Weighs a ruling by how sure its inputs were.
    fn qualified(&self, mut ruling: Ruling) -> Ruling {
        let case = &self.case;
        if !case.zeroed.is_empty() {
            let zeros = format!("{} ran zero-filled", slots_text(case.zeroed));
            ruling = match ruling.verdict {
                Verdict::Exact | Verdict::Close => {
                    Ruling::new(Verdict::Unchecked, None, zeros + ", and the outputs match even so")
                }
                Verdict::Differs => Ruling { verdict: Verdict::Unchecked, ..ruling.and(zeros) },
                _ => ruling.and(zeros),
            };
        }
        if ruling.verdict == Verdict::Differs {
            ruling = qualified_difference(case, ruling);
        }
        if self.steered && ruling.verdict.is_bad() {
            ruling = ruling.and("steering changed where its tensors lie");
        }
        if matches!(case.task.state, TaskState::Faulted { .. }) && ruling.verdict == Verdict::Unchecked {
            ruling = ruling.and("it crashed in the recorded run, and does not here");
        }
        ruling
    }
}
