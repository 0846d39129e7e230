//! The sum that vouches for a frame.
//!
//! It is Fletcher's, over 64-bit words: cheap enough for the device, and enough to notice a stray write.

const LANES: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Checksum {
    plain: u64,
    /// The sum of the plain sums after each word.
    weighted: u64,
}

impl Checksum {
    /// The position is summed too, so that a frame from an earlier lap of the ring fails.
    #[inline(always)]
    pub fn new(kind_and_len: u64, position: u64) -> Self {
        Self { plain: kind_and_len, weighted: kind_and_len }.word(position)
    }

    #[inline(always)]
    fn word(self, word: u64) -> Self {
        let plain = self.plain.wrapping_add(word);
        Self { plain, weighted: self.weighted.wrapping_add(plain) }
    }

    /// Adds a few bytes, with zeros up to a whole word.
    #[inline(always)]
    pub fn few(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks();
        let sum = words.iter().fold(self, |sum, &word| sum.word(u64::from_le_bytes(word)));
        if rest.is_empty() {
            sum
        } else {
            sum.word(rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
        }
    }

    /// The same as [`Checksum::few`], and quicker for many.
    #[inline(always)]
    pub fn many(self, bytes: &[u8]) -> Self {
        let (blocks, rest) = bytes.as_chunks::<{ 8 * LANES }>();
        let mut lanes = [[0u64; LANES]; 2];
        for block in blocks {
            let [plain, weighted] = &mut lanes;
            let words: [u64; LANES] = zerocopy::transmute!(*block);
            for lane in 0..LANES {
                plain[lane] = plain[lane].wrapping_add(words[lane]);
                weighted[lane] = weighted[lane].wrapping_add(plain[lane]);
            }
        }
        // The compiler keeps the loop in vector registers only if it cannot see the lanes part.
        let [plain, weighted] = core::hint::black_box(lanes);

        // In its lane a word weighs the blocks from there on; in the whole, the words from there on.
        let mut all = self;
        all.weighted = all.weighted.wrapping_add(all.plain.wrapping_mul((blocks.len() * LANES) as u64));
        for ((lane, plain), weighted) in (0..).zip(plain).zip(weighted) {
            let weighted = weighted.wrapping_mul(LANES as u64).wrapping_sub(plain.wrapping_mul(lane));
            all =
                Self { plain: all.plain.wrapping_add(plain), weighted: all.weighted.wrapping_add(weighted) };
        }
        all.few(rest)
    }

    /// All zeros do not sum to zero.
    #[inline(always)]
    pub fn finish(self) -> u64 {
        !self.plain.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(self.weighted.rotate_left(29))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summing_in_lanes_gives_the_sum_word_by_word_at_every_length_and_cut() {
        let bytes: Vec<u8> = (0..300u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
        let start = Checksum::new(7, 4096);
        for len in 0..bytes.len() {
            for cut in (0..=len).step_by(8) {
                let parts = start.few(&bytes[..cut]).many(&bytes[cut..len]);
                assert_eq!(parts.finish(), start.few(&bytes[..len]).finish(), "{cut} of {len}");
            }
        }
    }
}
