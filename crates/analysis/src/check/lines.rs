//! Views that lie apart in one cache line, and that tasks in no fixed order write.
//!
//! Only scalar stores go through a core's cache, and no record tells how a kernel stores. So this is a note.

use std::collections::{HashMap, HashSet};

use argtape_abi::comm::LINE_BYTES;
use argtape_flow::{AccessIx, Flow};
use argtape_model::View;
use argtape_render::reason::Comm;

use super::findings::Findings;
use super::subject::Subject;
use crate::accesses::{argument, finding_at};
use crate::{Kind, Result};

/// The most runs of bytes of one view that are looked at. Its later rows repeat what the first show.
const MAX_RUNS: usize = 16;
/// How many of a line's latest writers are kept.
const MAX_WRITERS: usize = 4;

/// A line's number in its buffer, which starts on a line on a chip, and a bit for each byte of it in a view.
type Part = (u64, u64);

/// The lines that `view` fills only in part.
fn parts(view: &View) -> Vec<Part> {
    let mut parts = Vec::<Part>::new();
    for run in view.footprint().runs().take(MAX_RUNS) {
        for line in [run.start / LINE_BYTES, (run.end - 1) / LINE_BYTES] {
            let start = run.start.saturating_sub(line * LINE_BYTES);
            let end = (run.end - line * LINE_BYTES).min(LINE_BYTES);
            let mask = u64::MAX >> (LINE_BYTES - (end - start)) << start;
            match parts.last_mut() {
                Some((last, bytes)) if *last == line => *bytes |= mask,
                _ => parts.push((line, mask)),
            }
        }
    }
    parts.retain(|&(_, bytes)| bytes != u64::MAX);
    parts
}

/// The writes with a buffer, by buffer and then in order. Calls on a window have a check of their own.
fn writes(subject: &Subject<'_>) -> Vec<AccessIx> {
    let flow = subject.flow;
    let is_wanted = |&write: &AccessIx| {
        let access = flow.access(write);
        access.role.writes() && !(subject.is_window(write) && flow.task_of(write).communicates)
    };
    flow.by_buffer(|| flow.in_order().filter(is_wanted))
}

fn has_several_views(flow: &Flow, writes: &[AccessIx]) -> bool {
    writes.iter().any(|&write| flow.access(write).view != flow.access(writes[0]).view)
}

/// `false-sharing`, as one note for each pair of kernels.
pub(super) fn shared(subject: &Subject<'_>, findings: &mut Findings<'_>) -> Result<()> {
    let flow = subject.flow;
    let mut budget = flow.search_budget();
    let mut noted = HashSet::new();
    let writes = writes(subject);
    let by_buffer = writes.chunk_by(|&a, &b| flow.access(a).buffer == flow.access(b).buffer);
    for writes in by_buffer.filter(|writes| has_several_views(flow, writes)) {
        let mut lines = HashMap::<u64, Vec<(AccessIx, u64)>>::new();
        for &write in writes {
            let own = flow.access(write);
            for (line, bytes) in parts(flow.view(write)) {
                let earlier = lines.entry(line).or_default();
                for &(other, _) in earlier.iter().filter(|&&(_, theirs)| theirs & bytes == 0) {
                    let mut pair =
                        [write, other].map(|access| flow.order.peek(flow.access(access).task).kernels);
                    pair.sort_unstable();
                    let theirs = flow.access(other).task;
                    if theirs == own.task
                        || noted.contains(&pair)
                        || !flow.order.are_unordered(theirs, own.task, &mut budget)
                    {
                        continue;
                    }
                    let reason = Comm::ViewsShareLine { slot: own.slot, other: argument(flow, other) };
                    if findings.add(false, finding_at(flow, write, None, Kind::FalseSharing, reason)) {
                        noted.insert(pair);
                    }
                }
                earlier.retain(|&(_, theirs)| theirs != bytes);
                if earlier.len() == MAX_WRITERS {
                    earlier.remove(0);
                }
                earlier.push((write, bytes));
            }
        }
        subject.progress.advance(0)?;
    }
    Ok(())
}
