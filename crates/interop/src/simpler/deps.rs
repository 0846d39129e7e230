//! The `deps.json` sidecar: every submitted task, its tensors' addresses and its edges.

use std::collections::HashMap;
use std::path::Path;
use std::str::FromStr;

use argtape_abi::{DType, Lanes, MAX_TENSORS, Role, Slot, TaskId, View};
use argtape_model::Result;
use serde::Deserialize;

use super::fields::{AnyDType, Dims, FuncIds, Named, Number, Short};
use super::json::{Fault, Json};

#[derive(Debug, Default)]
pub(super) struct Deps {
    /// In the file's order.
    pub(super) tasks: Vec<Submit>,
    positions: HashMap<TaskId, usize>,
    /// By tensor id. An id stands for an address, and the size is that of the address's first use.
    pub(super) tensors: HashMap<u64, Allocation>,
    /// By successor.
    edges: Vec<Edge>,
}

#[derive(Debug)]
pub(super) struct Submit {
    pub(super) id: TaskId,
    /// In a manual scope the runtime looks for no edges of its own.
    pub(super) manual: bool,
    pub(super) early_dispatch: bool,
    pub(super) lanes: Option<Lanes>,
    pub(super) blocks: Option<u32>,
    pub(super) args: Option<Box<[Arg]>>,
}

impl Submit {
    /// Whether it is known to run no kernel, as a barrier or a Graph does.
    pub(super) fn is_idle(&self) -> bool {
        self.lanes == Some(Lanes::default())
    }

    /// Whether a dump of every argument should have records of it.
    pub(super) fn runs_a_kernel_on_tensors(&self) -> bool {
        self.lanes.is_some() && !self.is_idle() && !self.args().is_empty()
    }

