//! The one filter over runs, tasks and records.

use std::collections::BTreeSet;
use std::sync::Arc;

use argtape_abi::{Role, Slot, Stage, TaskId};

use crate::{Buffer, Capture, Error, KernelRef, Meta, Record, Result, Run, SlotRef, Task, TaskTable, text};

/// Picks parts of a capture. An empty list allows everything; otherwise any of its entries must
/// match, and every list must.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Task ids.
    pub tasks: Vec<TaskId>,
    /// Kernels; a mixed task matches by any of its own.
    pub funcs: Vec<KernelRef>,
    /// Slots.
    pub slots: Vec<Slot>,
    /// More slots, by their arguments' names or their buffers'.
    pub args: Vec<String>,
    /// Stages.
    pub stages: Vec<Stage>,
    /// Roles.
    pub roles: Vec<Role>,
    /// Ranks.
    pub ranks: Vec<u32>,
    /// Dispatches.
    pub dispatches: Vec<u32>,
}

fn allows<T: PartialEq>(list: &[T], value: T) -> bool {
    list.is_empty() || list.contains(&value)
}

impl Filter {
    /// Only this task.
    pub fn task(id: TaskId) -> Self {
        Self { tasks: vec![id], ..Self::default() }
    }

    /// Whether the run's rank and dispatch pass.
    pub fn allows_run(&self, run: &Run) -> bool {
        allows(&self.ranks, run.rank()) && allows(&self.dispatches, run.dispatch())
    }

    /// Whether the task's id and kernels pass.
    pub fn allows_task(&self, task: &Task, meta: &Meta) -> bool {
        allows(&self.tasks, task.id)
            && (self.funcs.is_empty() || self.funcs.iter().any(|func| func.matches(task, meta)))
    }

    /// Whether the record's slot, stage and role pass. Only [`Filter::allows_argument`] can go by names.
    pub fn allows_record(&self, record: &Record) -> bool {
        allows(&self.slots, record.slot)
            && allows(&self.stages, record.stage)
            && allows(&self.roles, record.role)
    }

    /// Whether a slot of `task` that holds `buffer` passes, by its number or by a name.
    pub fn allows_slot(&self, run: &Run, task: &Task, slot: Slot, buffer: Option<&Buffer>) -> bool {
        if self.args.is_empty() {
            return allows(&self.slots, slot);
        }
        self.slots.contains(&slot) || self.args.iter().any(|name| run.is_named(task, slot, buffer, name))
    }

    /// Whether the slot or name, the stage and the role of one of `task`'s records pass.
    pub fn allows_argument(&self, run: &Run, task: &Task, record: &Record) -> bool {
        self.allows_slot(run, task, record.slot, record.buffer())
            && allows(&self.stages, record.stage)
            && allows(&self.roles, record.role)
    }

    /// Also lets these arguments pass.
    pub fn add_slots(&mut self, slots: impl IntoIterator<Item = SlotRef>) {
        for slot in slots {
            match slot {
                SlotRef::Number(slot) => self.slots.push(slot),
                SlotRef::Name(name) => self.args.push(name),
            }
        }
    }

    /// The slot that `wanted` is in every task that passes. It is an error if there is no such one slot.
    pub fn slot_of(&self, capture: &Capture, wanted: &SlotRef) -> Result<Slot> {
        let name = match wanted {
            SlotRef::Number(slot) => return Ok(*slot),
            SlotRef::Name(name) => name,
        };
        let tasks = Self {
            slots: Vec::new(),
            args: Vec::new(),
            stages: Vec::new(),
            roles: Vec::new(),
            ..self.clone()
        };
        let named = Self { args: vec![name.clone()], ..tasks.clone() };
        named.require_match(capture)?;
        let mut slots = BTreeSet::new();
        tasks.for_each(capture, |run, task, mut records| {
            records.retain(|record| named.allows_argument(run, task, record));
            slots.extend(records.iter().map(|record| record.slot));
            if !records.is_empty() {
                return Ok(());
            }
            let kernel = run.meta().describe_task(task);
            Err(Error::NoMatch(format!(
                "task {}, {kernel}, has no argument {wanted}; pick tasks with --task or --func",
                task.id
            )))
        })?;
        match slots.first() {
            Some(&only) if slots.len() == 1 => Ok(only),
            _ => {
                Err(Error::NoMatch(format!("{wanted} is in slots {}; give the number", text::list(slots, 8))))
            }
        }
    }

    /// Whether it names tasks or kernels, and so may leave out whole tasks.
    pub fn picks_tasks(&self) -> bool {
        !(self.tasks.is_empty() && self.funcs.is_empty())
    }

    /// Whether it leaves out some records of a task that passes.
    pub fn picks_records(&self) -> bool {
        !(self.slots.is_empty() && self.args.is_empty() && self.stages.is_empty() && self.roles.is_empty())
    }

