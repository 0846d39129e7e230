//! Pieces that are made from other bytes of the file, and how to read them.

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use argtape_model::{Digest, PIECE_BYTES};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::chunk::ChunkFile;
use crate::codec;
use crate::entry::{PieceRef, Position, ViewCodes};

/// Set in the offset by which the model knows a piece, if that is the offset of a recipe's trailer.
const RECIPE: u64 = 1 << 63;
/// The length of a recipe and its checksum, which follow it.
pub(crate) const TRAILER_BYTES: usize = 12;
const MAX_RECIPE_BYTES: u64 = 16 << 20;
/// A read costs about as much as copying this many bytes.
const READ_COST: usize = 4 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) enum Recipe {
    /// Stretches of the file, and their lengths.
    Patch(Vec<(Start, u32)>),
    /// The bytes of a view from `from` on. `sources` are its buffer's pieces, from number `first` on.
    Gather { view: ViewCodes, from: u64, buffer_bytes: u64, first: u64, sources: Vec<PieceRef> },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Start {
    /// This many bytes before the recipe.
    Back(u32),
    /// From the start of the file.
    At(u64),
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
    fn read(file: &ChunkFile, trailer: u64) -> io::Result<Option<(Self, u64)>> {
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
        Ok(codec::decode(&mut &bytes[..]).map(|recipe| (recipe, trailer - len)))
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

/// Reads pieces of any form.
#[derive(Default)]
pub(crate) struct PieceReader {
    /// The offsets and lengths of sources that have passed their checksums, and can be read in part.
    checked: Mutex<HashSet<(u64, usize)>>,
}

/// Bytes of a source, and where they go in the piece.
type Part = (Range<usize>, usize);

impl PieceReader {
    /// Fills `piece`; false if the file does not hold it. A gathered piece is checked here, and any other by the caller.
    pub fn read(&self, file: &ChunkFile, offset: u64, piece: &mut [u8]) -> io::Result<bool> {
        let Some(trailer) = trailer_of(offset) else { return file.fill(offset, piece) };
        match Recipe::read(file, trailer)? {
            None => Ok(false),
            Some((Recipe::Patch(stretches), start)) => patch(file, &stretches, start, piece),
            Some((Recipe::Gather { view, from, buffer_bytes, first, sources }, _)) => {
                let Some(view) = view.view().filter(|view| view.span().end <= buffer_bytes) else {
                    return Ok(false);
                };
                let runs = view.runs_of(from, piece.len() as u64);
                let Some(parts) = parts_by_source(runs, first, sources.len(), piece.len()) else {
                    return Ok(false);
                };
                let mut scratch = Vec::new();
                for ((nth, source), parts) in (0..).zip(sources).zip(parts).filter(|(_, it)| !it.is_empty()) {
                    let len =
                        (buffer_bytes - (first + nth) * PIECE_BYTES as u64).min(PIECE_BYTES as u64) as usize;
                    if !self.copy_parts(file, (source, len), &parts, &mut scratch, piece)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        }
    }

    fn copy_parts(
        &self,
        file: &ChunkFile,
        (source, len): (PieceRef, usize),
        parts: &[Part],
        scratch: &mut Vec<u8>,
        piece: &mut [u8],
    ) -> io::Result<bool> {
        let offset = offset_of(source.at, 0);
        let mut start = 0;
        if trailer_of(offset).is_none() && self.checked.lock().contains(&(offset, len)) {
            start = parts.iter().map(|(bytes, _)| bytes.start).min().unwrap_or(0);
            let end = parts.iter().map(|(bytes, _)| bytes.end).max().unwrap_or(0);
            if parts.len() == 1 || parts.len() * READ_COST < end - start {
                for (bytes, to) in parts {
                    if !file.fill(offset + bytes.start as u64, &mut piece[*to..][..bytes.len()])? {
                        return Ok(false);
                    }
                }
                return Ok(true);
            }
            scratch.resize(end - start, 0);
            if !file.fill(offset + start as u64, scratch)? {
                return Ok(false);
            }
        } else {
            scratch.resize(len, 0);
            if !read_checked(file, source, scratch)? {
                return Ok(false);
            }
            self.checked.lock().insert((offset, len));
        }
        for (bytes, to) in parts {
            piece[*to..][..bytes.len()].copy_from_slice(&scratch[bytes.start - start..bytes.end - start]);
        }
        Ok(true)
    }
}

/// Reads a plain or a patched piece of an earlier batch; false unless it has its digest.
pub(crate) fn read_checked(file: &ChunkFile, source: PieceRef, piece: &mut [u8]) -> io::Result<bool> {
    let is_read = match source.at {
        Position::Earlier(offset) => file.fill(offset, piece)?,
        Position::PatchedEarlier(trailer) => match Recipe::read(file, trailer)? {
            Some((Recipe::Patch(stretches), start)) => patch(file, &stretches, start, piece)?,
            _ => false,
        },
        _ => false,
    };
    Ok(is_read && Digest::of(piece).0 == source.digest)
}

fn patch(
    file: &ChunkFile,
    stretches: &[(Start, u32)],
    recipe: u64,
    mut piece: &mut [u8],
) -> io::Result<bool> {
    for &(start, len) in stretches {
        let offset = match start {
            Start::Back(distance) => recipe.wrapping_sub(distance.into()),
            Start::At(offset) => offset,
        };
        let Some(part) = piece.split_off_mut(..len as usize) else { return Ok(false) };
        if !file.fill(offset, part)? {
            return Ok(false);
        }
    }
    Ok(piece.is_empty())
}

/// `None` unless the runs lie in the `count` sources from number `first` on, and add up to `len` bytes.
fn parts_by_source(
    runs: impl Iterator<Item = Range<u64>>,
    first: u64,
    count: usize,
    len: usize,
) -> Option<Vec<Vec<Part>>> {
    const PIECE: u64 = PIECE_BYTES as u64;
    let mut parts = vec![Vec::new(); count];
    let mut to = 0;
    for mut run in runs {
        while !run.is_empty() {
            let start = (run.start % PIECE) as usize;
            let bytes = (run.end - run.start).min(PIECE - start as u64) as usize;
            parts.get_mut((run.start / PIECE).checked_sub(first)? as usize)?.push((start..start + bytes, to));
            to += bytes;
            run.start += bytes as u64;
        }
    }
    (to == len).then_some(parts)
}
