//! Replay in which each task reads what the replayed tasks before it wrote.

use std::collections::{HashMap, HashSet};

use argtape_abi::{Slot, Stage, View};
use argtape_format::{Digest, Origin, Run, Task, TaskTable, text};
use argtape_kernel::worker::Worker;
use rangemap::RangeSet;

use crate::against::Yardstick;
use crate::case::{Case, Operand, read_into};
use crate::fills::Source;
use crate::history::located;
use crate::prepared::Prepared;
use crate::session::Session;
use crate::shuffle::{self, Use, Writers};
use crate::{Error, Report, Result, TaskReport, Verdict};
use argtape_flow::{Identity, Store};

pub(crate) fn run(session: &Session<'_>, report: &mut Report) -> Result<()> {
    let mut worker = session.worker()?;
    report.seed = session.options.shuffle;
    for picked in session.selection.picked.chunk_by(|a, b| a.0 == b.0) {
        let (index, last) = picked[picked.len() - 1];
        let (run, tasks) = &session.selection.runs[index];
        let judged: HashSet<usize> = picked.iter().map(|&(_, position)| position).collect();
        let mut yardstick = Yardstick::new(run, session.options, session.progress, report)?;
        let shuffled = session.options.shuffle.map(|seed| shuffle::order(run, tasks, seed)).transpose()?;
        let in_order: Vec<usize> = (0..if shuffled.is_some() { tasks.len() } else { last + 1 }).collect();
        session.progress.expect(in_order.len() as u64 * (1 + u64::from(shuffled.is_some())));

        let mut chain = Chain::new(session, index, &judged, &in_order)?;
        chain.walk(&in_order, &mut worker, &mut yardstick)?;
        if let Some(order) = shuffled {
            let baseline = chain.digests;
            chain = Chain::new(session, index, &judged, &order)?;
            chain.shuffled = Some((Writers::of(run, tasks)?, baseline));
            chain.walk(&order, &mut worker, &mut yardstick)?;
            if order.is_sorted() {
                report.notes.push(format!("{}the dependencies allow only the submitted order", run.place()));
            }
        }
        chain.reports.sort_unstable_by_key(|&(position, _)| position);
        let notes = chain.notes();
        let mut reports: Vec<_> = chain.reports.into_iter().map(|(_, task)| task).collect();
        yardstick.conclude(run, session.options, &mut reports, &mut report.notes)?;
        report.tasks.extend(reports);
        report.notes.extend(notes);
    }
    Ok(())
}

/// Of a task's inputs, and of its outputs.
type Digests = HashMap<usize, [Option<Digest>; 2]>;

struct Chain<'a> {
    session: &'a Session<'a>,
    index: usize,
    run: &'a Run,
    tasks: &'a TaskTable,
    judged: &'a HashSet<usize>,
    /// What replayed tasks have written. A buffer is dropped after its last use.
    memory: HashMap<Identity, Store>,
    last_use: HashMap<Identity, usize>,
    /// Buffers that hold results of zero-filled inputs.
    zeroed: HashSet<Identity>,
    digests: Digests,
    /// With the digests of the same chain in the submitted order.
    shuffled: Option<(Writers, Digests)>,
    reports: Vec<(usize, TaskReport)>,
    /// Tasks that gave no result, so that their recorded outputs stood in.
    gaps: Vec<usize>,
    /// Outputs whose buffer is not known.
    unplaced: u64,
}

