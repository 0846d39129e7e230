//! Replay in which each task reads what the replayed tasks before it wrote.

mod memory;
mod sharing;
mod turned;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Flow, GroupIx, Seen, Store, TaskIx};
use argtape_kernel::worker::Worker;
use argtape_model::{Digest, text};
use argtape_numeric::{Deviation, Rounding};
use argtape_render::reason::replay::Ground;
use rangemap::RangeSet;

use self::memory::Memory;
use self::sharing::Sharing;
use self::turned::{Shuffled, Trace};
use crate::against::Judge;
use crate::bench::Source;
use crate::case::{Case, Operand};
use crate::elements::different;
use crate::lines::{Question, Ration};
use crate::prepared::{Judged, Prepared};
use crate::review::excuse_idle_tasks;
use crate::session::Session;
use crate::shuffle::{self, Turns};
use crate::{Error, Report, Result, TaskReport, Verdict};

pub(crate) fn run(session: &Session<'_>, report: &mut Report) -> Result<()> {
    let mut worker = session.worker()?;
    report.seed = session.options.shuffle;
    report.is_chain = true;
    for picked in session.selection.picked.chunk_by(|a, b| a.0 == b.0) {
        let index = picked[0].0;
        let flow = session.subjects[index].flow()?;
        let judged: HashSet<TaskIx> = picked.iter().map(|&(_, position)| TaskIx::new(position)).collect();
        let mut judge = Judge::new(flow, session.options, session.progress, report)?;
        let shuffled = session.options.shuffle.map(|seed| shuffle::order(flow, seed)).transpose()?;
        let in_order = if shuffled.is_some() { flow.order.sequence() } else { needed(flow, &judged) };
        session.progress.expect(in_order.len() as u64 * (1 + u64::from(shuffled.is_some())));

        let mut chain = Chain::new(session, index, &judged, in_order)?;
        chain.walk(in_order, &mut worker, &mut judge)?;
        if let Some((order, seed)) = shuffled.zip(session.options.shuffle) {
            let baseline = chain.trace;
            chain = Chain::new(session, index, &judged, &order)?;
            chain.shuffled = Some(Shuffled { flow, seed, turns: Turns::of(flow, &order), baseline });
            chain.walk(&order, &mut worker, &mut judge)?;
            if order == in_order {
                report
                    .notes
                    .push(format!("{}the dependencies allow only the submitted order", flow.run.place()));
            }
        }
        let notes = chain.notes();
        chain.reports.retain(|task, _| judged.contains(task));
        let mut reports: Vec<TaskReport> = chain.reports.into_values().collect();
        excuse_idle_tasks(&mut reports);
        judge.conclude(session.options, &mut reports, report)?;
        report.tasks.extend(reports);
        report.notes.extend(notes);
    }
    Ok(())
}

/// The tasks up to the last that is judged, or that shares a slot with one.
fn needed<'a>(flow: &'a Flow, judged: &HashSet<TaskIx>) -> &'a [TaskIx] {
    let writes = judged.iter().flat_map(|&task| flow.writes_of(task));
    let siblings = writes.filter_map(|write| flow.groups()[flow.group_of(write)?].members.last());
    let steps =
        judged.iter().map(|&task| flow.order.step(task)).chain(siblings.map(|&last| flow.step_of(last)));
    &flow.order.sequence()[..steps.max().map_or(0, |last| last as usize + 1)]
}

/// What a write hands on to its readers, beside its bytes.
#[derive(Debug, Clone, Copy, Default)]
struct Carried {
    /// How far it is, or may be, from the expected one.
    deviation: Deviation,
    /// It comes from zero-filled inputs.
    is_zeroed: bool,
    /// It comes from a group, so that another order may change its rounding.
    is_shared: bool,
}

impl Carried {
    fn with(self, other: Self) -> Self {
        Self {
            deviation: self.deviation.max(other.deviation),
            is_zeroed: self.is_zeroed || other.is_zeroed,
            is_shared: self.is_shared || other.is_shared,
        }
    }
}

struct Chain<'a> {
    session: &'a Session<'a>,
    index: usize,
    flow: &'a Flow,
    judged: &'a HashSet<TaskIx>,
    memory: Memory<'a>,
    /// By access.
    carried: Vec<Carried>,
    groups: HashMap<GroupIx, Sharing<'a>>,
    /// Its digests are kept only for a shuffle.
    trace: Trace,
    shuffled: Option<Shuffled<'a>>,
    /// Some task has fared otherwise than in the submitted order, so later ones inherit that.
    has_diverged: bool,
    /// Of the tasks that are judged; in a shuffle, of all.
    reports: BTreeMap<TaskIx, TaskReport>,
    /// Tasks that gave no result, so that their recorded outputs stood in.
    gaps: BTreeSet<TaskIx>,
    /// Outputs whose buffer is not known.
    unplaced: u64,
    lines: Ration,
}

