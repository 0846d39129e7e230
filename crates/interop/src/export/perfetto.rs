//! `perfetto`: the timeline, in the JSON trace event format.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use argtape_abi::{CoreKind, TaskId};
use argtape_model::{Capture, Origin, Record, Run, Span, Task, TaskTable, Timing, Value, text};
use argtape_numeric::Number;
use serde_json::{Map, json};

use super::job::Job;
use super::out::Out;
use crate::simpler::{Dump, Files};
use crate::{Error, Result};

/// A row of the timeline. Schedulers come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Scheduler(Option<u16>),
    Core(u16),
}

impl Track {
    /// Thread ids are global to a trace, so each run has a range of its own.
    fn thread(self, process: u64) -> u64 {
        let number = match self {
            Self::Scheduler(None) => 1,
            Self::Scheduler(Some(thread)) => 2 + u64::from(thread),
            Self::Core(core) => (1 << 16) + 2 + u64::from(core),
        };
        (process << 18) + number
    }

    fn name(self, cores: &[CoreKind]) -> String {
        match self {
            Self::Scheduler(None) => "scheduler".into(),
            Self::Scheduler(Some(thread)) => format!("scheduler {thread}"),
            Self::Core(core) => match cores.get(usize::from(core)) {
                Some(CoreKind::Aic) => format!("core {core} (AIC)"),
                Some(CoreKind::Aiv) => format!("core {core} (AIV)"),
                _ => format!("core {core}"),
            },
        }
    }
}

struct Trace {
    out: Out,
    events: u64,
    /// The run being written, and the time at which its timeline starts.
    process: u64,
    origin: u64,
}

