//! Reads the entries that make up most of a tape without serde, through which they took a third of `check`'s time.
//!
//! The derived decoder defines the format. It gets whatever is not read here, and a test holds the two together.

use smallvec::SmallVec;

use super::{BufferCodes, Content, Entry, Head, PieceRef, Position, ViewCodes};

/// A task's id, a scalar, or a tensor with at most one plain piece. `None` for anything else.
#[inline]
pub(crate) fn decode(frame: &[u8]) -> Option<Entry> {
    let mut fields = Fields(frame);
    match fields.byte()? {
        0 => Some(Entry::Task(fields.uint()?)),
        6 => Some(Entry::Scalar {
            head: fields.head()?,
            dtype: fields.byte()?,
            bits: fields.uint()?,
            six_digits: fields.flag()?,
        }),
        7 => Some(Entry::Tensor {
            head: fields.head()?,
            view: fields.view()?,
            buffer: fields.optional(Fields::buffer)?,
            content: fields.content()?,
        }),
        _ => None,
    }
}

/// The bytes of an entry that are still to be read.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    #[inline(always)]
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.bytes().map(u8::from_le_bytes)
    }

    #[inline(always)]
    fn flag(&mut self) -> Option<bool> {
        self.byte().filter(|&byte| byte <= 1).map(|byte| byte == 1)
    }

    #[inline(always)]
    fn uint<T: TryFrom<u128>>(&mut self) -> Option<T> {
        let value: u128 = match self.byte()? {
            short @ ..=250 => short.into(),
            251 => u16::from_le_bytes(self.bytes()?).into(),
            252 if size_of::<T>() >= 4 => u32::from_le_bytes(self.bytes()?).into(),
            253 if size_of::<T>() >= 8 => u64::from_le_bytes(self.bytes()?).into(),
            254 if size_of::<T>() >= 16 => u128::from_le_bytes(self.bytes()?),
            _ => return None,
        };
        value.try_into().ok()
    }

    #[inline(always)]
    fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<Option<T>> {
        if self.flag()? { read(self).map(Some) } else { Some(None) }
    }

    #[inline(always)]
    fn head(&mut self) -> Option<Head> {
        Some(Head { slot: self.uint()?, flags: self.byte()?, copy: self.uint()? })
    }

    #[inline(always)]
    fn view(&mut self) -> Option<ViewCodes> {
        let dtype = self.byte()?;
        let mut dims = SmallVec::new();
        for _ in 0..self.uint::<u64>()? {
            dims.push((self.uint()?, self.uint()?));
        }
        Some(ViewCodes { dtype, dims, start_offset: self.uint()? })
    }

    #[inline(always)]
    fn buffer(&mut self) -> Option<BufferCodes> {
        Some(BufferCodes(self.uint()?, self.uint()?, self.optional(Self::uint)?))
    }

    #[inline(always)]
    fn content(&mut self) -> Option<Content> {
        match self.byte()? {
            0 => Some(Content::None),
            1 => {
                let at = match self.byte()? {
                    0 => Position::Here(self.uint()?),
                    1 => Position::Earlier(self.uint()?),
                    _ => return None,
                };
                Some(Content::Piece(PieceRef { at, digest: self.uint()? }))
            }
            _ => None,
        }
    }
}

#[test]
fn what_is_read_here_is_what_the_derived_decoder_reads() {
    use crate::layout::codec;

    let mut random = fastrand::Rng::with_seed(1);
    let mut number = || random.u128(..) >> random.u32(..128);
    for case in 0..600 {
        let head = Head { slot: number() as u16, flags: number() as u8, copy: number() as u32 };
        let dims = (0..case % 7).map(|_| (number() as u32, number() as u32)).collect();
        let view = ViewCodes { dtype: number() as u8, dims, start_offset: number() as u64 };
        let size = (case % 2 == 0).then(|| number() as u64);
        let buffer = (case % 5 != 0).then(|| BufferCodes(number() as u64, number() as u32, size));
        let content = match case % 3 {
            0 => Content::None,
            1 => Content::Piece(PieceRef { at: Position::Here(number() as u32), digest: number() }),
            _ => Content::Piece(PieceRef { at: Position::Earlier(number() as u64), digest: number() }),
        };
        for entry in [
            Entry::Task(number() as u64),
            Entry::Scalar { head, dtype: number() as u8, bits: number() as u64, six_digits: case % 2 == 0 },
            Entry::Tensor { head, view, buffer, content },
        ] {
            let mut bytes = codec::to_vec(&entry);
            assert_eq!(decode(&bytes).map(|read| codec::to_vec(&read)).as_ref(), Some(&bytes), "{entry:?}");

            let at = number() as usize % bytes.len();
            bytes[at] = number() as u8;
            if let Some(read) = decode(&bytes) {
                let derived = codec::decode::<Entry>(&bytes);
                assert_eq!(
                    derived.map(|entry| codec::to_vec(&entry)),
                    Some(codec::to_vec(&read)),
                    "{bytes:?}"
                );
            }
        }
    }
}
