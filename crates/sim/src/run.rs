//! Running an orchestration, round by round, and saying how it ended.

use argtape_abi::TaskId;
use argtape_abi::steer::Impossible;
use argtape_model::{Kernels, Progress, text};

use crate::comm::{self, Fabric, Halt, Link};
use crate::platform;
use crate::round::{Recording, Round};
use crate::scheduler::Runtime;
use crate::watchdog::{Alarm, Watchdog};
use crate::{Error, Orchestrator, Result, RunReport, Simulator, Stop, StopKind};

impl Simulator {
    /// Calls `orchestration` once a round, each time on fresh device memory, and waits for its tasks.
    ///
    /// Returns what the last call did, or `None` if the run stopped early, which the report explains.
    /// The tape is closed in every case. A core that hangs is abandoned: its thread stays.
    pub fn run<T>(
        &self,
        mut orchestration: impl FnMut(&mut Orchestrator<'_>) -> Result<T>,
    ) -> Result<(RunReport, Option<T>)> {
        let config = &self.config;
        let mut report = self.begin()?;
        let mut value = None;
        while report.rounds < config.rounds.get() && report.stop.is_none() {
            drop(value);
            let fabric = Fabric::new(1, config.dump_of(report.rounds).is_some());
            let round = Round::start(self, report.rounds, Link::new(&fabric, 0, config))?;
            report.rounds += 1;
            let result = round.run(&self.progress, &mut report, &mut orchestration);
            fabric.close();
            value = result?;
        }
        Ok((report, value))
    }
}

/// Ends the schedulers when dropped, also if the orchestration panics.
struct Closing<'a>(&'a Runtime);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.link.fabric.stop(self.0.link.rank);
        }
        self.0.close();
    }
}

