//! The one reading of every payload: its checksum, its digest, and whether it holds NaN or Inf.

use std::collections::HashMap;
use std::sync::Mutex;

use argtape_abi::{DType, Stage};
use argtape_flow::payloads::{Scratch, short};
use argtape_flow::{AccessIx, Flow, TaskIx};
use argtape_model::{Damage, Digest, Error, Payload, Progress, Record, Run, Statistics, Stored};
use argtape_numeric::{Number, Stats};
use rayon::prelude::*;

use super::parts::Parts;
use crate::Result;

/// The most shared pieces that are remembered at a time.
const REMEMBERED: usize = 1 << 17;

pub(super) const NAN: u8 = 1;
/// A positive infinity, or one whose sign is unknown.
pub(super) const INF: u8 = 2;
pub(super) const NEGATIVE_INF: u8 = 4;
/// The bytes, or their fingerprint, were seen.
pub(super) const SEEN: u8 = 8;
/// The source has several copies, and the other bits are of all of them.
pub(super) const REPEATED: u8 = 16;
/// The digest is known.
const HASHED: u8 = 32;

/// What is kept of one slot at one stage.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Image {
    digest: [u8; 8],
    bits: u8,
}

impl Image {
    pub(super) fn has(self, bits: u8) -> bool {
        self.bits & bits != 0
    }

    pub(super) fn digest(self) -> Option<u64> {
        self.has(HASHED).then(|| u64::from_le_bytes(self.digest))
    }

    fn new(digest: Digest, bits: u8) -> Self {
        Self { digest: short(digest).to_le_bytes(), bits: bits | SEEN | HASHED }
    }
}

#[derive(Default)]
pub(super) struct Scan {
    /// For each access, by stage.
    images: Vec<[Image; 2]>,
    /// For each task, the bits of its scalars.
    pub(super) scalars: Vec<u8>,
    pub(super) damage: Vec<Damage>,
    pub(super) seen: u64,
}

/// A piece's offset and length, and what it is read as.
type PieceKey = (u64, usize, DType);

/// What is known of bytes that several payloads have.
#[derive(Default)]
struct Remembered {
    pieces: Mutex<HashMap<PieceKey, (Digest, u8)>>,
    parts: Parts,
}

impl Scan {
    pub(super) fn of(flow: &Flow, progress: &Progress) -> Result<Self> {
        let mut scan = Self::default();
        let remembered = Remembered::default();
        scan.images.reserve_exact(flow.access_count());
        progress.expect(flow.task_count() as u64);
        let tasks = 0..flow.task_count();
        for first in tasks.clone().step_by(4096) {
            let batch = (first..tasks.end.min(first + 4096)).into_par_iter().map(TaskIx::new);
            for one in
                batch.map(|task| Self::task(flow, task, &remembered, progress)).collect::<Result<Vec<_>>>()?
            {
                scan.images.extend(one.images);
                scan.scalars.extend(one.scalars);
                scan.damage.extend(one.damage);
                scan.seen += one.seen;
            }
        }
        Ok(scan)
    }

    pub(super) fn image(&self, access: AccessIx, stage: Stage) -> Image {
        self.images[access][stage as usize]
    }

    fn task(flow: &Flow, task: TaskIx, remembered: &Remembered, progress: &Progress) -> Result<Self> {
        let mut accesses = flow.of_task(task);
        let mut scan =
            Self { images: vec![Default::default(); accesses.len()], scalars: vec![0], ..Self::default() };
        let first = accesses.next().map_or(0, AccessIx::position);
        for record in flow.run.records(flow.order.id(task))? {
            if let Some(value) = record.scalar().and_then(Number::from_scalar).map(Number::to_f64) {
                scan.scalars[0] |= bits(value.is_nan(), value == f64::INFINITY, value == f64::NEG_INFINITY);
            }
            let image = match image(&flow.run, &record, remembered) {
                Err(Error::Damaged { reason, .. }) => {
                    scan.damage.push(Damage::to_record(&record, reason));
                    None
                }
                other => other?,
            };
            let Some(access) = flow.at(task, record.slot) else { continue };
            let kept = &mut scan.images[access.position() - first][record.stage as usize];
            if !record.partial
                && let Some(image) = image
            {
                scan.seen += 1;
                *kept = if kept.has(SEEN) { Image { bits: kept.bits | image.bits, ..*kept } } else { image };
            }
            if record.copy > 0 {
                kept.bits |= REPEATED;
            }
        }
        progress.advance(1)?;
        Ok(scan)
    }
}

