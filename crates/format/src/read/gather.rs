//! Reading a view out of the pieces of a buffer that was taken once.
//!
//! The recorder never has such a view's bytes, and so cannot hash them. Its sources vouch for it.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use argtape_model::{Digest, PIECE_BYTES};
use parking_lot::Mutex;

use crate::layout::chunk::ChunkFile;
use crate::layout::entry::{PieceRef, Position};
use crate::layout::recipe::{self, Gather, SourcePiece};

const PIECE: u64 = PIECE_BYTES as u64;
/// A read costs about as much as copying this many bytes.
const READ_COST: usize = 4 << 10;
const CRC_POLYNOMIAL: u32 = 0xedb8_8320;

/// Bytes of a source, and where they go in the piece.
struct Part {
    bytes: Range<u32>,
    to: u32,
}

impl Part {
    fn source(&self, start: usize) -> Range<usize> {
        self.bytes.start as usize - start..self.bytes.end as usize - start
    }

    fn target(&self) -> Range<usize> {
        self.to as usize..self.to as usize + self.bytes.len()
    }
}

#[derive(Clone, Copy)]
enum Condition {
    Sound,
    /// This byte alone is wrong.
    Flipped(u32),
    Damaged,
}

impl Condition {
    fn spoils(self, parts: &[Part]) -> bool {
        match self {
            Self::Sound => false,
            Self::Flipped(at) => parts.iter().any(|part| part.bytes.contains(&at)),
            Self::Damaged => true,
        }
    }
}

pub(super) struct Gatherer {
    /// With their lengths, the sources that were read whole. A recorder may yet free them, so a tape that is still
    /// being written has none.
    conditions: Option<Mutex<HashMap<(PieceRef, usize), Condition>>>,
}

impl Gatherer {
    pub fn new(is_live: bool) -> Self {
        Self { conditions: (!is_live).then(Mutex::default) }
    }

    /// Fills `piece`; false if any of its bytes is damaged.
    pub fn read(&self, file: &ChunkFile, gather: &Gather, piece: &mut [u8]) -> io::Result<bool> {
        let Some(parts) = parts_by_source(gather, piece.len()) else { return Ok(false) };
        let mut scratch = Vec::new();
        for ((nth, source), parts) in (0..).zip(&gather.sources).zip(parts) {
            if parts.is_empty() {
                continue;
            }
            let len = (gather.buffer_bytes - (gather.first + nth) * PIECE).min(PIECE) as usize;
            if !self.copy(file, (source, len), &parts, &mut scratch, piece)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn copy(
        &self,
        file: &ChunkFile,
        (source, len): (&SourcePiece, usize),
        parts: &[Part],
        scratch: &mut Vec<u8>,
        piece: &mut [u8],
    ) -> io::Result<bool> {
        let key = (source.piece, len);
        let known = self.conditions.as_ref().and_then(|conditions| conditions.lock().get(&key).copied());
        if known.is_some_and(|condition| condition.spoils(parts)) {
            return Ok(false);
        }
        if let (Some(_), Position::Earlier(offset)) = (known, source.piece.at) {
            return read_parts(file, offset, parts, scratch, piece);
        }
        scratch.resize(len, 0);
        let is_read = recipe::read_earlier(file, source.piece.at, scratch)?;
        let condition = if is_read { condition(source, scratch) } else { Condition::Damaged };
        if let Some(conditions) = &self.conditions {
            conditions.lock().insert(key, condition);
        }
        copy_parts(scratch, 0, parts, piece);
        Ok(!condition.spoils(parts))
    }
}

/// Reads `parts` of the plain source at `offset`, one by one or all at once, whichever is quicker.
fn read_parts(
    file: &ChunkFile,
    offset: u64,
    parts: &[Part],
    scratch: &mut Vec<u8>,
    piece: &mut [u8],
) -> io::Result<bool> {
    let start = parts.iter().map(|part| part.bytes.start as usize).min().unwrap_or(0);
    let end = parts.iter().map(|part| part.bytes.end as usize).max().unwrap_or(0);
    if parts.len() == 1 || parts.len() * READ_COST < end - start {
        for part in parts {
            if !file.fill_uncached(offset + u64::from(part.bytes.start), &mut piece[part.target()])? {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    scratch.resize(end - start, 0);
    let is_read = file.fill(offset + start as u64, scratch)?;
    copy_parts(scratch, start, parts, piece);
    Ok(is_read)
}

/// `source` holds its bytes from `start` on.
fn copy_parts(source: &[u8], start: usize, parts: &[Part], piece: &mut [u8]) {
    for part in parts {
        piece[part.target()].copy_from_slice(&source[part.source(start)]);
    }
}

/// A CRC is linear, so running its error backwards ends in one byte where that byte flipped. The digest confirms it.
fn condition(source: &SourcePiece, bytes: &mut [u8]) -> Condition {
    let is_right = |bytes: &[u8]| Digest::of(bytes).0 == source.piece.digest;
    if is_right(bytes) {
        return Condition::Sound;
    }
    let step_back =
        |error: u32| if error >> 31 == 1 { (error ^ CRC_POLYNOMIAL) << 1 | 1 } else { error << 1 };
    let mut error = crc32fast::hash(bytes) ^ source.crc;
    for at in (0..bytes.len()).rev() {
        error = (0..8).fold(error, |error, _| step_back(error));
        if let Ok(flipped @ 1..) = u8::try_from(error) {
            bytes[at] ^= flipped;
            if is_right(bytes) {
                return Condition::Flipped(at as u32);
            }
            bytes[at] ^= flipped;
        }
    }
    Condition::Damaged
}

/// `None` unless the view has `len` bytes there, and they all lie in the sources.
fn parts_by_source(gather: &Gather, len: usize) -> Option<Vec<Vec<Part>>> {
    let view = gather.view.view().filter(|view| view.span().end <= gather.buffer_bytes)?;
    let mut parts: Vec<Vec<Part>> = gather.sources.iter().map(|_| Vec::new()).collect();
    let mut to = 0;
    for mut run in view.runs_of(gather.from, len as u64) {
        while !run.is_empty() {
            let start = run.start % PIECE;
            let bytes = (run.end - run.start).min(PIECE - start);
            let source = (run.start / PIECE).checked_sub(gather.first)?;
            parts.get_mut(source as usize)?.push(Part { bytes: start as u32..(start + bytes) as u32, to });
            to += bytes as u32;
            run.start += bytes;
        }
    }
    (to as usize == len).then_some(parts)
}
