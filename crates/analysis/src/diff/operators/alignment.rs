//! Which call of one run is which call of the other. Call counts and dtypes are not used, since they shift.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::time::{Duration, Instant};

use argtape_flow::{Flow, TaskIx};
use argtape_model::Task;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use super::kinds::Nature;

/// Two long runs that have little in common are aligned coarsely after this.
const PATIENCE: Duration = Duration::from_secs(20);

/// A call, as it is matched.
pub(super) struct Call<'a> {
    pub at: TaskIx,
    pub task: &'a Task,
    pub nature: Nature,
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

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn calls(flow: &Flow) -> Vec<Call<'_>> {
    let call = |&at: &TaskIx| {
        let task = flow.order.task(at);
        let shapes = flow.of_task(at).fold(0, |sum, access| hash((sum, flow.view(access).shape())));
        Call { at, task, nature: Nature::of(task), partner: None, shapes }
    };
    flow.order.sequence().iter().map(call).collect()
}

impl Call<'_> {
    fn whole_key(&self) -> u64 {
        hash((self.task.operator(), self.task.module(), self.shapes))
    }
}

impl<'a> Alignment<'a> {
    pub fn of(flows: [&'a Flow; 2]) -> Self {
        let mut alignment = Self { calls: flows.map(calls), rewritten: HashSet::new() };
        let deadline = Instant::now() + PATIENCE;
        // Each pass works in the stretches that the passes before it left open.
        let passes: [fn(&Call<'_>) -> u64; 3] = [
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
                    (0..len).for_each(|at| self.join(our_steps[old_index + at], their_steps[new_index + at]));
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
