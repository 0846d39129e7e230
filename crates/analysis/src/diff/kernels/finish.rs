//! What is left to say once every task of a pair of runs is judged.

use std::collections::HashSet;

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow, TaskIx};
use argtape_model::text;
use argtape_render::reason::{self, Parting, Remark};

use super::inputs::Outside;
use super::slots::SlotPair;
use super::sweep::Sweep;
use super::written::{self, Flags};
use crate::diff::divergence::{finding, site_of};
use crate::diff::roots::Class;
use crate::diff::{Divergence, Mark};
use crate::{Result, Side};

impl Sweep<'_> {
    /// Decides what only the whole run can show.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.blame_moved_results()?;
        self.blame_despite_unused_bytes()?;
        self.excuse_race_victims();

        let order = &self.flows[0].order;
        let place = self.flows[0].run.place();
        let is_root = |task| order.position(task).is_some_and(|task| self.marks[task] == Mark::Root);
        self.diff.suspects.retain(|suspect| suspect.place != place || !suspect.task.is_some_and(is_root));
        // A sort takes memory even where there is nothing to do.
        if !self.roots.is_sorted_by_key(|root| order.step(root.task)) {
            self.roots.sort_by_key(|root| order.step(root.task));
        }

        self.note_unjudged_results();
        self.list_unpaired();
        self.list_cleared();
        Ok(())
    }

    /// A result has no reader that could have moved along with it, so one that lies elsewhere is a fault.
    fn blame_moved_results(&mut self) -> Result<()> {
        if self.moved.is_empty() {
            return Ok(());
        }
        let [mut results, theirs] = self.flows.map(Flow::results);
        results.extend(theirs.into_iter().filter_map(|write| self.pairing.counterpart(1, write)));
        results.into_iter().try_for_each(|write| self.add_moved_root(write))
    }

    /// Junk in a cache's unused rows must not hide a fault. It is taken for junk on two of three signs: tasks wrote
    /// the other rows, it made no difference to another task of the kernel, and the kernel was built otherwise.
    fn blame_despite_unused_bytes(&mut self) -> Result<()> {
        let outside = std::mem::take(&mut self.outside_roots);
        let is_unused = |&(at, outside): &(usize, Outside)| {
            let task = self.roots[at].task;
            let kernels = self.flows[0].order.task(task).kernels;
            let signs = [
                outside.is_partly_written,
                self.unused.contains(&(kernels, outside.slot)),
                self.is_rebuilt(task) == Some(true),
            ];
            !self.wrong[task].is_empty() && signs.into_iter().filter(|&sign| sign).count() >= 2
        };
        if !outside.iter().all(is_unused) {
            return Ok(());
        }
        for (at, outside) in outside {
            let task = self.roots[at].task;
            let Some(pair) = self.pair_of(task)? else { continue };
            let slots = pair.compare()?;
            let wrong: Vec<&SlotPair> =
                slots.iter().filter(|slot| self.wrong[task].contains(&slot.slot)).collect();
            let why = Parting::Outputs(reason::Inputs::Unused(outside.slot));
            let mut found = Divergence::new(self.site(task), wrong[0].slot, Stage::After, why.kind(), why);
            found.task_in_b = self.roots[at].divergence.task_in_b;
            found.slots = self.describe(&pair, &wrong, Stage::After)?;
            found.possible_reasons.push(Remark::SlotDiffered(outside.slot).to_string());
            self.roots[at].divergence = found;
            self.roots[at].class = Class::Program;
        }
        Ok(())
    }

    /// A race that is one run's missing dependency is named once, at the task that lacks it.
    fn excuse_race_victims(&mut self) {
        let named = self.race_victims.iter().filter(|&&(_, other)| self.marks[other] == Mark::Root);
        let victims: HashSet<TaskIx> = named.map(|&(victim, _)| victim).collect();
        self.roots.retain(|root| !victims.contains(&root.task));
        for &victim in self.flows[0].order.sequence().iter().filter(|task| victims.contains(task)) {
            self.mark(victim, Mark::Fine);
            self.follow(victim);
        }
    }

    /// A result that could not be compared keeps the runs from being equal.
    fn note_unjudged_results(&mut self) {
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
        let filter = &self.options.filter;
        let may_lack_its_end = |flow: &&Flow| flow.records_marks_only() && !flow.facts().lists_last_tasks;
        if unjudged > 0 {
            self.diff.leave_unjudged(Remark::ResultsUnjudged(unjudged as u64));
        } else if filter.tasks.is_empty()
            && filter.funcs.is_empty()
            && self.flows.iter().any(may_lack_its_end)
        {
            self.diff.leave_unjudged(Remark::ResultsUnknown);
        }
    }

    /// Only where some task is suspected is it of use to know which are not.
    fn list_cleared(&mut self) {
        let flow = self.flows[0];
        let place = self.flows[0].run.place();
        let is_cleared = |&task: &TaskIx| {
            let mut writes = flow.writes_of(task).peekable();
            matches!(self.marks[task], Mark::Fine | Mark::Close)
                && writes.peek().is_some()
                && writes.all(|write| {
                    !self.written.has(write, Flags::WRONG | Flags::UNSEEN | Flags::WAIVED | Flags::MOVED)
                })
        };
        if self.diff.suspects.is_empty() && self.roots.is_empty() {
            return;
        }
        let cleared = flow.order.sequence().iter().copied().filter(is_cleared);
        self.diff.cleared.extend(cleared.map(|task| (place, flow.order.id(task))));
    }

    fn list_unpaired(&mut self) {
        for (side, flow) in self.flows.into_iter().enumerate() {
            let is_asked =
                |&task: &TaskIx| self.options.filter.allows_task(flow.order.task(task), flow.run.meta());
            let tasks: Vec<TaskIx> = self.pairing.unpaired(side).filter(is_asked).collect();
            if tasks.is_empty() {
                continue;
            }
            if let Some((lacking, why)) = written::why_absent(flow, self.flows[1 - side]) {
                let tasks = text::count(tasks.len() as u64, "task");
                self.diff.notes.push(format!("{tasks} not compared: {} {why}", lacking.path().display()));
                continue;
            }
            for site in tasks.into_iter().map(|task| site_of(flow, task)) {
                if side == 1 {
                    self.diff.only_in_b.push(site);
                    continue;
                }
                // Only A's can be suspects, since an id of B would mean another task there.
                self.suspect_finding(finding(site.clone(), None, Parting::OnlyIn(Side::A)));
                self.diff.only_in_a.push(site);
            }
        }
    }
}
