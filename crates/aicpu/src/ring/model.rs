//! The ring under loom: every interleaving and every reordering that the orderings allow.

use std::sync::atomic::Ordering;

use argtape_abi::shared::frame::{ALIGN, Data, Opened};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use zerocopy::FromBytes;

use super::*;
use crate::MarkEntry;

const CAPACITY: usize = 4 * ALIGN;

/// Loom reports any access to a block that the two threads have not ordered.
struct Model {
    words: Vec<loom::sync::atomic::AtomicU64>,
    blocks: Vec<UnsafeCell<[u8; ALIGN]>>,
}

impl RingMemory for Arc<Model> {
    fn load(&self, word: u64, order: Ordering) -> u64 {
        self.words[word as usize / 8].load(order)
    }

    fn store(&self, word: u64, value: u64, order: Ordering) {
        self.words[word as usize / 8].store(value, order);
    }

    fn write(&mut self, offset: usize, len: usize, fill: impl FnOnce(&mut [u8])) {
        let mut bytes = vec![0; len];
        fill(&mut bytes);
        for (cell, block) in self.blocks[offset / ALIGN..].iter().zip(bytes.as_chunks().0) {
            // SAFETY: loom checks that nothing else uses the cell.
            cell.with_mut(|place| unsafe { *place = *block });
        }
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

/// Reads frames as the host does, and returns their tasks.
fn consume(memory: &Arc<Model>, frames: usize) -> Vec<u64> {
    let (mut tail, mut tasks) = (0, Vec::new());
    while tasks.len() < frames {
        let head = memory.load(control::HEAD, Acquire);
        if head == tail {
            loom::thread::yield_now();
            continue;
        }
        while tail < head {
            let first = tail as usize % CAPACITY / ALIGN;
            let cells = memory.blocks[first..].iter().take((head - tail) as usize / ALIGN);
            // SAFETY: loom checks that nothing writes the cell.
            let bytes: Vec<u8> = cells.flat_map(|cell| cell.with(|block| unsafe { *block })).collect();
            let Opened::Frame(kind, carried) = frame::open(&bytes, tail) else {
                panic!("a bad frame at {tail}")
            };
            if kind == frame::Pad::KIND {
                tail += (CAPACITY - first * ALIGN) as u64;
            } else {
                tasks.push(Data::read_from_prefix(carried).unwrap().0.task);
                tail += frame::size(carried.len()) as u64;
            }
        }
        memory.store(control::TAIL_CHECK, !tail, Relaxed);
        memory.store(control::TAIL, tail, Release);
    }
    tasks
}

#[test]
fn frames_arrive_whole_and_in_order_across_a_wrap_under_every_interleaving() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let words = (0..=control::TAIL_CHECK / 8).map(|_| Default::default()).collect();
        let memory = Arc::new(Model {
            words,
            blocks: (0..CAPACITY / ALIGN).map(|_| UnsafeCell::new([0; ALIGN])).collect(),
        });
        let producers = memory.clone();
        let producer = loom::thread::spawn(move || {
            let waited = AtomicU64::new(0);
            let mut ring = Ring::new(producers, &Yielding, CAPACITY as u64, u64::MAX, &waited);
            // One block, two, and two that do not fit before the end and overwrite the first frames.
            for (task, tail) in [(1, 0), (2, ALIGN), (3, ALIGN)] {
                assert!(ring.push(Cargo::Metadata, &Data { task, offset: 0 }, tail, |bytes| bytes.fill(7)));
                ring.publish();
            }
        });
        assert_eq!(consume(&memory, 3), [1, 2, 3]);
        producer.join().unwrap();
    });
}
