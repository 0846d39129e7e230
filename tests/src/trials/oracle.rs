//! What each command must say of a case, from the planting and from plain evaluations alone.

use std::collections::BTreeSet;

use argtape::Role;

use super::kind::Kind;
use super::plant::Planted;
use crate::graph::{Change, Evaluation, Execution, Op, Step, tolerance};

/// Whether a command must fail the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    Pass,
    /// It may not be able to see the fault. If it speaks, it must be right.
    Either,
    Finding,
}

/// How the tasks at fault are rightly named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Naming {
    /// As `first`, as causes or in findings.
    Cause,
    /// Also as suspects: a stray write leaves no trace in its own task's records.
    Suspect,
    /// Also as a task that only this run has.
    Extra,
    /// As this task, which only the good run has.
    Missing(usize),
    /// Perhaps not at all: a NaN may be reported wherever it shows.
    Symptom,
}

/// The right answer of one command.
#[derive(Debug, Clone)]
pub(super) struct Expected {
    pub demand: Demand,
    pub guilty: BTreeSet<usize>,
    pub naming: Naming,
}

/// The right answers of all commands.
pub(super) struct Truth {
    pub diff: Expected,
    pub golden: Expected,
    pub check: Expected,
    pub replay: Expected,
    /// Replay the good run with the changed kernels, and not the changed run with the good ones.
    pub replays_good_run: bool,
}

/// An execution, and what it did.
pub(super) struct Evaluated {
    pub execution: Execution,
    pub evaluation: Evaluation,
}

impl Evaluated {
    fn result(&self) -> Vec<f64> {
        let graph = &self.execution.graph;
        self.execution.values(&self.evaluation.memory, graph.whole(graph.buffers.len() - 1))
    }

    /// The tasks that would write something else with the other run's kernels.
    fn touched_by_kernels(&self) -> BTreeSet<usize> {
        let steps = &self.evaluation.steps;
        (0..steps.len()).filter(|&task| steps[task].with_other_kernel.is_some()).collect()
    }

    fn change_by_kernels(&self) -> Change {
        self.evaluation.steps.iter().filter_map(|step| step.with_other_kernel).max().unwrap_or_default()
    }
}

fn finding_if(is_visible: bool) -> Demand {
    if is_visible { Demand::Finding } else { Demand::Either }
}

/// The two runs of a case.
pub(super) struct Oracle<'a> {
    pub kind: Kind,
    pub planted: &'a Planted,
    pub good: &'a Evaluated,
    pub run: &'a Evaluated,
}

