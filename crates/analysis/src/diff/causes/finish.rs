//! What is left to say once every task of a pair of runs is judged.

use std::collections::HashSet;

use argtape_flow::{AccessIx, Flow, TaskIx};
use argtape_model::text;
use argtape_render::reason::{Parting, Remark};

use super::sweep::Sweep;
use super::written::{self, MOVED, UNSEEN, WAIVED, WRONG};
use crate::diff::Mark;
use crate::diff::slots::SIDES;
use crate::{Finding, Site};

impl Sweep<'_> {
    /// A result that lies elsewhere is a fault, and one that could not be compared keeps the runs from being equal.
    pub(super) fn settle_results(&mut self) {
        let flow = self.flows[0];
        let mut unjudged = 0;
        if !self.unjudged.is_empty() {
            let results: HashSet<AccessIx> = flow.results().into_iter().collect();
            unjudged += self.unjudged.iter().filter(|write| results.contains(write)).count();
        }
        // A last task of which no output has a record made a result all the same.
        let is_awaited = flow.order.awaited();
        let is_unseen_end = |&[a, b]: &[TaskIx; 2]| {
            let is_blank =
                |flow: &Flow, task| flow.hides_tensors(task) && flow.writes_of(task).next().is_none();
            let is_asked = || self.options.filter.allows_task(&flow.order.peek(a), flow.run.meta());
            !is_awaited[a] && is_asked() && is_blank(flow, a) && is_blank(self.flows[1], b)
        };
        unjudged += self.pairing.pairs().filter(is_unseen_end).count();
        if unjudged > 0 {
            self.diff.leave_unjudged(Remark::ResultsUnjudged(unjudged as u64));
        } else if self.options.filter.tasks.is_empty()
            && self.options.filter.funcs.is_empty()
            && self
                .flows
                .iter()
                .any(|flow| flow.records_marks_only() && !flow.run.meta().facts.lists_last_tasks)
        {
            self.diff.leave_unjudged(Remark::ResultsUnknown);
        }
    }

    /// Only where some task is suspected is it of use to know which are not.
    pub(super) fn list_cleared(&mut self) {
        let flow = self.flows[0];
        let place = self.flows[0].run.place();
        let is_cleared = |&task: &TaskIx| {
            let mut writes = flow.writes_of(task).peekable();
            matches!(self.marks[task], Mark::Fine | Mark::Close)
                && writes.peek().is_some()
                && writes.all(|write| self.written.flags(0, write) & (WRONG | UNSEEN | WAIVED | MOVED) == 0)
        };
        if self.diff.suspects.is_empty() && self.roots.roots.is_empty() {
            return;
        }
        let cleared = flow.order.sequence().iter().copied().filter(is_cleared);
        self.diff.cleared.extend(cleared.map(|task| (place, flow.order.id(task))));
    }

    pub(super) fn list_unpaired(&mut self) {
        let lone: [Vec<_>; 2] = [self.pairing.only_in_a().collect(), self.pairing.only_in_b().collect()];
        for (side, mut tasks) in lone.into_iter().enumerate() {
            let run = &self.flows[side].run;
            let other = self.flows[1 - side];
            tasks.retain(|task| self.options.filter.allows_task(task, run.meta()));
            if tasks.is_empty() {
                continue;
            }
            if let Some((lacking, why)) = written::why_absent(self.flows[side], other) {
                let tasks = text::count(tasks.len() as u64, "task");
                self.diff.notes.push(format!("{tasks} not compared: {} {why}", lacking.path().display()));
                continue;
            }
            for site in tasks.into_iter().map(|task| Site::new(run, task)) {
                if side == 1 {
                    self.diff.only_in_b.push(site);
                    continue;
                }
                // Only A's can be suspects, since an id of B would mean another task there.
                let why = Parting::OnlyIn(SIDES[0]);
                self.suspect_finding(Finding::new(why.kind(), why).at(site.clone(), None, None));
                self.diff.only_in_a.push(site);
            }
        }
    }
}
