//! Walking a tape's chunks from the start, past any damage.

use std::io;

use argtape_model::{Damage, Meta};

use crate::layout::chunk::{ChunkFile, FILE_HEADER_BYTES, HEADER_BYTES, Header, MARKER, kind};
use crate::layout::codec;
use crate::layout::meta::MetaChunk;
use crate::layout::summary::SummaryChunk;

/// What a walk over all chunks finds. Batches are listed, not read.
#[derive(Default)]
pub(super) struct Scan {
    pub batches: Vec<u64>,
    pub meta: Meta,
    pub summary: Option<SummaryChunk>,
    /// Whether the last chunk is the one that closes a tape.
    pub closed: bool,
    /// Whether bytes were skipped that may have held batches.
    pub skipped: bool,
    pub piece_bytes: u64,
    pub damage: Vec<Damage>,
    /// The file ends inside a chunk that starts here.
    pub cut_at: Option<u64>,
}

pub(super) fn scan(file: &ChunkFile) -> io::Result<Scan> {
    let mut scan = Scan::default();
    let mut offset = FILE_HEADER_BYTES;
    while offset < file.len {
        let Some(header) = file.header(offset)? else {
            if file.len - offset < HEADER_BYTES {
                scan.cut_at = Some(offset);
                break;
            }
            let next = next_chunk(file, offset + 1)?;
            scan.damage.push(Damage::new(format!(
                "the chunk at byte {offset} has a damaged header; any records in bytes {offset}..{next} are lost"
            )));
            scan.skipped = true;
            offset = next;
            continue;
        };
        if header.kind == kind::PIECES {
            scan.piece_bytes += header.end().min(file.len) - (offset + HEADER_BYTES);
        }
        if header.end() > file.len {
            scan.cut_at = Some(offset);
            break;
        }
        scan.take(file, &header)?;
        offset = header.end();
    }
    Ok(scan)
}

impl Scan {
    fn take(&mut self, file: &ChunkFile, header: &Header) -> io::Result<()> {
        self.closed = header.kind == kind::END;
        let (what, sound) = match header.kind {
            kind::BATCH => {
                self.batches.push(header.offset);
                return Ok(());
            }
            kind::META => {
                let meta = file.body(header)?.and_then(|body| codec::decode::<MetaChunk>(&body));
                let is_sound = meta.is_some();
                if let Some(meta) = meta {
                    meta.apply(&mut self.meta);
                }
                ("a copy of the run's names and settings", is_sound)
            }
            kind::SUMMARY => {
                self.summary = file.body(header)?.and_then(|body| codec::decode(&body));
                ("the summary, which is rebuilt", self.summary.is_some())
            }
            kind::INDEX_PAGE | kind::END => {
                ("a part of the index, which is rebuilt", file.body(header)?.is_some())
            }
            _ => return Ok(()),
        };
        if !sound {
            self.damage.push(Damage::new(format!(
                "the chunk at byte {} fails its checksum; it holds {what}",
                header.offset
            )));
        }
        Ok(())
    }
}

/// The offset of the first sound chunk header from `from` on, or the file's length.
fn next_chunk(file: &ChunkFile, mut from: u64) -> io::Result<u64> {
    const WINDOW: u64 = 256 << 10;
    let mut window = Vec::new();
    while from < file.len {
        // Windows overlap by a header, so that none is cut in two.
        window.resize((file.len - from).min(WINDOW + HEADER_BYTES) as usize, 0);
        if !file.fill(from, &mut window)? {
            break;
        }
        let mut markers = memchr::memmem::find_iter(&window, MARKER);
        if let Some(header) = markers.find_map(|at| Header::decode(from + at as u64, &window[at..])) {
            return Ok(header.offset);
        }
        from += WINDOW;
    }
    Ok(file.len)
}
