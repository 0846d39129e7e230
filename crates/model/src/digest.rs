//! The hash that names a payload.

use std::fmt;

use twox_hash::XxHash3_128;

/// Payloads are stored, hashed and read in pieces of this size; only the last may be shorter.
pub const PIECE_BYTES: usize = 1 << 20;

/// The 128-bit XXH3 of a piece. A payload of several pieces has the hash of their digests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub u128);

/// How a [`Digest`] was made. Only two of one scheme can be held against each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    /// argtape's own hash.
    Xxh3,
    /// zlib's CRC-32 of the bytes.
    Crc32,
    /// The XOR of the bytes as little-endian 64-bit words.
    Xor,
    /// A hash of a tensor's [`Statistics`](crate::Statistics), which other bytes can share.
    Statistics,
}

/// The upper half of a digest that another tool's scheme made. The lower half is its value.
const TAGS: [(Scheme, [u8; 8]); 3] =
    [(Scheme::Crc32, *b"<crc-32>"), (Scheme::Xor, *b"<xor-64>"), (Scheme::Statistics, *b"<statis>")];

impl Digest {
    /// The digest that stands for `value` of another tool's scheme.
    pub fn foreign(scheme: Scheme, value: u64) -> Self {
        let tag = TAGS.iter().find(|(tagged, _)| *tagged == scheme).map_or([0; 8], |(_, tag)| *tag);
        Self(u128::from(u64::from_be_bytes(tag)) << 64 | u128::from(value))
    }

    /// How it was made.
    pub fn scheme(self) -> Scheme {
        let upper = ((self.0 >> 64) as u64).to_be_bytes();
        TAGS.iter().find(|(_, tag)| *tag == upper).map_or(Scheme::Xxh3, |(scheme, _)| *scheme)
    }

    /// The digest of a whole payload, or of one piece.
    pub fn of(bytes: &[u8]) -> Self {
        if bytes.len() <= PIECE_BYTES {
            return Self(XxHash3_128::oneshot(bytes));
        }
        Self::of_pieces(bytes.chunks(PIECE_BYTES).map(Self::of))
    }

    /// The digest of the payload whose pieces have these digests.
    pub fn of_pieces(pieces: impl IntoIterator<Item = Self>) -> Self {
        let joined: Vec<u8> = pieces.into_iter().flat_map(|piece| piece.0.to_le_bytes()).collect();
        match joined.as_slice().try_into() {
            Ok(only) => Self(u128::from_le_bytes(only)),
            Err(_) => Self(XxHash3_128::oneshot(&joined)),
        }
    }
}

/// Gives the digest of one piece from its parts, each hashed while it is in a cache.
#[derive(Default)]
pub struct PieceHasher(XxHash3_128);

impl PieceHasher {
    /// Adds the piece's next bytes.
    #[inline]
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    /// [`Digest::of`] the bytes so far.
    pub fn digest(&self) -> Digest {
        Digest(self.0.finish_128())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl serde::Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    // Written as `const fn`, so it has no vector instructions.
    use xxhash_rust::const_xxh3::xxh3_128 as plain;

    use super::*;

    #[test]
    fn digests_agree_with_a_plain_xxh3_at_odd_lengths_and_alignments() {
        let mut bytes: Vec<u8> =
            (0..PIECE_BYTES as u32).flat_map(|at| at.wrapping_mul(0x9e37_79b9).to_le_bytes()).collect();
        bytes[64..68].copy_from_slice(&f32::NAN.to_le_bytes());
        // Past two of XXH3's blocks of 1,024 bytes, then around a piece's end.
        for len in (0..2200).chain([PIECE_BYTES - 1, PIECE_BYTES]) {
            let piece = &bytes[len % 67..][..len];
            assert_eq!(Digest::of(piece).0, plain(piece), "{len} bytes");
            let mut hasher = PieceHasher::default();
            piece.chunks(len / 3 + 1).for_each(|part| hasher.update(part));
            assert_eq!(hasher.digest(), Digest::of(piece), "{len} bytes in parts");
        }
        for len in [PIECE_BYTES + 1, 3 * PIECE_BYTES + 77] {
            let pieces = bytes[..len].chunks(PIECE_BYTES).flat_map(|piece| plain(piece).to_le_bytes());
            assert_eq!(Digest::of(&bytes[..len]).0, plain(&pieces.collect::<Vec<_>>()), "{len} bytes");
        }
    }
}