impl<'a> Chain<'a> {
    fn new(
        session: &'a Session<'a>,
        index: usize,
        judged: &'a HashSet<TaskIx>,
        order: &[TaskIx],
    ) -> Result<Self> {
        let flow = session.subjects[index].flow()?;
        let memory = Memory::new(flow, order);
        if !memory.has_buffers() && order.len() > 1 {
            let path = flow.run.path().display();
            return Err(Error::Usage(format!(
                "--chain needs buffer identities, and {path} has none (a dump keeps them in deps.json)"
            )));
        }
        let traced = if session.options.shuffle.is_some() { flow.access_count() } else { 0 };
        Ok(Self {
            session,
            index,
            flow,
            judged,
            memory,
            carried: vec![Carried::default(); flow.access_count()],
            groups: HashMap::new(),
            trace: Trace { digests: vec![[None; 2]; traced], is_wrong: vec![false; flow.task_count()] },
            shuffled: None,
            has_diverged: false,
            reports: BTreeMap::new(),
            gaps: BTreeSet::new(),
            unplaced: 0,
            lines: Ration::default(),
        })
    }

    fn walk(&mut self, order: &[TaskIx], worker: &mut Worker, judge: &mut Judge<'a>) -> Result<()> {
        let flow = self.flow;
        for &task in order {
            let groups: Vec<GroupIx> =
                flow.writes_of(task).filter_map(|write| flow.group_of(write)).collect();
            for &group in &groups {
                if let Entry::Vacant(entry) = self.groups.entry(group) {
                    entry.insert(Sharing::open(flow, group, &mut self.memory, self.session.options.basis())?);
                }
            }
            let is_given =
                flow.order.task(task).funcs().all(|func| self.session.kernels[self.index].has(func));
            if !(is_given && self.replay(task, worker, judge)?) {
                self.stand_in(task)?;
            }
            for group in groups {
                self.count_member(group, judge)?;
            }
            self.memory.release(task);
            worker.shared.release(0);
            self.session.progress.advance(1)?;
        }
        Ok(())
    }

