//! How a piece is made from other bytes of the file.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::chunk::ChunkFile;
use super::codec;
use super::entry::{PieceRef, Position, ViewCodes};

/// Set in the offset by which the model knows a piece, if that is the offset of a recipe's trailer.
const RECIPE: u64 = 1 << 63;
/// The length of a recipe and its checksum, which follow it.
pub(crate) const TRAILER_BYTES: usize = 12;
const MAX_RECIPE_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) enum Recipe {
    /// Stretches of the file, and their lengths.
    Patch(Vec<(Start, u32)>),
    Gather(Gather),
}

/// The bytes of a view from `from` on.
#[derive(Serialize, Deserialize)]
pub(crate) struct Gather {
    pub view: ViewCodes,
    pub from: u64,
    pub buffer_bytes: u64,
    /// The number, in the buffer, of the first source.
    pub first: u64,
    pub sources: Vec<SourcePiece>,
}

/// A piece of a buffer that was taken once.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SourcePiece {
    pub piece: PieceRef,
    /// Where the digest says only that a byte has flipped, this says which.
    pub crc: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Start {
    /// This many bytes before the recipe.
    Back(u32),
    /// From the start of the file.
    At(u64),
}

impl Start {
    /// From the start of the file, for the recipe that starts at `recipe`.
    fn offset(self, recipe: u64) -> u64 {
        match self {
            Self::Back(distance) => recipe.wrapping_sub(distance.into()),
            Self::At(offset) => offset,
        }
    }
}

impl Recipe {
    /// With its trailer.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = codec::to_vec(self);
        let checksum = XxHash3_64::oneshot(&bytes);
        bytes.extend((bytes.len() as u32).to_le_bytes());
        bytes.extend(checksum.to_le_bytes());
        bytes
    }

    /// The recipe whose trailer is at `trailer`, and where it starts.
    pub fn read(file: &ChunkFile, trailer: u64) -> io::Result<Option<(Self, u64)>> {
        let mut words = [0; TRAILER_BYTES];
        if !file.fill(trailer, &mut words)? {
            return Ok(None);
        }
        let [a, b, c, d, checksum @ ..] = words;
        let len = u64::from(u32::from_le_bytes([a, b, c, d]));
        if len > trailer.min(MAX_RECIPE_BYTES) {
            return Ok(None);
        }
        let mut bytes = vec![0; len as usize];
        if !file.fill(trailer - len, &mut bytes)?
            || XxHash3_64::oneshot(&bytes) != u64::from_le_bytes(checksum)
        {
            return Ok(None);
        }
        Ok(codec::decode(&bytes).map(|recipe| (recipe, trailer - len)))
    }
}

/// The offset by which the model knows a piece. `pieces_at` is where the pieces of its entry's batch start.
pub(crate) fn offset_of(position: Position, pieces_at: u64) -> u64 {
    match position {
        Position::Here(offset) => pieces_at + u64::from(offset),
        Position::Earlier(offset) => offset,
        Position::PatchedHere(offset) | Position::GatheredHere(offset) => {
            (pieces_at + u64::from(offset)) | RECIPE
        }
        Position::PatchedEarlier(offset) | Position::GatheredEarlier(offset) => offset | RECIPE,
    }
}

/// Where the piece's recipe has its trailer, if it has a recipe.
pub(crate) fn trailer_of(offset: u64) -> Option<u64> {
    (offset & RECIPE != 0).then_some(offset ^ RECIPE)
}

/// Where the bytes end that a piece of `len` bytes needs. A recipe comes after all that it uses.
pub(crate) fn end_of(offset: u64, len: usize) -> u64 {
    trailer_of(offset).map_or_else(|| offset + len as u64, |trailer| trailer + TRAILER_BYTES as u64)
}

/// The stretches of the file that make up a plain or a patched piece; `None` unless it holds all `len` bytes.
pub(crate) fn parts_of(file: &ChunkFile, offset: u64, len: usize) -> io::Result<Option<Vec<Range<u64>>>> {
    let (stretches, recipe) = match trailer_of(offset) {
        None => (vec![(Start::At(offset), len as u32)], 0),
        Some(trailer) => match Recipe::read(file, trailer)? {
            Some((Recipe::Patch(stretches), start)) => (stretches, start),
            _ => return Ok(None),
        },
    };
    let place = |&(start, len): &(Start, u32)| {
        let start = start.offset(recipe);
        start..start.saturating_add(len.into())
    };
    let parts: Vec<Range<u64>> = stretches.iter().map(place).collect();
    let bytes: u64 = parts.iter().map(|part| part.end - part.start).sum();
    Ok((bytes == len as u64 && parts.iter().all(|part| part.end <= file.len)).then_some(parts))
}

/// Fills `piece` with the stretches of the patch that starts at `recipe`; false unless they make it up.
pub(crate) fn patch(
    file: &ChunkFile,
    stretches: &[(Start, u32)],
    recipe: u64,
    mut piece: &mut [u8],
) -> io::Result<bool> {
    for &(start, len) in stretches {
        let offset = start.offset(recipe);
        let Some(part) = piece.split_off_mut(..len as usize) else { return Ok(false) };
        if !file.fill(offset, part)? {
            return Ok(false);
        }
    }
    Ok(piece.is_empty())
}

/// Reads a plain or a patched piece of an earlier batch, and does not check it.
pub(crate) fn read_earlier(file: &ChunkFile, at: Position, piece: &mut [u8]) -> io::Result<bool> {
    match at {
        Position::Earlier(offset) => file.fill(offset, piece),
        Position::PatchedEarlier(trailer) => match Recipe::read(file, trailer)? {
            Some((Recipe::Patch(stretches), start)) => patch(file, &stretches, start, piece),
            _ => Ok(false),
        },
        _ => Ok(false),
    }
}
