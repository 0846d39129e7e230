//! Which buffer each tensor argument lies in, worked out from `deps.json`.
//!
//! The file gives an address for every argument but the outputs that the runtime allocates, and its
//! `version` is a number that the program chooses, not a count of an address's lives. Two facts about
//! the runtime fill the gaps. A task's first use of a buffer from a given creator has a `creator`
//! edge; and a task's outputs are allocated side by side in slot order, each rounded up to 1024 bytes.

use std::collections::{BTreeSet, HashMap, HashSet};

use argtape_abi::{DeviceAddr, Role, Slot, TaskId, View};
use argtape_model::Buffer;

use super::deps::{Arg, Deps, Submit, Use};
use super::heap::{self, OUTPUT_ALIGN, Placed, padded};
use super::nested::Nested;
use super::records::Records;

/// The buffers of a run.
#[derive(Debug, Default)]
struct Buffers {
    list: Vec<Buffer>,
    /// The latest life of each address: its index in `list`, and its creator if that is known.
    current: HashMap<u64, (usize, Option<TaskId>)>,
    by_creator: HashMap<(u64, TaskId), usize>,
    /// By tensor id, the buffers whose generation the file states.
    stated: HashMap<u64, usize>,
    /// The lives that a manual scope began, whose creator no edge has named yet, each with its last user.
    unclaimed: HashMap<usize, TaskId>,
}

/// A use of a buffer whose creator an edge names.
#[derive(Debug, Clone, Copy)]
struct CreatedUse {
    creator: TaskId,
    addr: u64,
    used: Use,
    /// Where the consumer is in the file. Its other arguments have no edge if they have the same creator.
    consumer: usize,
}

/// Gives each tensor of `records` its buffer, where that can be told.
pub(super) fn assign(deps: &Deps, nested: &Nested, records: &mut Records) {
    let created_uses = created_uses(deps);
    let mut in_manual_scopes = heap::place(deps, records);
    let mut buffers = Buffers::default();
    for submit in &deps.tasks {
        buffers.assign_existing(deps, nested, submit, records);
        let seen = &created_uses[created_uses.partition_point(|seen| seen.creator < submit.id)..];
        let seen = &seen[..seen.iter().take_while(|seen| seen.creator == submit.id).count()];
        let placed = if seen.is_empty() {
            in_manual_scopes.remove(&submit.id).unwrap_or_default()
        } else {
            let outputs = submit.args().iter().filter(|arg| arg.allocated);
            let outputs: Vec<_> =
                outputs.map(|arg| (arg.slot, records.view_at(submit.id, arg.slot))).collect();
            place_outputs(deps, &outputs, seen)
        };
        for (slot, addr, bytes) in placed {
            records.set_buffer(submit.id, slot, buffers.begin_life(addr, Some(submit.id), bytes));
        }
    }
    records.buffers = buffers.list;
}

impl Buffers {
    /// Assigns the arguments of `submit` that it does not allocate, and the inputs of its Graph's first task.
    fn assign_existing(&mut self, deps: &Deps, nested: &Nested, submit: &Submit, records: &mut Records) {
        let mut used = Vec::new();
        for (arg, creator) in submit.args().iter().zip(creators(deps, submit)) {
            if let Some(index) = self.used(deps, submit, arg, creator) {
                records.set_buffer(submit.id, arg.slot, index);
                used.push((arg, index));
            }
        }
        if used.len() == submit.args().len()
            && let Some(node) = nested.first_node(submit.id)
        {
            let reads = records.rows_of(node).iter().filter(|row| row.role.reads());
            let held = reads.filter_map(|row| Some((row.slot, only_holder(&used, &records.view(row)?)?)));
            for (slot, index) in held.collect::<Vec<_>>() {
                records.set_buffer(node, slot, index);
            }
        }
        if !nested.inside(submit.id).is_empty() {
            self.forget_writers(&used);
        }
    }

    fn begin_life(&mut self, addr: u64, creator: Option<TaskId>, bytes: Option<u64>) -> usize {
        let index = self.list.len();
        let earlier = self.current.insert(addr, (index, creator));
        let generation = earlier.map_or(0, |(earlier, _)| self.list[earlier].generation + 1);
        self.list.push(Buffer::new(DeviceAddr(addr), generation, bytes));
        if let Some(creator) = creator {
            self.by_creator.insert((addr, creator), index);
        }
        index
    }

