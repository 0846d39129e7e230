//! The digests of pieces that many records share, and that their source keeps none of.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::{Digest, Result};

/// The most that are remembered at a time.
const MAX_DIGESTS: usize = 1 << 17;

/// By offset and length.
#[derive(Default)]
pub(crate) struct DigestCache(Mutex<HashMap<(u64, usize), Digest>>);

impl DigestCache {
    pub fn get_or_hash(
        &self,
        offset: u64,
        len: usize,
        hash: impl FnOnce() -> Result<Digest>,
    ) -> Result<Digest> {
        if let Some(&digest) = self.0.lock().get(&(offset, len)) {
            return Ok(digest);
        }
        let digest = hash()?;
        let mut known = self.0.lock();
        if known.len() == MAX_DIGESTS {
            known.clear();
        }
        known.insert((offset, len), digest);
        Ok(digest)
    }
}
