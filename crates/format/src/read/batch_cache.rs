//! The batches that a reader has checked lately.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::layout::framing::Batch;

const CACHE_BYTES: usize = 6 << 20;

/// By offset. The oldest goes first.
#[derive(Default)]
pub(super) struct BatchCache {
    batches: FxHashMap<u64, Arc<Batch>>,
    order: VecDeque<u64>,
    bytes: usize,
}

impl BatchCache {
    pub fn get(&self, offset: u64) -> Option<Arc<Batch>> {
        self.batches.get(&offset).cloned()
    }

    pub fn insert(&mut self, batch: Arc<Batch>) {
        let offset = batch.offset;
        self.bytes += batch.body.len();
        match self.batches.insert(offset, batch) {
            Some(same) => self.bytes -= same.body.len(),
            None => self.order.push_back(offset),
        }
        while self.bytes > CACHE_BYTES
            && let Some(oldest) = self.order.pop_front()
        {
            self.bytes -= self.batches.remove(&oldest).map_or(0, |batch| batch.body.len());
        }
    }
}
