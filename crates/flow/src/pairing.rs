//! Which task of one run is which task of another.
//!
//! Ids, addresses and the order of dispatch are not used, since they change from run to run. Each
//! pass gives the tasks that are still single a key, and pairs those with equal keys in order.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use argtape_abi::{Role, Stage, TaskId};
use argtape_model::{Progress, Record, Task};
use rayon::prelude::*;

use crate::sets::{Fold, Part, Set};
use crate::{Access, AccessIx, Evidence, Flow, Result, TaskIx, payloads};

/// The tasks of two runs, A and B, matched one to one.
#[derive(Debug)]
pub struct Pairing<'a> {
    runs: [&'a Flow; 2],
    /// For each run and task, the other run's task.
    pub partners: [Vec<Option<TaskIx>>; 2],
}

/// Hashes of what a task looks like by itself. Each but `values` covers the one before.
#[derive(Clone, Copy)]
struct Signature {
    kernels: u64,
    shapes: u64,
    views: u64,
    scalars: u64,
    /// The scalars alone.
    values: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Tells whether a slot of a paired task gets its bytes from the same tasks and slots in both runs.
pub struct Sources<'a> {
    pairing: &'a Pairing<'a>,
    /// The least and the greatest hash stand for a set of writers, however it was put together.
    folds: [Fold<'a, (u64, u64)>; 2],
}

impl<'a> Sources<'a> {
    /// For the tasks of this pairing.
    pub fn new(pairing: &'a Pairing<'a>) -> Self {
        let fold = |run: &'a Flow| Fold::new(&run.sets, (u64::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        Self { pairing, folds: pairing.runs.map(fold) }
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
                if buffer.is_some() { (key, key) } else { (u64::MAX, 0) }
            };
            let is_placed = read.buffer.is_some() && read.by == Evidence::Address;
            is_placed.then(|| self.folds[side].sum(read.past, &key))
        });
        ours.zip(theirs).is_some_and(|(ours, theirs)| ours != theirs)
    }
}

/// Which groups of tasks with one key are paired.
#[derive(Clone, Copy)]
enum Groups {
    OneEach,
    EqualSizes,
    All,
}

impl<'a> Pairing<'a> {
    /// Pairs the tasks by their place in the flow of data, then by their inputs, then by their signatures. Where the
    /// order of submission leaves fewer differences than that, it is taken.
    pub fn of(a: &'a Flow, b: &'a Flow, progress: &Progress) -> Result<Self> {
        let runs = [a, b];
        let named = runs.iter().all(|run| run.order.peek_all().any(|task| task.funcs().next().is_some()));
        let naming = Naming::of(runs, named);
        progress.advance(0)?;
        if let Some(in_step) = Self::in_step(runs, naming) {
            return Ok(in_step);
        }
        let signatures = runs.map(|run| signatures(run, naming, |signature| signature));
        if let Some(by_id) = Self::by_id(runs, &signatures) {
            return Ok(by_id);
        }
        let by_flow = Self::by_flow(runs, &signatures, named, progress)?;
        if a.task_count() != b.task_count() {
            return Ok(by_flow);
        }
        let in_order = Self::in_order(runs);
        let alike = in_order.pairs().filter(|&[a, b]| signatures[0][a].kernels == signatures[1][b].kernels);
        if in_order.partners == by_flow.partners || 2 * alike.count() < a.task_count() {
            return Ok(by_flow);
        }
        let own =
            [inputs(a, &signatures[0], false, progress)?.0, inputs(b, &signatures[1], false, progress)?.0];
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
            |run: &&Flow| !run.has_losses() && run.run.summary().complete && !run.run.meta().facts.is_subset;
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
        let mut sum = 4 * (self.single(0).count() + self.single(1).count());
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
        named: bool,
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
        if cut || runs.iter().any(|run| run.run.meta().facts.is_subset) {
            let read =
                [inputs(a, &signatures[0], true, progress)?.1, inputs(b, &signatures[1], true, progress)?.1];
            let with_ids = |keys: &[Vec<u64>; 2]| {
                [0, 1].map(|side| {
                    let key = |(task, key)| hash((runs[side].order.task(task).id, key));
                    TaskIx::range(0..keys[side].len()).zip(&keys[side]).map(key).collect()
                })
            };
            pairing.pass(&with_ids(&read), Groups::OneEach);
            pairing.pass(&read, Groups::OneEach);
            pairing.pass(&with_ids(&by(|signature| signature.views)), Groups::OneEach);
            if cut {
                // These have lost some of their records.
                pairing.pass(&with_ids(&by(|signature| signature.kernels)), Groups::OneEach);
            }
        }
        let exact_flow = flow(by(|signature| signature.scalars));
        pairing.pass(&exact_flow, Groups::OneEach);
        if pairing.is_done() {
            return Ok(pairing);
        }
        let [(own_a, all_a), (own_b, all_b)] =
            [inputs(a, &signatures[0], false, progress)?, inputs(b, &signatures[1], false, progress)?];
        pairing.pass(&flow([own_a, own_b]), Groups::All);
        pairing.pass(&exact_flow, Groups::EqualSizes);
        let views_flow = flow(by(|signature| signature.views));
        let with_scalars = |side: usize| {
            views_flow[side]
                .iter()
                .zip(&signatures[side])
                .map(|(key, signature)| hash((key, signature.values)))
                .collect()
        };
        pairing.pass(&[0, 1].map(with_scalars), Groups::OneEach);
        pairing.pass(&views_flow, Groups::EqualSizes);
        pairing.pair_rest_if_in_step(&by(|signature| signature.scalars));
        pairing.pass(&[all_a, all_b], Groups::All);
        pairing.follow_producers(&by(|signature| signature.scalars));
        pairing.pass(&by(|signature| signature.scalars), Groups::EqualSizes);
        pairing.follow_producers(&by(|signature| signature.shapes));
        for part in [|it: &Signature| it.scalars, |it: &Signature| it.views, |it: &Signature| it.shapes] {
            pairing.pass(&by(part), Groups::All);
        }
        if named {
            pairing.pass(&by(|signature| signature.kernels), Groups::All);
        }
        Ok(pairing)
    }

