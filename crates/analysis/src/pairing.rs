//! Which task of one run is which task of another.
//!
//! Ids, addresses and the order of dispatch are not used, since they change from run to run. Each
//! pass gives the tasks that are still single a key, and pairs those with equal keys in order.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use argtape_abi::{Role, Stage, TaskId};
use argtape_format::{Origin, Progress, Record, Run, Task};
use rayon::prelude::*;

use crate::lineage::{Fold, Part, Set};
use crate::{Lineage, Result, payloads};

/// The tasks of two runs, A and B, matched one to one.
#[derive(Debug)]
pub struct Pairing<'a> {
    runs: [&'a Lineage; 2],
    /// For each run and task, the other run's task.
    pub(crate) partners: [Vec<Option<u32>>; 2],
}

/// Hashes of what a task looks like by itself. Each covers the one before.
#[derive(Clone, Copy)]
struct Looks {
    kernels: u64,
    shapes: u64,
    views: u64,
    scalars: u64,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Which groups of tasks with one key are paired.
#[derive(Clone, Copy)]
enum Groups {
    OneEach,
    EqualSizes,
    All,
}

impl<'a> Pairing<'a> {
    /// Pairs the tasks by their place in the flow of data, then by their inputs, then by their looks.
    pub fn of(a: &'a Lineage, b: &'a Lineage, progress: &Progress) -> Result<Self> {
        let runs = [a, b];
        let mut pairing = Self { runs, partners: runs.map(|run| vec![None; run.task_count()]) };
        let named = runs.iter().all(|run| run.order.tasks().any(|task| task.funcs().next().is_some()));
        let looks = [looks(a, named, progress)?, looks(b, named, progress)?];
        let by = |part: fn(&Looks) -> u64| {
            looks.each_ref().map(|looks| looks.iter().map(part).collect::<Vec<_>>())
        };
        let flow = |keys: [Vec<u64>; 2]| [0, 1].map(|side| ancestry(runs[side], &keys[side]));

        // A pack's tasks have lost their producers, and a cut tape's may have, so their place in the
        // flow would mislead.
        let cut = is_cut(&a.run) || is_cut(&b.run);
        if cut || a.is_pack() || b.is_pack() {
            let read = [inputs(a, &looks[0], true, progress)?.1, inputs(b, &looks[1], true, progress)?.1];
            let with_ids = |keys: &[Vec<u64>; 2]| {
                [0, 1].map(|side| {
                    let key = |(task, key)| hash((runs[side].order.task(task).id, key));
                    (0..).zip(&keys[side]).map(key).collect()
                })
            };
            pairing.pass(&with_ids(&read), Groups::OneEach);
            pairing.pass(&read, Groups::OneEach);
            pairing.pass(&with_ids(&by(|looks| looks.views)), Groups::OneEach);
            if cut {
                // These have lost some of their records.
                pairing.pass(&with_ids(&by(|looks| looks.kernels)), Groups::OneEach);
            }
        }
        let exact_flow = flow(by(|looks| looks.scalars));
        pairing.pass(&exact_flow, Groups::OneEach);
        if pairing.is_done() {
            return Ok(pairing);
        }
        let [(own_a, all_a), (own_b, all_b)] =
            [inputs(a, &looks[0], false, progress)?, inputs(b, &looks[1], false, progress)?];
        pairing.pass(&flow([own_a, own_b]), Groups::All);
        pairing.pass(&exact_flow, Groups::EqualSizes);
        pairing.pass(&flow(by(|looks| looks.views)), Groups::EqualSizes);
        pairing.if_in_step(&by(|looks| looks.scalars));
        pairing.pass(&[all_a, all_b], Groups::All);
        pairing.follow_producers(&by(|looks| looks.scalars));
        pairing.pass(&by(|looks| looks.scalars), Groups::EqualSizes);
        pairing.follow_producers(&by(|looks| looks.shapes));
        for part in [|l: &Looks| l.scalars, |l: &Looks| l.views, |l: &Looks| l.shapes] {
            pairing.pass(&by(part), Groups::All);
        }
        if named {
            pairing.pass(&by(|looks| looks.kernels), Groups::All);
        }
        Ok(pairing)
    }