impl<'a> Chain<'a> {
    fn new(
        session: &'a Session<'a>,
        index: usize,
        judged: &'a HashSet<usize>,
        order: &[usize],
    ) -> Result<Self> {
        let (run, tasks) = &session.selection.runs[index];
        let mut last_use = HashMap::new();
        for &position in order {
            last_use.extend(
                run.records(tasks[position].id)?
                    .iter()
                    .filter_map(located)
                    .map(|(buffer, _)| (buffer, position)),
            );
        }
        if last_use.is_empty() && order.len() > 1 {
            let path = run.path().display();
            return Err(Error::Usage(format!(
                "--chain needs buffer identities, and {path} has none (a dump keeps them in deps.json)"
            )));
        }
        Ok(Self {
            session,
            index,
            run,
            tasks,
            judged,
            memory: HashMap::new(),
            last_use,
            zeroed: HashSet::new(),
            digests: HashMap::new(),
            shuffled: None,
            reports: Vec::new(),
            gaps: Vec::new(),
            unplaced: 0,
        })
    }

    fn walk(&mut self, order: &[usize], worker: &mut Worker, yardstick: &mut Yardstick<'_>) -> Result<()> {
        for &position in order {
            let task = &self.tasks[position];
            let given = task.funcs().all(|func| self.session.kernels[self.index].has(func));
            let (report, has_result) =
                if given { self.replay(position, worker, yardstick)? } else { (None, false) };
            self.reports
                .extend(report.filter(|_| self.judged.contains(&position)).map(|report| (position, report)));
            self.finish(position, has_result)?;
            worker.shared.release(0);
            self.session.progress.advance(1)?;
        }
        Ok(())
    }

    /// The writers of the tensor's bytes that are on the wrong side of the task.
    fn turned(&self, position: usize, tensor: &Operand) -> Vec<Use> {
        let writers = self.shuffled.as_ref().zip(tensor.identity());
        writers
            .map(|((writers, _), buffer)| writers.turned(buffer, &tensor.view, position))
            .unwrap_or_default()
    }

    fn overlay(&self, position: usize, tensor: &Operand, payload: &mut [u8], filled: &mut RangeSet<usize>) {
        // Only the recorded input holds what other ranks wrote into a window.
        if tensor.buffer.is_some_and(|buffer| self.run.meta().window_of(&buffer).is_some()) {
            return;
        }
        // The recorded input holds what an overtaken producer had yet to write.
        let mut unwritten = Store::default();
        for producer in self.turned(position, tensor).iter().rev().filter(|it| it.position < position) {
            let records = self.run.records(self.tasks[producer.position].id).unwrap_or_default();
            let before =
                records.iter().find(|record| (record.slot, record.stage) == (producer.slot, Stage::Before));
            let mut bytes = vec![0xff; producer.view.bytes() as usize];
            // Where the capture does not show what was there, it is poison.
            let _ = read_into(self.run, before, &mut bytes);
            unwritten.write(&producer.view, &bytes, 0..bytes.len());
        }
        let replayed = tensor.identity().and_then(|buffer| self.memory.get(&buffer));
        let stores = self.shuffled.is_some().then_some(&unwritten).into_iter().chain(replayed);
        stores.for_each(|store| store.read(&tensor.view, payload, filled));
    }