    pub(super) fn args(&self) -> &[Arg] {
        self.args.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Arg {
    pub(super) slot: Slot,
    /// An output that the runtime allocates. It has no address yet when its task is submitted.
    pub(super) allocated: bool,
    /// `None` for a tensor that takes no part in dependencies.
    pub(super) role: Option<Role>,
    pub(super) used: Option<Use>,
}

/// A view of an existing buffer.
#[derive(Debug, Clone, Copy)]
pub(super) struct Use {
    pub(super) tensor: u64,
    pub(super) dtype: DType,
    pub(super) numel: u64,
    /// Bytes of the buffer before the view's start.
    pub(super) start: u64,
    /// Bytes of the buffer up to the view's end.
    pub(super) reach: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Allocation {
    pub(super) addr: u64,
    pub(super) bytes: Option<u64>,
    /// Our own addition, which leaves nothing to work out.
    pub(super) generation: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Edge {
    pub(super) pred: TaskId,
    succ: TaskId,
    /// The successor's slot, if the predecessor allocated that slot's buffer.
    pub(super) created: Option<Slot>,
    pub(super) waits: bool,
}

/// The words that matter among those that the file uses for scopes, types, sources and flags.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
enum Word {
    Manual,
    Input,
    Output,
    OutputExisting,
    Inout,
    Creator,
    Wait,
    #[default]
    Other,
}

impl FromStr for Word {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let words = [
            ("manual", Self::Manual),
            ("input", Self::Input),
            ("output", Self::Output),
            ("output_existing", Self::OutputExisting),
            ("inout", Self::Inout),
            ("creator", Self::Creator),
            ("wait", Self::Wait),
        ];
        let known = words.into_iter().find(|(name, _)| text.eq_ignore_ascii_case(name));
        Ok(known.map_or(Self::Other, |(_, word)| word))
    }
}

#[derive(Deserialize)]
struct TaskEntry {
    task_id: Number,
    #[serde(default)]
    scope: Named<Word>,
    #[serde(default)]
    early_dispatch: bool,
    kernel_ids: Option<FuncIds>,
    block_num: Option<u32>,
    args: Option<Vec<ArgEntry>>,
}

#[derive(Deserialize)]
struct ArgEntry {
    idx: Number,
    #[serde(default)]
    r#type: Named<Word>,
    tensor_id: Option<Number>,
    dtype: Option<Named<AnyDType>>,
    shape: Option<Dims>,
    strides: Option<Dims>,
    #[serde(default)]
    start_offset: Number,
}

#[derive(Deserialize)]
struct TensorEntry {
    tensor_id: Number,
    buffer_addr: Number,
    dtype: Option<Named<AnyDType>>,
    buffer_numel: Option<Number>,
    generation: Option<u32>,
}

#[derive(Deserialize)]
struct EdgeEntry {
    pred: Number,
    succ: Number,
    arg: Option<i64>,
    #[serde(default)]
    source: Named<Word>,
    flags: Option<Short<Named<Word>, 4>>,
}

impl ArgEntry {
    fn arg(&self) -> Result<Arg, Fault> {
        let slot = Slot::on_device(self.idx.0).filter(|slot| slot.index() < MAX_TENSORS);
        let slot =
            slot.ok_or_else(|| Fault::Refused(format!("a task has more than {MAX_TENSORS} tensors")))?;
        let role = match self.r#type.0 {
            Word::Input => Some(Role::Input),
            Word::Output | Word::OutputExisting => Some(Role::Output),
            Word::Inout => Some(Role::Inout),
            _ => None,
        };
        Ok(Arg { slot, allocated: self.r#type.0 == Word::Output, role, used: self.used() })
    }

    fn used(&self) -> Option<Use> {
        let Named(AnyDType(dtype)) = self.dtype?;
        let dims = self.shape?;
        let shape = dims.checked("shape").ok()?;
        let strides = self.strides?.checked("strides").ok()?;
        let view = View::new(dtype, &shape[..dims.len], &strides[..dims.len], self.start_offset.0).ok()?;
        let span = if view.numel() == 0 { 0..0 } else { view.span() };
        let tensor = self.tensor_id?.0;
        Some(Use { tensor, dtype, numel: view.numel(), start: span.start, reach: span.end })
    }
}

impl Deps {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut deps = Self::default();
        Json::read_file(path, |json, key| match key {
            "tasks" => json.array(|json| deps.add_task(&json.record()?)),
            "tensors" => json.array(|json| json.record().map(|entry| deps.add_tensor(&entry))),
            "edges" => json.array(|json| json.record().map(|entry| deps.add_edge(&entry))),
            _ => json.skip(),
        })?;
        deps.edges.sort_by_key(|edge| edge.succ);
        Ok(deps)
    }

    fn add_task(&mut self, entry: &TaskEntry) -> Result<(), Fault> {
        let id = TaskId(entry.task_id.0);
        if self.positions.insert(id, self.tasks.len()).is_some() {
            return Err(Fault::Malformed(format!("task {id} is listed twice")));
        }
        if entry.args.as_ref().is_some_and(|args| args.len() > MAX_TENSORS) {
            return Err(Fault::Refused(format!("task {id} has more than {MAX_TENSORS} tensors")));
        }
        self.tasks.push(Submit {
            id,
            manual: entry.scope.0 == Word::Manual,
            early_dispatch: entry.early_dispatch,
            lanes: entry.kernel_ids.map(|ids| ids.checked()).transpose()?.flatten().map(Lanes),
            blocks: entry.block_num.filter(|&blocks| blocks > 0),
            args: entry.args.as_ref().map(|args| args.iter().map(ArgEntry::arg).collect()).transpose()?,
        });
        Ok(())
    }

    fn add_tensor(&mut self, entry: &TensorEntry) {
        let dtype = entry.dtype.map(|Named(AnyDType(dtype))| dtype).filter(|&dtype| dtype != DType::Unknown);
        let bytes =
            dtype.zip(entry.buffer_numel).and_then(|(dtype, numel)| numel.0.checked_mul(dtype.size() as u64));
        let allocation = Allocation { addr: entry.buffer_addr.0, bytes, generation: entry.generation };
        self.tensors.insert(entry.tensor_id.0, allocation);
    }

    fn add_edge(&mut self, entry: &EdgeEntry) {
        let slot = entry.arg.and_then(|arg| Slot::on_device(arg.try_into().ok()?));
        self.edges.push(Edge {
            pred: TaskId(entry.pred.0),
            succ: TaskId(entry.succ.0),
            created: if entry.source.0 == Word::Creator { slot } else { None },
            waits: entry.flags.is_none_or(|flags| flags.kept().iter().any(|flag| flag.0 == Word::Wait)),
        });
    }

    /// Where the task is in the file.
    pub(super) fn position(&self, id: TaskId) -> Option<usize> {
        self.positions.get(&id).copied()
    }

    pub(super) fn task(&self, id: TaskId) -> Option<&Submit> {
        self.position(id).map(|position| &self.tasks[position])
    }

    pub(super) fn edges_into(&self, succ: TaskId) -> &[Edge] {
        let rest = &self.edges[self.edges.partition_point(|edge| edge.succ < succ)..];
        &rest[..rest.iter().take_while(|edge| edge.succ == succ).count()]
    }

    /// Whether every task comes after its predecessors. One thread writes the file's tasks as it
    /// submits them, so this fails only for a file that something else has sorted.
    pub(super) fn is_in_submit_order(&self) -> bool {
        let positions =
            self.edges.iter().filter_map(|edge| self.position(edge.pred).zip(self.position(edge.succ)));
        positions.into_iter().all(|(pred, succ)| pred <= succ)
    }

    pub(super) fn allocation(&self, arg: &Arg) -> Option<Allocation> {
        self.tensors.get(&arg.used?.tensor).copied()
    }
}
