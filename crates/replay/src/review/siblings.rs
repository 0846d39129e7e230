//! In a capture that has neither addresses nor dependencies, only the values show that tasks share an in-out.

use argtape_abi::{Role, TaskId};
use argtape_flow::{AccessIx, Change, Flow, Samples, TaskIx};

use crate::Result;

/// How many tasks on either side are searched.
const REACH: usize = 128;

/// A task with other scalars whose records show the very changes that `write`'s do, in most of `elements`.
pub(super) fn ran_beside(flow: &Flow, write: AccessIx, elements: &[u64]) -> Result<Option<TaskId>> {
    let own = flow.access(write);
    let integers = flow.integers(own.task)?;
    let near = own.task.position().saturating_sub(REACH)..flow.task_count().min(own.task.position() + REACH);
    let mut members = vec![write];
    for task in TaskIx::range(near) {
        let is_alike =
            |&other: &AccessIx| flow.access(other).role == Role::Inout && flow.access(other).view == own.view;
        let is_other_kernel = flow.order.task(task).kernels != flow.task_of(write).kernels;
        if flow.of_task(task).any(|it| is_alike(&it)) && (is_other_kernel || flow.integers(task)? != integers)
        {
            members.extend(flow.of_task(task).filter(is_alike));
        }
    }
    let samples = Samples::take(flow, &members, flow.view(write), elements)?;
    let witness =
        |at: usize| (1..members.len()).find(|&other| overlap(samples.at(0, at), samples.at(other, at)));
    let witnesses: Vec<usize> = (0..elements.len()).filter_map(witness).collect();
    if 2 * witnesses.len() <= elements.len() {
        return Ok(None);
    }
    Ok(Some(flow.task_of(members[witnesses[0]]).id))
}

/// Whether two changes start or end at one value, which is no zero that any two buffers could hold.
fn overlap(ours: Change, theirs: Change) -> bool {
    let meet = |one: Option<f64>, other: Option<f64>| one == other && one != Some(0.0);
    ours.is_seen() && theirs.is_seen() && (meet(ours.after, theirs.after) || meet(ours.before, theirs.before))
}