    fn replay(
        &mut self,
        position: usize,
        worker: &mut Worker,
        yardstick: &mut Yardstick<'_>,
    ) -> Result<(Option<TaskReport>, bool)> {
        let (session, task) = (self.session, &self.tasks[position]);
        let overlay = |tensor: &Operand, payload: &mut [u8], filled: &mut RangeSet<usize>| {
            self.overlay(position, tensor, payload, filled)
        };
        let case =
            Case::new(&session.histories[self.index], task, session.options, self.judged.contains(&position));
        let mut prepared = match case
            .and_then(|case| Prepared::new(case, &session.kernels[self.index], &mut worker.shared, &overlay))
        {
            Ok(prepared) => prepared,
            Err(stop) => return Ok((Some(TaskReport::new(self.run, task, stop.ruling()?)), false)),
        };
        for input in prepared.case.tensors.iter().filter(|tensor| tensor.role.reads()) {
            if input.identity().is_some_and(|buffer| self.zeroed.contains(&buffer)) {
                prepared.case.zeroed.insert(input.slot);
            }
        }
        let outcome = worker.run(&[&prepared.job])?.remove(0);
        let (mut report, sources) = prepared.judge(&outcome, worker, &yardstick.standard(task)?, &overlay)?;
        let (case, job) = (&prepared.case, &prepared.job);
        let bytes =
            |at: Option<usize>, tensor: &Operand| at.map(|at| worker.shared.get(at, tensor.view.bytes()));
        let input = |tensor: &Operand| bytes(job.tensors[tensor.slot.index()].input, tensor);
        let result = |tensor: &Operand| bytes(job.tensors[tensor.slot.index()].result, tensor);
        let sources = sources.filter(|_| report.verdict != Verdict::NotReplayable);

        if report.verdict.is_bad() && self.shuffled.is_none() && session.options.against.is_none() {
            let changed = |tensor: &&Operand| {
                let recorded = tensor
                    .before
                    .first()
                    .filter(|_| tensor.before.len() == 1)
                    .and_then(|it| self.run.digest(it).ok());
                recorded.zip(input(tensor)).is_some_and(|(recorded, fed)| recorded != Digest::of(fed))
            };
            if let Some(fed) = case.tensors.iter().find(changed) {
                report.add(format_args!(
                    "its input in slot {} already differs from the recorded one",
                    fed.slot
                ));
            }
        }
        if session.options.shuffle.is_some() {
            let digest = |of: &dyn Fn(&Operand) -> Option<Digest>| {
                Digest::of_pieces(case.tensors.iter().filter_map(of))
            };
            let outputs = sources.is_some().then(|| digest(&|tensor| result(tensor).map(Digest::of)));
            let digests = [Some(digest(&|tensor| input(tensor).map(Digest::of))), outputs];
            self.digests.insert(position, digests);
            let baseline = self.shuffled.as_ref().and_then(|(_, baseline)| baseline.get(&position));
            if baseline.is_some_and(|was| was[0] != digests[0] && was[1] != digests[1]) {
                let mut reads = case.tensors.iter().filter(|tensor| tensor.role.reads());
                match reads.find_map(|tensor| Some((tensor.slot, *self.turned(position, tensor).first()?))) {
                    Some((slot, writer)) => self.blame(&mut report, case, position, "reads", slot, writer),
                    None if report.verdict.is_bad() => {
                        report.add("its inputs differ because of the order of earlier tasks")
                    }
                    None => {}
                }
            }
        }
        let Some(sources) = sources else { return Ok((Some(report), false)) };
        for (output, payload) in case.tensors.iter().filter_map(|tensor| Some((tensor, result(tensor)?))) {
            let overtakers: Vec<Use> =
                self.turned(position, output).into_iter().filter(|it| it.position > position).collect();
            let theirs = |chain: &Self| -> Vec<_> {
                overtakers.iter().map(|it| chain.contents(output.identity(), &it.view, None)).collect()
            };
            let before = theirs(self);
            self.commit(case, output, payload, &sources[output.slot.index()]);
            let overwritten = overtakers
                .iter()
                .zip(before.into_iter().zip(theirs(self)))
                .find(|(_, (before, after))| before != after);
            if let Some((&writer, _)) = overwritten.filter(|_| report.unordered_with.is_none()) {
                self.blame(&mut report, case, position, "overwrites", output.slot, writer);
            }
            yardstick
                .offer(task.id, output, || self.contents(output.identity(), &output.view, Some(payload)))?;
        }
        Ok((Some(report), true))
    }

    /// The view's bytes in the chain's memory, over `otherwise`.
    fn contents(&self, buffer: Option<Identity>, view: &View, otherwise: Option<&[u8]>) -> Vec<u8> {
        let mut bytes = otherwise.map_or_else(|| vec![0; view.bytes() as usize], <[u8]>::to_vec);
        if let Some(store) = buffer.and_then(|buffer| self.memory.get(&buffer)) {
            store.read(view, &mut bytes, &mut RangeSet::new());
        }
        bytes
    }

