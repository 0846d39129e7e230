//! Memory for pieces on their way to the file.

use std::ops::Deref;

use argtape_model::{Digest, PIECE_BYTES};

/// Bytes that grow. Unlike a vector's, the room around them stays initialised, so that more can be read in place.
#[derive(Debug, Default)]
pub struct PieceBuffer {
    /// The bytes start at [`Self::MARGIN`].
    memory: Vec<u8>,
    len: usize,
}

impl PieceBuffer {
    /// The most bytes that may come before those that are read in place.
    pub const MARGIN: usize = 48;

    /// Forgets the bytes, and keeps the memory.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Adds `bytes` at the end.
    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.room(0, bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Has `read` fill `size` bytes, of which `len` after the first `LEAD` are added if it returns true.
    pub fn read_in_place<const LEAD: usize, E>(
        &mut self,
        size: usize,
        len: usize,
        read: impl FnOnce(&mut [u8]) -> Result<bool, E>,
    ) -> Result<bool, E> {
        const { assert!(LEAD <= Self::MARGIN) };
        let room = self.room(LEAD, size.max(LEAD + len));
        let mut covered = [0; LEAD];
        covered.copy_from_slice(&room[..LEAD]);
        let is_wanted = read(room);
        room[..LEAD].copy_from_slice(&covered);
        if matches!(is_wanted, Ok(true)) {
            self.len += len;
        }
        is_wanted
    }

    /// `size` bytes that start `lead` before the end.
    #[inline]
    fn room(&mut self, lead: usize, size: usize) -> &mut [u8] {
        let start = Self::MARGIN + self.len - lead;
        if self.memory.len() < start + size {
            self.memory.resize(start + size, 0);
        }
        &mut self.memory[start..start + size]
    }

    /// Moves all its bytes to the end of `pieces`. A whole piece is exchanged for an empty buffer, and not copied.
    pub fn move_to(&mut self, pieces: &mut Self) {
        if pieces.is_empty() && self.len >= PIECE_BYTES {
            std::mem::swap(self, pieces);
        } else {
            pieces.extend(self);
            self.clear();
        }
    }
}

impl Deref for PieceBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.memory.get(Self::MARGIN..Self::MARGIN + self.len).unwrap_or_default()
    }
}

/// A piece on its way into a batch.
pub trait PieceBytes: Sized {
    /// Its bytes.
    fn bytes(&self) -> &[u8];

    /// Their [`Digest::of`].
    fn digest(&self) -> Digest {
        Digest::of(self.bytes())
    }

    /// Adds its bytes to `pieces`.
    fn append_to(self, pieces: &mut PieceBuffer) {
        pieces.extend(self.bytes());
    }
}

impl PieceBytes for &[u8] {
    fn bytes(&self) -> &[u8] {
        self
    }
}
