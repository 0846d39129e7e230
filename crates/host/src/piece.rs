//! The piece of a payload that is arriving from one ring.

use std::io;

use argtape_abi::shared::frame;
use argtape_format::{PieceBuffer, PieceBytes};
use argtape_model::{Digest, PIECE_BYTES, PieceHasher};

/// What comes before the bytes in a [`frame::Data`].
const LEAD: usize = frame::HEAD_BYTES + size_of::<frame::Data>();

/// Its bytes are hashed as they come, while they are in the nearest cache.
#[derive(Default)]
pub(crate) struct Piece {
    bytes: PieceBuffer,
    hasher: PieceHasher,
}

impl Piece {
    /// How many more bytes it takes.
    pub fn room(&self) -> usize {
        PIECE_BYTES - self.bytes.len()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.hasher = PieceHasher::default();
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.hasher.update(bytes);
    }

    /// Adds the `len` bytes of the frame with which `read` fills its argument, if that returns true.
    pub fn read_frame(
        &mut self,
        len: usize,
        read: impl FnOnce(&mut [u8]) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let start = self.bytes.len();
        let size = frame::size(size_of::<frame::Data>() + len);
        let is_added = self.bytes.read_in_place::<LEAD, _>(size, len, read)?;
        self.hasher.update(&self.bytes[start..]);
        Ok(is_added)
    }
}

/// [`Piece::clear`] it afterwards.
impl PieceBytes for &mut Piece {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn digest(&self) -> Digest {
        self.hasher.digest()
    }

    fn append_to(self, pieces: &mut PieceBuffer) {
        self.bytes.move_to(pieces);
    }
}