    fn keep(&mut self, task: TaskIx, report: TaskReport) {
        self.trace.is_wrong[task] = report.is_wrong();
        self.has_diverged |=
            self.shuffled.as_ref().is_some_and(|it| it.baseline.is_wrong[task] != report.is_wrong());
        if self.judged.contains(&task) || self.session.options.shuffle.is_some() {
            self.reports.insert(task, report);
        }
    }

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
            && self.shuffled.as_ref().is_none_or(|shuffled| shuffled.turns.overtakers(read).is_empty())
            && flow.stored(read, Stage::Before)?.is_some())
    }

    /// Returns whether the task gave a result.
    fn replay(&mut self, task: TaskIx, worker: &mut Worker, judge: &mut Judge<'a>) -> Result<bool> {
        let (session, flow) = (self.session, self.flow);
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
            let is_window = tensor.buffer.is_some_and(|buffer| flow.run.meta().window_of(&buffer).is_some());
            let Some(access) = flow.at(task, tensor.slot).filter(|_| !is_window) else { return };
            if let Some(store) = unwritten.get(&access) {
                store.read(&tensor.view.into(), payload, filled);
            }
            if !as_recorded.contains(&access) {
                self.memory.read(access, payload, filled);
            }
        };
        let case =
            Case::new(&session.subjects[self.index], entry, session.options, self.judged.contains(&task));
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
        let incoming = self.brief(task, &mut prepared.case);
        let outcome = worker.run(&[&prepared.job])?.remove(0);
        let Judged { ruling, sources, deviations } =
            prepared.judge(&outcome, worker, &judge.standard(task)?, &overlay)?;
        let sources = sources.filter(|_| ruling.verdict != Verdict::NotReplayable);
        let mut report = TaskReport::new(&flow.run, entry, ruling);
        report.zero_filled = prepared.case.zeroed.iter().collect();
        if let Some(question) = Question::of(&report.ruling())
            && self.judged.contains(&task)
            && self.lines.wants(&report)
        {
            report.line = prepared.line(question, worker)?;
        }

        let ran = Ran { task, prepared: &prepared, worker };
        self.compare_inputs(&ran, sources.is_some(), incoming, &mut report);
        if let Some(sources) = &sources {
            for write in flow.writes_of(task) {
                let index = flow.access(write).slot.index();
                let unmeasured = incoming.deviation.max(Deviation::of_rounding_to(flow.view(write).dtype()));
                self.carried[write] = Carried {
                    deviation: deviations[index].unwrap_or(unmeasured),
                    is_zeroed: !prepared.case.zeroed.is_empty(),
                    is_shared: incoming.is_shared || flow.group_of(write).is_some(),
                };
                self.commit(&ran, write, &sources[index], &mut report, judge);
            }
        }
        self.keep(task, report);
        Ok(sources.is_some())
    }

    /// Tells the case what comes in with its inputs, and which of its outputs are shared. Returns all that comes in.
    fn brief(&self, task: TaskIx, case: &mut Case<'_>) -> Carried {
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
        ran: &Ran<'_>,
        has_result: bool,
        incoming: Carried,
        report: &mut TaskReport,
    ) {
        let (flow, options, task) = (self.flow, self.session.options, ran.task);
        let own = || flow.of_task(task).filter(|&access| flow.group_of(access).is_none());
        if options.shuffle.is_none() {
            let is_changed = |&access: &AccessIx| {
                let tensor = ran.tensor(flow, access);
                let recorded = tensor.before.first().filter(|_| tensor.before.len() == 1);
                let recorded = recorded.and_then(|record| flow.run.digest(record).ok());
                recorded.zip(ran.input(tensor)).is_some_and(|(recorded, fed)| recorded != Digest::of(fed))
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
            let tensor = ran.tensor(flow, access);
            let result = ran.result(tensor).filter(|_| has_result);
            self.trace.digests[access] = [ran.input(tensor).map(Digest::of), result.map(Digest::of)];
        }
        let Some(shuffled) = &self.shuffled else { return };
        if !shuffled.is_changed(&self.trace, task, 0) {
            return;
        }
        // After a group, other bits may be another order of its sums, so only a verdict shows harm.
        let fares_otherwise = report.verdict.is_bad() != shuffled.baseline.is_wrong[task];
        if !fares_otherwise && (incoming.is_shared || !shuffled.is_changed(&self.trace, task, 1)) {
            return;
        }
        match shuffled.turned_read(&self.trace, task, !self.has_diverged) {
            Some(pair) => shuffled.blame(report, pair, false),
            None if report.verdict.is_bad() => report.add(Ground::InputsReordered),
            None => {}
        }
    }

    /// Stores what the kernel wrote in a slot.
    fn commit(
        &mut self,
        ran: &Ran<'_>,
        write: AccessIx,
        sources: &[Source],
        report: &mut TaskReport,
        judge: &mut Judge<'a>,
    ) {
        let flow = self.flow;
        let (case, output) = (&ran.prepared.case, ran.tensor(flow, write));
        let Some(payload) = ran.result(output) else { return };
        if let Some(sharing) = flow.group_of(write).and_then(|group| self.groups.get_mut(&group)) {
            if case.is_asked(output) && case.zeroed.is_empty() {
                sharing.asked.push((write, case.users_rule(output), case.rounding(output)));
            }
            if sharing.gap.is_some() {
                return;
            }
            if let Some(parts) = &mut sharing.parts {
                let changed = match ran.input(output) {
                    Some(fed) => {
                        let changed = different(fed, payload, output.view.dtype().size());
                        parts.measure(&changed, fed, payload);
                        changed
                    }
                    None => (0..output.view.numel() as usize)
                        .filter(|&at| sources.get(at) != Some(&Source::Unwritten))
                        .collect(),
                };
                parts.add(write, &changed);
                let so_far = parts.rounding(Rounding::default()).incoming;
                self.carried[write].deviation = self.carried[write].deviation.max(so_far);
            }
        }
        self.unplaced += u64::from(output.buffer.is_none());

        let overtakers = self.shuffled.as_ref().map(|it| it.turns.overtakers(write)).unwrap_or_default();
        let before: Vec<_> = overtakers.iter().map(|&other| self.memory.contents(other).bytes).collect();
        self.memory.write(write, payload, sources);
        let harmed = overtakers
            .into_iter()
            .zip(before)
            .find(|(other, was)| self.memory.contents(*other).bytes != *was);
        if let Some(((other, _), shuffled)) = harmed.zip(self.shuffled.as_ref())
            && report.unordered_with.is_none()
        {
            shuffled.blame(report, [write, other], true);
        }
        if flow.group_of(write).is_none() {
            judge.offer(write, || {
                let mut bytes = payload.to_vec();
                self.memory.read(write, &mut bytes, &mut RangeSet::new());
                bytes
            });
        }
    }

    /// Lets the recorded outputs stand in for a task that gave none.
    fn stand_in(&mut self, task: TaskIx) -> Result<()> {
        let flow = self.flow;
        self.gaps.insert(task);
        for write in flow.writes_of(task) {
            let Some(sharing) = flow.group_of(write).and_then(|group| self.groups.get_mut(&group)) else {
                self.memory.replace(write, flow.recorded(write, Stage::After)?.as_deref());
                continue;
            };
            // One member's work cannot be taken out of the records, so the settled state stands in for them all.
            if sharing.gap.is_none() {
                sharing.gap = Some(flow.order.task(task).id);
                let mut views = HashSet::new();
                let members = flow.group_of(write).map_or(&[][..], |group| &flow.groups()[group].members);
                for &member in members.iter().filter(|&&member| views.insert(flow.access(member).view)) {
                    self.memory.replace(member, flow.settled(member)?.as_deref());
                }
            }
        }
        Ok(())
    }

    /// Counts one member of the group as done, and judges them all if it was the last.
    fn count_member(&mut self, group: GroupIx, judge: &mut Judge<'a>) -> Result<()> {
        let Entry::Occupied(mut entry) = self.groups.entry(group) else { return Ok(()) };
        entry.get_mut().waiting -= 1;
        if entry.get().waiting > 0 {
            return Ok(());
        }
        let sharing = entry.remove();
        let had_diverged = self.has_diverged;
        for (member, ruling) in sharing.conclude(&self.memory, |member| judge.settling(member))? {
            if ruling.verdict.is_good() {
                self.carried[member].deviation = ruling.deviation;
            }
            let task = self.flow.access(member).task;
            let Some(mut report) = self.reports.remove(&task) else { continue };
            report.worsen(ruling);
            // The recorded run may have had either order.
            if let Some(shuffled) = &self.shuffled
                && shuffled.baseline.is_wrong[task] != report.is_wrong()
                && report.unordered_with.is_none()
            {
                let sibling = sharing.parts.as_ref().and_then(|parts| shuffled.turned_sibling(parts, member));
                let is_fed_otherwise =
                    |&it: &AccessIx| shuffled.is_changed(&self.trace, self.flow.access(it).task, 0);
                let members = &self.flow.groups()[group].members;
                match (
                    shuffled.turned_read(&self.trace, task, !had_diverged && report.verdict.is_bad()),
                    sibling,
                ) {
                    (Some(pair), _) => shuffled.blame(&mut report, pair, false),
                    (None, Some(other)) if !had_diverged && !members.iter().any(is_fed_otherwise) => {
                        shuffled.blame(&mut report, [member, other], true);
                    }
                    (None, _) => {}
                }
            }
            self.keep(task, report);
        }
        for &member in self.flow.groups()[group].members.iter().filter(|_| sharing.gap.is_none()) {
            judge.offer(member, || self.memory.contents(member).bytes);
        }
        if let Some(parts) = sharing.parts.filter(|_| sharing.gap.is_none()) {
            judge.offer_group(group, parts);
        }
        Ok(())
    }

    fn notes(&self) -> Vec<String> {
        let place = self.flow.run.place();
        let mut notes = Vec::new();
        if let Some(&first) = self.gaps.first() {
            notes.push(format!(
                "{place}the chain is not whole: {} gave no result (first: {}), so later tasks read what was recorded there",
                text::count(self.gaps.len() as u64, "task"),
                self.flow.order.task(first).id
            ));
        }
        if self.unplaced > 0 {
            notes.push(format!(
                "{place}{} could not be fed forward: the capture lacks their buffers",
                text::count(self.unplaced, "output")
            ));
        }
        notes
    }
}

/// A task whose job has run, and whose payloads are still in the worker's memory.
struct Ran<'a> {
    task: TaskIx,
    prepared: &'a Prepared<'a>,
    worker: &'a Worker,
}

impl<'a> Ran<'a> {
    fn tensor(&self, flow: &Flow, access: AccessIx) -> &'a Operand {
        &self.prepared.case.tensors[flow.access(access).slot.index()]
    }

    fn input(&self, tensor: &Operand) -> Option<&'a [u8]> {
        let argument = &self.prepared.job.tensors[tensor.slot.index()];
        let copied = || Some(self.worker.shared.get(argument.input?, tensor.view.bytes()));
        argument.kept().map(|kept| kept.bytes()).or_else(copied)
    }

    fn result(&self, tensor: &Operand) -> Option<&'a [u8]> {
        let at = self.prepared.job.tensors[tensor.slot.index()].result?;
        Some(self.worker.shared.get(at, tensor.view.bytes()))
    }
}
