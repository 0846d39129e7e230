//! The bounded table through which equal pieces are stored once.

use rustc_hash::FxHashMap;

use argtape_model::Digest;

/// Where a piece was written: its batch's number, and its offset among that batch's pieces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Home {
    pub batch: u32,
    pub offset: u32,
}

/// Pieces from this size on have their own table, so that many small ones cannot push out a weight.
const LARGE_BYTES: usize = 16 << 10;
/// The small table stays in a core's cache; the large one remembers at least 3.5 GiB.
const GENERATION: [usize; 2] = [7 << 10, 224 << 10];

/// Two generations a table: when the young one is full, the old one is forgotten.
#[derive(Default)]
pub(crate) struct Sharing([[FxHashMap<Digest, Home>; 2]; 2]);

impl Sharing {
    pub fn find(&mut self, digest: Digest, len: usize) -> Option<Home> {
        let [young, old] = &mut self.0[usize::from(len >= LARGE_BYTES)];
        if let Some(&home) = young.get(&digest) {
            return Some(home);
        }
        let home = old.remove(&digest)?;
        self.insert(digest, len, home);
        Some(home)
    }

    pub fn insert(&mut self, digest: Digest, len: usize, home: Home) {
        let class = usize::from(len >= LARGE_BYTES);
        let [young, old] = &mut self.0[class];
        if young.len() >= GENERATION[class] {
            std::mem::swap(young, old);
            young.clear();
        }
        young.insert(digest, home);
    }

    pub fn forget(&mut self, digest: Digest, len: usize) {
        for generation in &mut self.0[usize::from(len >= LARGE_BYTES)] {
            generation.remove(&digest);
        }
    }
}
