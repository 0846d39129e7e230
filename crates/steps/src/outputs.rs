//! What is looked for among the steps: each write by itself, and each view of a group once it has settled.

use std::sync::Arc;

use argtape_abi::{DType, Scalar, Slot, Stage};
use argtape_flow::{Access, AccessIx, Contents, Flow, Part, TaskIx};
use argtape_model::{Kernels, Task, View};
use argtape_numeric::value_shape;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::reference::widen;
use crate::search::Values;

/// The most values in an output that is looked for.
const MOST_VALUES: u64 = 32 << 20;
/// The most of the run's own inputs that are looked for, and the most values in one.
const MOST_INPUTS: usize = 2048;
const MOST_INPUT_VALUES: u64 = 1 << 20;

/// Tasks with equal keys run the same code.
pub(crate) type KernelKey = (Kernels, Option<Arc<str>>);

pub(crate) fn kernel_key(task: &Task) -> KernelKey {
    (task.kernels, task.names.as_ref().and_then(|names| names.operator.clone()))
}

#[derive(Debug)]
pub(crate) struct Output {
    /// An index into [`Outputs::flows`].
    pub run: usize,
    /// One write, or the members of a group that have one view. Earliest first.
    pub writes: Vec<AccessIx>,
    /// An index into [`Outputs::siblings`].
    pub class: usize,
}

/// A view of bytes that no task wrote.
#[derive(Debug)]
pub(crate) struct Input {
    pub run: usize,
    pub read: AccessIx,
}

pub(crate) struct Outputs {
    pub flows: Vec<Arc<Flow>>,
    /// In the order of their first tasks.
    pub list: Vec<Output>,
    /// The outputs of each slot of each kernel.
    pub siblings: Vec<Vec<usize>>,
    pub inputs: Vec<Input>,
    /// For each run and access, its place in `list` if it writes, and else in `inputs`.
    places: Vec<Vec<Option<u32>>>,
}

fn shape_of(view: &View) -> Vec<u64> {
    value_shape(view.dtype(), &view.shape().iter().map(|&len| len.into()).collect::<Vec<_>>())
}

/// The values of `bytes`, which fill `view`. Those that `before` shows to have been there already are unchanged.
fn values_of(view: &View, bytes: &[u8], before: Option<&Contents>) -> Values {
    let dtype = view.dtype();
    let values = widen(dtype, bytes);
    let Some(before) = before else { return Values::new(dtype, &shape_of(view), values, |_| true) };
    let old = widen(dtype, &before.bytes);
    let mut changed = vec![true; values.len()];
    let value_at = |byte: usize| byte / dtype.size() * dtype.values_per_element();
    for range in before.known.iter() {
        for at in value_at(range.start)..value_at(range.end).min(old.len()).min(values.len()) {
            changed[at] = old[at].to_bits() != values[at].to_bits();
        }
    }
    Values::new(dtype, &shape_of(view), values, |at| changed[at])
}

/// The values that a task got in a slot, if they are all known.
pub(crate) fn values_read(flow: &Flow, read: AccessIx) -> Result<Option<Values>> {
    Ok(flow.before(read)?.into_whole().map(|bytes| values_of(flow.view(read), &bytes, None)))
}

/// Whether no earlier task wrote any of the slot's bytes.
pub(crate) fn is_unwritten(flow: &Flow, access: AccessIx) -> bool {
    matches!(flow.sets.part(flow.access(access).past), Part::Unwritten)
}

pub(crate) fn scalars_of(flow: &Flow, task: TaskIx) -> Result<Vec<(Slot, Scalar)>> {
    let records = flow.run.records(flow.order.task(task).id)?;
    let given = records.iter().filter(|record| record.copy == 0 && record.stage == Stage::Before);
    Ok(given.filter_map(|record| Some((record.slot, record.scalar()?))).collect())
}

impl Outputs {
    pub fn of(flows: Vec<Arc<Flow>>) -> Self {
        let mut new =
            Self { flows, list: Vec::new(), siblings: Vec::new(), inputs: Vec::new(), places: Vec::new() };
        let mut classes: FxHashMap<(KernelKey, Slot), usize> = FxHashMap::default();
        for (run, flow) in new.flows.iter().enumerate() {
            let mut places = vec![None; flow.access_count()];
            let mut groups = FxHashMap::default();
            let mut inputs = FxHashMap::default();
            for at in flow.in_order().filter(|&at| flow.view(at).numel() > 0) {
                let access = flow.access(at);
                if access.role.writes() {
                    let next = new.list.len();
                    let place = match flow.group_of(at) {
                        Some(group) => *groups.entry((group, access.view)).or_insert(next),
                        None => next,
                    };
                    if place == next {
                        let key = (kernel_key(flow.task_of(at)), access.slot);
                        let class = *classes.entry(key).or_insert(new.siblings.len());
                        new.siblings.resize_with(classes.len(), Vec::new);
                        new.siblings[class].push(place);
                        new.list.push(Output { run, writes: Vec::new(), class });
                    }
                    new.list[place].writes.push(at);
                    places[at] = Some(place as u32);
                } else if is_unwritten(flow, at) && flow.view(at).numel() <= MOST_INPUT_VALUES {
                    // Without addresses, nothing tells that two reads are of the same bytes.
                    let key = (access.buffer.ok_or(at), access.view);
                    if !inputs.contains_key(&key) && new.inputs.len() < MOST_INPUTS {
                        inputs.insert(key, new.inputs.len() as u32);
                        new.inputs.push(Input { run, read: at });
                    }
                    places[at] = inputs.get(&key).copied();
                }
            }
            new.places.push(places);
        }
        new
    }

