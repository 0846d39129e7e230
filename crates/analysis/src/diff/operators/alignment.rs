//! Which call of one run is which call of the other. Call counts and dtypes are not used, since they shift.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use argtape_flow::{Flow, TaskIx, hash};
use argtape_model::Task;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use super::arguments::CallInRun;
use super::kinds::OperatorKind;
use crate::{Result, Site};

/// Two long runs that have little in common are aligned coarsely after this.
const PATIENCE: Duration = Duration::from_secs(20);

/// A call, as it is matched.
pub(super) struct Call<'a> {
    pub flow: &'a Flow,
    pub at: TaskIx,
    pub task: &'a Task,
    pub kind: OperatorKind,
    /// The other run's step.
    pub partner: Option<usize>,
    /// A hash of its tensors' shapes.
    shapes: u64,
}

/// Both runs' calls in order. A *step* is a place in these lists.
pub(super) struct Alignment<'a> {
    pub calls: [Vec<Call<'a>>; 2],
    /// The modules in which each run computes with operators that the other has not.
    rewritten: HashSet<Option<&'a str>>,
}

/// `is_kept` is asked whether a call is a module's.
fn calls(flow: &Flow, is_kept: impl Fn(bool) -> bool) -> Vec<Call<'_>> {
    let call = |&at: &TaskIx| {
        let task = flow.order.task(at);
        let shapes = flow.of_task(at).fold(0, |sum, access| hash((sum, flow.view(access).shape())));
        Call { flow, at, task, kind: OperatorKind::of(task), partner: None, shapes }
    };
    flow.order.sequence().iter().filter(|&&at| is_kept(flow.order.task(at).is_module())).map(call).collect()
}

impl<'a> Call<'a> {
    pub fn site(&self) -> Site {
        Site::new(&self.flow.run, self.task)
    }

    pub fn in_run(&self) -> Result<CallInRun<'a>> {
        Ok(CallInRun { run: &self.flow.run, task: self.task, records: self.flow.run.records(self.task.id)? })
    }

    /// Whether it matters, and the other run does not make it.
    pub fn is_lone(&self) -> bool {
        self.partner.is_none() && self.kind.matters()
    }

    fn whole_key(&self) -> u64 {
        hash((self.task.operator(), self.task.module(), self.shapes))
    }
}