    fn blame(
        &self,
        report: &mut TaskReport,
        case: &Case<'_>,
        position: usize,
        verb: &str,
        slot: Slot,
        writer: Use,
    ) {
        let other: &Task = &self.tasks[writer.position];
        let (ran, submitted) =
            if writer.position < position { ("before", "after") } else { ("after", "before") };
        let mut reason = format!(
            "a dependency is missing: task {} ran {ran} task {} of {}, though it was submitted {submitted} it, and {verb} \
             in slot {slot} what that task writes in slot {}; --shuffle {} repeats this",
            report.task,
            other.id,
            self.run.meta().describe(other.kernels),
            writer.slot,
            self.session.options.shuffle.unwrap_or(0),
        );
        if writer.position > position && self.run.meta().origin == Origin::Simpler {
            reason += " (simpler records no edge from a read to a later write)";
        }
        let lowest = case.tensors.iter().find(|tensor| tensor.role.writes()).map(|tensor| tensor.slot);
        let earlier = report.reason.take().filter(|_| report.verdict.is_bad());
        if !report.verdict.is_bad() {
            (report.verdict, report.slot) =
                (Verdict::Differs, if verb == "reads" { lowest } else { Some(slot) });
        }
        report.reason = Some(reason);
        earlier.into_iter().for_each(|earlier| report.add(earlier));
        report.unordered_with = Some(other.id);
    }

    /// Stores the elements that the kernel wrote.
    fn commit(&mut self, case: &Case<'_>, output: &Operand, payload: &[u8], sources: &[Source]) {
        let Some(buffer) = output.identity() else {
            self.unplaced += 1;
            return;
        };
        self.zeroed.extend((!case.zeroed.is_empty()).then_some(buffer));
        let (store, size) = (self.memory.entry(buffer).or_default(), output.view.dtype().size());
        if sources.is_empty() {
            return store.write(&output.view, payload, 0..payload.len());
        }
        let mut at = 0;
        for run in sources.chunk_by(|a, b| a == b) {
            let part = at..at + run.len() * size;
            at = part.end;
            if run[0] != Source::Unwritten {
                store.write(&output.view, payload, part);
            }
        }
    }

    /// Lets the recorded outputs stand in for a task that gave none, and drops what is no longer needed.
    fn finish(&mut self, position: usize, has_result: bool) -> Result<()> {
        let records = self.run.records(self.tasks[position].id)?;
        self.gaps.extend((!has_result).then_some(position));
        for (record, (buffer, view)) in
            records.iter().filter(|it| it.role.writes()).filter_map(|it| Some((it, located(it)?)))
        {
            if let Some((writers, _)) = &mut self.shuffled {
                writers.has_run(buffer, Use { position, slot: record.slot, view: *view });
            }
            if !has_result {
                let store = self.memory.entry(buffer).or_default();
                match self.run.read(record).ok().filter(|_| record.stage == Stage::After && !record.partial) {
                    Some(bytes) if bytes.len() as u64 == view.bytes() => {
                        store.write(view, &bytes, 0..bytes.len())
                    }
                    _ => store.forget(view),
                }
            }
        }
        for (buffer, _) in records
            .iter()
            .filter_map(located)
            .filter(|(buffer, _)| self.last_use.get(buffer) == Some(&position))
        {
            self.memory.remove(&buffer);
        }
        Ok(())
    }

    fn notes(&self) -> Vec<String> {
        let place = self.run.place();
        let gaps = self.gaps.iter().min().map(|&first| {
            format!(
                "{place}the chain is not whole: {} gave no result (first: {}), so later tasks read what was recorded there",
                text::count(self.gaps.len() as u64, "task"),
                self.tasks[first].id
            )
        });
        let unplaced = (self.unplaced > 0).then(|| {
            format!(
                "{place}{} could not be fed forward: the capture lacks their buffers",
                text::count(self.unplaced, "output")
            )
        });
        gaps.into_iter().chain(unplaced).collect()
    }
}
