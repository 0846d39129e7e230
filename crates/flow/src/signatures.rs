//! Hashes of what a task looks like, which are the same in two runs of one program.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use argtape_abi::{Role, Stage};
use argtape_model::{Progress, Task};
use rayon::prelude::*;

use crate::sets::{Fold, Set};
use crate::{Flow, Result, TaskIx, payloads};

/// A hash that is the same for equal values throughout a process.
pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// The least and the greatest hash of some writers. They stand for the set, however it was put together.
pub(crate) type Writers = (u64, u64);

pub(crate) const NO_WRITERS: Writers = (u64::MAX, 0);

pub(crate) fn fold_of_writers(run: &Flow) -> Fold<'_, Writers> {
    Fold::new(&run.sets, NO_WRITERS, |a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// Hashes of what a task looks like by itself. Each but `values` covers the one before.
#[derive(Clone, Copy)]
pub(crate) struct Signature {
    pub kernels: u64,
    pub shapes: u64,
    pub views: u64,
    pub scalars: u64,
    /// The scalars alone.
    pub values: u64,
}

/// What tells one kernel from another in both runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Naming {
    Nothing,
    Ids,
    Names,
}

impl Naming {
    /// Names outlast a renumbering, and ids a renaming.
    pub fn of(runs: [&Flow; 2]) -> Self {
        let has_ids = |run: &&Flow| run.order.peek_all().any(|task| task.funcs().next().is_some());
        if !runs.iter().all(has_ids) {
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
pub(crate) fn signatures<T: Send>(run: &Flow, naming: Naming, part: fn(Signature) -> T) -> Vec<T> {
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

/// For each task, its signature with what it reads.
pub(crate) struct InputKeys {
    /// With its buffers' names and the run's own inputs, which no fault changes.
    pub own: Vec<u64>,
    /// With all its inputs.
    pub all: Vec<u64>,
}

/// An in-out that nothing produced may be uninitialised, and counts only with `inouts`.
pub(crate) fn input_keys(
    run: &Flow,
    signatures: &[Signature],
    inouts: bool,
    progress: &Progress,
) -> Result<InputKeys> {
    let buffers = run.run.meta().buffers.iter();
    let names: HashMap<_, _> = buffers.map(|named| (named.buffer.identity(), named.name.as_str())).collect();
    progress.expect(run.task_count() as u64);
    let keys = |task: TaskIx| {
        progress.advance(1)?;
        let mut own = signatures[task].scalars;
        let mut all = signatures[task].scalars;
        for record in run.run.records(run.order.id(task))?.iter().filter(|record| record.copy == 0) {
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
                if !produced {
                    own = hash((own, digest));
                }
            }
        }
        Ok((own, all))
    };
    let (own, all) =
        (0..run.task_count()).into_par_iter().map(TaskIx::new).map(keys).collect::<Result<_>>()?;
    Ok(InputKeys { own, all })
}

/// Each task's key, mixed with the keys of all the tasks that its inputs came from.
pub(crate) fn ancestry(run: &Flow, mut mixed: Vec<u64>) -> Vec<u64> {
    let mut fold = fold_of_writers(run);
    for access in run.in_order().map(|access| run.access(access)).filter(|access| access.role.reads()) {
        let writers = fold.sum(access.past, &|write| {
            let key = hash((mixed[run.access(write).task], run.access(write).slot));
            (key, key)
        });
        mixed[access.task] = hash((mixed[access.task], writers));
    }
    mixed
}