impl<'a> Alignment<'a> {
    pub fn of(flows: [&'a Flow; 2]) -> Self {
        // Dumps of two levels are compared in what both record: modules, or the operators inside them.
        let both_have =
            |is_module| flows.iter().all(|flow| flow.order.tasks().any(|task| task.is_module() == is_module));
        let have_modules = both_have(true);
        let have_operators = both_have(false);
        let is_kept = |is_module: bool| {
            if is_module { have_modules || !have_operators } else { have_operators || !have_modules }
        };
        let mut alignment = Self { calls: flows.map(|flow| calls(flow, is_kept)), rewritten: HashSet::new() };
        let deadline = Instant::now() + PATIENCE;
        // The calls of a pack have lost the neighbours that would tell them from their like.
        if flows.iter().any(|flow| flow.facts().is_subset) {
            alignment.pass(|call| Some(hash((call.whole_key(), call.task.label(), call.task.id))), deadline);
        }
        // Each pass works in the stretches that the passes before it left open.
        let passes: [fn(&Call<'_>) -> u64; 4] = [
            |call| hash((call.whole_key(), call.flow.scalars_of(call.at))),
            |call| call.whole_key(),
            |call| hash((call.task.operator(), call.shapes)),
            |call| hash((call.task.operator(), call.task.module())),
        ];
        for key in passes {
            alignment.pass(|call| call.kind.matters().then(|| key(call)), deadline);
        }
        alignment.pass(|call| (!call.kind.matters()).then(|| call.whole_key()), deadline);
        alignment.pair_moved_calls();
        let [ours, theirs] = alignment
            .calls
            .each_ref()
            .map(|calls| calls.iter().filter(|call| call.is_lone()).map(|call| call.task.module()));
        let ours: HashSet<_> = ours.collect();
        alignment.rewritten = theirs.filter(|module| ours.contains(module)).collect();
        alignment
    }

    /// B's call for one of A's.
    pub fn partner(&self, call: &Call<'_>) -> Option<&Call<'a>> {
        Some(&self.calls[1][call.partner?])
    }

    /// One of A's calls and its partner, with their records.
    pub fn in_runs(&self, call: &Call<'a>) -> Result<Option<[CallInRun<'a>; 2]>> {
        let Some(partner) = self.partner(call) else { return Ok(None) };
        Ok(Some([call.in_run()?, partner.in_run()?]))
    }

    /// The first of A's steps before which either run has made a call that the other has not.
    pub fn first_after_lone_call(&self) -> Option<usize> {
        let theirs = self.calls[1].iter().position(Call::is_lone).unwrap_or(usize::MAX);
        self.calls[0].iter().position(|call| call.is_lone() || call.partner.is_some_and(|step| step > theirs))
    }

    /// Whether a call and its partner may only look alike, as two products do in two ways of writing attention.
    pub fn is_doubtful(&self, side: usize, call: &Call<'a>) -> bool {
        let Some(partner) = call.partner else { return false };
        let other = self.calls[1 - side][partner].task;
        let in_a = if side == 0 { call.task } else { other };
        let line = |task: &Task| task.source().map(|source| source.line);
        self.rewritten.contains(&in_a.module()) && line(call.task) != line(other)
    }

    /// The lone calls since the last one before `step` that matters and has a partner, latest first.
    pub fn lone_before(&self, side: usize, step: usize) -> impl Iterator<Item = &Call<'a>> {
        let earlier = self.calls[side][..step].iter().rev();
        earlier.filter(|call| call.kind.matters()).take_while(|call| call.partner.is_none())
    }

    fn join(&mut self, a: usize, b: usize) {
        self.calls[0][a].partner = Some(b);
        self.calls[1][b].partner = Some(a);
    }

    fn open_stretches(&self) -> Vec<[Range<usize>; 2]> {
        let pairs = self.calls[0].iter().enumerate().filter_map(|(a, call)| Some([a, call.partner?]));
        let mut starts = [0, 0];
        let mut stretches = Vec::new();
        for [a, b] in pairs.chain([self.calls.each_ref().map(Vec::len)]) {
            if starts[0] < a && starts[1] < b {
                stretches.push([starts[0]..a, starts[1]..b]);
            }
            starts = [a + 1, b + 1];
        }
        stretches
    }

    fn pass(&mut self, key: impl Fn(&Call<'_>) -> Option<u64>, deadline: Instant) {
        for stretch in self.open_stretches() {
            let keys = |side: usize| -> (Vec<usize>, Vec<u64>) {
                stretch[side].clone().filter_map(|step| Some((step, key(&self.calls[side][step])?))).unzip()
            };
            let (our_steps, ours) = keys(0);
            let (their_steps, theirs) = keys(1);
            for change in capture_diff_slices_deadline(Algorithm::Myers, &ours, &theirs, Some(deadline)) {
                if let DiffOp::Equal { old_index, new_index, len } = change {
                    for at in 0..len {
                        self.join(our_steps[old_index + at], their_steps[new_index + at]);
                    }
                }
            }
        }
    }

    /// Calls that are independent may run in another order, as those of a backward pass do.
    fn pair_moved_calls(&mut self) {
        let is_open = |(_, call): &(usize, &Call<'_>)| call.is_lone();
        let mut waiting: HashMap<u64, VecDeque<usize>> = HashMap::new();
        for (step, call) in self.calls[1].iter().enumerate().filter(is_open) {
            waiting.entry(call.whole_key()).or_default().push_back(step);
        }
        let open = self.calls[0].iter().enumerate().filter(is_open);
        let pairs = open.filter_map(|(a, call)| Some((a, waiting.get_mut(&call.whole_key())?.pop_front()?)));
        for (a, b) in pairs.collect::<Vec<_>>() {
            self.join(a, b);
        }
    }
}
