//! What `deps.json` tells of a dump's tasks.

use std::collections::{HashMap, HashSet};

use argtape_abi::{DType, FuncId, TaskId};
use argtape_model::{Kernels, Task};

use super::deps::{Deps, Submit};
use super::nested::Nested;
use super::records::Records;

/// The most edges that are walked to order tasks around those that have no records.
const MAX_BRIDGED_EDGES: usize = 1 << 24;

fn is_listed(deps: &Deps, nested: &Nested, task: &Task) -> bool {
    deps.position(task.id).is_some() || nested.place(task.id).is_some()
}

/// Where `deps` contradicts the manifest. File names are fixed, so a sidecar can be a leftover.
pub(super) fn disagreement(
    deps: &Deps,
    nested: &Nested,
    tasks: &[Task],
    records: &Records,
) -> Option<String> {
    if !tasks.is_empty() && !tasks.iter().any(|task| is_listed(deps, nested, task)) {
        return Some("it lists none of this dump's tasks".into());
    }
    tasks.iter().find_map(|task| {
        let submit = deps.task(task.id)?;
        let listed = |func: FuncId| submit.lanes.is_none_or(|lanes| lanes.funcs().any(|other| other == func));
        if !task.funcs().all(listed) {
            return Some(format!("task {} runs other kernels there", task.id));
        }
        records.rows_of(task.id).iter().find_map(|row| {
            let used = submit.args().iter().find(|arg| arg.slot == row.slot)?.used?;
            let view = records.view(row)?;
            let same = view.numel() == used.numel && [used.dtype, DType::Unknown].contains(&view.dtype());
            (!same).then(|| format!("task {} has another tensor in slot {} there", task.id, row.slot))
        })
    })
}

/// Adds kernels, counts, order and dependencies to `tasks`, which are sorted by id. Returns a
/// warning if the dependencies had to be left out.
///
/// The file has no edges inside a Graph. Each inner task is taken to wait for the one before it, which
/// is an order that its true edges allow, and in which no two of them can look like a race.
pub(super) fn describe(deps: &Deps, nested: &Nested, tasks: &mut [Task]) -> Option<String> {
    // A task of unknown position would sort last, perhaps after its own consumers.
    let ordered = deps.is_in_submit_order() && tasks.iter().all(|task| is_listed(deps, nested, task));
    let numbers = submit_numbers(deps, nested);
    let mut bridge = Bridge {
        deps,
        nested,
        recorded: tasks.iter().map(|task| task.id).collect(),
        behind: HashMap::new(),
        budget: MAX_BRIDGED_EDGES,
    };
    let mut within_limit = true;
    for task in tasks.iter_mut() {
        let (listed, node) = nested.place(task.id).unwrap_or((task.id, 0));
        let Some(position) = deps.position(listed) else { continue };
        if listed == task.id {
            describe_task(task, &deps.tasks[position]);
        }
        task.submitted = ordered.then_some(numbers[position] + node as u64);
        if node > 0 {
            task.deps = Some([nested.inside(listed)[node - 1]].into());
        } else if within_limit {
            task.deps = bridge.dependencies(listed).map(Into::into);
            within_limit = task.deps.is_some();
        }
    }
    if within_limit {
        return None;
    }
    tasks.iter_mut().for_each(|task| task.deps = None);
    Some(format!(
        "the dependencies are left out: more than {MAX_BRIDGED_EDGES} of them lead through tasks that have no records"
    ))
}

/// Whether `tasks`, which are sorted by id, has every task that runs a kernel and that nothing waits for.
pub(super) fn has_last_tasks(deps: &Deps, tasks: &[Task]) -> bool {
    let awaited: HashSet<TaskId> =
        deps.tasks.iter().flat_map(|submit| deps.edges_into(submit.id)).map(|edge| edge.pred).collect();
    let is_last = |submit: &&Submit| !submit.is_idle() && !awaited.contains(&submit.id);
    let is_recorded = |submit: &Submit| tasks.binary_search_by_key(&submit.id, |task| task.id).is_ok();
    deps.tasks.iter().filter(is_last).all(is_recorded)
}

fn describe_task(task: &mut Task, submit: &Submit) {
    if let Some(lanes) = submit.lanes
        && !submit.is_idle()
    {
        task.kernels = Kernels::Placed(lanes);
    }
    task.blocks = submit.blocks.or(task.blocks);
    task.tensors = submit.args.as_ref().map(|args| args.len() as u16);
    task.early_dispatch = submit.early_dispatch;
}

/// Each listed task's number in the order of submission, with room for the tasks inside it.
fn submit_numbers(deps: &Deps, nested: &Nested) -> Vec<u64> {
    let mut numbers = Vec::with_capacity(deps.tasks.len());
    let mut next = 0;
    for submit in &deps.tasks {
        numbers.push(next);
        next += nested.inside(submit.id).len().max(1) as u64;
    }
    numbers
}

/// Follows edges through the tasks that the dump has no records of: barriers, and unmarked tasks.
struct Bridge<'a> {
    deps: &'a Deps,
    nested: &'a Nested,
    recorded: HashSet<TaskId>,
    /// For a task without records, the nearest recorded tasks that it waited for; for a Graph, its tasks.
    behind: HashMap<TaskId, Box<[TaskId]>>,
    budget: usize,
}

impl<'a> Bridge<'a> {
    fn waited_for(&self, id: TaskId) -> impl Iterator<Item = TaskId> + use<'a> {
        let edges = self.deps.edges_into(id).iter();
        edges.filter(move |edge| edge.waits && edge.pred != id).map(|edge| edge.pred)
    }

    /// `None` once the budget is spent.
    fn dependencies(&mut self, id: TaskId) -> Option<Box<[TaskId]>> {
        let mut found = Vec::new();
        for pred in self.waited_for(id).filter(|pred| !self.recorded.contains(pred)).collect::<Vec<_>>() {
            self.explore(pred)?;
            // It has no entry in the capture, but a reader should see that something ran there.
            if self.deps.task(pred).is_some_and(|submit| !submit.is_idle()) {
                found.push(pred);
            }
        }
        self.join(id, found)
    }

    /// Fills in `behind` for `start` and the unrecorded tasks before it. A chain can be long, so this
    /// keeps its own stack.
    fn explore(&mut self, start: TaskId) -> Option<()> {
        let mut stack = vec![(start, false)];
        while let Some((id, expanded)) = stack.pop() {
            if expanded {
                let joined = self.join(id, Vec::new())?;
                self.behind.insert(id, joined);
            } else if let inner @ [_, ..] = self.nested.inside(id) {
                self.behind.entry(id).or_insert_with(|| inner.into());
            } else if !self.recorded.contains(&id) && !self.behind.contains_key(&id) {
                // An entry made now ends any cycle.
                self.behind.insert(id, Box::default());
                stack.push((id, true));
                stack.extend(self.waited_for(id).map(|pred| (pred, false)));
            }
        }
        Some(())
    }

    fn join(&mut self, id: TaskId, mut found: Vec<TaskId>) -> Option<Box<[TaskId]>> {
        for pred in self.waited_for(id) {
            match self.behind.get(&pred) {
                Some(behind) => {
                    self.budget = self.budget.checked_sub(behind.len())?;
                    found.extend(behind.iter().filter(|&&earlier| earlier != id));
                }
                None => found.push(pred),
            }
        }
        found.sort_unstable();
        found.dedup();
        Some(found.into())
    }
}
