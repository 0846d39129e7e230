//! Follows NaNs forward, to a result or to integers that were made of them.

use std::collections::HashSet;

use argtape_abi::{Role, Stage};
use argtape_flow::{AccessIx, Flow, Seen, TaskIx};
use argtape_render::reason::Fate;

use crate::Result;
use crate::accesses::argument;
use crate::check::scan::{NAN, SEEN};
use crate::check::subject::Subject;

/// For each write that may hold a NaN with an origin, the output in which that NaN ends.
pub(super) struct Ends(Vec<Option<AccessIx>>);

/// The task's first output, if all its outputs are integers. A NaN cannot show in those.
pub(super) fn integers_of(flow: &Flow, task: TaskIx) -> Option<AccessIx> {
    if flow.writes_of(task).any(|write| flow.view(write).dtype().is_float()) {
        return None;
    }
    flow.writes_of(task).next()
}

/// Whether nothing suggests that the task leaves part of this input alone, as it does a cache's unused rows.
pub(super) fn is_used_whole(flow: &Flow, read: AccessIx) -> bool {
    let access = flow.access(read);
    let has_writers = !flow.sets.list(access.past).is_empty();
    !(has_writers && flow.sets.has_unwritten(access.past))
        && flow.integers(access.task).is_ok_and(|it| it.is_empty())
}

impl Ends {
    /// An end that is seen goes before one that was not captured.
    pub fn of(subject: &Subject<'_>, carries: impl Fn(AccessIx) -> bool) -> Result<Self> {
        let Subject { flow, scan, .. } = subject;
        let may_hold = |read: AccessIx| {
            let image = scan.image(read, Stage::Before);
            image.has(NAN) || !image.has(SEEN) || flow.access(read).seen != Seen::AsRecorded
        };
        // An in-out over other bytes of an output does not use up that output's NaNs.
        let mut consumed = flow.read_by(|role| role == Role::Input);
        let mut seen = HashSet::new();
        for read in flow.in_order().filter(|&read| flow.access(read).role == Role::Inout && may_hold(read)) {
            flow.sets.walk(flow.access(read).past, &mut |set| seen.insert(set), &mut |write| {
                consumed[write] = true
            });
        }

        let mut ends = vec![None; flow.access_count()];
        for captured in [true, false] {
            seen.clear();
            for &task in flow.order.sequence().iter().rev() {
                let mut end = None;
                for write in flow.writes_of(task).filter(|&write| carries(write)) {
                    let is_result = flow.lasts(write) && !consumed[write];
                    let is_end = is_result || !flow.view(write).dtype().is_float();
                    if is_end && (scan.image(write, Stage::After).has(SEEN) == captured || !is_result) {
                        ends[write].get_or_insert(write);
                    }
                    end = end.or(ends[write]);
                }
                if end.is_none()
                    && let Some(integers) = integers_of(flow, task)
                    && flow.reads_of(task).any(|read| scan.image(read, Stage::Before).has(NAN))
                {
                    end = Some(integers);
                }
                let Some(end) = end else { continue };
                for read in flow.reads_of(task).filter(|&read| may_hold(read)) {
                    flow.sets.walk(flow.access(read).past, &mut |set| seen.insert(set), &mut |write| {
                        if carries(write) {
                            ends[write].get_or_insert(end);
                        }
                    });
                }
            }
        }
        Ok(Self(ends))
    }

    /// What becomes of the NaNs that `task` writes.
    pub fn fate(&self, subject: &Subject<'_>, task: TaskIx) -> Fate {
        let Subject { flow, scan, .. } = subject;
        let is_integer = |end: AccessIx| !flow.view(end).dtype().is_float();
        let is_certain = |end: AccessIx| is_integer(end) || scan.image(end, Stage::After).has(SEEN);
        let ends = flow.writes_of(task).filter_map(|write| self.0[write]);
        match ends.min_by_key(|&end| !is_certain(end)) {
            None => Fate::Dies,
            Some(end) if is_integer(end) => Fate::BecomesInteger(argument(flow, end)),
            Some(end) if !is_certain(end) => Fate::MayReach(argument(flow, end)),
            Some(end) if flow.access(end).task == task => Fate::IsResult,
            Some(end) => Fate::Reaches(argument(flow, end)),
        }
    }
}
