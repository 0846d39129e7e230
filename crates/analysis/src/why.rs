//! Traces bytes back through the tasks that wrote them.

mod text;
mod windows;

use std::collections::{HashMap, HashSet, VecDeque};

use argtape_abi::{Role, Slot, Stage, TaskId};
use argtape_format::text::list;
use argtape_format::{Capture, Digest, Filter, Progress, Run};
use argtape_numeric::Number;
use rayon::prelude::*;
use serde::Serialize;

use crate::lineage::{Comparison, Set, locate};
use crate::payloads::Pieces;
use crate::{Error, Evidence, Lineage, Result, Site, payloads};

/// The bytes to trace.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Question {
    /// The task.
    pub task: TaskId,
    /// Its slot.
    pub slot: Slot,
    /// By default, an output after the task and anything else before it.
    pub stage: Option<Stage>,
    /// One element: an index for each dimension, or one flat index. A negative one counts from the end.
    pub element: Option<Vec<i64>>,
    /// The rank, if several have the task.
    pub rank: Option<u32>,
    /// The dispatch, if several have the task.
    pub dispatch: Option<u32>,
    /// How many tasks back to go; by default to the run's inputs.
    pub depth: Option<u32>,
}

impl Question {
    /// About all of one slot.
    pub fn new(task: TaskId, slot: Slot) -> Self {
        Self { task, slot, ..Self::default() }
    }
}

/// The result of [`why`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Why {
    /// The task that was asked about.
    #[serde(flatten)]
    pub site: Site,
    /// Its slot.
    pub slot: Slot,
    /// The stage.
    pub stage: Stage,
    /// The element's coordinates, if one was asked about.
    pub element: Option<Vec<u32>>,
    /// Its value, if the capture has it.
    pub value: Option<Number>,
    /// `Content` if any step of the trace rests on equal bytes alone.
    pub by: Evidence,
    /// The writes that lead to the bytes, each once, nearest first.
    pub producers: Vec<Producer>,
    /// The reads at which the trace ends, since some of their bytes have no recorded writer.
    pub inputs: Vec<RunInput>,
    /// What limits the trace.
    pub notes: Vec<String>,
}

/// A write that the traced bytes depend on.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Producer {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The slot through which it wrote.
    pub slot: Slot,
    /// 1 if it wrote the very bytes, 2 if it wrote an input of such a task, and so on.
    pub depth: u32,
    /// How it was found.
    pub by: Evidence,
    /// The task that read what it wrote.
    pub read_by: Option<TaskId>,
    /// That task's slot.
    pub read_as: Option<Slot>,
    /// That task's rank, if a window led from this one to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_on_rank: Option<u32>,
    /// The call that moved the bytes through a window: `put`, `store`, `get` or `load`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// The traced element's coordinates in this slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<Vec<u32>>,
    /// The task left the traced element as it was.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unchanged: bool,
}

/// A read with bytes that no recorded task wrote.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunInput {
    /// The task.
    #[serde(flatten)]
    pub site: Site,
    /// The slot.
    pub slot: Slot,
    /// The buffer's name, if it has one.
    pub buffer: Option<String>,
}

/// A run of the capture, and an access in it.
type At = (usize, u32);

struct Step {
    read: At,
    /// The flat index of the one element that is followed.
    element: Option<u64>,
    depth: u32,
}

struct Tracer<'a> {
    runs: &'a [Run],
    progress: &'a Progress,
    lineages: Vec<Option<Lineage>>,
    /// Every run's writes by digest, once bytes have to be looked for in another run.
    elsewhere: Option<HashMap<Digest, Vec<At>>>,
    /// By dispatch, once a window is reached.
    windows: HashMap<u32, windows::Windows>,
    queue: VecDeque<Step>,
    listed: HashSet<At>,
    expanded: HashSet<(usize, u32)>,
    entered: HashSet<(usize, Set)>,
    why: Why,
}

