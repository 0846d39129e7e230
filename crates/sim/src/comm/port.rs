//! Serving one kernel's communication calls.

use std::cell::RefCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use argtape_abi::comm::{self, Event, Op, Update};
use argtape_abi::{DType, DeviceAddr, Lane};
use argtape_kernel::port::{Bytes, Call, Port};
use argtape_model::Digest;
use argtape_model::text::count;
use parking_lot::MutexGuard;

use super::cache::Cache;
use super::fabric::{Caller, Link, RankRuntime, Sleep, State};
use super::memory::{self, Spot, Transfer};
use crate::payload::Job;

/// A kernel sleeps after this many calls, so that one that polls lets its data land.
const CALLS_PER_TURN: u32 = 4096;

pub(crate) struct CorePort<'a> {
    runtime: &'a dyn RankRuntime,
    link: &'a Link,
    /// Counts the rank's kernels that sleep in a call.
    asleep: &'a AtomicU32,
    job: &'a Job,
    caller: Caller,
    core: RefCell<Core>,
}

#[derive(Default)]
struct Core {
    /// Stores that are never written back from it are lost with it.
    cache: Cache,
    barriers: u32,
    /// It has written since its last fence; a signal has gone ahead of that.
    wrote: bool,
    overtaken: bool,
    /// Calls in this turn, the places that they read, and the number of reads.
    calls: u32,
    read: std::collections::BTreeSet<u64>,
    reads: u32,
}

impl<'a> CorePort<'a> {
    pub fn new(
        runtime: &'a dyn RankRuntime,
        link: &'a Link,
        asleep: &'a AtomicU32,
        job: &'a Job,
        block: u32,
        lane: Lane,
    ) -> Self {
        let caller = Caller { rank: link.index, task: job.payload.id, block, lane: lane as u8 };
        Self { runtime, link, asleep, job, caller, core: RefCell::default() }
    }

    /// The fabric. Once the run has stopped this never returns: a native kernel cannot be unwound.
    fn enter(&self) -> MutexGuard<'a, State> {
        let fabric = &*self.link.fabric;
        let mut state = fabric.state.lock();
        if fabric.halt.get().is_some() || state.closed {
            self.asleep.fetch_add(1, Relaxed);
            fabric.woken.wait_while(&mut state, |_| true);
        }
        state
    }

    fn sleep(&self, state: &mut MutexGuard<'_, State>, sleep: Sleep) {
        let fabric = &self.link.fabric;
        state.sleeping.insert(self.caller, sleep);
        self.asleep.fetch_add(1, Relaxed);
        fabric.wake_delivery();
        fabric.woken.wait_while(state, |state| state.sleeping.contains_key(&self.caller));
        self.asleep.fetch_sub(1, Relaxed);
    }

    fn serve(
        &self,
        state: &mut MutexGuard<'_, State>,
        core: &mut Core,
        call: Call<'_>,
    ) -> Result<(), String> {
        let caller = self.caller;
        let seq = state.seq;
        let mut event = Event::default();
        event.barriers = core.barriers;
        let mut name = |op: Op, bytes: &Bytes| -> Result<Spot, String> {
            let at = state.locate(bytes)?;
            event.op = op;
            event.window = at.window;
            event.peer = at.rank;
            event.offset = bytes.range.start;
            event.bytes = bytes.range.end - bytes.range.start;
            Ok(at)
        };
        match call {
            Call::Load(bytes, into) => {
                let at = name(Op::LOAD, &bytes)?;
                let (fetched, stale) = core.cache.load(at, into, seq);
                event.value = memory::word(into);
                event.origin = fetched;
                event.harmed = stale.into();
                core.note_read(at);
            }
            Call::Store(bytes, from) => {
                let at = name(Op::STORE, &bytes)?;
                event.value = memory::word(from);
                event.origin = core.cache.store(at, from, seq);
                core.wrote = true;
            }
            Call::Put(_, _, dtype, Update::Add, _) if !memory::can_add(dtype) => {
                return Err(format!("a put cannot add {dtype} elements"));
            }
            Call::Put(bytes, from, dtype, update, local) => {
                let put = Transfer::Put(name(Op::PUT, &bytes)?, from.to_vec(), dtype, update);
                state.transfers.entry(caller).or_default().push(put);
                event.value = Digest::of(from).0 as u64;
                event.mode = update as u8;
                event.origin = local;
                core.wrote = true;
            }
            Call::Get(bytes, into, local) => {
                let at = name(Op::GET, &bytes)?;
                at.read(into);
                event.value = Digest::of(into).0 as u64;
                event.origin = local;
                core.note_read(at);
            }
            Call::Notify(bytes, value, update) => {
                let at = name(Op::NOTIFY, &bytes)?;
                let signal = Transfer::Put(at, value.to_le_bytes().into(), DType::Int32, update);
                state.signals.entry(caller).or_default().push((at, signal));
                event.value = value.cast_unsigned().into();
                event.mode = update as u8;
                core.overtaken |= core.wrote;
            }
            Call::Wait(bytes, expected, until) => {
                let at = name(Op::WAIT, &bytes)?;
                if at.rank != caller.rank {
                    return Err(format!("a rank waits on its own window, and this is rank {}'s", at.rank));
                }
                event.value = expected.cast_unsigned().into();
                event.mode = until as u8;
                if !state.ends_wait(caller, at, event) {
                    self.sleep(state, Sleep::Signal(at, event));
                }
                return Ok(());
            }
            Call::Fence => {
                event.op = Op::FENCE;
                core.cache.fenced();
                core.wrote = false;
                let overtaken = std::mem::take(&mut core.overtaken);
                if state.transfers.contains_key(&caller) {
                    self.sleep(state, Sleep::Fence(event, overtaken));
                    return Ok(());
                }
            }
            // No line of an ordinary buffer is ever in the cache.
            Call::Invalidate(Some(bytes)) if state.copy_at(bytes.buffer).is_err() => {
                event.op = Op::INVALIDATE_LINE
            }
            Call::Invalidate(bytes) => {
                let at = bytes.map(|bytes| name(Op::INVALIDATE_LINE, &bytes)).transpose()?;
                event.op = if at.is_some() { Op::INVALIDATE_LINE } else { Op::INVALIDATE_ALL };
                for write_back in core.cache.invalidate(at) {
                    state.transfers.entry(caller).or_default().push(write_back);
                }
            }
        }
        state.log(caller, event);
        Ok(())
    }
}

