//! The device's ring and the host's drain, from their own sources, under loom: every interleaving, and every
//! reordering that the orderings allow. Only the memory between them is a stand-in.

#[allow(dead_code)]
#[path = "../src/drain.rs"]
mod drain;
#[allow(dead_code)]
#[path = "../../aicpu/src/memory.rs"]
mod memory;
#[allow(dead_code)]
#[path = "../../aicpu/src/ring.rs"]
mod ring;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use argtape_abi::shared::frame::{self, Data};
use argtape_abi::shared::{Layout, control};
use argtape_aicpu::{MarkEntry, Platform};
use argtape_host::DeviceMemory;
use loom::cell::UnsafeCell;
use zerocopy::FromBytes;

use self::drain::{Drain, Receiver};
use self::memory::RingMemory;
use self::ring::{Content, Ring};

const CAPACITY: usize = 4096;
/// Every frame here starts a block.
const BLOCK: usize = 1024;

/// Loom reports any access to a block that the two threads have not ordered.
struct Cells {
    words: Vec<loom::sync::atomic::AtomicU64>,
    blocks: Vec<UnsafeCell<[u8; BLOCK]>>,
}

// SAFETY: loom runs one thread at a time, and fails the test at an access that is not ordered.
unsafe impl Sync for Cells {}

#[derive(Clone)]
struct Shared(Arc<Cells>);

fn layout() -> Layout {
    Layout::new(1, CAPACITY as u64).unwrap()
}

impl Shared {
    fn new() -> Self {
        let first = |word| match word {
            control::HEAD_CHECK => control::head_check([0; 4]),
            control::TAIL_CHECK => !0,
            _ => 0,
        };
        let words = (0..=control::TAIL_CHECK).step_by(8).map(|word| first(word).into()).collect();
        let blocks = (0..CAPACITY / BLOCK).map(|_| UnsafeCell::new([0; BLOCK])).collect();
        Self(Arc::new(Cells { words, blocks }))
    }

    fn word(&self, offset: u64) -> &loom::sync::atomic::AtomicU64 {
        &self.0.words[(offset - layout().control(0)) as usize / 8]
    }
}

impl RingMemory for Shared {
    fn load(&self, word: u64, order: Ordering) -> u64 {
        self.word(layout().control(0) + word).load(order)
    }

    fn store(&self, word: u64, value: u64, order: Ordering) {
        self.word(layout().control(0) + word).store(value, order);
    }

    fn write(&mut self, offset: usize, len: usize, fill: impl FnOnce(&mut [u8])) {
        let mut bytes = vec![0; len];
        fill(&mut bytes);
        for (cell, part) in self.0.blocks[offset / BLOCK..].iter().zip(bytes.chunks(BLOCK)) {
            // SAFETY: loom checks that nothing else uses the cell.
            cell.with_mut(|block| unsafe { (&mut *block)[..part.len()].copy_from_slice(part) });
        }
    }
}

/// With the orderings of [`argtape_host::Mapped`].
impl DeviceMemory for Shared {
    fn bytes(&self) -> u64 {
        layout().bytes()
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let Some(in_ring) = offset.checked_sub(layout().data(0)) else {
            assert!(into.len() <= 64, "only a short copy is atomic");
            for (at, place) in (offset..).step_by(8).zip(into.as_chunks_mut().0) {
                *place = self.word(at).load(Relaxed).to_ne_bytes();
            }
            return Ok(());
        };
        for (cell, part) in self.0.blocks[in_ring as usize / BLOCK..].iter().zip(into.chunks_mut(BLOCK)) {
            // SAFETY: loom checks that nothing writes the cell.
            cell.with(|block| part.copy_from_slice(unsafe { &(&*block)[..part.len()] }));
        }
        Ok(())
    }

    fn write(&mut self, _offset: u64, _bytes: &[u8]) -> io::Result<()> {
        unreachable!("a pass stores only words")
    }

    fn load(&mut self, offset: u64) -> io::Result<u64> {
        Ok(self.word(offset).load(Acquire))
    }

    fn store(&mut self, offset: u64, value: u64) -> io::Result<()> {
        self.word(offset).store(value, Release);
        Ok(())
    }
}

struct Yielding;

impl Platform for Yielding {
    fn now_ns(&self) -> u64 {
        0
    }

    fn wait(&self, _waited_ns: u64) {
        loom::thread::yield_now();
    }

    fn marks(&self) -> &[MarkEntry] {
        &[]
    }
}

static WAITED: AtomicU64 = AtomicU64::new(0);

/// The task of each frame received.
struct Tasks(Vec<u64>);

impl Receiver for Tasks {
    fn frame(&mut self, _kind: u32, carried: &[u8]) {
        self.0.push(Data::read_from_prefix(carried).unwrap().0.task);
    }

    fn gap(&mut self, what: String) {
        panic!("{what}");
    }

    fn kept(&mut self) -> Option<u64> {
        None
    }

    fn awaited(&self) -> Option<(Data, usize)> {
        None
    }

    fn read_awaited(&mut self, _: usize, _: impl FnOnce(&mut [u8]) -> io::Result<bool>) -> io::Result<bool> {
        unreachable!("no frame is awaited")
    }
}

/// Publishes a record of task `blocks`, in a frame of that many blocks.
fn send(ring: &mut Ring<'_, Shared, Yielding>, blocks: u64) {
    let tail = blocks as usize * BLOCK - frame::size(size_of::<Data>());
    assert!(ring.push(Content::Metadata, &Data { task: blocks, offset: 0 }, tail, |bytes| bytes.fill(7)));
    ring.offered_records += 1;
    ring.publish();
}

/// Sends one frame beforehand and one during the host's `passes`.
fn check(before: u64, during: u64, passes: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let mut shared = Shared::new();
        let mut ring = Ring::new(shared.clone(), &Yielding, CAPACITY as u64, u64::MAX, &WAITED);
        send(&mut ring, before);
        let device = loom::thread::spawn(move || send(&mut ring, during));

        let mut drain = Drain::new(0, layout());
        let mut tasks = Tasks(Vec::new());
        let mut window = [0; CAPACITY];
        for _ in 0..passes {
            drain.pass(&mut shared, &mut window, false, &mut tasks).unwrap();
            assert!(!drain.is_waiting(), "a published frame was not whole");
            assert!(drain.offered.is_none_or(|offered| offered.records == tasks.0.len() as u64));
        }
        device.join().unwrap();
        drain.pass(&mut shared, &mut window, true, &mut tasks).unwrap();
        assert_eq!(tasks.0, [before, during]);
        assert_eq!(drain.offered.unwrap().records, 2);
    });
}

#[test]
fn a_frame_arrives_whole_and_with_its_count_whenever_it_is_published() {
    check(1, 2, 2);
}

#[test]
fn a_frame_that_wraps_overwrites_only_what_the_host_has_released() {
    check(3, 2, 1);
}
