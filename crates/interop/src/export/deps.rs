//! Dependencies for formats that have no joins.

use argtape_abi::TaskId;
use argtape_flow::{Order, ShortDeps};
use argtape_model::{Deps, Run, Task};

use crate::Result;

/// For each of `tasks`, which are among those of `run`, a list that implies all that it waits for.
pub(super) fn lists(run: &Run, tasks: &[Task]) -> Result<Vec<Vec<TaskId>>> {
    let whole = |task: &Task| task.deps.as_ref().map(Deps::to_list).unwrap_or_default();
    let has_joins = tasks.iter().any(|task| task.deps.as_ref().and_then(Deps::joins).is_some());
    // A dependency that others imply can be left out only if the tasks between are written too.
    if !has_joins || tasks.len() < run.tasks()?.len() {
        return Ok(tasks.iter().map(whole).collect());
    }
    let order = Order::of(run)?;
    let mut short = ShortDeps::new(&order);
    Ok(tasks
        .iter()
        .map(|task| order.position(task.id).map_or_else(|| whole(task), |at| short.of(at)))
        .collect())
}
