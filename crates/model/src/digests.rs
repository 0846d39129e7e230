//! The digests of pieces that many records share, and that their source keeps none of.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::{Digest, Result};

/// The most that are remembered at a time.
const REMEMBERED: usize = 1 << 17;

/// By offset and length.
#[derive(Default)]
pub(crate) struct Digests(Mutex<HashMap<(u64, usize), Digest>>);

impl Digests {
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
        if known.len() == REMEMBERED {
            known.clear();
        }
        known.insert((offset, len), digest);
        Ok(digest)
    }
}
