//! What a capture knows of a task beside its arguments.

use std::sync::Arc;

use argtape_abi::{DeviceAddr, FuncId, Lanes, Slot, TaskId};

use crate::{Deps, Names, Position, SourceLine};

/// One dispatch. `None` means that the source does not tell.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Task {
    /// Unique within one run.
    pub id: TaskId,
    /// What it runs.
    pub kernels: Kernels,
    /// The number of SPMD blocks.
    pub blocks: Option<u32>,
    /// How many tensors it takes, recorded or not.
    pub tensors: Option<u16>,
    /// How many scalars and other values it takes, recorded or not.
    pub scalars: Option<u16>,
    /// The tasks that it waited for, each once. Some may have no entry in the capture.
    pub deps: Option<Deps>,
    /// When it was submitted: a number in the one order of all the run's events.
    pub submitted: Option<u64>,
    /// When it was dispatched, in the same order.
    pub dispatched: Option<u64>,
    /// When it completed, in the same order.
    pub completed: Option<u64>,
    /// How far it got.
    pub state: TaskState,
    /// Its consumers' inputs may have been recorded before it had finished writing them.
    pub early_dispatch: bool,
    /// Its kernels made communication calls.
    pub communicates: bool,
    /// When and where it ran.
    pub timing: Option<Box<Timing>>,
    /// Its operator, label, source line and arguments' names.
    pub names: Option<Arc<Names>>,
}

impl Task {
    /// A task of which only the id is known.
    pub fn new(id: TaskId) -> Self {
        Self {
            id,
            kernels: Kernels::default(),
            blocks: None,
            tensors: None,
            scalars: None,
            deps: None,
            submitted: None,
            dispatched: None,
            completed: None,
            state: TaskState::Unknown,
            early_dispatch: false,
            communicates: false,
            timing: None,
            names: None,
        }
    }

    /// The kernels in lane order; one that runs on two lanes comes twice. Empty when unknown.
    pub fn funcs(&self) -> impl Iterator<Item = FuncId> + use<> {
        self.kernels.funcs()
    }

    /// The known dependencies.
    pub fn deps(&self) -> &[TaskId] {
        self.deps.as_deref().unwrap_or_default()
    }

    /// See [`Names::operator`].
    pub fn operator(&self) -> Option<&str> {
        self.names.as_ref()?.operator.as_deref()
    }

    /// Whether it is the call of a whole module. It comes after the tasks inside it, and repeats their tensors.
    pub fn is_module(&self) -> bool {
        self.operator().is_some_and(|operator| operator.starts_with("Module."))
    }

    /// Whether it computes gradients, partly from tensors that its forward call saved and that have no slot.
    pub fn is_backward(&self) -> bool {
        self.operator().is_some_and(|name| name.ends_with(".backward") || name.ends_with(".parameters_grad"))
    }

    /// See [`Names::label`].
    pub fn label(&self) -> Option<&str> {
        self.names.as_ref()?.label.as_deref()
    }

    /// See [`Names::module`].
    pub fn module(&self) -> Option<&str> {
        self.names.as_ref()?.module.as_deref()
    }

    /// See [`Names::source`].
    pub fn source(&self) -> Option<&SourceLine> {
        self.names.as_ref()?.source.as_ref()
    }

    /// See [`Names::positions`].
    pub fn position(&self, slot: Slot) -> Option<&Position> {
        self.names.as_ref()?.positions.get(&slot)
    }

    /// See [`Names::arguments`].
    pub fn argument_name(&self, slot: Slot) -> Option<&str> {
        self.names.as_ref()?.arguments.get(&slot).map(|name| &**name)
    }
}

/// A task's kernels. Serializes as an array of func ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kernels {
    /// Each on its lane.
    Placed(Lanes),
    /// In lane order, without the idle lanes: the source does not say which lanes ran.
    Listed([Option<FuncId>; 3]),
}

impl Default for Kernels {
    fn default() -> Self {
        Self::Listed([None; 3])
    }
}

impl Kernels {
    /// See [`Task::funcs`].
    pub fn funcs(self) -> impl Iterator<Item = FuncId> {
        self.places().into_iter().flatten()
    }

    /// The three lanes, or the three places of the list.
    pub fn places(self) -> [Option<FuncId>; 3] {
        let (Self::Placed(Lanes(funcs)) | Self::Listed(funcs)) = self;
        funcs
    }
}

impl serde::Serialize for Kernels {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.funcs())
    }
}

/// The last thing known to have happened to a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaskState {
    /// The source has no events.
    Unknown,
    /// Submitted, never dispatched.
    Submitted,
    /// Dispatched, never completed.
    Dispatched,
    /// Completed.
    Completed,
    /// A kernel of the task crashed.
    Faulted {
        /// The signal; 0 for a Rust kernel's panic.
        signal: i32,
        /// The address that it tried to reach, or 0.
        addr: DeviceAddr,
    },
}

impl TaskState {
    /// The state after `event`. Events arrive in any order, and none undoes a later one.
    pub fn then(self, event: Self) -> Self {
        let stage = |state| match state {
            Self::Unknown => 0,
            Self::Submitted => 1,
            Self::Dispatched => 2,
            Self::Completed => 3,
            Self::Faulted { .. } => 4,
        };
        if stage(event) > stage(self) { event } else { self }
    }

    /// Whether the task was dispatched and never completed.
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Dispatched | Self::Faulted { .. })
    }
}

/// A task on the timeline, in nanoseconds on the run's clock.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Timing {
    /// The scheduler thread that dispatched it.
    pub scheduler: Option<u16>,
    /// When the scheduler took it up.
    pub dispatch: Option<u64>,
    /// When the scheduler was done with it.
    pub finish: Option<u64>,
    /// Time that schedulers spent recording it. No span includes this.
    pub recording: u64,
    /// One for each block and lane.
    pub spans: Vec<Span>,
}

impl Timing {
    /// From the first kernel's start to the last one's end.
    pub fn duration(&self) -> u64 {
        let start = self.spans.iter().map(|span| span.start).min().unwrap_or(0);
        self.spans.iter().map(|span| span.end).max().unwrap_or(0).saturating_sub(start)
    }
}

/// One call of a kernel on one core.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// An index into [`Meta::cores`](crate::Meta::cores).
    pub core: u16,
    /// When the kernel was entered.
    pub start: u64,
    /// When it returned.
    pub end: u64,
}

impl Span {
    /// A span from its parts.
    pub fn new(core: u16, start: u64, end: u64) -> Self {
        Self { core, start, end }
    }
}
