//! Finding the parts of a piece that the file has already: what a task left as it was, or a cache's earlier rows.
//!
//! Blocks are cut by their place in the buffer, so they stay the same while a view grows or slides over them.

use std::ops::Range;

use argtape_abi::{DeviceAddr, Role};
use argtape_model::{Digest, Record, View};

use super::location::{Location, Stretch};
use super::recent::Recent;

const BLOCK_BYTES: u64 = 4 << 10;
/// A smaller payload gains too little.
const SMALLEST_PAYLOAD: u64 = 2 * BLOCK_BYTES;
/// Once this much of a buffer has stopped changing, it is written again if it lies in too many stretches.
const SPAN_BYTES: u64 = 64 << 10;
const MAX_STRETCHES_A_SPAN: usize = 8;
/// After this many payloads of a place that shared no block, only two in [`RETRY_EVERY`] are cut.
const MAX_MISSES: u32 = 4;
const RETRY_EVERY: u32 = 16;

type Identity = (DeviceAddr, u32);
/// A buffer, and the byte at which a view of it starts.
type Place = (Identity, u64);

/// A payload that is worth cutting into blocks.
#[derive(Debug)]
pub(super) struct Repeat {
    place: Place,
    view: View,
    /// An in-out that is new to the tape. Its blocks are noted even where whole pieces are shared.
    pub is_first: bool,
    /// Decided at its first piece that is not shared whole.
    is_cut: Option<bool>,
}

pub(super) struct Block {
    /// Its bytes in the piece.
    pub bytes: Range<usize>,
    /// The hash of its bytes and their place. Without the place, equal blocks would all be one, and each be read apart.
    key: u128,
    span: u64,
    pub found: Option<Stretch>,
}

pub(super) struct Blocks {
    /// For each place, how many payloads in a row have shared no block.
    places: Recent<Place, u32>,
    /// For each buffer, the start and end of its last dense view.
    last_views: Recent<Identity, (u64, u64)>,
    locations: Recent<u128, Location>,
}

impl Default for Blocks {
    fn default() -> Self {
        Self {
            places: Recent::new(7 << 10),
            last_views: Recent::new(7 << 10),
            locations: Recent::new(112 << 10),
        }
    }
}

impl Blocks {
    /// Notes a record. Bytes that are seen for the first time are not hashed twice, unless the task changes them.
    #[inline]
    pub fn repeat(&mut self, record: &Record) -> Option<Repeat> {
        let tensor = record.tensor().filter(|tensor| tensor.view.bytes() >= SMALLEST_PAYLOAD)?;
        let identity = tensor.buffer?.identity();
        let span = tensor.view.span();
        let place = (identity, span.start);
        let is_known = self.places.find(place).is_some();
        if !is_known {
            self.places.insert(place, 0);
        }
        let mut slides = false;
        if span.end - span.start == tensor.view.bytes() {
            let last = self.last_views.find(identity);
            slides = last.is_some_and(|(start, end)| start < span.end && span.start < end);
            self.last_views.insert(identity, (span.start, span.end));
        }
        let is_first = !is_known && record.role == Role::Inout;
        let is_worth_cutting = is_known || is_first || slides;
        is_worth_cutting.then(|| Repeat { place, view: tensor.view.clone(), is_first, is_cut: None })
    }

    /// Whether to look for the blocks of the payload's new pieces.
    pub fn is_promising(&mut self, repeat: &mut Repeat) -> bool {
        *repeat.is_cut.get_or_insert_with(|| {
            let misses = self.places.find(repeat.place).unwrap_or(0);
            self.places.insert(repeat.place, misses.wrapping_add(1));
            misses < MAX_MISSES || misses % RETRY_EVERY < 2
        })
    }

    /// Fills in where the file has each block, if `is_kept` and if reading it there is quick.
    pub fn find(&mut self, repeat: &Repeat, blocks: &mut [Block], is_kept: impl Fn(&Stretch) -> bool) {
        for block in blocks.iter_mut() {
            let location = self.locations.find(block.key);
            block.found = location.map(|location| location.stretch(block.bytes.len())).filter(&is_kept);
        }
        if blocks.iter().any(|block| block.found.is_some()) {
            self.places.insert(repeat.place, 0);
        }
        for span in blocks.chunk_by_mut(|a, b| a.span == b.span) {
            if span.iter().all(|block| block.found.is_some())
                && span.chunk_by(Block::runs_into).count() > MAX_STRETCHES_A_SPAN
            {
                span.iter_mut().for_each(|block| block.found = None);
            }
        }
    }

    pub fn insert(&mut self, block: &Block, location: Location) {
        self.locations.insert(block.key, location);
    }

    /// Notes the blocks of a piece whose bytes lie at `location`.
    pub fn insert_all(&mut self, blocks: &[Block], location: Location) {
        for block in blocks {
            self.insert(block, Location { offset: location.offset + block.bytes.start as u32, ..location });
        }
    }
}

impl Block {
    /// Whether one read gives both blocks.
    pub fn runs_into(&self, next: &Self) -> bool {
        match (&self.found, &next.found) {
            (Some(own), Some(next)) => own.end == next.start,
            (own, next) => own.is_none() && next.is_none(),
        }
    }
}

impl Repeat {
    /// The blocks of `piece`, which starts at byte `from` of the payload.
    pub fn cut(&self, from: u64, piece: &[u8]) -> Vec<Block> {
        let len = piece.len() as u64;
        let has_long_runs = self.view.runs().next().is_some_and(|run| run.end - run.start >= BLOCK_BYTES);
        let mut blocks = Vec::new();
        let mut at = 0;
        let mut add = |mut run: Range<u64>| {
            while !run.is_empty() {
                let end = run.end.min((run.start + 1).next_multiple_of(BLOCK_BYTES));
                let bytes = at..at + (end - run.start) as usize;
                let key = Digest::of(&piece[bytes.clone()]).0.wrapping_add(run.start.into());
                at = bytes.end;
                blocks.push(Block { bytes, key, span: run.start / SPAN_BYTES, found: None });
                run.start = end;
            }
        };
        if has_long_runs && from + len <= self.view.bytes() {
            self.view.runs_of(from, len).for_each(add);
        } else {
            add(from..from + len);
        }
        blocks
    }
}
