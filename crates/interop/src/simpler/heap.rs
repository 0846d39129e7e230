//! Where the outputs of tasks in a manual scope lie. No `creator` edge leads from those.
//!
//! The runtime allocates the outputs of consecutive tasks one after another, so their distances are known. The first
//! one's address is that which puts most of them where later tasks read, and none where a task has been before.

use std::collections::{HashMap, HashSet};

use argtape_abi::{Role, Slot, TaskId, View};

use super::deps::{Arg, Deps};
use super::records::Records;

pub(super) const OUTPUT_ALIGN: u64 = 1024;
/// The first address is guessed from this many of the first outputs, and of the addresses that are used next.
const ANCHORS: usize = 3;
const ADDRESSES: usize = 64;
/// A guess ends after this many outputs in a row that nothing reads, as where the heap wraps around.
const MAX_UNREAD: usize = 32;
/// A guess that explains fewer outputs stands only if their buffers have exactly their sizes.
const MIN_READ: usize = 4;

/// The slot, address and size of each of a task's outputs that could be placed.
pub(super) type Placed = Vec<(Slot, u64, Option<u64>)>;

struct Output {
    task: TaskId,
    /// Where its task is in the file.
    position: usize,
    slot: Slot,
    view: View,
    /// The bytes of the earlier outputs in its row.
    offset: u64,
}

/// What one first address explains.
#[derive(Default)]
struct Guess {
    /// The outputs that are read, by their places in the row, with their addresses.
    read: Vec<(usize, u64)>,
    /// The number of those whose first reader names their task as a dependency.
    awaited: usize,
    /// The number of those whose buffer has just the size that the runtime would give it.
    of_their_size: usize,
}

struct Heap<'a> {
    deps: &'a Deps,
    /// For each address, the arguments that have it, with where their tasks are in the file.
    uses: HashMap<u64, Vec<(usize, &'a Arg)>>,
}

/// The room that the runtime takes for an output of this size.
pub(super) fn padded(bytes: u64) -> Option<u64> {
    bytes.checked_next_multiple_of(OUTPUT_ALIGN)
}

pub(super) fn place(deps: &Deps, records: &Records) -> HashMap<TaskId, Placed> {
    let mut placed: HashMap<TaskId, Placed> = HashMap::new();
    let rows = rows(deps, records);
    if rows.is_empty() {
        return placed;
    }
    let heap = Heap::new(deps);
    for row in rows {
        let mut rest = &row[..];
        while let Some(Guess { read, .. }) = heap.best_guess(rest) {
            for &(at, addr) in &read {
                let Output { task, slot, view, .. } = rest[at];
                placed.entry(task).or_default().push((slot, addr, Some(view.span().end)));
            }
            rest = &rest[read.last().map_or(rest.len(), |(last, _)| last + 1)..];
        }
    }
    placed
}

/// The outputs that lie side by side. A gap in the ids is an allocation of unknown size.
fn rows(deps: &Deps, records: &Records) -> Vec<Vec<Output>> {
    let mut manual: Vec<_> = deps.tasks.iter().enumerate().filter(|(_, submit)| submit.manual).collect();
    manual.sort_unstable_by_key(|(_, submit)| submit.id);
    let mut rows = Vec::new();
    for consecutive in manual.chunk_by(|(_, one), (_, next)| next.id.0 - one.id.0 == 1) {
        let mut row = Vec::new();
        let mut offset: u64 = 0;
        for &(position, submit) in consecutive {
            for arg in submit.args().iter().filter(|arg| arg.allocated) {
                let view = records.view_at(submit.id, arg.slot);
                let size = view.and_then(|view| padded(view.span().end));
                if let Some((view, end)) = view.zip(size.and_then(|size| offset.checked_add(size))) {
                    row.push(Output { task: submit.id, position, slot: arg.slot, view, offset });
                    offset = end;
                } else {
                    rows.push(std::mem::take(&mut row));
                }
            }
        }
        rows.push(row);
    }
    rows.iter_mut().for_each(|row| row.retain(|output| output.view.numel() > 0));
    rows.retain(|row| !row.is_empty());
    rows
}

impl<'a> Heap<'a> {
    fn new(deps: &'a Deps) -> Self {
        let mut uses: HashMap<u64, Vec<_>> = HashMap::new();
        for (position, submit) in deps.tasks.iter().enumerate() {
            for arg in submit.args() {
                if let Some(allocation) = deps.allocation(arg) {
                    uses.entry(allocation.addr).or_default().push((position, arg));
                }
            }
        }
        Self { deps, uses }
    }

    /// `None` unless one guess explains more than any other.
    fn best_guess(&self, row: &[Output]) -> Option<Guess> {
        let first = row.first()?;
        let later = self.deps.tasks[first.position..].iter().take(2 * row.len() + ADDRESSES);
        let used = later.flat_map(|submit| submit.args()).filter_map(|arg| self.deps.allocation(arg));
        let mut seen = HashSet::new();
        let mut starts = HashSet::new();
        for addr in used.map(|it| it.addr).filter(|&addr| seen.insert(addr)).take(ADDRESSES) {
            starts
                .extend(row.iter().take(ANCHORS).filter_map(|it| addr.checked_sub(it.offset - first.offset)));
        }

        let score = |guess: &Guess| (guess.read.len(), guess.awaited);
        let mut guesses: Vec<Guess> = starts.into_iter().map(|start| self.guess(row, start)).collect();
        guesses.sort_by_key(score);
        let best = guesses.pop()?;
        let is_tied = guesses.last().is_some_and(|next| score(next) == score(&best));
        // A few outputs fit any new addresses, and a guess that is some outputs off fits nearly all.
        let is_no_accident = best.read.len() >= MIN_READ || best.of_their_size == best.read.len();
        let is_in_step = best.awaited > 0 || best.read.len() == row.len();
        (is_no_accident && is_in_step && !is_tied).then_some(best)
    }

    fn guess(&self, row: &[Output], start: u64) -> Guess {
        let mut guess = Guess::default();
        for (at, output) in row.iter().enumerate() {
            let unread = at - guess.read.last().map_or(0, |&(last, _)| last);
            if unread > MAX_UNREAD {
                break;
            }
            let Some(addr) = start.checked_add(output.offset - row[0].offset) else { break };
            let Some((position, arg)) = self.first_use(addr, row[0].position) else { continue };
            let fits = arg.used.is_some_and(|used| {
                used.dtype == output.view.dtype() && used.reach <= output.view.span().end
            });
            if position <= output.position || !fits {
                break;
            }
            if arg.role != Some(Role::Output) {
                guess.read.push((at, addr));
                let bytes = self.deps.allocation(arg).and_then(|allocation| allocation.bytes);
                guess.of_their_size += usize::from(bytes == padded(output.view.span().end));
                let edges = self.deps.edges_into(self.deps.tasks[position].id);
                guess.awaited += usize::from(edges.iter().any(|edge| edge.pred == output.task));
            }
        }
        guess
    }

    fn first_use(&self, addr: u64, from: usize) -> Option<(usize, &'a Arg)> {
        let uses = self.uses.get(&addr)?;
        uses.get(uses.partition_point(|&(position, _)| position < from)).copied()
    }
}