    /// B's task for this task of A.
    pub fn partner(&self, task: TaskId) -> Option<TaskId> {
        let partner = self.partners[0][self.runs[0].order.position(task)? as usize]?;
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

    fn single(&self, side: usize) -> impl Iterator<Item = u32> {
        let tasks = self.runs[side].order.sequence().iter().copied();
        tasks.filter(move |&task| self.partners[side][task as usize].is_none())
    }

    fn is_done(&self) -> bool {
        self.single(0).next().is_none() || self.single(1).next().is_none()
    }

    fn join(&mut self, a: u32, b: u32) {
        (self.partners[0][a as usize], self.partners[1][b as usize]) = (Some(b), Some(a));
    }

    fn pass(&mut self, keys: &[Vec<u64>; 2], groups: Groups) {
        let [a, b] = [0, 1].map(|side| {
            let mut tasks: Vec<_> = self.single(side).map(|task| (keys[side][task as usize], task)).collect();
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
                ours.iter().zip(theirs).for_each(|(a, b)| self.join(a.1, b.1));
            }
        }
    }

    /// Pairs all that is left if it looks the same, task for task. This comes before pairing by
    /// inputs, which a fault can mislead: a step that fails to add leaves the next step its own input.
    fn if_in_step(&mut self, keys: &[Vec<u64>; 2]) {
        let left = |side: usize| self.single(side).map(move |task| keys[side][task as usize]);
        if left(0).eq(left(1)) {
            self.pass(keys, Groups::All);
        }
    }

    /// Pairs tasks that have equal keys and read from tasks that are paired with each other.
    fn follow_producers(&mut self, keys: &[Vec<u64>; 2]) {
        let runs = self.runs;
        let reads = |side: usize, task: u32| {
            let run = runs[side];
            run.of_task(task).filter_map(move |read| match run.sets.part(run.access(read).past) {
                Part::Write(write) => Some((run.access(read).slot, run.access(write).task)),
                _ => None,
            })
        };
        let mut consumers: HashMap<_, VecDeque<u32>> = HashMap::new();
        for task in self.single(1) {
            reads(1, task).for_each(|read| {
                consumers.entry((keys[1][task as usize], read)).or_default().push_back(task)
            });
        }
        for task in self.single(0).collect::<Vec<_>>() {
            let mut best: Option<(usize, u32)> = None;
            for (slot, producer) in reads(0, task) {
                let Some(producer) = self.partners[0][producer as usize] else { continue };
                let Some(queue) = consumers.get_mut(&(keys[0][task as usize], (slot, producer))) else {
                    continue;
                };
                while queue.pop_front_if(|task| self.partners[1][*task as usize].is_some()).is_some() {}
                // The producer with the fewest consumers says most.
                best = best.into_iter().chain(queue.front().map(|&other| (queue.len(), other))).min();
            }
            if let Some((_, other)) = best {
                self.join(task, other);
            }
        }
    }
}

/// Whether a tape lacks its end, so that what it does not hold may have happened all the same.
pub(crate) fn is_cut(run: &Run) -> bool {
    let summary = run.summary();
    run.meta().origin != Origin::Simpler && !summary.complete && !summary.damage.is_empty()
}

fn for_each_task<T: Send>(
    run: &Lineage,
    progress: &Progress,
    key: impl Fn(u32, &[Record]) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    progress.expect(run.task_count() as u64);
    let one = |task| {
        progress.advance(1)?;
        key(task, &run.run.records(run.order.task(task).id)?)
    };
    (0..run.task_count() as u32).into_par_iter().map(one).collect()
}

fn looks(run: &Lineage, named: bool, progress: &Progress) -> Result<Vec<Looks>> {
    for_each_task(run, progress, |task, records| {
        let kernels = run.order.task(task).funcs().filter(|_| named).fold(0, |sum, func| hash((sum, func)));
        let shapes = run.of_task(task).fold(kernels, |sum, access| {
            hash((sum, run.access(access).slot, run.view(access).dtype(), run.view(access).shape()))
        });
        let views = run.of_task(task).fold(shapes, |sum, access| hash((sum, run.view(access))));
        let scalars = records.iter().filter(|record| record.copy == 0).filter_map(Record::scalar);
        Ok(Looks {
            kernels,
            shapes,
            views,
            scalars: scalars.fold(views, |sum, scalar| hash((sum, scalar.bits()))),
        })
    })
}

/// Two keys a task: its looks with its buffers' names and the run's own inputs that it reads, which
/// no fault changes; and its looks with all that it reads. An in-out that nothing produced may be
/// uninitialised, and counts only with `inouts`.
fn inputs(run: &Lineage, looks: &[Looks], inouts: bool, progress: &Progress) -> Result<(Vec<u64>, Vec<u64>)> {
    let buffers = run.run.meta().buffers.iter();
    let names: HashMap<_, _> = buffers.map(|named| (named.buffer.identity(), named.name.as_str())).collect();
    let keys = for_each_task(run, progress, |task, records| {
        let (mut own, mut all) = (looks[task as usize].scalars, looks[task as usize].scalars);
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
fn ancestry(run: &Lineage, keys: &[u64]) -> Vec<u64> {
    let mut mixed = keys.to_vec();
    // The least and greatest hash stand for a set of writers, however it was put together.
    let mut fold = Fold::new(&run.sets, (u64::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1)));
    for access in run.in_order().map(|access| run.access(access)).filter(|access| access.role.reads()) {
        let writers = fold.sum(access.past, &|write| {
            let key = hash((mixed[run.access(write).task as usize], run.access(write).slot));
            (key, key)
        });
        mixed[access.task as usize] = hash((mixed[access.task as usize], writers));
    }
    mixed
}
