//! The delivery thread. When no kernel can go on, it delivers just enough of what is in flight to wake one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use argtape_abi::comm::Update;

use super::fabric::{Caller, Fabric, Halt, Sleep, State};
use super::memory::{Spot, Transfer};

/// Only in case the thread is woken a moment before the kernel that woke it sleeps.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Nothing waits longer to land: a kernel that keeps running may be polling a plain pointer for it.
const MAX_DELAY: Duration = Duration::from_secs(2);

impl Fabric {
    /// The body of the delivery thread.
    pub(super) fn deliver_until_closed(&self) {
        loop {
            let mut state = self.state.lock();
            if state.closed || self.halt.get().is_some() {
                return;
            }
            if state.sleeping.is_empty() && state.signals.is_empty() && state.transfers.is_empty() {
                state.waiting_since = None;
            } else {
                let overdue = state.waiting_since.get_or_insert_with(Instant::now).elapsed() > MAX_DELAY;
                let still = state.is_still();
                if still || overdue {
                    state.waiting_since = None;
                    if state.settle() {
                        self.woken.notify_all();
                    } else if still && !state.sleeping.is_empty() {
                        self.halt.get_or_init(|| Halt::Deadlock(state.unanswered(true)));
                    }
                }
            }
            drop(state);
            std::thread::park_timeout(POLL_INTERVAL);
        }
    }
}

impl State {
    /// Whether no rank can do anything until a sleeping kernel wakes.
    fn is_still(&self) -> bool {
        let mut asleep = vec![0; self.runtimes.len()];
        self.sleeping.keys().for_each(|caller| asleep[usize::from(caller.rank)] += 1);
        self.runtimes.iter().zip(asleep).all(|(runtime, asleep)| {
            let Some(started) = runtime else { return false };
            started.upgrade().is_none_or(|runtime| runtime.is_still(asleep))
        })
    }

    /// Takes the first of these steps that wakes a kernel, and returns whether one did. Signals come
    /// before data, and last comes the data that a signal has overtaken or that nothing fences.
    fn settle(&mut self) -> bool {
        let asleep = self.sleeping.len();
        let woke = |state: &Self| state.sleeping.len() < asleep;
        let polling = self.sleeping.values().any(|sleep| matches!(sleep, Sleep::Turn(true)));
        let computing = self.sleeping.values().any(|sleep| matches!(sleep, Sleep::Turn(false)));
        let signalled = !self.signals.is_empty();
        self.end_waits();
        self.deliver_signals();
        if !(woke(self) || polling && signalled) {
            self.end_fences(self.fences(false));
            if !woke(self) && !computing {
                self.end_fences(self.fences(true).into_iter().take(1).collect());
            }
            if !woke(self) && !computing {
                self.land_unfenced();
            }
        }
        // A rank that has not made a window by now never will; the kernel is told so.
        let stuck = !woke(self) && !polling && !computing && self.is_still();
        self.sleeping.retain(|_, sleep| match sleep {
            Sleep::Turn(_) => false,
            Sleep::Window(..) => !stuck,
            _ => true,
        });
        woke(self)
    }

    fn end_waits(&mut self) {
        for (caller, at, wait) in self.waits() {
            if self.ends_wait(caller, at, wait) {
                self.sleeping.remove(&caller);
            }
        }
    }

    /// A signal that sets is a store, whose line was fetched before any signal of another rank here had landed.
    /// Its write-back undoes those.
    pub(super) fn deliver_signals(&mut self) {
        // By line: each cell that was signalled, by which rank, and what it held before that rank's first signal.
        let mut landed = HashMap::<u64, Vec<(Spot, u16, i32)>>::new();
        for (caller, signals) in std::mem::take(&mut self.signals) {
            for (at, signal) in signals {
                let line = landed.entry(at.line().addr).or_default();
                if matches!(signal, Transfer::Put(.., Update::Set)) {
                    for &(cell, _, held) in line.iter().rev().filter(|&&(_, rank, _)| rank != caller.rank) {
                        cell.set_signal(held);
                    }
                    line.retain(|&(_, rank, _)| rank == caller.rank);
                }
                if !line.iter().any(|&(cell, rank, _)| (cell.addr, rank) == (at.addr, caller.rank)) {
                    line.push((at, caller.rank, at.signal()));
                }
                self.signallers.add(caller.rank, at);
                signal.land();
                self.end_waits();
            }
        }
    }

    fn fences(&self, overtaken: bool) -> Vec<Caller> {
        let is_wanted = |sleep: &Sleep| matches!(*sleep, Sleep::Fence(_, it) if it == overtaken);
        self.sleeping.iter().filter(|(_, sleep)| is_wanted(sleep)).map(|(&caller, _)| caller).collect()
    }

    fn end_fences(&mut self, mut callers: Vec<Caller>) {
        // A write-back does its harm when it comes last.
        let writes_back =
            |transfers: &Vec<Transfer>| transfers.iter().any(|it| matches!(it, Transfer::WriteBack(..)));
        callers.sort_by_cached_key(|caller| self.transfers.get(caller).is_some_and(writes_back));
        for caller in callers {
            let Some(Sleep::Fence(mut fence, _)) = self.sleeping.remove(&caller) else { continue };
            let transfers = self.transfers.remove(&caller).unwrap_or_default();
            if let Some((at, bytes)) = transfers.into_iter().map(Transfer::land).fold(None, Option::or) {
                fence.window = at.window;
                fence.peer = at.rank;
                fence.offset = at.offset();
                fence.bytes = bytes;
                fence.harmed = 1;
            }
            self.log(caller, fence);
        }
        self.end_waits();
    }

    pub(super) fn land_unfenced(&mut self) {
        std::mem::take(&mut self.transfers).into_values().flatten().for_each(|transfer| _ = transfer.land());
        self.end_waits();
    }
}