    pub fn flow(&self, output: usize) -> &Flow {
        &self.flows[self.list[output].run]
    }

    /// Its first write.
    pub fn write(&self, output: usize) -> AccessIx {
        self.list[output].writes[0]
    }

    /// The task, slot, role and buffer of that write.
    pub fn access(&self, output: usize) -> Access {
        self.flow(output).access(self.write(output))
    }

    /// The code that its first task runs.
    pub fn kernel(&self, output: usize) -> KernelKey {
        kernel_key(self.flow(output).task_of(self.write(output)))
    }

    /// The inputs and in-outs of its first task.
    pub fn reads(&self, output: usize) -> impl Iterator<Item = AccessIx> {
        self.flow(output).reads_of(self.access(output).task)
    }

    /// Those of them that are among `inputs`.
    pub fn own_inputs(&self, output: usize) -> impl Iterator<Item = usize> {
        self.reads(output).filter_map(move |read| self.of_read(self.list[output].run, read))
    }

    pub fn view(&self, output: usize) -> &View {
        self.flow(output).view(self.write(output))
    }

    pub fn shape(&self, output: usize) -> Vec<u64> {
        shape_of(self.view(output))
    }

    pub fn siblings_of(&self, output: usize) -> &[usize] {
        &self.siblings[self.list[output].class]
    }

    /// The output that a write is, or is part of.
    pub fn of_write(&self, run: usize, write: AccessIx) -> Option<usize> {
        let place = self.places[run][write]? as usize;
        if self.flows[run].access(write).role.writes() { Some(place) } else { None }
    }

    /// The own input that a read is, if it is looked for.
    pub fn of_read(&self, run: usize, read: AccessIx) -> Option<usize> {
        let place = self.places[run][read]? as usize;
        if self.flows[run].access(read).role.writes() { None } else { Some(place) }
    }

    pub fn of_task(&self, run: usize, task: TaskIx) -> impl Iterator<Item = usize> {
        self.flows[run].of_task(task).filter_map(move |access| self.of_write(run, access))
    }

    /// The outputs of its first task, itself among them.
    pub fn of_first_task(&self, output: usize) -> impl Iterator<Item = usize> {
        self.of_task(self.list[output].run, self.access(output).task)
    }

    /// The outputs that a slot held before its task.
    pub fn behind(&self, run: usize, access: AccessIx) -> impl Iterator<Item = usize> {
        let flow = &self.flows[run];
        let writes = flow.sets.list(flow.access(access).past);
        writes.into_iter().filter_map(move |write| self.of_write(run, write))
    }

    /// The outputs of all its tasks, itself among them.
    pub fn beside(&self, output: usize) -> FxHashSet<usize> {
        let Output { run, writes, .. } = &self.list[output];
        writes.iter().flat_map(|&write| self.of_task(*run, self.flows[*run].access(write).task)).collect()
    }

    /// The writes whose records may show the output settled, likeliest first.
    pub fn last_writers(&self, output: usize) -> Result<Vec<AccessIx>> {
        self.flow(output).last_writers(self.write(output))
    }

    /// Its values, taking `last` to have ended last; `None` if the capture lacks them.
    pub fn load(&self, output: usize, last: Option<AccessIx>) -> Result<Option<Values>> {
        let flow = self.flow(output);
        let view = self.view(output);
        if view.numel() > MOST_VALUES || view.dtype() == DType::Unknown {
            return Ok(None);
        }
        let Some(last) = last else { return Ok(None) };
        let Some(bytes) = flow.settled_if_last(last)? else { return Ok(None) };
        let before =
            if self.access(output).role.reads() { Some(flow.before(self.write(output))?) } else { None };
        Ok(Some(values_of(view, &bytes, before.as_ref())))
    }

    pub fn load_input(&self, input: usize) -> Result<Option<Values>> {
        let Input { run, read } = self.inputs[input];
        let flow = &self.flows[run];
        if flow.view(read).dtype() == DType::Unknown {
            return Ok(None);
        }
        Ok(flow.recorded(read, Stage::Before)?.map(|bytes| values_of(flow.view(read), &bytes, None)))
    }
}