    /// B's task for this task of A.
    pub fn partner(&self, task: TaskId) -> Option<TaskId> {
        let partner = self.partners[0][self.runs[0].order.position(task)?]?;
        Some(self.runs[1].order.task(partner).id)
    }

    /// A's tasks that B does not have, in order.
    pub fn only_in_a(&self) -> impl Iterator<Item = &'a Task> {
        self.single(0).map(|task| self.runs[0].order.task(task))
    }

    /// B's tasks that A does not have, in order.
    pub fn only_in_b(&self) -> impl Iterator<Item = &'a Task> {
        self.single(1).map(|task| self.runs[1].order.task(task))
    }

    fn single(&self, side: usize) -> impl Iterator<Item = TaskIx> {
        let tasks = self.runs[side].order.sequence().iter().copied();
        tasks.filter(move |&task| self.partners[side][task].is_none())
    }

    fn is_done(&self) -> bool {
        self.single(0).next().is_none() || self.single(1).next().is_none()
    }

    fn join(&mut self, a: TaskIx, b: TaskIx) {
        self.partners[0][a] = Some(b);
        self.partners[1][b] = Some(a);
    }

    fn pass(&mut self, keys: &[Vec<u64>; 2], groups: Groups) {
        let [a, b] = [0, 1].map(|side| {
            let mut tasks: Vec<_> = self.single(side).map(|task| (keys[side][task], task)).collect();
            tasks.sort_by_key(|&(key, _)| key);
            tasks
        });
        for ours in a.chunk_by(|x, y| x.0 == y.0) {
            let key = ours[0].0;
            let theirs = &b[b.partition_point(|task| task.0 < key)..b.partition_point(|task| task.0 <= key)];
            let accepted = match groups {
                Groups::OneEach => ours.len() == 1 && theirs.len() == 1,
                Groups::EqualSizes => ours.len() == theirs.len(),
                Groups::All => true,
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
        let left = |side: usize| self.single(side).map(move |task| keys[side][task]);
        if left(0).eq(left(1)) {
            self.pass(keys, Groups::All);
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
        for task in self.single(1) {
            reads(1, task)
                .for_each(|read| consumers.entry((keys[1][task], read)).or_default().push_back(task));
        }
        for task in self.single(0).collect::<Vec<_>>() {
            let mut best: Option<(usize, TaskIx)> = None;
            for (slot, producer) in reads(0, task) {
                let Some(producer) = self.partners[0][producer] else { continue };
                let Some(queue) = consumers.get_mut(&(keys[0][task], (slot, producer))) else {
                    continue;
                };
                while queue.pop_front_if(|task| self.partners[1][*task].is_some()).is_some() {}
                // The producer with the fewest consumers says most.
                best = best.into_iter().chain(queue.front().map(|&other| (queue.len(), other))).min();
            }
            if let Some((_, other)) = best {
                self.join(task, other);
            }
        }
    }
}

fn for_each_task<T: Send>(
    run: &Flow,
    progress: &Progress,
    key: impl Fn(TaskIx, &[Record]) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    progress.expect(run.task_count() as u64);
    let one = |task| {
        progress.advance(1)?;
        key(task, &run.run.records(run.order.id(task))?)
    };
    (0..run.task_count()).into_par_iter().map(TaskIx::new).map(one).collect()
}

/// What tells one kernel from another in both runs.
#[derive(Clone, Copy)]
enum Naming {
    Nothing,
    Ids,
    Names,
}

impl Naming {
    /// Names outlast a renumbering, and ids a renaming.
    fn of(runs: [&Flow; 2], have_ids: bool) -> Self {
        if !have_ids {
            return Self::Nothing;
        }
        let [ours, theirs] = runs.map(|run| {
            let funcs = run.run.summary().counts.funcs();
            funcs
                .map(|func| Some((run.run.meta().kernel_name(func)?, func)))
                .collect::<Option<HashMap<_, _>>>()
        });
        let Some((ours, theirs)) = ours.zip(theirs) else { return Self::Ids };
        let is_renumbered =
            ours.iter().any(|(name, func)| theirs.get(name).is_some_and(|other| other != func));
        if is_renumbered { Self::Names } else { Self::Ids }
    }

    fn key(self, run: &Flow, task: &Task) -> u64 {
        task.funcs().fold(0, |sum, func| match self {
            Self::Nothing => sum,
            Self::Ids => hash((sum, func)),
            Self::Names => hash((sum, run.run.meta().kernel_name(func))),
        })
    }
}

/// The `part` of each task's signature.
fn signatures<T: Send>(run: &Flow, naming: Naming, part: fn(Signature) -> T) -> Vec<T> {
    let of_views: Vec<[u64; 2]> =
        run.views.iter().map(|it| [hash((it.dtype(), it.shape())), hash(it)]).collect();
    let one = |task| {
        let kernels = naming.key(run, &run.order.peek(task));
        let accesses = || run.of_task(task).map(|access| run.access(access));
        let shapes = accesses().fold(kernels, |sum, it| hash((sum, it.slot, of_views[it.view as usize][0])));
        let views = accesses().fold(shapes, |sum, it| hash((sum, of_views[it.view as usize][1])));
        let values = run.scalars[task];
        Signature { kernels, shapes, views, scalars: hash((views, values)), values }
    };
    (0..run.task_count()).into_par_iter().map(TaskIx::new).map(one).map(part).collect()
}

/// Two keys a task: its signature with its buffers' names and the run's own inputs that it reads, which
/// no fault changes; and its signature with all that it reads. An in-out that nothing produced may be
/// uninitialised, and counts only with `inouts`.
fn inputs(
    run: &Flow,
    signatures: &[Signature],
    inouts: bool,
    progress: &Progress,
) -> Result<(Vec<u64>, Vec<u64>)> {
    let buffers = run.run.meta().buffers.iter();
    let names: HashMap<_, _> = buffers.map(|named| (named.buffer.identity(), named.name.as_str())).collect();
    let keys = for_each_task(run, progress, |task, records| {
        let mut own = signatures[task].scalars;
        let mut all = signatures[task].scalars;
        for record in records.iter().filter(|record| record.copy == 0) {
            let Some(tensor) = record.tensor() else { continue };
            own = hash((own, tensor.buffer.and_then(|buffer| names.get(&buffer.identity()))));
            if record.stage == Stage::After || !record.role.reads() {
                continue;
            }
            let produced =
                run.at(task, record.slot).is_some_and(|read| run.access(read).past != Set::UNWRITTEN);
            if record.role == Role::Input || produced || inouts {
                let digest = payloads::digest(&run.run, record)?;
                all = hash((all, digest));
                own = if produced { own } else { hash((own, digest)) };
            }
        }
        Ok((own, all))
    })?;
    Ok(keys.into_iter().unzip())
}

/// Each task's key, mixed with the keys of all the tasks that its inputs came from.
fn ancestry(run: &Flow, keys: Vec<u64>) -> Vec<u64> {
    let mut mixed = keys;
    // The least and greatest hash stand for a set of writers, however it was put together.
    let mut fold = Fold::new(&run.sets, (u64::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1)));
    for access in run.in_order().map(|access| run.access(access)).filter(|access| access.role.reads()) {
        let writers = fold.sum(access.past, &|write| {
            let key = hash((mixed[run.access(write).task], run.access(write).slot));
            (key, key)
        });
        mixed[access.task] = hash((mixed[access.task], writers));
    }
    mixed
}