    /// Nothing says which tasks of a Graph wrote its tensors. Their buffers start a new life, so that
    /// no later task seems to read what a task before the Graph left there.
    fn forget_writers(&mut self, used: &[(&Arg, usize)]) {
        let written = used.iter().filter(|(arg, _)| arg.role != Some(Role::Input));
        for index in written.map(|&(_, index)| index).collect::<BTreeSet<_>>() {
            let Buffer { addr, bytes, .. } = self.list[index];
            let creator = self.current.get(&addr.0).and_then(|&(_, creator)| creator);
            self.begin_life(addr.0, creator, bytes);
        }
    }

    fn used(&mut self, deps: &Deps, submit: &Submit, arg: &Arg, creator: Option<TaskId>) -> Option<usize> {
        let allocation = deps.allocation(arg)?;
        if let Some(generation) = allocation.generation {
            return Some(*self.stated.entry(arg.used?.tensor).or_insert_with(|| {
                self.list.push(Buffer::new(DeviceAddr(allocation.addr), generation, allocation.bytes));
                self.list.len() - 1
            }));
        }
        let current = self.current.get(&allocation.addr).copied();
        if let Some((creator, (index, None))) = creator.zip(current) {
            self.claim(deps, submit, arg, creator, index);
        }
        let known = match (creator, current) {
            (Some(creator), _) => self.by_creator.get(&(allocation.addr, creator)).copied(),
            // A use has an edge from its buffer's creator, so this is a later life whose start was not seen.
            (None, Some((_, Some(creator))))
                if !submit.manual && deps.edges_into(submit.id).iter().all(|edge| edge.pred != creator) =>
            {
                None
            }
            (None, current) => current.map(|(index, _)| index),
        };
        let first_size = if current.is_none() { allocation.bytes } else { None };
        let index = known.unwrap_or_else(|| self.begin_life(allocation.addr, creator, first_size));
        if submit.manual && creator.is_none() && (known.is_none() || self.unclaimed.contains_key(&index)) {
            self.unclaimed.insert(index, submit.id);
        }
        let buffer = &mut self.list[index];
        let reach = arg.used?.reach;
        buffer.bytes = buffer.bytes.filter(|&bytes| bytes >= reach);
        Some(index)
    }

    /// Tasks in a manual scope have no edge from a creator, so the first edge may come long after a buffer's first use.
    /// It is the same life if the task only reads the buffer, or waits for its last user.
    fn claim(&mut self, deps: &Deps, submit: &Submit, arg: &Arg, creator: TaskId, index: usize) {
        let addr = self.list[index].addr.0;
        let Some(&last_user) = self.unclaimed.get(&index) else { return };
        let goes_on = arg.role == Some(Role::Input)
            || deps.edges_into(submit.id).iter().any(|edge| edge.pred == last_user);
        if goes_on && !self.by_creator.contains_key(&(addr, creator)) {
            self.unclaimed.remove(&index);
            self.current.insert(addr, (index, Some(creator)));
            self.by_creator.insert((addr, creator), index);
        }
    }
}

/// The one buffer among `used` that `view` can lie in.
fn only_holder(used: &[(&Arg, usize)], view: &View) -> Option<usize> {
    let holds = |used: Use| used.dtype == view.dtype() && view.span().end <= used.reach;
    let mut holders = used.iter().filter(|(arg, _)| arg.used.is_some_and(holds)).map(|&(_, index)| index);
    let first = holders.next()?;
    holders.all(|index| index == first).then_some(first)
}

fn created_by(deps: &Deps, submit: &Submit, arg: &Arg) -> Option<TaskId> {
    deps.edges_into(submit.id).iter().find(|edge| edge.created == Some(arg.slot)).map(|edge| edge.pred)
}

