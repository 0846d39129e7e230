//! Replay in which each task reads what the replayed tasks before it wrote.

mod against;
mod memory;
mod open_group;
mod order;
mod outputs;
mod shuffled;
mod task;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use argtape_flow::{Flow, GroupIx, TaskIx};
use argtape_kernel::worker::Worker;
use argtape_model::text;
use argtape_numeric::Deviation;

use self::against::ChainJudge;
use self::memory::Memory;
use self::open_group::OpenGroup;
use self::order::Reordering;
use self::shuffled::{Shuffled, Trace, apply_submitted_ruling};
use crate::lines::LineBudget;
use crate::review::excuse_idle_tasks;
use crate::session::Session;
use crate::{Error, Report, Result, TaskReport};

pub(crate) fn run(session: &Session<'_>, report: &mut Report) -> Result<()> {
    let mut worker = session.worker()?;
    report.seed = session.options.shuffle;
    report.is_chain = true;
    for picked in session.selection.picked.chunk_by(|a, b| a.run == b.run) {
        let index = picked[0].run;
        let flow = session.contexts[index].flow()?;
        let judged: HashSet<TaskIx> = picked.iter().map(|at| TaskIx::new(at.position)).collect();
        let judge = ChainJudge::new(flow, session.options, session.progress, report)?;
        let mut chain = match session.options.shuffle {
            Some(seed) => walk_both_orders(session, index, &judged, judge, seed, &mut worker, report)?,
            None => {
                let order = needed(flow, &judged);
                session.progress.expect(order.len() as u64);
                Chain::new(session, index, &judged, judge, order)?.walk(order, &mut worker)?
            }
        };
        let notes = chain.notes();
        chain.reports.retain(|task, _| judged.contains(task));
        let mut reports: Vec<TaskReport> = chain.reports.into_values().collect();
        excuse_idle_tasks(&mut reports);
        chain.judge.conclude(session.options, &mut reports, report)?;
        report.tasks.extend(reports);
        report.notes.extend(notes);
    }
    Ok(())
}

/// Returns the chain in the order of `seed`, which is held against that in the submitted order.
fn walk_both_orders<'a>(
    session: &'a Session<'a>,
    index: usize,
    judged: &'a HashSet<TaskIx>,
    judge: ChainJudge<'a>,
    seed: u64,
    worker: &mut Worker,
    report: &mut Report,
) -> Result<Chain<'a>> {
    let flow = session.contexts[index].flow()?;
    let submitted = flow.order.sequence();
    let order = order::shuffled(flow, seed)?;
    if order == submitted {
        report.notes.push(format!("{}the dependencies allow only the submitted order", flow.run.place()));
    }
    session.progress.expect(2 * order.len() as u64);
    let Chain { judge, trace, .. } =
        Chain::new(session, index, judged, judge, submitted)?.walk(submitted, worker)?;
    let mut chain = Chain::new(session, index, judged, judge, &order)?;
    chain.shuffled =
        Some(Shuffled { flow, seed, reordering: Reordering::of(flow, &order), submitted: trace });
    chain.walk(&order, worker)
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
    judge: ChainJudge<'a>,
    memory: Memory<'a>,
    /// By access.
    carried: Vec<Carried>,
    groups: HashMap<GroupIx, OpenGroup<'a>>,
    /// It is kept only for a shuffle.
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
    lines: LineBudget,
}

impl<'a> Chain<'a> {
    fn new(
        session: &'a Session<'a>,
        index: usize,
        judged: &'a HashSet<TaskIx>,
        judge: ChainJudge<'a>,
        order: &[TaskIx],
    ) -> Result<Self> {
        let flow = session.contexts[index].flow()?;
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
            judge,
            memory,
            carried: vec![Carried::default(); flow.access_count()],
            groups: HashMap::new(),
            trace: Trace { digests: vec![[None; 2]; traced], ..Trace::default() },
            shuffled: None,
            has_diverged: false,
            reports: BTreeMap::new(),
            gaps: BTreeSet::new(),
            unplaced: 0,
            lines: LineBudget::default(),
        })
    }

    fn walk(mut self, order: &[TaskIx], worker: &mut Worker) -> Result<Self> {
        let flow = self.flow;
        for &task in order {
            let groups: Vec<GroupIx> =
                flow.writes_of(task).filter_map(|write| flow.group_of(write)).collect();
            for &group in &groups {
                if let Entry::Vacant(entry) = self.groups.entry(group) {
                    entry.insert(OpenGroup::open(
                        flow,
                        group,
                        &mut self.memory,
                        self.session.options.basis(),
                    )?);
                }
            }
            let is_given = self.session.kernels[self.index].covers(flow.order.task(task));
            if !(is_given && self.replay(task, worker)?) {
                self.stand_in(task)?;
            }
            for group in groups {
                self.count_member(group)?;
            }
            self.memory.release(task);
            worker.shared.release(0);
            self.session.progress.advance(1)?;
        }
        Ok(self)
    }

    /// Keeps the report on a task that has just run. Its shared slots are judged later.
    fn keep(&mut self, task: TaskIx, mut report: TaskReport) {
        if let Some(shuffled) = &self.shuffled {
            let submitted = shuffled.submitted.wrong_tasks.get(&task);
            self.has_diverged |= submitted.is_some() != report.verdict.is_bad();
            apply_submitted_ruling(&mut report, submitted);
        } else if self.session.options.shuffle.is_some() && report.verdict.is_bad() {
            self.trace.wrong_tasks.insert(task, report.ruling());
        }
        if self.judged.contains(&task) || self.session.options.shuffle.is_some() {
            self.reports.insert(task, report);
        }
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
