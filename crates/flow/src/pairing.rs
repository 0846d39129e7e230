//! Which task of one run is which task of another.
//!
//! Ids, addresses and the order of dispatch are not used, since they change from run to run. Each
//! pass gives the tasks that are still single a key, and pairs those with equal keys in order.

use std::collections::{HashMap, VecDeque};

use argtape_model::Progress;

use crate::sets::{Fold, Part};
use crate::signatures::{
    NO_WRITERS, Naming, Signature, Writers, ancestry, fold_of_writers, hash, input_keys, signatures,
};
use crate::{Access, AccessIx, Evidence, Flow, Result, TaskIx};

/// The tasks of two runs, A and B, matched one to one.
#[derive(Debug)]
pub struct Pairing<'a> {
    runs: [&'a Flow; 2],
    /// For each run and task, the other run's task.
    pub partners: [Vec<Option<TaskIx>>; 2],
}

/// Tells whether a slot of a paired task gets its bytes from the same tasks and slots in both runs.
pub struct Sources<'a> {
    pairing: &'a Pairing<'a>,
    folds: [Fold<'a, Writers>; 2],
}

impl<'a> Sources<'a> {
    /// For the tasks of this pairing.
    pub fn new(pairing: &'a Pairing<'a>) -> Self {
        Self { pairing, folds: pairing.runs.map(fold_of_writers) }
    }

    /// Whether the writers are known by address, and are not each other's partners.
    pub fn differ(&mut self, reads: [AccessIx; 2]) -> bool {
        let Pairing { runs, partners } = self.pairing;
        let [ours, theirs] = [0, 1].map(|side| {
            let run = runs[side];
            let read = runs[side].access(reads[side]);
            let key = |write| {
                let Access { task, slot, buffer, .. } = run.access(write);
                // Which members of a group come before a reader is chance.
                let key = match (run.group_of(write), side) {
                    (Some(_), _) => hash(run.view(write).shape()),
                    (None, 0) => hash((Some(task), slot)),
                    (None, _) => hash((partners[1][task], slot)),
                };
                if buffer.is_some() { (key, key) } else { NO_WRITERS }
            };
            let is_placed = read.buffer.is_some() && read.by == Evidence::Address;
            is_placed.then(|| self.folds[side].sum(read.past, &key))
        });
        ours.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs)
    }
}

/// How many tasks with one key the two runs must have for those to be paired.
#[derive(Clone, Copy)]
enum Accept {
    OneEach,
    EqualSizes,
    All,
}

impl<'a> Pairing<'a> {
    /// Pairs the tasks by their place in the flow of data, then by their inputs, then by their signatures. Where the
    /// order of submission leaves fewer differences than that, it is taken.
    pub fn of(a: &'a Flow, b: &'a Flow, progress: &Progress) -> Result<Self> {
        let runs = [a, b];
        let naming = Naming::of(runs);
        progress.advance(0)?;
        if let Some(in_step) = Self::in_step(runs, naming) {
            return Ok(in_step);
        }
        let signatures = runs.map(|run| signatures(run, naming, |signature| signature));
        if let Some(by_id) = Self::by_id(runs, &signatures) {
            return Ok(by_id);
        }
        let by_flow = Self::by_flow(runs, &signatures, naming, progress)?;
        if a.task_count() != b.task_count() {
            return Ok(by_flow);
        }
        let in_order = Self::in_order(runs);
        let alike = in_order.pairs().filter(|&[a, b]| signatures[0][a].kernels == signatures[1][b].kernels);
        if in_order.partners == by_flow.partners || 2 * alike.count() < a.task_count() {
            return Ok(by_flow);
        }
        let own = [
            input_keys(a, &signatures[0], false, progress)?.own,
            input_keys(b, &signatures[1], false, progress)?.own,
        ];
        let is_better = in_order.differences(&signatures, &own) < by_flow.differences(&signatures, &own);
        Ok(if is_better { in_order } else { by_flow })
    }