pub(super) fn write(capture: &Capture, path: &Path, job: &mut Job<'_>) -> Result<()> {
    let runs: Vec<Run> = capture.runs().iter().map(with_every_timed_task).collect::<Result<_>>()?;
    let timeline = Capture::new(capture.path(), runs);
    let mut chosen = HashMap::<(u32, u32), Vec<Task>>::new();
    job.filter.for_each(&timeline, |run, task, _| {
        if task.timing.is_some() {
            chosen.entry((run.rank(), run.dispatch())).or_default().push(task.clone());
        }
        job.progress.advance(0)
    })?;
    if chosen.is_empty() {
        let from_simpler = capture.runs().iter().all(|run| run.meta().origin == Origin::Simpler);
        let flag = if from_simpler { "simpler's --enable-chip-swimlane" } else { "--runtime-profiling" };
        return Err(Error::Request(format!(
            "{} has no times for these tasks; record the run with {flag}",
            capture.path().display()
        )));
    }
    job.progress.expect(chosen.values().map(|tasks| tasks.len() as u64).sum());

    let mut trace = Trace { out: Out::create(path)?, events: 0, process: 0, origin: 0 };
    trace.out.bytes(br#"{"displayTimeUnit": "ns", "traceEvents": ["#)?;
    for run in timeline.runs().iter().filter(|run| job.filter.allows_run(run)) {
        match chosen.remove(&(run.rank(), run.dispatch())) {
            Some(tasks) => trace.run(run, &TaskTable::new(tasks), job)?,
            None => job.note(format!("{}none of the chosen tasks has times", run.place())),
        }
    }
    if trace.process > 1 {
        job.note("each run's timeline starts at zero, since chips share no clock");
    }
    trace.out.bytes(b"\n]}\n")?;
    trace.out.close()
}

/// A dump of marked arguments leaves out tasks that its swimlane sidecar still times.
fn with_every_timed_task(run: &Run) -> Result<Run> {
    let partial = run.meta().config.as_ref().is_none_or(|config| config.level == argtape_abi::Level::Partial);
    if run.summary().format != Dump::FORMAT || (!partial && run.summary().lost.records == 0) {
        return Ok(run.clone());
    }
    Ok(match &Dump::open_timeline(&Files::of_file(run.path())?)?[..] {
        [only] => only.clone().placed(run.rank(), run.dispatch()),
        _ => run.clone(),
    })
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1000.0
}

impl Trace {
    fn event(&mut self, mut event: serde_json::Value) -> Result<()> {
        event["pid"] = self.process.into();
        self.events += 1;
        self.out.element(self.events == 1, event)
    }

    fn at(&mut self, track: Track, time: u64, mut event: serde_json::Value) -> Result<()> {
        event["tid"] = track.thread(self.process).into();
        event["ts"] = microseconds(time.saturating_sub(self.origin)).into();
        self.event(event)
    }

    fn run(&mut self, run: &Run, tasks: &TaskTable, job: &mut Job<'_>) -> Result<()> {
        let timed = || tasks.iter().filter_map(|task| Some((task, task.timing.as_deref()?)));
        let starts =
            timed().flat_map(|(_, timing)| timing.spans.iter().map(|span| span.start).chain(timing.dispatch));
        self.origin = starts.min().unwrap_or(0);
        self.process += 1;
        let name = format!("rank {} dispatch {}", run.rank(), run.dispatch());
        self.event(json!({"ph": "M", "name": "process_name", "args": {"name": name}}))?;

        let deps = super::deps::lists(run, tasks)?;
        let mut tracks = BTreeSet::new();
        for (task, deps) in tasks.iter().zip(&deps) {
            let Some(timing) = &task.timing else { continue };
            let mut records = run.records(task.id)?;
            records.retain(|record| job.filter.allows_argument(run, task, record));
            self.slices(run, task, deps, timing, &records)?;
            tracks.extend(timing.spans.iter().map(|span| Track::Core(span.core)));
            if timing.dispatch.is_some() {
                tracks.insert(Track::Scheduler(timing.scheduler));
            }
            job.exported.tasks += 1;
            job.exported.records += records.len() as u64;
            job.progress.advance(1)?;
        }
        for (index, track) in tracks.into_iter().enumerate() {
            let tid = track.thread(self.process);
            let name = track.name(&run.meta().cores);
            self.event(json!({"ph": "M", "name": "thread_name", "tid": tid, "args": {"name": name}}))?;
            self.event(
                json!({"ph": "M", "name": "thread_sort_index", "tid": tid, "args": {"sort_index": index}}),
            )?;
        }
        self.arrows(tasks, &deps)?;
        self.recording_time(timed().map(|(_, timing)| timing))
    }

    fn slices(
        &mut self,
        run: &Run,
        task: &Task,
        deps: &[TaskId],
        timing: &Timing,
        records: &[Record],
    ) -> Result<()> {
        let name = run.meta().describe_task(task);
        let mut args = Map::new();
        args.insert("task".into(), json!(task.id));
        args.insert("func".into(), json!(task.kernels));
        if let Some(blocks) = task.blocks {
            args.insert("blocks".into(), blocks.into());
        }
        if !deps.is_empty() {
            args.insert("after".into(), text::list(deps.iter().map(|id| id.in_full()), 16).into());
        }
        if timing.recording > 0 {
            args.insert("recording_us".into(), microseconds(timing.recording).into());
        }
        for record in records {
            args.entry(format!("slot {:02}", record.slot)).or_insert_with(|| describe(record).into());
        }
        for span in &timing.spans {
            let duration = microseconds(span.end.saturating_sub(span.start));
            let slice = json!({"ph": "X", "cat": "kernel", "name": name, "dur": duration, "args": args});
            self.at(Track::Core(span.core), span.start, slice)?;
        }
        // A scheduler has many tasks in flight, and slices on one track cannot overlap: each gets a mark.
        let Some(dispatch) = timing.dispatch else { return Ok(()) };
        if let Some(finish) = timing.finish {
            args.insert("in_flight_us".into(), microseconds(finish.saturating_sub(dispatch)).into());
        }
        let mark =
            json!({"ph": "i", "s": "t", "cat": "dispatch", "name": format!("dispatch {name}"), "args": args});
        self.at(Track::Scheduler(timing.scheduler), dispatch, mark)
    }

    /// From the call that ended each dependency to the call that began its consumer.
    fn arrows(&mut self, tasks: &TaskTable, deps: &[Vec<TaskId>]) -> Result<()> {
        fn spans(task: &Task) -> impl Iterator<Item = &Span> {
            task.timing.iter().flat_map(|timing| &timing.spans)
        }
        let last = |task: &Task| Some((task.id, *spans(task).max_by_key(|span| span.end)?));
        let last_calls: HashMap<TaskId, Span> = tasks.iter().filter_map(last).collect();
        for (task, deps) in tasks.iter().zip(deps) {
            let Some(to) = spans(task).min_by_key(|span| span.start) else { continue };
            for from in deps.iter().filter_map(|pred| last_calls.get(pred)) {
                // An end of an arrow belongs to the slice that is open at its time.
                let id = self.events;
                let start = json!({"ph": "s", "cat": "dependency", "name": "dependency", "id": id});
                let finish =
                    json!({"ph": "f", "bp": "e", "cat": "dependency", "name": "dependency", "id": id});
                self.at(Track::Core(from.core), from.start, start)?;
                self.at(Track::Core(to.core), to.start, finish)?;
            }
        }
        Ok(())
    }

    /// A capture says how long each task took to record, not when, so this is a running total.
    fn recording_time<'a>(&mut self, timings: impl Iterator<Item = &'a Timing>) -> Result<()> {
        let recorded = timings.filter(|timing| timing.recording > 0);
        let mut steps: Vec<(u64, u64)> = recorded
            .filter_map(|timing| Some((timing.finish.or(timing.dispatch)?, timing.recording)))
            .collect();
        steps.sort_unstable();
        let mut total = 0u64;
        for (time, nanoseconds) in steps {
            total = total.saturating_add(nanoseconds);
            let time = microseconds(time.saturating_sub(self.origin));
            self.event(json!({"ph": "C", "name": "recording", "ts": time, "args": {"total_us": microseconds(total)}}))?;
        }
        Ok(())
    }
}

/// `input float32[16, 9] strides [16, 1]`, or `int32 7`.
fn describe(record: &Record) -> String {
    match &record.value {
        Value::Scalar(scalar, _) => match Number::from_scalar(*scalar) {
            Some(number) => format!("{} {number}", scalar.dtype()),
            None => format!("{} {:#x}", scalar.dtype(), scalar.bits()),
        },
        Value::Other(literal) => literal.to_string(),
        Value::Tensor(tensor) => {
            let view = &tensor.view;
            let mut words = format!("{} {}{:?}", record.role, view.dtype(), view.shape());
            if !view.is_contiguous() {
                words += &format!(" strides {:?}", view.strides());
            }
            if view.start_offset() > 0 {
                words += &format!(" offset {}", view.start_offset());
            }
            words
        }
    }
}