/// Finds the tasks that wrote some bytes, then those that wrote their inputs, back to the inputs
/// of the run. Bytes that no task of a run wrote are looked for in the capture's other runs.
pub fn why(capture: &Capture, question: &Question, progress: &Progress) -> Result<Why> {
    let Question { task, slot, .. } = *question;
    let at = pick_run(capture, question)?;
    let lineage = Lineage::of(&capture.runs()[at], progress)?;
    let access = lineage.find(task, slot).ok_or_else(|| {
        Error::Query(format!(
            "slot {slot} of task {task} is a scalar: the program passes it, and no task writes it"
        ))
    })?;
    let role = lineage.access(access).role;
    let stage = question.stage.unwrap_or(if role == Role::Output { Stage::After } else { Stage::Before });
    let view = *lineage.view(access);
    let element = question.element.as_ref().map(|index| flat_index(view.shape(), index)).transpose()?;
    let why = Why {
        site: Site::new(&lineage.run, lineage.task_of(access)),
        slot,
        stage,
        element: element.map(|flat| view.unravel(flat)[..view.shape().len()].to_vec()),
        value: element.map(|flat| value(&lineage, access, stage, flat)).transpose()?.flatten(),
        by: if lineage.access(access).buffer.is_some()
            || role == Role::Output && lineage.task_of(access).deps.is_some()
        {
            Evidence::Address
        } else {
            Evidence::Content
        },
        producers: Vec::new(),
        inputs: Vec::new(),
        notes: crate::diff::missing_ranks(capture).into_iter().collect(),
    };
    let mut lineages: Vec<_> = capture.runs().iter().map(|_| None).collect();
    lineages[at] = Some(lineage);
    let (queue, listed, expanded, entered) = Default::default();
    let mut tracer = Tracer {
        runs: capture.runs(),
        progress,
        lineages,
        elsewhere: None,
        windows: HashMap::new(),
        queue,
        listed,
        expanded,
        entered,
        why,
    };
    if stage == Stage::After && role.writes() && windows::window_of(tracer.lineage(at), access).is_none() {
        tracer.wrote((at, access), None, tracer.why.by, element, 1)?;
    } else {
        tracer.queue.push_back(Step { read: (at, access), element, depth: 1 });
    }
    while let Some(step) = tracer.queue.pop_front() {
        if question.depth.is_some_and(|most| step.depth > most) {
            tracer.why.notes.push("the trace stops at the depth that was asked for".into());
            break;
        }
        progress.advance(0)?;
        tracer.follow(&step)?;
    }
    if tracer.lineages.iter().flatten().any(|run| run.has_blind_spots() || run.untracked_buffers > 0) {
        tracer
            .why
            .notes
            .push("not every argument was recorded or could be followed, so writers may be missing".into());
    }
    Ok(tracer.why)
}

fn pick_run(capture: &Capture, question: &Question) -> Result<usize> {
    let mut filter = Filter::task(question.task);
    filter.slots.push(question.slot);
    filter.ranks.extend(question.rank);
    filter.dispatches.extend(question.dispatch);
    filter.require_match(capture)?;
    let mut holders = Vec::new();
    for (at, run) in capture.runs().iter().enumerate().filter(|(_, run)| filter.allows_run(run)) {
        holders.extend(
            run.records(question.task)?.iter().any(|record| record.slot == question.slot).then_some(at),
        );
    }
    match *holders {
        [only] => Ok(only),
        _ => {
            let flags =
                list(holders.iter().map(|&at| capture.runs()[at].place().flags().trim().to_owned()), 4);
            Err(Error::Query(format!(
                "{} runs have task {}; choose one: {flags}",
                holders.len(),
                question.task
            )))
        }
    }
}

fn flat_index(shape: &[u32], index: &[i64]) -> Result<u64> {
    let lens: Vec<i64> = match index.len() {
        1 => vec![shape.iter().fold(1i64, |product, &len| product.saturating_mul(len.into()))],
        _ => shape.iter().map(|&len| len.into()).collect(),
    };
    let step = |flat: u64, (&at, &len): (&i64, &i64)| {
        (-len..len)
            .contains(&at)
            .then(|| flat.saturating_mul(len as u64).saturating_add(at.rem_euclid(len) as u64))
    };
    let flat = index.iter().zip(&lens).try_fold(0, step).filter(|_| lens.len() == index.len());
    flat.ok_or_else(|| Error::Query(format!("there is no element {index:?} in a tensor of shape {shape:?}")))
}

fn value(lineage: &Lineage, access: u32, stage: Stage, flat: u64) -> Result<Option<Number>> {
    let (record, dtype) = (lineage.record(access, stage)?, lineage.view(access).dtype());
    let Some(stored) = record.as_ref().and_then(|record| Run::whole(record).ok()) else { return Ok(None) };
    let bytes = payloads::window(&lineage.run, stored, flat * dtype.size() as u64, dtype.size() as u64)?;
    Ok(bytes.and_then(|bytes| Number::at(dtype, &bytes, 0)))
}

