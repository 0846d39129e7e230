//! Reading payloads so that a damaged one is absent, and never stops the rest.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use argtape_model::{Digest, Error, PIECE_BYTES, Payload, Record, Run, Stored};

use crate::Result;

/// Whether a record is a result whose bytes, or their fingerprint, are in the capture.
pub fn readable(record: &Record) -> bool {
    let held = |payload: &Payload| matches!(payload, Payload::Full(_) | Payload::Fingerprint(_));
    !record.partial && record.tensor().is_some_and(|tensor| held(&tensor.payload))
}

/// `None` in place of the errors that concern one payload alone.
pub fn intact<T>(read: Result<T, Error>) -> Result<Option<T>> {
    match read {
        Err(Error::Damaged { .. } | Error::NoPayload { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// The digest of a record's bytes or fingerprint, if it can be had.
pub fn digest(run: &Run, record: &Record) -> Result<Option<Digest>> {
    intact(run.digest(record))
}

/// Half of a digest, for tables with an entry a record.
pub fn short(digest: Digest) -> u64 {
    digest.0 as u64
}

/// Space for one piece. Each thread reuses its own, since fresh pages cost as much as the read.
pub struct Scratch(Vec<u8>);

const MAX_POOLED: usize = 8;

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

impl Scratch {
    /// Reads one piece, and checks it.
    pub fn read(run: &Run, stored: &Stored, index: u64) -> Result<Self, Error> {
        // One of the same length needs no filling with zeros first.
        let len = stored.piece_len(index);
        let mut piece = Self(POOL.with_borrow_mut(|pool| {
            let at = pool.iter().rposition(|buffer| buffer.len() == len);
            match at {
                Some(at) => pool.remove(at),
                None if pool.len() == MAX_POOLED => pool.remove(0),
                None => Vec::new(),
            }
        }));
        run.read_piece(stored, index, &mut piece.0)?;
        Ok(piece)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        POOL.with_borrow_mut(|pool| {
            if pool.len() < MAX_POOLED {
                pool.push(std::mem::take(&mut self.0));
            }
        });
    }
}

impl Deref for Scratch {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// The pieces of one run that were read last, for reads that jump about.
#[derive(Default)]
pub struct Pieces(Vec<((u64, usize), Rc<Scratch>)>);

/// The end of a piece.
pub struct Tail(Rc<Scratch>, usize);

impl Deref for Tail {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[self.1..]
    }
}

impl Pieces {
    const KEPT: usize = 8;

    /// The payload from byte `from` to the end of that piece; `None` if it is damaged or ends before.
    pub fn at(&mut self, run: &Run, stored: &Stored, from: u64) -> Result<Option<Tail>> {
        if from >= stored.bytes() {
            return Ok(None);
        }
        let index = from / PIECE_BYTES as u64;
        let Some((offset, _)) = stored.piece(index) else { return Ok(None) };
        let key = (offset, stored.piece_len(index));
        let piece = match self.0.iter().rposition(|(kept, _)| *kept == key) {
            Some(at) => self.0.remove(at).1,
            None => match intact(Scratch::read(run, stored, index))? {
                Some(piece) => Rc::new(piece),
                None => return Ok(None),
            },
        };
        if self.0.len() == Self::KEPT {
            self.0.remove(0);
        }
        self.0.push((key, piece.clone()));
        Ok(Some(Tail(piece, (from % PIECE_BYTES as u64) as usize)))
    }
}

/// Up to `len` bytes of a payload from byte `from` on; `None` if they are damaged.
pub fn window(run: &Run, stored: &Stored, from: u64, len: u64) -> Result<Option<Vec<u8>>> {
    let len = len.min(stored.bytes().saturating_sub(from)) as usize;
    let mut bytes = Vec::new();
    let mut pieces = Pieces::default();
    while bytes.len() < len {
        let Some(tail) = pieces.at(run, stored, from + bytes.len() as u64)? else { return Ok(None) };
        bytes.extend_from_slice(&tail[..tail.len().min(len - bytes.len())]);
    }
    Ok(Some(bytes))
}
