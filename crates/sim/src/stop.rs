//! A run that stops early: what its tape gets of the unfinished tasks, and why it stopped.

use argtape_abi::{DeviceAddr, TaskId};
use argtape_model::{Kernels, text};

use crate::comm::{self, Halt};
use crate::platform::Collector;
use crate::round::Round;
use crate::watchdog::{Alarm, Watchdog};
use crate::{Stop, StopKind};

/// Records what is known of the tasks that will never complete, and says why the run stopped, if it did.
pub(crate) fn abandon(
    round: &Round<'_>,
    collector: &mut Collector<'_>,
    watchdog: &Watchdog<'_>,
) -> Option<Stop> {
    let alarm = watchdog.alarm.as_ref()?;
    let link = &round.runtime.link;
    for (task, (events, dropped)) in link.take_all_events() {
        collector.communicated(task, &events, dropped);
    }
    let mut meta = round.simulator.meta();
    meta.windows = link.windows();

    let state = round.runtime.state.lock();
    let crashes = watchdog.crashes(&state);
    let mut unfinished = Vec::new();
    for (&id, task) in state.tasks.iter().filter(|(_, task)| task.dispatched) {
        // SAFETY: the payload holds its buffers, and every view was checked against its own. A hung kernel
        // may still be writing them: `Collector::abandon` says what that race means.
        unsafe { collector.abandon(&task.job.payload) };
        unfinished.push(id);
    }
    for crash in &crashes {
        collector.fault(crash.task, crash.signal, crash.addr);
    }

    let kernels = |id: TaskId| {
        state.tasks.get(&id).map(|task| Kernels::Placed(task.job.payload.lanes)).unwrap_or_default()
    };
    let (kind, mut message) = match (crashes.first(), alarm, link.fabric.halt.get()) {
        (Some(crash), ..) => {
            let kernels = meta.describe(kernels(crash.task));
            let how = crash.panic.clone().unwrap_or_else(|| crash_in_words(crash.signal, crash.addr));
            (StopKind::Crashed, format!("task {}, {kernels}, crashed: {how}", crash.task))
        }
        (_, Alarm::Timeout(timeout), _) => {
            (StopKind::Timeout, format!("no task completed for {} s", timeout.as_secs_f64()))
        }
        (_, Alarm::Halted, Some(Halt::Deadlock(waits))) => (StopKind::Deadlock, comm::describe(waits, &meta)),
        (_, Alarm::Halted, Some(&Halt::Rank(rank))) if rank != link.rank => {
            (StopKind::Peer, format!("rank {rank} stopped"))
        }
        (_, Alarm::Halted, _) => (StopKind::Interrupted, "its orchestration failed".to_owned()),
        _ => (StopKind::Interrupted, "it was interrupted".to_owned()),
    };
    if !unfinished.is_empty() && !matches!(kind, StopKind::Crashed | StopKind::Deadlock) {
        let running = unfinished.iter().map(|&id| format!("task {id} in {}", meta.describe(kernels(id))));
        message += &format!("; still running: {}", text::list(running, 4));
    }

    // The tape has each wait of a deadlock as an event.
    let why = if kind == StopKind::Deadlock { "deadlock".to_owned() } else { message.clone() };
    round.edit_meta(move |meta| {
        meta.stopped = Some(why);
        meta.facts.ended_in_a_hang |= kind == StopKind::Timeout;
    });
    let task = crashes.first().map(|crash| crash.task).or(unfinished.first().copied());
    Some(Stop { kind, rank: None, task, func: task.map(kernels).unwrap_or_default(), unfinished, message })
}

/// `SIGSEGV at address 0x10`, or `SIGABRT`. Signal 0 is a Rust kernel's panic.
fn crash_in_words(signal: i32, addr: DeviceAddr) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) if matches!(signal, libc::SIGSEGV | libc::SIGBUS) => format!("{name} at address {addr}"),
        Some(name) => name.into(),
        None if signal == 0 => "a panic".into(),
        None => format!("signal {signal}"),
    }
}
