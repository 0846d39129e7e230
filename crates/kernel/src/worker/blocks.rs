//! Calling a task's kernels over its blocks and lanes.
//!
//! The lanes of a block always run at once. Blocks run one after another, which is repeatable,
//! until one waits for the others: at the barrier, or by not returning for a while.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, Builder};
use std::time::{Duration, Instant};

use argtape_abi::{Lane, TensorDescriptor};
use parking_lot::Mutex;

use super::{Job, Outcome, fault, trap_word};
use crate::call::enter;
use crate::{Args, Error, Kernel, Launch, port};

/// A block that takes this long may be spinning on a flag that a later block sets.
const STALL: Duration = Duration::from_millis(200);
const MAX_BLOCKS_AT_ONCE: usize = 4096;

pub(super) fn thread() -> Builder {
    Builder::new().name("argtape-kernel".into()).stack_size(8 << 20)
}

pub(super) struct Task<'a> {
    pub job: &'a Job,
    pub kernels: &'a [(Lane, Kernel)],
    pub tensors: &'a [TensorDescriptor],
    /// See [`super::Trial::order`].
    pub order: u32,
    pub launch: Launch,
    /// Called at once with the first failure: the other kernels may wait for ever for the failed one.
    pub on_failure: &'a (dyn Fn(Outcome) + Sync),
    pub failed: Mutex<bool>,
    /// Once it is set, no further kernel starts.
    pub stopped: &'a AtomicBool,
}

impl Task<'_> {
    /// Whether every kernel returned. `together` says that blocks need each other, and learns it.
    pub fn run(self, together: &mut bool) -> bool {
        match self.job.blocks {
            1 => self.run_block(0),
            _ => self.run_blocks(together),
        }
        !self.failed.into_inner()
    }

    fn fail(&self, outcome: Outcome) {
        if !std::mem::replace(&mut *self.failed.lock(), true) {
            (self.on_failure)(outcome);
        }
    }

    fn spawn<'scope>(&self, scope: &'scope thread::Scope<'scope, '_>, work: impl FnOnce() + Send + 'scope) {
        if let Err(error) = thread().spawn_scoped(scope, || fault::with_signal_stack(work)) {
            self.fail(Outcome::Refused(format!("no thread for a kernel: {error}")));
        }
    }

    fn call(&self, block: u32, (lane, kernel): &(Lane, Kernel)) {
        if self.stopped.load(SeqCst) {
            return self.launch.leave(*lane);
        }
        let args = Args {
            launch: &self.launch,
            tensors: self.tensors,
            scalars: &self.job.scalars,
            block,
            lane: *lane,
            asked_for_more: false.into(),
        };
        let unused_slot = |slot| if self.job.trap_unused_slots { trap_word(slot) } else { 0 };
        let alone = port::Alone {
            place: self.job.place,
            on_refusal: |why: &str| self.fail(Outcome::Refused(why.into())),
        };
        // SAFETY: the views lie in open pages of the trial's regions, which outlive every call.
        match port::serving(&alone, || unsafe { enter(kernel, &args, unused_slot) }) {
            Ok(()) => {}
            Err(Error::Panicked(message)) if args.asked_for_more.load(SeqCst) => {
                self.fail(Outcome::AskedForMore(message))
            }
            Err(Error::Panicked(message)) => self.fail(Outcome::Panicked(message)),
            Err(other) => self.fail(Outcome::Refused(other.to_string())),
        }
    }

    fn run_block(&self, block: u32) {
        if let [only] = self.kernels {
            return self.call(block, only);
        }
        thread::scope(|scope| {
            let count = self.kernels.len();
            let lane = move |n: usize| &self.kernels[(n + self.order as usize) % count];
            (1..count).for_each(|n| self.spawn(scope, move || self.call(block, lane(n))));
            self.call(block, lane(0));
        });
    }

    fn run_blocks(&self, together: &mut bool) {
        let order = block_order(self.job.blocks, self.order);
        let next = AtomicUsize::new(0);
        let order = &order;
        let next = &next;
        thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let start_runner = || {
                let running = running.clone();
                self.spawn(scope, move || {
                    while let Some(&block) = order.get(next.fetch_add(1, SeqCst)) {
                        self.run_block(block);
                    }
                    let _ = running.send(());
                });
            };
            start_runner();
            let mut seen = (0, Instant::now());
            while !*together && !self.kernels.iter().any(|(_, kernel)| kernel.uses_barrier()) {
                let taken = next.load(SeqCst);
                if taken != seen.0 {
                    seen = (taken, Instant::now());
                }
                if taken >= order.len()
                    || ended.recv_timeout(Duration::from_millis(1)) != Err(RecvTimeoutError::Timeout)
                {
                    return;
                }
                *together =
                    self.launch.waiting() > 0 || seen.1.elapsed() > STALL && next.load(SeqCst) == taken;
            }
            for _ in 1..order.len().min(MAX_BLOCKS_AT_ONCE) {
                if next.load(SeqCst) >= order.len() {
                    break;
                }
                start_runner();
            }
        });
    }
}

fn block_order(blocks: u32, order: u32) -> Vec<u32> {
    let mut all: Vec<u32> = (0..blocks).collect();
    match order {
        0 => {}
        1 => all.reverse(),
        seed => all.sort_by_cached_key(|block| {
            twox_hash::XxHash3_64::oneshot_with_seed(seed.into(), &block.to_le_bytes())
        }),
    }
    all
}
