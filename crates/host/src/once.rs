//! Buffers that the device takes once: their copies, the records that refer to them, and the second look.

use std::collections::HashMap;
use std::ops::Range;

use argtape_abi::DeviceAddr;
use argtape_abi::shared::frame;
use argtape_format::Original;
use argtape_model::{Buffer, Cause, PIECE_BYTES, Payload, Record};

use crate::piece::Piece;
use crate::store::Store;

/// A reference can lie in another ring than the check that came after it, and be drained this many passes later.
const PASSES_KEPT: u32 = 16;

/// The copies that records may refer to, by number.
#[derive(Default)]
pub(crate) struct Originals {
    kept: HashMap<u64, Original>,
    /// Those that the device is done with, and for how many passes it has been.
    ended: Vec<(u64, u32)>,
}

enum Purpose {
    First(Original),
    Again { changed: Option<Range<u64>> },
}

/// A buffer's bytes on their way.
pub(crate) struct Transfer {
    purpose: Purpose,
    number: u64,
    size: u64,
    received: u64,
}

impl Originals {
    /// `None` if the bytes that follow are of no use: the budget has no room, or there is no first copy.
    pub fn begin(&self, store: &mut Store, sent: &frame::Buffer) -> Option<Transfer> {
        let buffer = Buffer::new(DeviceAddr(sent.addr), sent.generation, Some(sent.bytes));
        let purpose = match self.kept.get(&sent.number) {
            Some(kept) if sent.again != 0 && kept.buffer() == buffer => Purpose::Again { changed: None },
            None if sent.again == 0 && store.reserve(sent.bytes) => {
                Purpose::First(Original::new(sent.number, buffer))
            }
            _ => return None,
        };
        Some(Transfer { purpose, number: sent.number, size: sent.bytes, received: 0 })
    }

    /// `piece` has grown by `len` bytes.
    pub fn advance(&self, transfer: &mut Transfer, store: &mut Store, piece: &mut Piece, len: usize) {
        transfer.received += len as u64;
        if piece.room() > 0 && !transfer.is_complete() {
            return;
        }
        match &mut transfer.purpose {
            Purpose::First(original) => {
                store.release(piece.bytes().len() as u64);
                store.writer.extend_original(original, &mut *piece);
            }
            Purpose::Again { changed } => {
                let index = (transfer.received - 1) / PIECE_BYTES as u64;
                let kept = self.kept.get(&transfer.number);
                if let Some(more) = kept.and_then(|kept| store.writer.changed_bytes(kept, index, &mut *piece))
                {
                    changed.get_or_insert(more.clone()).end = more.end;
                }
            }
        }
        piece.clear();
    }

    /// Ends a transfer, whole or not. Returns its number if records may now refer to it.
    pub fn end(&mut self, transfer: Transfer, store: &mut Store, piece: &mut Piece) -> Option<u64> {
        let is_whole = transfer.is_complete();
        let unstored = transfer.size - transfer.received + piece.bytes().len() as u64;
        piece.clear();
        match transfer.purpose {
            Purpose::First(original) if is_whole => {
                self.kept.insert(transfer.number, original);
                return Some(transfer.number);
            }
            Purpose::First(original) => {
                store.release(unstored);
                store.writer.drop_original(original);
            }
            Purpose::Again { changed } => {
                self.ended.push((transfer.number, 0));
                let kept = self.kept.get_mut(&transfer.number)?;
                // Where the rest did not come, it may have changed too.
                let changed = changed.map(|bytes| if is_whole { bytes } else { bytes.start..transfer.size });
                if is_whole || changed.is_some() {
                    store.writer.checked_again(kept, changed);
                }
            }
        }
        None
    }

    /// Writes a record that refers to copy `number`.
    pub fn refer(&mut self, store: &mut Store, record: Record, number: u64) {
        match self.kept.get_mut(&number).filter(|original| original.holds(&record)) {
            Some(original) => store.writer.record_within(&record, original),
            None => store.write_without_bytes(record, Payload::Lost(Cause::Overwritten)),
        }
    }

    /// Call it after each pass over all rings.
    pub fn age(&mut self, store: &mut Store) {
        self.ended.retain_mut(|(number, passes)| {
            *passes += 1;
            if *passes > PASSES_KEPT
                && let Some(kept) = self.kept.remove(number)
            {
                store.writer.drop_original(kept);
            }
            *passes <= PASSES_KEPT
        });
    }
}

impl Transfer {
    /// The frame that comes next, and how many bytes are still to come.
    pub fn awaited(&self) -> (frame::Data, u64) {
        (frame::Data { task: self.number, offset: self.received }, self.size - self.received)
    }

    fn is_complete(&self) -> bool {
        self.received == self.size
    }
}
