//! The executions that one manifest holds.
//!
//! Records with another `run_epoch` are of another run. A recorded window has one epoch for all the executions of
//! its graph, and just repeats each task's records.

use std::collections::BTreeMap;

use argtape_abi::{Lanes, Stage, TaskId};
use argtape_model::{Kernels, Task};

use super::row::{KernelHint, Row};

pub(super) const MAX_EXECUTIONS: usize = 1 << 16;
/// A task has three kernels at most.
const MAX_HINTS: usize = 3;

/// The records of one execution.
#[derive(Debug, Default)]
pub(super) struct Execution {
    pub(super) epoch: Option<u64>,
    /// By task, stage and slot, once sorted; repeats stay in the file's order.
    pub(super) rows: Vec<Row>,
    /// By task.
    kernels: Vec<(TaskId, KernelHint)>,
    /// The tasks whose records are left out, since they do not divide among the executions.
    pub(super) uneven_tasks: Vec<TaskId>,
    pub(super) uneven_records: u64,
}

fn is_repeat(a: &Row, b: &Row) -> bool {
    (a.task, a.stage, a.slot) == (b.task, b.stage, b.slot)
}

impl Execution {
    pub(super) fn push(&mut self, row: Row, hint: KernelHint) {
        self.rows.push(row);
        if self.kernels.last() != Some(&(row.task, hint)) {
            self.kernels.push((row.task, hint));
        }
    }

    pub(super) fn sort(&mut self) {
        let order = |row: &Row| (row.task, row.stage, row.slot);
        if !self.rows.is_sorted_by_key(order) {
            self.rows.sort_by_key(order);
            self.kernels.sort_by_key(|&(task, _)| task);
        }
        self.rows.shrink_to_fit();
    }

    /// The tasks that have records, by id, with what those tell of their kernels and blocks.
    pub(super) fn tasks(&self, repeats_are_blocks: bool) -> Vec<Task> {
        let rows = self.rows.chunk_by(|a, b| a.task == b.task);
        let mut tasks = Vec::with_capacity(rows.clone().count());
        for (rows, hints) in rows.zip(self.kernels.chunk_by(|a, b| a.0 == b.0)) {
            let mut task = Task::new(rows[0].task);
            task.kernels = kernels(hints.iter().map(|&(_, hint)| hint));
            if repeats_are_blocks && matches!(hints[0].1, KernelHint::All([Some(_), ..])) {
                task.blocks = repeats(rows);
            }
            tasks.push(task);
        }
        tasks
    }

    /// How many executions a window holds: as many as most outputs have records. Inputs have one for each block too.
    pub(super) fn count_in_window(&self) -> usize {
        let repeats = || self.rows.chunk_by(is_repeat);
        let mut outputs = BTreeMap::<usize, usize>::new();
        for output in repeats().filter(|rows| rows[0].stage == Stage::After) {
            *outputs.entry(output.len()).or_default() += 1;
        }
        let commonest = outputs.into_iter().max_by_key(|&(_, outputs)| outputs).map(|(len, _)| len);
        commonest.or(repeats().map(<[Row]>::len).min()).unwrap_or(1)
    }

    /// Deals a window's records out to its `count` executions, in the order in which the host stored them.
    pub(super) fn split_window(mut self, count: usize) -> Vec<Self> {
        let mut executions: Vec<Self> =
            (0..count).map(|_| Self { epoch: self.epoch, ..Self::default() }).collect();
        let tasks = self.rows.chunk_by_mut(|a, b| a.task == b.task);
        for (rows, hints) in tasks.zip(self.kernels.chunk_by(|a, b| a.0 == b.0)) {
            let divides = |repeats: &[Row]| match repeats[0].stage {
                Stage::Before => repeats.len().is_multiple_of(count),
                Stage::After => repeats.len() == count,
            };
            if !rows.chunk_by(is_repeat).all(divides) {
                executions[0].uneven_tasks.push(rows[0].task);
                executions[0].uneven_records += rows.len() as u64;
                continue;
            }
            for repeats in rows.chunk_by_mut(is_repeat) {
                let stored_at = |row: &Row| row.tensor().filter(|it| it.bin_size > 0).map(|it| it.bin_offset);
                if repeats.iter().all(|row| stored_at(row).is_some()) {
                    repeats.sort_by_key(stored_at);
                }
                for (execution, own) in executions.iter_mut().zip(repeats.chunks(repeats.len() / count)) {
                    execution.rows.extend(own);
                }
            }
            let share = &hints[..hints.len().min(MAX_HINTS)];
            executions.iter_mut().for_each(|execution| execution.kernels.extend(share));
        }
        executions
    }
}

fn kernels(hints: impl Iterator<Item = KernelHint>) -> Kernels {
    let mut lanes = Lanes::default();
    let mut listed = Vec::new();
    for hint in hints {
        match hint {
            KernelHint::All(all @ [Some(_), Some(_), Some(_)]) => return Kernels::Placed(Lanes(all)),
            KernelHint::All(all) => {
                let mut funcs = all.into_iter().flatten();
                return Kernels::Listed([funcs.next(), funcs.next(), None]);
            }
            KernelHint::OnLane(lane, func) => lanes.0[lane] = Some(func),
            KernelHint::One(func) if listed.len() < 3 && !listed.contains(&func) => listed.push(func),
            KernelHint::First(func) => {
                listed.retain(|&other| other != func);
                listed.insert(0, func);
            }
            KernelHint::One(_) | KernelHint::Nothing => {}
        }
    }
    if lanes != Lanes::default() {
        return Kernels::Placed(lanes);
    }
    Kernels::Listed([0, 1, 2].map(|at| listed.get(at).copied()))
}

/// How often each of a task's before-records is written, which is once a block.
fn repeats(rows: &[Row]) -> Option<u32> {
    let before = &rows[..rows.partition_point(|row| row.stage == Stage::Before)];
    let mut repeats = before.chunk_by(|a, b| a.slot == b.slot).map(<[Row]>::len);
    let first = repeats.next()?;
    if repeats.all(|len| len == first) { first.try_into().ok() } else { None }
}