/// The creator of each argument's buffer, where the task's own edges show it.
fn creators(deps: &Deps, submit: &Submit) -> Vec<Option<TaskId>> {
    let args = submit.args();
    let mut creators: Vec<_> = args.iter().map(|arg| created_by(deps, submit, arg)).collect();
    let mut pending: Vec<usize> = (0..args.len()).filter(|&at| creators[at].is_some()).collect();
    while let Some(from) = pending.pop() {
        let Some(known) = deps.allocation(&args[from]) else { continue };
        // A bare allocation is not listed as a task, so its buffers can only be told by lying side by side.
        let unlisted = creators[from].is_some_and(|creator| deps.position(creator).is_none());
        for at in 0..args.len() {
            if creators[at].is_some() {
                continue;
            }
            let Some(other) = deps.allocation(&args[at]) else { continue };
            let (low, high) = if other.addr < known.addr { (other, known) } else { (known, other) };
            let adjacent = low.bytes.and_then(padded) == Some(high.addr - low.addr);
            if other.addr == known.addr
                || (unlisted && adjacent && !has_another_creator(deps, submit, creators[from]))
            {
                creators[at] = creators[from];
                pending.push(at);
            }
        }
    }
    creators
}

/// Whether the task uses buffers of a second bare allocation, whose neighbours could be taken for the first's.
fn has_another_creator(deps: &Deps, submit: &Submit, creator: Option<TaskId>) -> bool {
    let mut created = deps.edges_into(submit.id).iter().filter(|edge| edge.created.is_some());
    created.any(|edge| Some(edge.pred) != creator && deps.position(edge.pred).is_none())
}

/// By creator and address.
fn created_uses(deps: &Deps) -> Vec<CreatedUse> {
    let mut created_uses = Vec::new();
    for (consumer, submit) in deps.tasks.iter().enumerate() {
        created_uses.extend(deps.edges_into(submit.id).iter().filter_map(|edge| {
            let arg = submit.args().iter().find(|arg| edge.created == Some(arg.slot))?;
            let addr = deps.allocation(arg)?.addr;
            Some(CreatedUse { creator: edge.pred, addr, used: arg.used?, consumer })
        }));
    }
    created_uses.sort_unstable_by_key(|seen| (seen.creator, seen.addr));
    created_uses
}

/// The slot, address and size of each output, if exactly one placement fits what consumers saw.
fn place_outputs(deps: &Deps, outputs: &[(Slot, Option<View>)], seen: &[CreatedUse]) -> Placed {
    let Some(anchor) = seen.first().map(|seen| seen.addr) else { return Vec::new() };
    if let [(slot, view)] = outputs
        && seen.iter().all(|seen| seen.addr == anchor)
    {
        return vec![(*slot, anchor, view.map(|view| view.span().end))];
    }
    let mut end = 0;
    let mut packed = Vec::new();
    for &(slot, view) in outputs {
        // Without one output's size, nothing says where the next one starts.
        let Some(view) = view else { return Vec::new() };
        packed.push((slot, end, view));
        end += view.span().end.next_multiple_of(OUTPUT_ALIGN);
    }
    let fits = |base: u64, addr: u64, used: &Use| {
        let offset = addr.checked_sub(base);
        packed.iter().any(|(_, at, view)| {
            offset == Some(*at) && view.dtype() == used.dtype && used.reach <= view.span().end
        })
    };
    let mut bases: Vec<u64> = packed.iter().filter_map(|(_, at, _)| anchor.checked_sub(*at)).collect();
    bases.dedup();
    bases.retain(|&base| {
        base.checked_add(end).is_some() && seen.iter().all(|seen| fits(base, seen.addr, &seen.used))
    });
    if bases.len() > 1 {
        // The right placement also explains the consumers' arguments that have no edge.
        let mut unexplained = Vec::new();
        for submit in seen.iter().map(|seen| &deps.tasks[seen.consumer]) {
            let args = submit.args().iter().filter(|arg| created_by(deps, submit, arg).is_none());
            unexplained.extend(args.filter_map(|arg| Some((deps.allocation(arg)?.addr, arg.used?))));
        }
        let explained = |base: u64| {
            let fitting = unexplained.iter().filter(|(addr, used)| fits(base, *addr, used));
            let addresses = fitting.map(|&(addr, _)| addr).chain(seen.iter().map(|seen| seen.addr));
            addresses.collect::<HashSet<u64>>().len()
        };
        bases.retain(|&base| explained(base) == packed.len());
    }
    let [base] = bases[..] else { return Vec::new() };
    let placed = packed.iter().filter(|(_, _, view)| view.numel() > 0);
    placed.map(|(slot, at, view)| (*slot, base + at, Some(view.span().end))).collect()
}
