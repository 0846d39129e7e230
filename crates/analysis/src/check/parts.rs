//! Pieces that share most of their bytes, as those of a growing cache do. Each part is read and searched once, so a
//! piece costs one pass of its checksum.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use argtape_abi::DType;
use argtape_model::{Digest, Error, PieceHasher, Run};
use rustc_hash::FxHashMap;

/// Parts are cut at these steps of the file, so that one which grows or is split keeps most of its cuts.
const CUT_BYTES: u64 = 64 << 10;
/// The cache holds twice this at most.
const GENERATION_BYTES: usize = 16 << 20;
/// What a part costs beside its bytes.
const ENTRY_BYTES: usize = 128;

type Key = (Range<u64>, DType);

struct Part {
    bytes: Box<[u8]>,
    bits: u8,
}

/// When the young generation is full, the old one is forgotten.
#[derive(Default)]
struct Cache {
    young: FxHashMap<Key, Arc<Part>>,
    old: FxHashMap<Key, Arc<Part>>,
    young_bytes: usize,
}

impl Cache {
    fn find(&mut self, key: Key) -> Option<Arc<Part>> {
        if let Some(part) = self.young.get(&key) {
            return Some(part.clone());
        }
        let part = self.old.remove(&key)?;
        self.insert(key, part.clone());
        Some(part)
    }

    fn insert(&mut self, key: Key, part: Arc<Part>) {
        if self.young_bytes >= GENERATION_BYTES {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
            self.young_bytes = 0;
        }
        self.young_bytes += part.bytes.len() + ENTRY_BYTES;
        self.young.insert(key, part);
    }
}

#[derive(Default)]
pub(super) struct Parts(Mutex<Cache>);

/// `part` in whole elements of `size` bytes.
fn cut(part: &Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    let phase = part.start % size;
    let Range { mut start, end } = *part;
    std::iter::from_fn(move || {
        let next = end.min((start - phase + 1).next_multiple_of(CUT_BYTES) + phase);
        (start < end).then(|| std::mem::replace(&mut start, next)..next)
    })
}

impl Parts {
    /// The `bits` of all the parts of a piece together. `None` unless they can be read and have its digest.
    pub(super) fn scan(
        &self,
        run: &Run,
        parts: &[Range<u64>],
        dtype: DType,
        digest: Digest,
        bits: impl Fn(&[u8]) -> u8,
    ) -> Result<Option<u8>, Error> {
        let size = dtype.size() as u64;
        if parts.iter().any(|part| !(part.end - part.start).is_multiple_of(size)) {
            return Ok(None);
        }
        let cache = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let places: Vec<Range<u64>> = parts.iter().flat_map(|part| cut(part, size)).collect();
        let mut held: Vec<Option<Arc<Part>>> = {
            let mut cache = cache();
            places.iter().map(|place| cache.find((place.clone(), dtype))).collect()
        };

        let missing: Vec<usize> = (0..places.len()).filter(|&at| held[at].is_none()).collect();
        let is_read =
            run.read_parts(&Vec::from_iter(missing.iter().map(|&at| places[at].clone())), |nth, bytes| {
                held[missing[nth]] = Some(Arc::new(Part { bytes: bytes.into(), bits: bits(bytes) }));
            })?;
        let all = || held.iter().flatten();
        let mut hasher = PieceHasher::default();
        for part in all() {
            hasher.update(&part.bytes);
        }
        if !is_read || hasher.digest() != digest {
            return Ok(None);
        }
        let mut cache = cache();
        for (at, part) in missing.into_iter().filter_map(|at| Some((at, held[at].clone()?))) {
            cache.insert((places[at].clone(), dtype), part);
        }
        Ok(Some(all().fold(0, |bits, part| bits | part.bits)))
    }
}