impl Round<'_> {
    fn mark_stopped(&self, why: &str) {
        if let Some(host) = self.host() {
            host.mark_stopped(why.to_owned());
        }
    }

    /// Runs the orchestration to its end or its stop, closes the tape, and adds both to `report`.
    pub fn run<T>(
        self,
        progress: &Progress,
        report: &mut RunReport,
        orchestration: impl FnOnce(&mut Orchestrator<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let value = self.orchestrate(progress, report, orchestration);
        if value.is_err() && report.stop.is_none() {
            self.mark_stopped("its orchestration failed");
        }
        if let Some(Recording { host, .. }) = self.recording {
            let argtape_host::Recording { summary, failure, .. } = host.finish();
            report.tape.clone_from(&self.config.tape);
            report.records = summary.counts.records;
            report.payload_bytes = summary.counts.payload_bytes;
            report.stored_bytes = summary.stored_bytes;
            report.lost = summary.lost;
            report.waited = summary.waited;
            report.failure = failure
                .map(|error| error.to_string())
                .or(summary.damage.first().map(|damage| damage.message.clone()));
            report.warnings.extend(summary.warnings);
        }
        value
    }

    fn orchestrate<T>(
        &self,
        progress: &Progress,
        report: &mut RunReport,
        orchestration: impl FnOnce(&mut Orchestrator<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let runtime = &self.runtime;
        let device = self.device();
        std::thread::scope(|scope| {
            let closing = Closing(runtime);
            let schedulers = (1..self.simulator.chip.aicpu_threads()).map(|thread| {
                std::thread::Builder::new().name(format!("argtape-sched-{thread}")).spawn_scoped(
                    scope,
                    move || {
                        let mut collector = platform::collector(device, thread);
                        runtime.schedule(&mut collector);
                        collector.steering_error()
                    },
                )
            });
            let schedulers = schedulers.collect::<Result<Vec<_>, _>>()?;
            let watchdog = Watchdog::new(runtime, progress, self.config.timeout);
            let mut orchestrator = Orchestrator::new(self, platform::collector(device, 0), watchdog);

            let value = orchestration(&mut orchestrator);
            let Link { fabric, rank, .. } = &runtime.link;
            if value.is_err() && runtime.link.ranks > 1 {
                // Its tasks may wait for ranks that wait for tasks which it will never submit.
                fabric.stop(*rank);
            }
            let finished = orchestrator.wait();
            if finished.is_err() {
                fabric.stop(*rank);
            }
            orchestrator.watchdog.let_running_tasks_end();
            drop(closing);
            let panicked = Some(Impossible("panicked"));
            let impossible: Vec<_> =
                schedulers.into_iter().filter_map(|thread| thread.join().unwrap_or(panicked)).collect();

            report.tasks = orchestrator.submitted;
            report.completed = runtime.state.lock().completed;
            report.stop = self.abandon(&mut orchestrator);
            orchestrator.collector.check_all_again();
            if orchestrator.not_taken_once > 0 {
                let warning = format!(
                    "{} could not be taken once, and got records as any other does: the budget or the device's table \
                     was full, or a copy was lost",
                    text::count(orchestrator.not_taken_once, "buffer")
                );
                self.note(warning.clone());
                report.warnings.push(warning);
            }
            match (impossible.first(), value.and_then(|value| finished.map(|()| value))) {
                (Some(&impossible), _) => Err(impossible.into()),
                (None, Err(Error::Stopped)) if report.stop.is_some() => Ok(None),
                (None, value) => value.map(Some),
            }
        })
    }

    /// Records what is known of the tasks that will never complete, and says why the run stopped.
    fn abandon(&self, orchestrator: &mut Orchestrator<'_>) -> Option<Stop> {
        let Orchestrator { collector, watchdog, .. } = orchestrator;
        let alarm = watchdog.alarm.as_ref()?;
        let link = &self.runtime.link;
        let logs = link.take_all_events();
        let windows = link.windows();
        logs.iter().for_each(|(task, (events, dropped))| collector.communicated(*task, events, *dropped));
        let state = self.runtime.state.lock();
        let crashes = watchdog.crashes(&state);
        let running: Vec<_> =
            state.tasks.values().filter(|task| task.dispatched).map(|task| &task.job.payload).collect();
        // SAFETY: each payload holds its buffers, and every view was checked against its own. A hung kernel
        // may still be writing them: `Collector::abandon` says what that race means.
        running.iter().for_each(|&task| unsafe { collector.abandon(task) });
        crashes.iter().for_each(|crash| collector.fault(crash.task, crash.signal, crash.addr));

        let unfinished: Vec<TaskId> = running.iter().map(|task| task.id).collect();
        let kernels = |id: &TaskId| {
            state.tasks.get(id).map(|task| Kernels::Placed(task.job.payload.lanes)).unwrap_or_default()
        };
        let mut meta = self.simulator.meta();
        meta.windows = windows;
        let named = |id: &TaskId| format!("task {id}, {}", meta.describe(kernels(id)));
        let still_running = match text::list(
            unfinished.iter().map(|id| format!("task {id} in {}", meta.describe(kernels(id)))),
            4,
        ) {
            list if list.is_empty() => list,
            list => format!("; still running: {list}"),
        };
        let (kind, message) = match (crashes.first(), alarm) {
            (Some(crash), _) => {
                let how = crash.panic.clone().unwrap_or_else(|| text::signal(crash.signal, crash.addr));
                (StopKind::Crashed, format!("{}, crashed: {how}", named(&crash.task)))
            }
            (None, Alarm::Timeout(timeout)) => (
                StopKind::Timeout,
                format!("no task completed for {} s{still_running}", timeout.as_secs_f64()),
            ),
            (None, Alarm::Halted) => match link.fabric.halt.get() {
                Some(Halt::Deadlock(waits)) => (StopKind::Deadlock, comm::describe(waits, &meta)),
                Some(Halt::Rank(rank)) if *rank != link.rank => {
                    (StopKind::Peer, format!("rank {rank} stopped{still_running}"))
                }
                _ => (StopKind::Interrupted, format!("its orchestration failed{still_running}")),
            },
            (None, _) => (StopKind::Interrupted, format!("it was interrupted{still_running}")),
        };
        // The tape has each wait as an event.
        if let (StopKind::Timeout, Some(host)) = (kind, self.host()) {
            host.mark_hung();
        }
        self.mark_stopped(if kind == StopKind::Deadlock { "deadlock" } else { &message });
        let task = crashes.first().map(|crash| crash.task).or(unfinished.first().copied());
        Some(Stop {
            kind,
            rank: None,
            task,
            func: task.as_ref().map(kernels).unwrap_or_default(),
            unfinished,
            message,
        })
    }
}