impl Oracle<'_> {
    /// Whether what was planted had the effect that its kind is named for.
    pub fn took_effect(&self) -> bool {
        let steps = &self.run.evaluation.steps;
        let task = self.planted.tasks.first().copied().unwrap_or_default();
        match self.kind {
            Kind::Healthy | Kind::Reordered | Kind::WrongOutputView | Kind::MissingDependency => true,
            Kind::OtherRounding | Kind::AmplifiedError => self.run.change_by_kernels() > Change::None,
            Kind::Overrun => !self.run.touched_by_kernels().is_empty(),
            Kind::WrongKernel | Kind::SkippedTail | Kind::TinyValues | Kind::Nan => {
                self.run.change_by_kernels() == Change::Large
            }
            Kind::WrongScalar | Kind::WrongInputView => {
                steps[task].against(&self.good.evaluation.steps[task], self.noise()) == Change::Large
            }
            Kind::ExtraTask => steps[task].effect.min(steps[task + 1].effect) == Change::Large,
            Kind::MissingTask => self
                .planted
                .missing
                .is_some_and(|task| self.good.evaluation.steps[task].effect == Change::Large),
        }
    }

    /// Whether the fault made a sound kernel write something else, or spoiled the result.
    pub fn did_harm(&self) -> bool {
        let is_harmed = |(step, good): (&Step, &Step)| {
            step.with_other_kernel.is_none() && step.against(good, self.noise()) == Change::Large
        };
        let mut steps = self.run.evaluation.steps.iter().zip(&self.good.evaluation.steps);
        steps.any(is_harmed) || self.change_of_result() == Change::Large
    }

    /// The most that rounding explains, in the coarsest float type of the graph.
    fn noise(&self) -> f64 {
        let dtypes = self.good.execution.graph.buffers.iter().map(|buffer| buffer.dtype);
        let floats = dtypes.filter(|dtype| dtype.is_float() && dtype.size() > 1);
        floats.map(tolerance).fold(0.0, f64::max)
    }

    fn change_of_result(&self) -> Change {
        Change::between(&self.run.result(), &self.good.result(), self.noise())
    }

    /// `prefer_good_run` picks the direction of the replay where both are possible.
    pub fn truth(&self, prefer_good_run: bool) -> Truth {
        let result_is_wrong = self.change_of_result() == Change::Large;
        if self.kind.is_healthy() {
            let pass = Expected { demand: Demand::Pass, guilty: BTreeSet::new(), naming: Naming::Cause };
            // A quantiser or an argmax can turn rounding into another result. That may fail, but is no task's fault.
            let whole_run = Expected {
                demand: if result_is_wrong { Demand::Either } else { Demand::Pass },
                ..pass.clone()
            };
            return Truth {
                diff: whole_run.clone(),
                golden: whole_run,
                check: pass.clone(),
                replay: pass,
                replays_good_run: false,
            };
        }
        let guilty = if self.kind.is_in_a_kernel() {
            self.run.touched_by_kernels()
        } else {
            self.planted.tasks.clone()
        };
        let naming = match (self.kind, self.planted.missing) {
            (_, Some(task)) => Naming::Missing(task),
            (Kind::Overrun, _) => Naming::Suspect,
            (Kind::ExtraTask, _) => Naming::Extra,
            _ => Naming::Cause,
        };
        let expect = |demand| Expected { demand, guilty: guilty.clone(), naming };
        let diff_sees_it = match self.kind {
            Kind::Overrun | Kind::MissingDependency => self.did_harm(),
            Kind::AmplifiedError => result_is_wrong,
            _ => true,
        };
        let replays_good_run = self.kind.is_in_a_kernel() && prefer_good_run && self.flaw_shows_on_good_run();
        let replay_sees_it = match self.kind {
            // By itself, so small an error could be that of a long sum.
            Kind::AmplifiedError => false,
            Kind::Overrun => replays_good_run,
            kind => kind.is_in_a_kernel(),
        };
        let mut replay = expect(finding_if(replay_sees_it));
        if replays_good_run {
            replay.guilty = self.good.touched_by_kernels();
        }
        Truth {
            diff: expect(finding_if(diff_sees_it)),
            golden: expect(finding_if(result_is_wrong)),
            check: self.check(expect(Demand::Either)),
            replay,
            replays_good_run,
        }
    }

    fn flaw_shows_on_good_run(&self) -> bool {
        if self.kind == Kind::Overrun {
            // A closure that reached a guard page would take this process with it.
            return !self.good.evaluation.steps.iter().any(|step| step.left_its_buffer);
        }
        self.good.change_by_kernels() >= self.run.change_by_kernels()
    }

    fn check(&self, either: Expected) -> Expected {
        let result_has_nan = self.run.result().iter().any(|value| value.is_nan());
        let demand = match self.kind {
            Kind::Nan => finding_if(result_has_nan),
            Kind::Overrun => finding_if(self.run.evaluation.input_was_overwritten),
            Kind::MissingDependency => finding_if(self.did_harm() || self.is_plain_race()),
            _ => Demand::Either,
        };
        if let Some(missing) = self.planted.missing {
            // One run does not show an absent task, only those that needed it. Their ids have moved down by one.
            let tasks = &self.good.execution.graph.tasks;
            let successors = (0..tasks.len()).filter(|&task| tasks[task].after.contains(&missing));
            return Expected {
                demand,
                guilty: successors.map(|task| task - 1).collect(),
                naming: Naming::Symptom,
            };
        }
        // Nor does it show whose fault it is that a cache's junk was used.
        let has_cache = self.planted.graph.kernels.iter().any(|kernel| kernel.op == Op::Attend);
        if has_cache
            && !matches!(self.kind, Kind::Nan | Kind::Overrun)
            && self.run.evaluation.steps.iter().any(Step::is_not_finite)
        {
            return Expected { demand, naming: Naming::Symptom, ..either };
        }
        Expected { demand, ..either }
    }

    /// Whether an unordered reader and writer touch all of their views, so that nothing excuses their overlap.
    fn is_plain_race(&self) -> bool {
        let graph = &self.planted.graph;
        let mut tasks = self.planted.tasks.iter().map(|&task| &graph.tasks[task]);
        let Some(earlier) = tasks.next() else { return false };
        let outputs = Vec::from_iter(earlier.tensors.iter().filter(|argument| argument.role == Role::Output));
        let readers =
            tasks.filter(|task| !matches!(graph.kernels[task.func].op, Op::GateColumns | Op::Attend));
        let mut inputs =
            readers.flat_map(|task| &task.tensors).filter(|argument| argument.role == Role::Input);
        inputs.any(|input| {
            let read = BTreeSet::from_iter(input.view.elements());
            let mut in_buffer = outputs.iter().filter(|output| output.view.buffer == input.view.buffer);
            in_buffer.any(|output| output.view.elements().any(|element| read.contains(&element)))
        })
    }
}