    fn empty(runs: [&'a Flow; 2]) -> Self {
        Self { runs, partners: runs.map(|run| vec![None; run.task_count()]) }
    }

    fn in_order(runs: [&'a Flow; 2]) -> Self {
        let mut pairing = Self::empty(runs);
        for (&a, &b) in runs[0].order.sequence().iter().zip(runs[1].order.sequence()) {
            pairing.join(a, b);
        }
        pairing
    }

    /// The usual case, in little memory: two whole runs have the same tasks in the same order, and each task has a
    /// place of its own in the flow of data.
    fn in_step(runs: [&'a Flow; 2], naming: Naming) -> Option<Self> {
        let is_whole =
            |run: &&Flow| !run.has_losses() && run.run.summary().complete && !run.facts().is_subset;
        if !runs.iter().all(is_whole) || runs[0].task_count() != runs[1].task_count() {
            return None;
        }
        let [mut ours, theirs] =
            runs.map(|run| ancestry(run, signatures(run, naming, |signature| signature.scalars)));
        let mut pairs = runs[0].order.sequence().iter().zip(runs[1].order.sequence());
        if !pairs.all(|(&a, &b)| ours[a] == theirs[b]) {
            return None;
        }
        ours.sort_unstable();
        let are_distinct = ours.windows(2).all(|pair| pair[0] != pair[1]);
        drop((ours, theirs));
        are_distinct.then(|| Self::in_order(runs))
    }

    /// Where records were lost, what is left of a task's place in the flow would mislead. So ids are trusted there,
    /// if nearly all tasks that are whole in both runs look alike under them.
    fn by_id(runs: [&'a Flow; 2], signatures: &[Vec<Signature>; 2]) -> Option<Self> {
        if !runs.iter().any(|run| run.has_losses() || !run.run.summary().complete) {
            return None;
        }
        let mut pairing = Self::empty(runs);
        let mut whole = 0;
        let mut alike = 0;
        for a in TaskIx::range(0..runs[0].task_count()) {
            let Some(b) = runs[1].order.position(runs[0].order.task(a).id) else { continue };
            let is_whole =
                |run: &Flow, task| run.order.task(task).tensors.is_some() && !run.hides_tensors(task);
            if is_whole(runs[0], a) && is_whole(runs[1], b) {
                whole += 1;
                alike += usize::from(signatures[0][a].views == signatures[1][b].views);
            }
            pairing.join(a, b);
        }
        (pairing.pairs().next().is_some() && 10 * alike >= 9 * whole).then_some(pairing)
    }

    /// How much the paired tasks differ. What the program chose weighs more than what can depend on its data.
    fn differences(&self, signatures: &[Vec<Signature>; 2], own_inputs: &[Vec<u64>; 2]) -> usize {
        let mut sources = Sources::new(self);
        let mut sum = 4 * (self.unpaired(0).count() + self.unpaired(1).count());
        for [a, b] in self.pairs() {
            let ours = signatures[0][a];
            let theirs = signatures[1][b];
            let reads = self.runs[0].reads_of(a).zip(self.runs[1].reads_of(b));
            sum += 3 * reads.filter(|&(a, b)| sources.differ([a, b])).count()
                + 4 * usize::from(ours.kernels != theirs.kernels)
                + 3 * usize::from(ours.values != theirs.values)
                + usize::from(ours.views != theirs.views)
                + usize::from(own_inputs[0][a] != own_inputs[1][b]);
        }
        sum
    }

    /// Each task of A with its partner, in A's order.
    pub fn pairs(&self) -> impl Iterator<Item = [TaskIx; 2]> {
        self.runs[0].order.sequence().iter().filter_map(|&a| Some([a, self.partners[0][a]?]))
    }

    fn by_flow(
        runs: [&'a Flow; 2],
        signatures: &[Vec<Signature>; 2],
        naming: Naming,
        progress: &Progress,
    ) -> Result<Self> {
        let [a, b] = runs;
        let mut pairing = Self::empty(runs);
        let by = |part: fn(&Signature) -> u64| {
            signatures.each_ref().map(|signatures| signatures.iter().map(part).collect::<Vec<_>>())
        };
        let flow = |[ours, theirs]: [Vec<u64>; 2]| [ancestry(a, ours), ancestry(b, theirs)];

        // A pack's tasks have lost their producers, and a cut tape's may have, so their place in the
        // flow would mislead.
        let cut = a.is_cut() || b.is_cut();
        if cut || runs.iter().any(|run| run.facts().is_subset) {
            let read = [
                input_keys(a, &signatures[0], true, progress)?.all,
                input_keys(b, &signatures[1], true, progress)?.all,
            ];
            let with_ids = |keys: &[Vec<u64>; 2]| {
                [0, 1].map(|side| {
                    let key = |(task, key)| hash((runs[side].order.task(task).id, key));
                    TaskIx::range(0..keys[side].len()).zip(&keys[side]).map(key).collect()
                })
            };
            pairing.pass(&with_ids(&read), Accept::OneEach);
            pairing.pass(&read, Accept::OneEach);
            pairing.pass(&with_ids(&by(|signature| signature.views)), Accept::OneEach);
            if cut {
                // These have lost some of their records.
                pairing.pass(&with_ids(&by(|signature| signature.kernels)), Accept::OneEach);
            }
        }
        let exact_flow = flow(by(|signature| signature.scalars));
        pairing.pass(&exact_flow, Accept::OneEach);
        if pairing.is_done() {
            return Ok(pairing);
        }
        let ours = input_keys(a, &signatures[0], false, progress)?;
        let theirs = input_keys(b, &signatures[1], false, progress)?;
        pairing.pass(&flow([ours.own, theirs.own]), Accept::All);
        pairing.pass(&exact_flow, Accept::EqualSizes);
        let views_flow = flow(by(|signature| signature.views));
        let with_scalars = |side: usize| {
            views_flow[side]
                .iter()
                .zip(&signatures[side])
                .map(|(key, signature)| hash((key, signature.values)))
                .collect()
        };
        pairing.pass(&[0, 1].map(with_scalars), Accept::OneEach);
        pairing.pass(&views_flow, Accept::EqualSizes);
        pairing.pair_rest_if_in_step(&by(|signature| signature.scalars));
        pairing.pass(&[ours.all, theirs.all], Accept::All);
        pairing.follow_producers(&by(|signature| signature.scalars));
        pairing.pass(&by(|signature| signature.scalars), Accept::EqualSizes);
        pairing.follow_producers(&by(|signature| signature.shapes));
        for part in [|it: &Signature| it.scalars, |it: &Signature| it.views, |it: &Signature| it.shapes] {
            pairing.pass(&by(part), Accept::All);
        }
        if naming != Naming::Nothing {
            pairing.pass(&by(|signature| signature.kernels), Accept::All);
        }
        Ok(pairing)
    }

    /// The other run's access in the same slot of the same task. `side` is 0 for an access of A, and 1 for one of B.
    pub fn counterpart(&self, side: usize, access: AccessIx) -> Option<AccessIx> {
        let Access { task, slot, .. } = self.runs[side].access(access);
        self.runs[1 - side].at(self.partners[side][task]?, slot)
    }

    /// The tasks of one run that the other does not have, in order.
    pub fn unpaired(&self, side: usize) -> impl Iterator<Item = TaskIx> {
        let tasks = self.runs[side].order.sequence().iter().copied();
        tasks.filter(move |&task| self.partners[side][task].is_none())
    }

    fn is_done(&self) -> bool {
        self.unpaired(0).next().is_none() || self.unpaired(1).next().is_none()
    }

    fn join(&mut self, a: TaskIx, b: TaskIx) {
        self.partners[0][a] = Some(b);
        self.partners[1][b] = Some(a);
    }

    fn pass(&mut self, keys: &[Vec<u64>; 2], accept: Accept) {
        let [a, b] = [0, 1].map(|side| {
            let mut tasks: Vec<_> = self.unpaired(side).map(|task| (keys[side][task], task)).collect();
            tasks.sort_by_key(|&(key, _)| key);
            tasks
        });
        for ours in a.chunk_by(|x, y| x.0 == y.0) {
            let key = ours[0].0;
            let theirs = &b[b.partition_point(|task| task.0 < key)..b.partition_point(|task| task.0 <= key)];
            let accepted = match accept {
                Accept::OneEach => ours.len() == 1 && theirs.len() == 1,
                Accept::EqualSizes => ours.len() == theirs.len(),
                Accept::All => true,
            };
            if accepted {
                for (a, b) in ours.iter().zip(theirs) {
                    self.join(a.1, b.1);
                }
            }
        }
    }

    /// Pairs all that is left if it looks the same, task for task. This comes before pairing by
    /// inputs, which a fault can mislead: a step that fails to add leaves the next step its own input.
    fn pair_rest_if_in_step(&mut self, keys: &[Vec<u64>; 2]) {
        let left = |side: usize| self.unpaired(side).map(move |task| keys[side][task]);
        if left(0).eq(left(1)) {
            self.pass(keys, Accept::All);
        }
    }

    /// Pairs tasks that have equal keys and read from tasks that are paired with each other.
    fn follow_producers(&mut self, keys: &[Vec<u64>; 2]) {
        let runs = self.runs;
        let reads = |side: usize, task: TaskIx| {
            let run = runs[side];
            run.of_task(task).filter_map(move |read| match run.sets.part(run.access(read).past) {
                Part::Write(write) => Some((run.access(read).slot, run.access(write).task)),
                _ => None,
            })
        };
        let mut consumers: HashMap<_, VecDeque<TaskIx>> = HashMap::new();
        for task in self.unpaired(1) {
            for read in reads(1, task) {
                consumers.entry((keys[1][task], read)).or_default().push_back(task);
            }
        }
        for task in self.unpaired(0).collect::<Vec<_>>() {
            let mut best: Option<(usize, TaskIx)> = None;
            for (slot, producer) in reads(0, task) {
                let Some(producer) = self.partners[0][producer] else { continue };
                let Some(queue) = consumers.get_mut(&(keys[0][task], (slot, producer))) else {
                    continue;
                };
                while queue.pop_front_if(|task| self.partners[1][*task].is_some()).is_some() {}
                // The producer with the fewest consumers says most.
                if let Some(&other) = queue.front()
                    && best.is_none_or(|best| (queue.len(), other) < best)
                {
                    best = Some((queue.len(), other));
                }
            }
            if let Some((_, other)) = best {
                self.join(task, other);
            }
        }
    }
}
