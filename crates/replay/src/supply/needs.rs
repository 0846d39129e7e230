//! The buffers that a run reads and never writes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use argtape_abi::{DType, Slot, Stage};
use argtape_flow::{AccessIx, DepFold, Flow};
use argtape_model::{Buffer, Kernels, Stored, View};
use rangemap::RangeSet;

use crate::Result;

/// One buffer, and how tasks read it.
pub(super) struct Need {
    pub first: AccessIx,
    pub dtype: DType,
    pub buffer: Option<Buffer>,
    /// What the program and its kernels call it. The buffer's own name, if it has one, is the only one.
    pub names: BTreeSet<String>,
    pub views: Vec<View>,
    /// The largest view whose bytes were recorded.
    pub recorded: Option<(View, Stored)>,
    /// The reads whose bytes were not.
    pub missing: Vec<AccessIx>,
    /// A writer may have left no trace in the capture.
    pub is_unsure: bool,
}

/// What tells buffers apart, best first.
#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Buffer(u32),
    Name(&'a str, DType),
    Slot(Kernels, Slot, u32),
}

/// What tasks write, in this run and in those before it on its rank.
#[derive(Default)]
pub(super) struct Writes {
    buffers: HashSet<u32>,
    /// Where the lives of an address cannot be relied on.
    addresses: RangeSet<u64>,
    names: HashSet<String>,
    /// The names of those that no buffer of this run is known to hold.
    unplaced_names: HashSet<String>,
    shapes: HashSet<(DType, Vec<u32>)>,
    earlier_shapes: HashSet<(DType, Vec<u32>)>,
    dtypes: HashSet<DType>,
}

fn name_of(flow: &Flow, access: AccessIx) -> Option<&str> {
    let of_buffer = flow.buffer_of(access).and_then(|buffer| flow.run.buffer_name(buffer));
    of_buffer.or_else(|| flow.run.argument_name(flow.task_of(access), flow.access(access).slot, None))
}

fn addresses(flow: &Flow, access: AccessIx) -> Option<std::ops::Range<u64>> {
    let base = flow.buffer_of(access)?.addr.0;
    let span = flow.view(access).span();
    let range = base.saturating_add(span.start)..base.saturating_add(span.end);
    if range.is_empty() { None } else { Some(range) }
}

impl Writes {
    pub fn of(flow: &Flow, earlier: &[Arc<Flow>]) -> Self {
        let mut writes = Self::default();
        writes.add(flow, false);
        for flow in earlier {
            writes.add(flow, true);
        }
        writes
    }

    fn add(&mut self, flow: &Flow, is_earlier: bool) {
        let mut seen = HashSet::new();
        for write in flow.in_order().filter(|&access| flow.access(access).role.writes()) {
            let access = flow.access(write);
            if !seen.insert((access.buffer, access.view, flow.task_of(write).kernels, access.slot)) {
                continue;
            }
            let view = flow.view(write);
            let name = name_of(flow, write).map(str::to_owned);
            let shape = (view.dtype(), view.shape().to_vec());
            if is_earlier {
                self.earlier_shapes.insert(shape.clone());
            } else {
                self.buffers.extend(access.buffer);
            }
            if is_earlier || !flow.run.meta().facts.roles_are_reliable {
                self.addresses.extend(addresses(flow, write));
            }
            if is_earlier || access.buffer.is_none() {
                self.unplaced_names.extend(name.clone());
            }
            self.names.extend(name);
            self.shapes.insert(shape);
            self.dtypes.insert(view.dtype());
        }
    }

    /// Whether a task, or another rank, may have written what this slot holds.
    fn may_reach(&self, flow: &Flow, read: AccessIx) -> bool {
        let meta = flow.run.meta();
        let name = name_of(flow, read);
        let Some((number, buffer)) = flow.access(read).buffer.zip(flow.buffer_of(read)) else {
            let view = flow.view(read);
            return flow.access(read).role.writes()
                || name.is_some_and(|name| self.names.contains(name))
                || self.shapes.contains(&(view.dtype(), view.shape().to_vec()));
        };
        // What the host hands over is the first life of its address. A later one was made, or written unseen, in the run.
        let is_later_life = buffer.generation > 0 && !meta.facts.roles_are_reliable;
        self.buffers.contains(&number)
            || is_later_life
            || meta.window_of(buffer).is_some()
            || addresses(flow, read).is_some_and(|range| self.addresses.overlaps(&range))
            || name.is_some_and(|name| self.unplaced_names.contains(name))
    }

    /// Whether only its name can tell this buffer from one that a task wrote.
    pub fn resemble(&self, need: &Need) -> bool {
        let is_as_earlier = |view: &View| self.earlier_shapes.contains(&(need.dtype, view.shape().to_vec()));
        need.is_unsure && self.dtypes.contains(&need.dtype) || need.views.iter().any(is_as_earlier)
    }
}

/// Whether the task waits for one whose writes the capture may not show.
fn follows_unseen_writes(flow: &Flow, read: AccessIx, any_dep: &mut DepFold<'_, bool>) -> bool {
    let task = flow.access(read).task;
    let is_cut_out =
        flow.run.meta().facts.is_subset && flow.task_of(read).deps().len() > flow.order.deps(task).len();
    is_cut_out || any_dep.sum(task, |dep| flow.hides_tensors(dep))
}

/// In the order of their first reads.
pub(super) fn find(flow: &Flow, writes: &Writes) -> Result<Vec<Need>> {
    let mut needs: Vec<Need> = Vec::new();
    let mut known = HashMap::new();
    let mut views = HashSet::new();
    let mut any_dep = DepFold::any(&flow.order);
    let has_losses = flow.has_losses();
    let reads = flow.in_order().filter(|&access| flow.access(access).role.reads());
    for read in reads.filter(|&read| !writes.may_reach(flow, read)) {
        let access = flow.access(read);
        let view = flow.view(read);
        let name = name_of(flow, read);
        let key = match (access.buffer, name) {
            (Some(buffer), _) => Key::Buffer(buffer),
            (None, Some(name)) => Key::Name(name, view.dtype()),
            (None, None) => Key::Slot(flow.task_of(read).kernels, access.slot, access.view),
        };
        let at = *known.entry(key).or_insert(needs.len());
        if at == needs.len() {
            needs.push(Need {
                first: read,
                dtype: view.dtype(),
                buffer: flow.buffer_of(read).copied(),
                names: BTreeSet::new(),
                views: Vec::new(),
                recorded: None,
                missing: Vec::new(),
                is_unsure: has_losses || access.buffer.is_none(),
            });
        }
        let need = &mut needs[at];
        need.names.extend(name.map(str::to_owned));
        if views.insert((at, access.view)) {
            need.views.push(view.clone());
        }
        match flow.stored(read, Stage::Before)? {
            Some(stored)
                if need.recorded.as_ref().is_none_or(|(largest, _)| largest.bytes() < view.bytes()) =>
            {
                need.recorded = Some((view.clone(), stored));
            }
            Some(_) => {}
            None => {
                need.is_unsure |= follows_unseen_writes(flow, read, &mut any_dep);
                need.missing.push(read);
            }
        }
    }
    Ok(needs)
}
