//! The file's header, and the frame around every chunk.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use twox_hash::XxHash3_64;

use super::read_cache::ReadCache;

/// The format version that this release writes.
pub const VERSION: u32 = 2;

const MAGIC: &[u8; 8] = b"ARGTAPE\0";
pub(crate) const MARKER: &[u8; 8] = b"\xa7chunk\r\n";
pub(crate) const FILE_HEADER_BYTES: u64 = 16;
pub(crate) const HEADER_BYTES: u64 = 32;
pub(crate) const MAX_CHUNK_BYTES: usize = 64 << 20;

pub(crate) mod kind {
    pub const META: u32 = 1;
    pub const BATCH: u32 = 2;
    pub const PIECES: u32 = 3;
    pub const INDEX_PAGE: u32 = 4;
    pub const SUMMARY: u32 = 5;
    pub const END: u32 = 6;
}

pub(crate) fn file_header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes(), &(!VERSION).to_le_bytes()].concat()
}

/// What the start of a file says that it is.
pub(crate) enum Start {
    Tape,
    /// A tape whose header is changed or cut.
    DamagedTape,
    OtherVersion(u32),
    NoTape,
}

pub(crate) fn recognize(file: &File) -> io::Result<Start> {
    let mut start = Vec::new();
    file.take(FILE_HEADER_BYTES + MARKER.len() as u64).read_to_end(&mut start)?;
    let word = |at: usize| start.get(at..).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes);
    let header = file_header();
    Ok(match word(8).zip(word(12)) {
        Some((version, check)) if start.starts_with(MAGIC) && version == !check => match version {
            1..=VERSION => Start::Tape,
            _ => Start::OtherVersion(version),
        },
        _ if start.starts_with(MAGIC) || start.get(header.len()..) == Some(MARKER) => Start::DamagedTape,
        _ if !start.is_empty() && header.starts_with(&start) => Start::DamagedTape,
        _ => Start::NoTape,
    })
}

/// Whether `path` is a regular file that starts as a tape does, even a damaged one.
pub fn is_tape(path: &Path) -> bool {
    path.is_file()
        && File::open(path)
            .and_then(|file| recognize(&file))
            .is_ok_and(|start| !matches!(start, Start::NoTape))
}

/// A chunk's header, checked.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Header {
    pub offset: u64,
    pub kind: u32,
    pub len: u32,
    checksum: u64,
}

impl Header {
    /// The header of a chunk at `offset`. Pieces carry their own checksums, so their chunk has none.
    pub fn encode(offset: u64, kind: u32, body: &[u8]) -> [u8; HEADER_BYTES as usize] {
        let checksum = if kind == kind::PIECES { 0 } else { XxHash3_64::oneshot(body) };
        let mut bytes = [0; HEADER_BYTES as usize];
        bytes[..8].copy_from_slice(MARKER);
        bytes[8..12].copy_from_slice(&kind.to_le_bytes());
        bytes[12..16].copy_from_slice(&(body.len() as u32).to_le_bytes());
        bytes[16..24].copy_from_slice(&checksum.to_le_bytes());
        // The seed keeps a tape inside a payload from passing for chunks of this one.
        let own = XxHash3_64::oneshot_with_seed(offset, &bytes[..24]);
        bytes[24..].copy_from_slice(&own.to_le_bytes());
        bytes
    }

    /// The header at the start of `bytes`, which lie at `offset`, if it is sound.
    pub fn decode(offset: u64, bytes: &[u8]) -> Option<Self> {
        let (fields, rest) = bytes.split_first_chunk::<24>()?;
        if !fields.starts_with(MARKER)
            || XxHash3_64::oneshot_with_seed(offset, fields).to_le_bytes() != *rest.first_chunk()?
        {
            return None;
        }
        let len = u32::from_le_bytes(*fields[12..].first_chunk()?);
        let kind = u32::from_le_bytes(*fields[8..].first_chunk()?);
        let checksum = u64::from_le_bytes(*fields[16..].first_chunk()?);
        (len as usize <= MAX_CHUNK_BYTES).then_some(Self { offset, kind, len, checksum })
    }

    /// The offset just past the chunk.
    pub fn end(&self) -> u64 {
        self.offset + HEADER_BYTES + u64::from(self.len)
    }
}

/// A tape's file, as long as it was when opened.
#[derive(Debug)]
pub(crate) struct ChunkFile {
    pub file: File,
    pub len: u64,
    cache: ReadCache,
}

impl ChunkFile {
    pub fn new(file: File, len: u64) -> Self {
        Self { file, len, cache: ReadCache::default() }
    }

    /// Fills `bytes`; false if they lie past the end.
    pub fn fill(&self, offset: u64, bytes: &mut [u8]) -> io::Result<bool> {
        self.fill_by(offset, bytes.len(), || self.cache.read(&self.file, bytes, offset))
    }

    /// The same for bytes whose neighbours will not be read next.
    pub fn fill_uncached(&self, offset: u64, bytes: &mut [u8]) -> io::Result<bool> {
        self.fill_by(offset, bytes.len(), || self.file.read_exact_at(bytes, offset))
    }

    fn fill_by(&self, offset: u64, len: usize, read: impl FnOnce() -> io::Result<()>) -> io::Result<bool> {
        if offset.saturating_add(len as u64) > self.len {
            return Ok(false);
        }
        match read() {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            other => other.map(|()| true),
        }
    }

    pub fn header(&self, offset: u64) -> io::Result<Option<Header>> {
        let mut bytes = [0; HEADER_BYTES as usize];
        Ok(if self.fill(offset, &mut bytes)? { Header::decode(offset, &bytes) } else { None })
    }

    /// The chunk's body, unless it is cut or fails its checksum.
    pub fn body(&self, header: &Header) -> io::Result<Option<Vec<u8>>> {
        if header.end() > self.len {
            return Ok(None);
        }
        let mut body = vec![0; header.len as usize];
        let sound = self.fill(header.offset + HEADER_BYTES, &mut body)?
            && XxHash3_64::oneshot(&body) == header.checksum;
        Ok(sound.then_some(body))
    }

    /// The body of the chunk at `offset`, if it is sound and of this kind.
    pub fn read(&self, offset: u64, kind: u32) -> io::Result<Option<Vec<u8>>> {
        match self.header(offset)? {
            Some(header) if header.kind == kind => self.body(&header),
            _ => Ok(None),
        }
    }
}