impl Core {
    fn note_read(&mut self, at: Spot) {
        self.reads += 1;
        self.read.insert(at.addr);
    }

    /// At the end of a turn: whether it went on reading the same few places.
    fn end_turn(&mut self) -> Option<bool> {
        self.calls += 1;
        if self.calls < CALLS_PER_TURN {
            return None;
        }
        self.calls = 0;
        let reads = std::mem::take(&mut self.reads) as usize;
        let places = std::mem::take(&mut self.read).len();
        Some(reads > 8 * places)
    }
}

impl Port for CorePort<'_> {
    fn place(&self) -> (u32, u32) {
        (self.link.rank, self.link.ranks)
    }

    fn peer_offset(&self, own: DeviceAddr, dtype: DType, peer: i64) -> Result<i64, String> {
        let mut state = self.enter();
        let (window, _) = state.copy_at(own)?;
        let ranks = state.windows.len();
        let rank = usize::try_from(peer).ok().filter(|&rank| rank < ranks).ok_or_else(|| {
            let hint = if ranks == 1 { "; --ranks N runs more" } else { "" };
            format!("there is no rank {peer}: the run has {}{hint}", count(ranks as u64, "rank"))
        })?;
        if state.windows[rank].len() <= usize::from(window) {
            self.sleep(&mut state, Sleep::Window(window, rank as u16));
        }
        let copy = state.windows[rank].get(usize::from(window));
        let (info, _) =
            copy.ok_or_else(|| format!("rank {rank} has not made window {window}, and cannot now"))?;
        comm::peer_offset(dtype, own, info.buffer.addr)
            .map_err(|why| format!("window {:?}: {why}", info.name))
    }

    fn call(&self, call: Call<'_>) -> Result<(), String> {
        let mut state = self.enter();
        let core = &mut *self.core.borrow_mut();
        self.job.communicates.store(true, Relaxed);
        self.serve(&mut state, core, call)?;
        // Without a window there is nothing to land, and no delivery thread to wake the kernel.
        if let Some(polling) = core.end_turn()
            && state.windows.iter().any(|own| !own.is_empty())
        {
            self.sleep(&mut state, Sleep::Turn(polling));
        }
        Ok(())
    }

    fn refuse(&self, why: String) {
        self.runtime.refuse(self.caller.task, why);
        loop {
            std::thread::park();
        }
    }

    fn barrier(&self) {
        self.core.borrow_mut().barriers += 1;
        self.link.fabric.wake_delivery();
    }
}
