//! Running an orchestration, round by round.

use std::thread::Builder;

use argtape_abi::steer::Impossible;

use crate::comm::{Fabric, Link};
use crate::round::{Recording, Round};
use crate::scheduler::Runtime;
use crate::{Error, Orchestrator, Result, RunReport, Simulator, platform};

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
            let fabric = Fabric::new(1, config.tape_of(report.rounds).is_some());
            let round = Round::start(self, report.rounds, Link::new(&fabric, 0, config))?;
            let result = round.run(&mut report, &mut orchestration);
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
    /// Runs the orchestration to its end or its stop, closes the tape, and adds both to `report`.
    pub fn run<T>(
        self,
        report: &mut RunReport,
        orchestration: impl FnOnce(&mut Orchestrator<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        report.rounds += 1;
        let value = self.orchestrate(report, orchestration);
        if value.is_err() && report.stop.is_none() {
            self.edit_meta(|meta| meta.stopped = Some("its orchestration failed".into()));
        }
        if let Some(Recording { path, host, .. }) = self.recording {
            report.add_tape(path, host.finish());
        }
        value
    }

    fn orchestrate<T>(
        &self,
        report: &mut RunReport,
        orchestration: impl FnOnce(&mut Orchestrator<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let runtime = &self.runtime;
        let device = self.device();
        std::thread::scope(|scope| {
            let closing = Closing(runtime);
            let schedulers = (1..self.simulator.chip.aicpu_threads()).map(|thread| {
                let schedule = move || {
                    let mut collector = platform::collector(device, thread);
                    runtime.schedule(&mut collector);
                    collector.steering_error()
                };
                Builder::new().name(format!("argtape-sched-{thread}")).spawn_scoped(scope, schedule)
            });
            let schedulers = schedulers.collect::<Result<Vec<_>, _>>()?;
            let mut orchestrator = Orchestrator::new(self);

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

            orchestrator.finish(report);
            match (impossible.first(), value.and_then(|value| finished.map(|()| value))) {
                (Some(&impossible), _) => Err(impossible.into()),
                (None, Err(Error::Stopped)) if report.stop.is_some() => Ok(None),
                (None, value) => value.map(Some),
            }
        })
    }
}
