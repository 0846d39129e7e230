//! What the kernels of one running task share.

use std::collections::BTreeMap;

use parking_lot::{Condvar, Mutex};

/// One run of one task: its barrier, and each block's pipe memory. Making one allocates nothing.
#[derive(Debug)]
#[doc(hidden)]
pub struct Launch {
    blocks: u32,
    barrier: Mutex<Barrier>,
    released: Condvar,
    /// By block, key and size. A slice never moves or goes before the launch does.
    cluster_memory: Mutex<BTreeMap<(u32, u64, usize), Vec<Line>>>,
}

#[derive(Debug)]
struct Barrier {
    /// Calls that have not returned, started or not.
    unfinished: u64,
    waiting: u64,
    generation: u64,
}

#[derive(Debug, Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

impl Launch {
    /// The state for a task of `blocks` blocks, each of which calls `lanes` kernels.
    pub fn new(blocks: u32, lanes: usize) -> Self {
        let barrier = Barrier { unfinished: u64::from(blocks) * lanes as u64, waiting: 0, generation: 0 };
        Self { blocks, barrier: barrier.into(), released: Condvar::new(), cluster_memory: Mutex::default() }
    }

    /// The task's number of blocks.
    pub fn blocks(&self) -> u32 {
        self.blocks
    }

    /// Whether a kernel waits at the barrier, and so for blocks that may not have started.
    pub fn is_at_barrier(&self) -> bool {
        self.barrier.lock().waiting > 0
    }

    /// How many kernels wait at the barrier.
    pub fn waiting(&self) -> u64 {
        self.barrier.lock().waiting
    }

    pub(crate) fn barrier(&self) {
        let mut barrier = self.barrier.lock();
        let generation = barrier.generation;
        barrier.waiting += 1;
        self.release_if_all_wait(&mut barrier);
        self.released.wait_while(&mut barrier, |barrier| barrier.generation == generation);
    }

    /// A kernel that has returned is not waited for.
    pub(crate) fn leave(&self) {
        let mut barrier = self.barrier.lock();
        barrier.unfinished = barrier.unfinished.saturating_sub(1);
        self.release_if_all_wait(&mut barrier);
    }

    fn release_if_all_wait(&self, barrier: &mut Barrier) {
        if barrier.waiting > 0 && barrier.waiting >= barrier.unfinished {
            barrier.waiting = 0;
            barrier.generation += 1;
            self.released.notify_all();
        }
    }

    pub(crate) fn cluster_memory(&self, block: u32, key: u64, bytes: usize) -> *mut u8 {
        let mut memory = self.cluster_memory.lock();
        let zeroed = || vec![Line([0; 64]); bytes.div_ceil(size_of::<Line>())];
        memory.entry((block, key, bytes)).or_insert_with(zeroed).as_mut_ptr().cast()
    }
}
