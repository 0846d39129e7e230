//! Tasks packed into a third of their size. A long run's tasks would otherwise take most of the memory of a pass.

use std::borrow::Cow;

use argtape_abi::{Lanes, TaskId};

use crate::{Kernels, Task, TaskState};

const MAX_DEPS: usize = 3;
/// A state's code is its position here.
const STATES: [TaskState; 4] =
    [TaskState::Unknown, TaskState::Submitted, TaskState::Dispatched, TaskState::Completed];

/// A task that has no times, names or joins, few dependencies and small numbers. A number that may be unknown is
/// held plus one, and as 0 if it is.
#[derive(Debug, Clone, Copy)]
struct Packed {
    id: TaskId,
    events: [u32; 3],
    /// The task's id minus each dependency's.
    distances: [u32; MAX_DEPS],
    dep_count: u8,
    funcs: [u16; 3],
    is_placed: bool,
    blocks: u16,
    tensors: u8,
    scalars: u8,
    state: u8,
    early_dispatch: bool,
    communicates: bool,
}

/// `None` if it does not fit.
fn pack<T: TryFrom<u64>>(number: Option<impl Into<u64>>) -> Option<T> {
    number.map_or(Some(0), |number| number.into().checked_add(1))?.try_into().ok()
}

impl Packed {
    fn of(task: &Task) -> Option<Self> {
        let Task { id, kernels, deps, timing: None, names: None, .. } = task else { return None };
        let mut distances = [0; MAX_DEPS];
        if let Some(deps) = deps {
            if deps.joins().is_some() || deps.len() > MAX_DEPS {
                return None;
            }
            for (distance, dep) in distances.iter_mut().zip(deps) {
                *distance = id.0.wrapping_sub(dep.0).try_into().ok()?;
            }
        }
        Some(Self {
            id: *id,
            events: [pack(task.submitted)?, pack(task.dispatched)?, pack(task.completed)?],
            distances,
            dep_count: pack(deps.as_ref().map(|deps| deps.len() as u64))?,
            funcs: Lanes(kernels.places()).to_codes(),
            is_placed: matches!(kernels, Kernels::Placed(_)),
            blocks: pack(task.blocks)?,
            tensors: pack(task.tensors)?,
            scalars: pack(task.scalars)?,
            state: STATES.iter().position(|&state| state == task.state)? as u8,
            early_dispatch: task.early_dispatch,
            communicates: task.communicates,
        })
    }

    #[inline]
    fn task(&self) -> Task {
        let lanes = Lanes::from_codes(self.funcs);
        let [submitted, dispatched, completed] = self.events.map(|event| u64::from(event).checked_sub(1));
        let dep = |&distance: &u32| TaskId(self.id.0.wrapping_sub(distance.into()));
        let deps = |count: u8| self.distances[..count.into()].iter().map(dep).collect();
        Task {
            id: self.id,
            kernels: if self.is_placed { Kernels::Placed(lanes) } else { Kernels::Listed(lanes.0) },
            blocks: u32::from(self.blocks).checked_sub(1),
            tensors: u16::from(self.tensors).checked_sub(1),
            scalars: u16::from(self.scalars).checked_sub(1),
            deps: self.dep_count.checked_sub(1).map(deps),
            submitted,
            dispatched,
            completed,
            state: STATES[usize::from(self.state)],
            early_dispatch: self.early_dispatch,
            communicates: self.communicates,
            timing: None,
            names: None,
        }
    }
}

#[derive(Debug, Clone, Copy)]
enum Row {
    Packed(Packed),
    /// A position among the tasks that are held as they are.
    Whole(usize),
}

/// Tasks as a source gathers them, for a [`TaskTable`](crate::TaskTable).
#[derive(Debug, Default)]
pub struct TaskRows {
    rows: Vec<Row>,
    whole: Vec<Task>,
}

impl Row {
    fn new(task: Task, whole: &mut Vec<Task>) -> Self {
        if let Some(packed) = Packed::of(&task) {
            return Self::Packed(packed);
        }
        whole.push(task);
        Self::Whole(whole.len() - 1)
    }

    #[inline]
    fn task<'a>(&self, whole: &'a [Task]) -> Cow<'a, Task> {
        match *self {
            Self::Packed(packed) => Cow::Owned(packed.task()),
            Self::Whole(at) => Cow::Borrowed(&whole[at]),
        }
    }
}

impl TaskRows {
    /// With room for this many tasks.
    pub fn with_capacity(tasks: usize) -> Self {
        Self { rows: Vec::with_capacity(tasks), whole: Vec::new() }
    }

    /// The number of tasks.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Adds a task, whose id no other has.
    pub fn push(&mut self, task: Task) {
        self.rows.push(Row::new(task, &mut self.whole));
    }

    /// The id of the task at `position`, if there are as many.
    #[inline]
    pub fn id(&self, position: usize) -> Option<TaskId> {
        Some(match *self.rows.get(position)? {
            Row::Packed(Packed { id, .. }) => id,
            Row::Whole(at) => self.whole[at].id,
        })
    }

    /// Changes the task at `position`.
    pub fn edit(&mut self, position: usize, change: impl FnOnce(&mut Task)) {
        match self.rows[position] {
            Row::Whole(at) => change(&mut self.whole[at]),
            Row::Packed(packed) => {
                let mut task = packed.task();
                change(&mut task);
                self.rows[position] = Row::new(task, &mut self.whole);
            }
        }
    }

    #[inline]
    pub(crate) fn get(&self, position: usize) -> Cow<'_, Task> {
        self.rows[position].task(&self.whole)
    }

    pub(crate) fn is_mostly_packed(&self) -> bool {
        2 * self.whole.len() < self.rows.len()
    }

    pub(crate) fn sort_by_key<K: Ord>(&mut self, key: impl Fn(&Task) -> K) {
        self.rows.sort_unstable_by_key(|row| key(&row.task(&self.whole)));
        self.rows.shrink_to_fit();
        self.whole.shrink_to_fit();
    }

    /// In any order.
    pub(crate) fn into_tasks(mut self) -> Vec<Task> {
        for row in self.rows {
            if let Row::Packed(packed) = row {
                self.whole.push(packed.task());
            }
        }
        self.whole
    }
}
