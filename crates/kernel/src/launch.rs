//! What the kernels of one running task share.

use std::collections::BTreeMap;

use argtape_abi::{CoreKind, Lane};
use parking_lot::{Condvar, Mutex};

/// One run of one task: its barrier, and each block's pipe memory. Making one allocates nothing.
#[derive(Debug)]
pub struct Launch {
    pub(crate) blocks: u32,
    barrier: Mutex<Barrier>,
    released: Condvar,
    /// By block, key and size. A slice never moves or goes before the launch does.
    cluster_memory: Mutex<BTreeMap<(u32, u64, usize), Vec<Line>>>,
}

/// Each array is by [`party`].
#[derive(Debug, Default)]
struct Barrier {
    /// Calls that have not returned, started or not.
    unfinished: [u64; 3],
    waiting: [u64; 3],
    generation: [u64; 3],
}

/// Who meets: all the kernels, or those on one kind of core.
fn party(cores: Option<CoreKind>) -> usize {
    match cores {
        None => 0,
        Some(CoreKind::Aic) => 1,
        Some(_) => 2,
    }
}

#[derive(Debug, Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

impl Launch {
    /// The state for a task of `blocks` blocks, each of which calls a kernel on each of `lanes`.
    pub fn on(blocks: u32, lanes: impl IntoIterator<Item = Lane>) -> Self {
        let mut barrier = Barrier::default();
        for party in lanes.into_iter().flat_map(|lane| [None, Some(lane.kind())]).map(party) {
            barrier.unfinished[party] += u64::from(blocks);
        }
        Self { blocks, barrier: barrier.into(), released: Condvar::new(), cluster_memory: Mutex::default() }
    }

    /// How many kernels wait at the barrier, and so for blocks that may not have started.
    pub fn waiting(&self) -> u64 {
        self.barrier.lock().waiting.iter().sum()
    }

    pub(crate) fn barrier(&self, cores: Option<CoreKind>) {
        let party = party(cores);
        let mut barrier = self.barrier.lock();
        let generation = barrier.generation[party];
        barrier.waiting[party] += 1;
        self.release_if_all_wait(&mut barrier, party);
        self.released.wait_while(&mut barrier, |barrier| barrier.generation[party] == generation);
    }

    /// A kernel that has returned is not waited for.
    pub(crate) fn leave(&self, lane: Lane) {
        let mut barrier = self.barrier.lock();
        for party in [None, Some(lane.kind())].map(party) {
            barrier.unfinished[party] = barrier.unfinished[party].saturating_sub(1);
            self.release_if_all_wait(&mut barrier, party);
        }
    }

    fn release_if_all_wait(&self, barrier: &mut Barrier, party: usize) {
        if barrier.waiting[party] > 0 && barrier.waiting[party] >= barrier.unfinished[party] {
            barrier.waiting[party] = 0;
            barrier.generation[party] += 1;
            self.released.notify_all();
        }
    }

    pub(crate) fn cluster_memory(&self, block: u32, key: u64, bytes: usize) -> *mut u8 {
        let mut memory = self.cluster_memory.lock();
        let zeroed = || vec![Line([0; 64]); bytes.div_ceil(size_of::<Line>())];
        memory.entry((block, key, bytes)).or_insert_with(zeroed).as_mut_ptr().cast()
    }
}