fn bits(nan: bool, inf: bool, negative_inf: bool) -> u8 {
    (u8::from(nan) * NAN) | (u8::from(inf) * INF) | (u8::from(negative_inf) * NEGATIVE_INF)
}

fn bits_of(dtype: DType, bytes: &[u8]) -> u8 {
    let mut stats = Stats::without_mean(dtype);
    if dtype.is_float() {
        stats.update(bytes);
    }
    bits(stats.nan() > 0, stats.positive_inf() > 0, stats.negative_inf() > 0)
}

fn image(run: &Run, record: &Record, remembered: &Remembered) -> Result<Option<Image>, Error> {
    let Some(tensor) = record.tensor() else { return Ok(None) };
    Ok(match &tensor.payload {
        Payload::Damaged => return Err(Error::damaged(run.path(), "the payload is missing from the file")),
        Payload::Fingerprint(print) if print.is_counted() => {
            Some(Image::new(print.digest, bits(print.nan > 0, print.inf > 0, false)))
        }
        Payload::Fingerprint(print) => print.statistics().map(|Statistics { min, max, .. }| {
            Image::new(print.digest, bits(print.nan > 0, max == f64::INFINITY, min == f64::NEG_INFINITY))
        }),
        Payload::Full(stored) => Some(read(run, stored, record.dtype(), remembered)?),
        // The first bytes can show a NaN, but cannot show that there is none.
        Payload::Truncated(stored, _) => {
            let image = read(run, stored, record.dtype(), remembered)?;
            image.has(NAN).then_some(Image { bits: image.bits & !HASHED, ..image })
        }
        _ => None,
    })
}

fn read(run: &Run, stored: &Stored, dtype: DType, remembered: &Remembered) -> Result<Image, Error> {
    let piece = |index| -> Result<_, Error> {
        let (offset, digest) = stored.piece(index).unwrap_or_default();
        let key = (offset, stored.piece_len(index), dtype);
        // Only a source with checksums shares pieces, and a small one is quicker read than looked up.
        let is_shared = run.summary().checksums && key.1 >= 4096;
        if is_shared
            && let Ok(pieces) = remembered.pieces.lock()
            && let Some(&known) = pieces.get(&key)
        {
            return Ok(known);
        }
        let mut by_parts = None;
        if is_shared
            && let Some(digest) = digest
            && let Some(parts) = run.parts(stored, index)?.filter(|parts| parts.len() > 1)
        {
            let found = remembered.parts.scan(run, &parts, dtype, digest, |bytes| bits_of(dtype, bytes))?;
            by_parts = found.map(|found| (digest, found));
        }
        let found = match by_parts {
            Some(found) => found,
            None => {
                let bytes = Scratch::read(run, stored, index)?;
                (digest.unwrap_or_else(|| Digest::of(&bytes)), bits_of(dtype, &bytes))
            }
        };
        if is_shared && let Ok(mut pieces) = remembered.pieces.lock() {
            if pieces.len() == REMEMBERED {
                pieces.clear();
            }
            pieces.insert(key, found);
        }
        Ok(found)
    };
    if stored.piece_count() == 1 {
        return piece(0).map(|(digest, bits)| Image::new(digest, bits));
    }
    let pieces: Vec<(Digest, u8)> =
        (0..stored.piece_count()).into_par_iter().map(piece).collect::<Result<_, Error>>()?;
    let bits = pieces.iter().fold(0, |bits, piece| bits | piece.1);
    Ok(Image::new(Digest::of_pieces(pieces.into_iter().map(|piece| piece.0)), bits))
}