    /// Calls `visit` with each task that passes, in order, and those of its records that do.
    ///
    /// When the filter names slots, stages or roles, a task with no such record does not pass. A
    /// filter that passes nothing is an error that says what exists.
    pub fn for_each<E: From<Error>>(
        &self,
        capture: &Capture,
        mut visit: impl FnMut(&Run, &Task, Vec<Record>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.require_match(capture)?;
        for run in capture.runs().iter().filter(|run| self.allows_run(run)) {
            for task in self.candidates(run)?.iter().filter(|task| self.allows_task(task, run.meta())) {
                let mut records = run.records(task.id)?;
                records.retain(|record| self.allows_argument(run, task, record));
                if !records.is_empty() || !self.picks_records() {
                    visit(run, task, records)?;
                }
            }
        }
        Ok(())
    }

    /// The run's tasks; only the named ones, if any are, since loading all can be slow.
    pub fn candidates(&self, run: &Run) -> Result<Arc<TaskTable>> {
        if self.tasks.is_empty() {
            return run.tasks();
        }
        let ids: BTreeSet<TaskId> = self.tasks.iter().copied().collect();
        let found: Result<Vec<Task>> = ids.into_iter().filter_map(|id| run.task(id).transpose()).collect();
        Ok(TaskTable::new(found?).into())
    }

    /// Fails, saying what exists, if the filter is not empty and passes nothing in `capture`, or
    /// names a task or a kernel that no run has.
    pub fn require_match(&self, capture: &Capture) -> Result<()> {
        if *self == Self::default() {
            return Ok(());
        }
        let path = capture.path().display();
        let runs: Vec<&Run> = capture.runs().iter().filter(|run| self.allows_run(run)).collect();
        if runs.is_empty() {
            let places =
                capture.runs().iter().map(|run| format!("rank {} dispatch {}", run.rank(), run.dispatch()));
            return Err(Error::NoMatch(format!(
                "{path} has no such rank and dispatch; it has {}",
                text::list(places, 16)
            )));
        }
        self.funcs.iter().try_for_each(|kernel| require_kernel(capture, &runs, kernel))?;
        self.tasks.iter().try_for_each(|&id| require_task(capture, &runs, id))?;
        self.require_record(capture, &runs)
    }

    /// Fails unless a task of `runs` passes, with a record that does if the filter picks records.
    fn require_record(&self, capture: &Capture, runs: &[&Run]) -> Result<()> {
        let mut seen = BTreeSet::new();
        let mut any_task = false;
        for run in runs {
            for task in self.candidates(run)?.iter().filter(|task| self.allows_task(task, run.meta())) {
                any_task = true;
                if !self.picks_records() {
                    return Ok(());
                }
                for record in run.records(task.id)? {
                    if self.allows_argument(run, task, &record) {
                        return Ok(());
                    }
                    let name = match run.argument_name(task, record.slot, record.buffer()) {
                        Some(name) if !self.args.is_empty() => format!(" `{name}`"),
                        _ => String::new(),
                    };
                    seen.insert((record.slot, name, record.stage, record.role));
                }
            }
        }
        let path = capture.path().display();
        if !any_task {
            let kernels = kernels_of(runs);
            return Err(Error::NoMatch(format!(
                "no task of {path} passes all the filters; its kernels are {kernels}"
            )));
        }
        let slots =
            seen.iter().map(|(slot, name, stage, role)| format!("slot {slot}{name} ({role}, {stage})"));
        let have = if seen.is_empty() { "no records".into() } else { text::list(slots, 24) };
        Err(Error::NoMatch(format!("no record of {path} passes the filters; the chosen tasks have {have}")))
    }
}

fn require_kernel(capture: &Capture, runs: &[&Run], wanted: &KernelRef) -> Result<()> {
    let has = |run: &&Run| {
        let counts = &run.summary().counts;
        let has_label =
            || run.tasks().is_ok_and(|tasks| tasks.iter().any(|task| wanted.is_label(task.label())));
        counts.funcs().any(|func| wanted.names(func, run.meta()))
            || counts.operators.keys().any(|operator| wanted.names_operator(operator))
            || !counts.operators.is_empty() && has_label()
    };
    if runs.iter().any(has) {
        return Ok(());
    }
    let path = capture.path().display();
    Err(Error::NoMatch(format!(
        "no task of {path} runs kernel {wanted}; its kernels are {}",
        kernels_of(runs)
    )))
}

fn require_task(capture: &Capture, runs: &[&Run], id: TaskId) -> Result<()> {
    for run in runs {
        if run.task(id)?.is_some() {
            return Ok(());
        }
    }
    let tasks = runs[0].tasks()?;
    let ids = || tasks.iter().map(|task| task.id);
    let exists = match ids().min().zip(ids().max()) {
        Some((low, high)) => format!("{}, from {low} to {high}", text::count(tasks.len() as u64, "task")),
        None => "no tasks".into(),
    };
    let path = capture.path().display();
    Err(Error::NoMatch(format!("{path} has no task {id}; {}it has {exists}", runs[0].place())))
}

fn kernels_of(runs: &[&Run]) -> String {
    let described = runs
        .iter()
        .flat_map(|run| run.summary().counts.kernels.keys().map(|&kernels| run.meta().describe(kernels)));
    let operators = runs.iter().flat_map(|run| run.summary().counts.operators.keys());
    let described: BTreeSet<String> = described.chain(operators.map(ToString::to_string)).collect();
    if described.is_empty() { "none".into() } else { text::list(described, 24) }
}
