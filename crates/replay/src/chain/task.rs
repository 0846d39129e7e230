//! One task of a chain: it is fed what the earlier ones wrote, run, and judged.

use std::collections::HashMap;

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Seen, Store, TaskIx};
use argtape_kernel::worker::Worker;
use argtape_model::Digest;
use argtape_numeric::Deviation;
use argtape_render::reason::replay::Ground;
use rangemap::RangeSet;

use super::shuffled::{AFTER, BEFORE};
use super::{Carried, Chain};
use crate::case::Case;
use crate::lines::LineQuery;
use crate::operand::Operand;
use crate::prepared::{Judged, Prepared};
use crate::task_judge::TaskJudge;
use crate::{Result, TaskReport, Verdict};

impl Chain<'_> {
    /// What reaches a slot from the writes that it reads.
    fn incoming(&self, read: AccessIx) -> Carried {
        let writes = self.flow.sets.list(self.flow.access(read).past);
        writes.into_iter().fold(Carried::default(), |all, write| all.with(self.carried[write]))
    }

    /// Whether no replayed task has a hand in an input. Its own record is then better than its writers': it also holds
    /// what reached the buffer after they had ended, as from another rank.
    fn keeps_its_record(&self, read: AccessIx) -> Result<bool> {
        let flow = self.flow;
        let has_stood_in = |write: &AccessIx| self.gaps.contains(&flow.access(*write).task);
        Ok(!self.gaps.is_empty()
            && flow.access(read).seen == Seen::AsRecorded
            && flow.sets.list(flow.access(read).past).iter().all(has_stood_in)
            && self.shuffled.as_ref().is_none_or(|shuffled| shuffled.reordering.overtakers(read).is_empty())
            && flow.stored(read, Stage::Before)?.is_some())
    }

    /// Returns whether the task gave a result.
    pub(super) fn replay(&mut self, task: TaskIx, worker: &mut Worker) -> Result<bool> {
        let session = self.session;
        let flow = self.flow;
        let entry = flow.order.task(task);
        let mut unwritten: HashMap<AccessIx, Store> = HashMap::new();
        if let Some(shuffled) = &self.shuffled {
            for access in flow.of_task(task) {
                unwritten.insert(access, shuffled.unwritten(access)?);
            }
        }
        let mut as_recorded = Vec::new();
        for read in flow.reads_of(task) {
            if self.keeps_its_record(read)? {
                as_recorded.push(read);
            }
        }
        let overlay = |tensor: &Operand, payload: &mut [u8], filled: &mut RangeSet<usize>| {
            // Only the recorded input holds what other ranks wrote into a window.
            if tensor.buffer.is_some_and(|buffer| flow.run.meta().window_of(&buffer).is_some()) {
                return;
            }
            let Some(access) = flow.at(task, tensor.slot) else { return };
            if let Some(store) = unwritten.get(&access) {
                store.read(&tensor.view.into(), payload, filled);
            }
            if !as_recorded.contains(&access) {
                self.memory.read(access, payload, filled);
            }
        };
        let case = Case::new(&session.contexts[self.index], entry);
        let fed =
            flow.of_task(task).filter(|access| unwritten.contains_key(access) || self.memory.has(*access));
        let prepared = case.and_then(|mut case| {
            case.fed = fed.map(|access| flow.access(access).slot).collect();
            Prepared::new(case, &session.kernels[self.index], &mut worker.shared, &overlay)
        });
        let mut prepared = match prepared {
            Ok(prepared) => prepared,
            Err(stop) => {
                self.keep(task, TaskReport::new(&flow.run, entry, stop.ruling()?));
                return Ok(false);
            }
        };
        let incoming = self.note_incoming(task, &mut prepared.case);
        let outcome = worker.run_one(&prepared.job)?;
        let Judged { ruling, sources, deviations } =
            prepared.judge(&outcome, worker, &self.judge.baseline(task)?, &overlay)?;
        let sources = if ruling.verdict == Verdict::NotReplayable { None } else { sources };
        let mut report = prepared.report(ruling);
        let mut finished = prepared.task_judge(worker);
        if let Some(query) = LineQuery::of(&report.ruling())
            && self.judged.contains(&task)
            && self.lines.wants(&report)
        {
            report.line = finished.line(query)?;
        }

        self.compare_inputs(task, &finished, sources.is_some(), incoming, &mut report);
        if let Some(sources) = &sources {
            for write in flow.writes_of(task) {
                let index = flow.access(write).slot.index();
                let unmeasured = incoming.deviation.max(Deviation::of_rounding_to(flow.view(write).dtype()));
                self.carried[write] = Carried {
                    deviation: deviations[index].unwrap_or(unmeasured),
                    is_zeroed: !prepared.case.zeroed.is_empty(),
                    is_shared: incoming.is_shared || flow.group_of(write).is_some(),
                };
                self.commit(&finished, write, &sources[index], &mut report);
            }
        }
        self.keep(task, report);
        Ok(sources.is_some())
    }

    /// Tells the case what comes in with its inputs, and which of its outputs are shared. Returns all that comes in.
    fn note_incoming(&self, task: TaskIx, case: &mut Case<'_>) -> Carried {
        let flow = self.flow;
        let mut all = Carried::default();
        case.incoming = vec![Deviation::NONE; case.tensors.len()];
        for access in flow.of_task(task) {
            let slot = flow.access(access).slot;
            if flow.group_of(access).is_some() {
                case.shared.insert(slot);
            }
            if flow.access(access).role.reads() {
                let carried = self.incoming(access);
                case.incoming[slot.index()] = carried.deviation;
                if carried.is_zeroed {
                    case.zeroed.insert(slot);
                }
                all = all.with(carried);
            }
        }
        all
    }

    /// Says so if the task was fed other bytes than in the recorded run, or than in the submitted order.
    fn compare_inputs(
        &mut self,
        task: TaskIx,
        finished: &TaskJudge<'_>,
        has_result: bool,
        incoming: Carried,
        report: &mut TaskReport,
    ) {
        let flow = self.flow;
        let options = self.session.options;

        let own = || flow.of_task(task).filter(|&access| flow.group_of(access).is_none());
        if options.shuffle.is_none() {
            let is_changed = |&access: &AccessIx| {
                let tensor = finished.case.tensor(flow.access(access).slot);
                let [record] = &tensor.before[..] else { return false };
                let Ok(recorded) = flow.run.digest(record) else { return false };
                finished.input(tensor).is_some_and(|fed| recorded != Digest::of(fed))
            };
            if report.verdict.is_bad()
                && options.against.is_none()
                && let Some(fed) = own().find(is_changed)
            {
                report.add(Ground::InputDiffers(flow.access(fed).slot));
            }
            return;
        }
        for access in own() {
            let tensor = finished.case.tensor(flow.access(access).slot);
            let result = if has_result { finished.result(tensor) } else { None };
            self.trace.digests[access] = [finished.input(tensor).map(Digest::of), result.map(Digest::of)];
        }
        let Some(shuffled) = &self.shuffled else { return };
        if !shuffled.is_changed(&self.trace, task, BEFORE) {
            return;
        }
        // After a group, other bits may be another order of its sums, so only a verdict shows harm.
        let fares_otherwise = report.verdict.is_bad() != shuffled.submitted.wrong_tasks.contains_key(&task);
        if !fares_otherwise && (incoming.is_shared || !shuffled.is_changed(&self.trace, task, AFTER)) {
            return;
        }
        match shuffled.reordered_read(&self.trace, task, !self.has_diverged) {
            Some(pair) => shuffled.blame(report, pair, false),
            None if report.verdict.is_bad() => report.add(Ground::InputsReordered),
            None => {}
        }
    }
}