impl Tracer<'_> {
    fn lineage(&self, run: usize) -> &Lineage {
        self.lineages[run].as_ref().expect("a run is followed before any of its accesses is named")
    }

    fn follow(&mut self, step: &Step) -> Result<()> {
        let (run, read) = step.read;
        if let Some(window) = windows::window_of(self.lineage(run), read) {
            return self.follow_window(step, window);
        }
        let mut entered = std::mem::take(&mut self.entered);
        let lineage = self.lineage(run);
        let (access, view) = (*lineage.access(read), lineage.view(read));
        let mut writes: Vec<(u32, Option<u64>)> = Vec::new();
        match step.element {
            Some(flat) => {
                let place = |write: u32| match lineage.view(write) {
                    theirs if access.by == Evidence::Content && theirs.bytes() == view.bytes() => {
                        Some(flat * view.dtype().size() as u64)
                    }
                    theirs => locate(theirs, view.offset_of(flat)),
                };
                let element = |write: u32| {
                    Some((write, Some(place(write)? / lineage.view(write).dtype().size() as u64)))
                };
                writes.extend(lineage.writes(access.past).into_iter().rev().find_map(element));
            }
            None => lineage.sets.walk(access.past, &mut |set| entered.insert((run, set)), &mut |write| {
                writes.push((write, None))
            }),
        }
        writes.sort_by_key(|&(write, _)| std::cmp::Reverse(lineage.order.step(lineage.access(write).task)));
        let unwritten =
            if step.element.is_some() { writes.is_empty() } else { lineage.sets.has_unwritten(access.past) };
        // A peer can write into a window after this rank's own tasks have.
        let replaced = self.runs.len() > 1 && !unwritten && {
            let found = lineage.compare(read, &lineage.writes(access.past), &mut Pieces::default())?;
            matches!(found, Comparison::Changed { .. })
        };
        self.entered = entered;
        if replaced {
            self.follow_across(step)?;
        }
        for (write, element) in writes {
            self.wrote((run, write), Some(step.read), access.by, element, step.depth)?;
        }
        if unwritten && !self.follow_across(step)? {
            let lineage = self.lineage(run);
            let identity = lineage.buffer_of(read).map(|buffer| buffer.identity());
            let named =
                lineage.run.meta().buffers.iter().find(|named| Some(named.buffer.identity()) == identity);
            let site = Site::new(&lineage.run, lineage.task_of(read));
            let input = RunInput { site, slot: access.slot, buffer: named.map(|named| named.name.clone()) };
            self.why.inputs.push(input);
        }
        Ok(())
    }

    /// Looks for the read's bytes in the other runs: whole, or as one equal share from each rank.
    fn follow_across(&mut self, step: &Step) -> Result<bool> {
        let (run, read) = step.read;
        // Where windows are known, no other buffer is reached from another rank.
        let reachable = self.runs.len() > 1 && self.runs[run].meta().windows.is_empty();
        let Some(record) = self.lineage(run).record(read, Stage::Before)?.filter(|_| reachable) else {
            return Ok(false);
        };
        let view = *self.lineage(run).view(read);
        let size = view.dtype().size() as u64;
        let stored = Run::whole(&record).ok();
        let head =
            stored.map(|stored| payloads::window(&self.runs[run], stored, 0, 1 << 16)).transpose()?.flatten();
        // Memory that was only cleared is equal everywhere.
        if view.numel() == 0 || head.is_some_and(|head| head.iter().all(|&byte| byte == 0)) {
            return Ok(false);
        }
        self.index_writes()?;
        let mut shares = vec![(0..view.numel(), payloads::digest(&self.runs[run], &record)?)];
        let ranks = self.runs.iter().map(|run| u64::from(run.rank()) + 1).max().unwrap_or(1);
        let share = view.numel() / ranks;
        if let Some(stored) =
            stored.filter(|_| ranks > 1 && view.numel().is_multiple_of(ranks) && share * size <= 64 << 20)
        {
            for first in (0..ranks).map(|rank| rank * share) {
                let bytes = payloads::window(&self.runs[run], stored, first * size, share * size)?;
                shares.push((first..first + share, bytes.map(|bytes| Digest::of(&bytes))));
            }
        }
        let mut found = false;
        for (range, digest) in
            shares.into_iter().filter(|(range, _)| step.element.is_none_or(|flat| range.contains(&flat)))
        {
            let ours = &self.runs[run];
            let writes =
                digest.and_then(|digest| self.elsewhere.as_ref()?.get(&digest)).into_iter().flatten();
            let possible = writes.filter(|write| {
                write.0 != run && (self.runs[write.0].rank() != ours.rank() || write.0 < run)
            });
            let Some(&write) =
                possible.min_by_key(|write| self.runs[write.0].dispatch().abs_diff(ours.dispatch()))
            else {
                continue;
            };
            let theirs = self.lineage(write.0).view(write.1).dtype().size() as u64;
            self.wrote(
                write,
                Some(step.read),
                Evidence::Content,
                step.element.map(|flat| (flat - range.start) * size / theirs),
                step.depth,
            )?;
            found = true;
            if range.end - range.start == view.numel() {
                break;
            }
        }
        Ok(found)
    }

    fn index_writes(&mut self) -> Result<()> {
        if self.elsewhere.is_some() {
            return Ok(());
        }
        let mut index: HashMap<Digest, Vec<At>> = HashMap::new();
        for (at, run) in self.runs.iter().enumerate() {
            if self.lineages[at].is_none() {
                self.lineages[at] = Some(Lineage::of(run, self.progress)?);
            }
            let lineage = self.lineage(at);
            let digest = |write, stage| {
                lineage.record(write, stage)?.map_or(Ok(None), |record| payloads::digest(run, &record))
            };
            let made = |&write: &u32| {
                let new = digest(write, Stage::After)?;
                Ok(if new == digest(write, Stage::Before)? { None } else { new })
            };
            let writes: Vec<u32> =
                lineage.in_order().filter(|&write| lineage.access(write).role.writes()).collect();
            for (&write, digest) in
                writes.iter().zip(writes.par_iter().map(made).collect::<Result<Vec<_>>>()?)
            {
                digest.into_iter().for_each(|digest| index.entry(digest).or_default().push((at, write)));
            }
        }
        self.elsewhere = Some(index);
        Ok(())
    }

    /// Lists a write, and queues what its task read.
    fn wrote(
        &mut self,
        write: At,
        reader: Option<At>,
        by: Evidence,
        element: Option<u64>,
        depth: u32,
    ) -> Result<()> {
        if !self.listed.insert(write) {
            return Ok(());
        }
        let lineage = self.lineage(write.0);
        let (access, view) = (*lineage.access(write.1), lineage.view(write.1));
        let values = |flat| {
            Ok::<_, Error>(value(lineage, write.1, Stage::Before, flat)?.zip(value(
                lineage,
                write.1,
                Stage::After,
                flat,
            )?))
        };
        // A copy of an in-out that was taken between blocks may hold the task's own write.
        let repeated = || {
            Ok::<_, Error>(
                lineage.run.records(lineage.task_of(write.1).id)?.iter().any(|record| record.copy > 0),
            )
        };
        let mut unchanged =
            element.map(values).transpose()?.flatten().is_some_and(|(old, new)| old.bits() == new.bits());
        if let Some(flat) = element.filter(|_| unchanged)
            && repeated()?
        {
            let left = |&earlier: &u32| Some((earlier, locate(lineage.view(earlier), view.offset_of(flat))?));
            let earlier = lineage.writes(access.past).iter().rev().find_map(left);
            let old = earlier.map(|(earlier, at)| {
                value(lineage, earlier, Stage::After, at / lineage.view(earlier).dtype().size() as u64)
            });
            unchanged = old.transpose()?.flatten().map(Number::bits)
                == value(lineage, write.1, Stage::After, flat)?.map(Number::bits);
        }
        let producer = Producer {
            site: Site::new(&lineage.run, lineage.task_of(write.1)),
            slot: access.slot,
            depth,
            by,
            read_by: reader.map(|(run, read)| self.lineage(run).task_of(read).id),
            read_as: reader.map(|(run, read)| self.lineage(run).access(read).slot),
            read_on_rank: None,
            via: None,
            element: element.map(|flat| view.unravel(flat)[..view.shape().len()].to_vec()),
            unchanged,
        };
        let reads: Vec<u32> = lineage
            .of_task(access.task)
            .filter(|&read| lineage.access(read).role.reads() || windows::window_of(lineage, read).is_some())
            .collect();
        if unchanged {
            self.queue.push_back(Step { read: write, element, depth: depth + 1 });
        } else if self.expanded.insert((write.0, access.task)) {
            self.queue.extend(reads.into_iter().map(|read| Step {
                read: (write.0, read),
                element: None,
                depth: depth + 1,
            }));
        }
        self.why.by = if by == Evidence::Content { by } else { self.why.by };
        self.why.producers.push(producer);
        Ok(())
    }
}
