//! Which call of one run is which call of the other. Call counts and dtypes are not used, since they shift.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::{Duration, Instant};

use argtape_flow::{Flow, TaskIx};
use argtape_model::Task;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use super::kinds::OperatorKind;

/// Two long runs that have little in common are aligned coarsely after this.
const PATIENCE: Duration = Duration::from_secs(20);

/// A call, as it is matched.
pub(super) struct Call<'a> {
    pub at: TaskIx,
    pub task: &'a Task,
    pub nature: OperatorKind,
    /// The other run's step.
    pub partner: Option<usize>,
    /// A hash of its tensors' shapes.
    shapes: u64,
    /// A hash of its scalars.
    scalars: u64,
}

/// Both runs' calls in order. A *step* is a place in these lists.
pub(super) struct Alignment<'a> {
    pub calls: [Vec<Call<'a>>; 2],
    /// The modules in which each run computes with operators that the other has not.
    rewritten: HashSet<Option<&'a str>>,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `is_kept` is asked whether a call is a module's.
fn calls(flow: &Flow, is_kept: impl Fn(bool) -> bool) -> Vec<Call<'_>> {
    let call = |&at: &TaskIx| {
        let task = flow.order.task(at);
        let shapes = flow.of_task(at).fold(0, |sum, access| hash((sum, flow.view(access).shape())));
        Call { at, task, nature: OperatorKind::of(task), partner: None, shapes, scalars: flow.scalars_of(at) }
    };
    flow.order.sequence().iter().filter(|&&at| is_kept(flow.order.task(at).is_module())).map(call).collect()
}

impl Call<'_> {
    fn whole_key(&self) -> u64 {
        hash((self.task.operator(), self.task.module(), self.shapes))
    }
}

impl<'a> Alignment<'a> {
    pub fn of(flows: [&'a Flow; 2]) -> Self {
        // Dumps of two levels are compared in what both record: modules, or the operators inside them.
        let both_have =
            |is_module| flows.iter().all(|flow| flow.order.tasks().any(|task| task.is_module() == is_module));
        let shared = [false, true].map(both_have);
        let is_kept = |is_module: bool| shared[usize::from(is_module)] || shared == [false; 2];
        let mut alignment = Self { calls: flows.map(|flow| calls(flow, is_kept)), rewritten: HashSet::new() };
        let deadline = Instant::now() + PATIENCE;
        // The calls of a pack have lost the neighbours that would tell them from their like.
        if flows.iter().any(|flow| flow.run.meta().facts.is_subset) {
            alignment.pass(|call| Some(hash((call.whole_key(), call.task.label(), call.task.id))), deadline);
        }
        // Each pass works in the stretches that the passes before it left open.
        let passes: [fn(&Call<'_>) -> u64; 4] = [
            |call| hash((call.whole_key(), call.scalars)),
            |call| call.whole_key(),
            |call| hash((call.task.operator(), call.shapes)),
            |call| hash((call.task.operator(), call.task.module())),
        ];
        for key in passes {
            alignment.pass(|call| call.nature.matters().then(|| key(call)), deadline);
        }
        alignment.pass(|call| (!call.nature.matters()).then(|| call.whole_key()), deadline);
        alignment.pair_moved_calls();
        let [ours, theirs] = [0, 1].map(|side| alignment.lone(side).map(|call| call.task.module()));
        let ours: HashSet<_> = ours.collect();
        alignment.rewritten = theirs.filter(|module| ours.contains(module)).collect();
        alignment
    }

    /// The calls that matter and that the other run has not.
    pub fn lone(&self, side: usize) -> impl Iterator<Item = &Call<'a>> {
        self.calls[side].iter().filter(|call| call.partner.is_none() && call.nature.matters())
    }

    /// The first of A's steps before which either run has made a call that the other has not.
    pub fn first_after_lone_call(&self) -> Option<usize> {
        let is_lone = |call: &Call<'_>| call.partner.is_none() && call.nature.matters();
        let theirs = self.calls[1].iter().position(is_lone).unwrap_or(usize::MAX);
        self.calls[0].iter().position(|call| is_lone(call) || call.partner.is_some_and(|step| step > theirs))
    }

    /// Whether two calls may only look alike, as two products do in two ways of writing attention.
    pub fn is_doubtful(&self, steps: [usize; 2]) -> bool {
        let [a, b] = [0, 1].map(|side| self.calls[side][steps[side]].task);
        let line = |task: &Task| task.source().map(|source| source.line);
        self.rewritten.contains(&a.module()) && line(a) != line(b)
    }

    /// The lone calls since the last one before `step` that matters and has a partner, latest first.
    pub fn lone_before(&self, side: usize, step: usize) -> impl Iterator<Item = &Call<'a>> {
        let earlier = self.calls[side][..step].iter().rev();
        earlier.filter(|call| call.nature.matters()).take_while(|call| call.partner.is_none())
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
            let [(our_steps, ours), (their_steps, theirs)]: [(Vec<usize>, Vec<u64>); 2] =
                [0, 1].map(|side| {
                    stretch[side]
                        .clone()
                        .filter_map(|step| Some((step, key(&self.calls[side][step])?)))
                        .unzip()
                });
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
        let is_open = |(_, call): &(usize, &Call<'_>)| call.partner.is_none() && call.nature.matters();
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
