//! How entries lie in a batch: each after its length, or in version 1 simply end to end.

use super::chunk::HEADER_BYTES;
use super::codec;
use super::entry::{Entry, FIRST_OPTIONAL_KIND, quick};

/// Starts a batch whose entries have lengths. No batch of version 1 starts so, and a tape whose own
/// header is damaged can therefore still be read.
pub(crate) const FRAMED: u8 = 0xff;
/// A smaller `uint` is one byte.
const SHORT: usize = 251;

/// Appends `entry` after its length.
#[inline]
pub(crate) fn append(entry: &Entry, out: &mut Vec<u8>) {
    let start = out.len();
    out.push(0);
    codec::encode(entry, out);
    let len = out.len() - start - 1;
    if len < SHORT {
        out[start] = len as u8;
    } else {
        out.splice(start..=start, codec::to_vec(&(len as u64)));
    }
}

/// A batch chunk whose checksum is right.
pub(crate) struct Batch {
    pub offset: u64,
    pub body: Vec<u8>,
}

impl Batch {
    /// Where the body of the pieces chunk after it starts.
    pub fn pieces_start(&self) -> u64 {
        self.offset + 2 * HEADER_BYTES + self.body.len() as u64
    }

    pub fn entries(&self) -> Entries<'_> {
        self.entries_from(if self.is_framed() { size_of_val(&FRAMED) } else { 0 })
    }

    /// The entries from an [`Entries::position`] on.
    pub fn entries_from(&self, position: usize) -> Entries<'_> {
        let rest = self.body.get(position..).unwrap_or_default();
        Entries { rest, len: self.body.len(), framed: self.is_framed(), skipped_needed: false }
    }

    fn is_framed(&self) -> bool {
        self.body.first() == Some(&FRAMED)
    }
}

/// The entries that this release can read.
pub(crate) struct Entries<'a> {
    rest: &'a [u8],
    len: usize,
    framed: bool,
    skipped_needed: bool,
}

impl<'a> Entries<'a> {
    /// Where the next entry starts in the batch's body.
    pub fn position(&self) -> usize {
        self.len - self.rest.len()
    }

    /// Whether an entry was left out without which the run may be misread.
    pub fn skipped_needed(&self) -> bool {
        self.skipped_needed
    }

    /// Steps over the next entry, and returns its bytes.
    #[inline]
    fn next_frame(&mut self) -> Option<&'a [u8]> {
        let len = match self.rest.split_first()? {
            (&len, rest) if usize::from(len) < SHORT => {
                self.rest = rest;
                usize::from(len)
            }
            _ => codec::take::<usize>(&mut self.rest)?,
        };
        let (frame, rest) = self.rest.split_at_checked(len)?;
        self.rest = rest;
        Some(frame)
    }

    /// Ends the batch, since nothing tells where its next entry starts.
    fn give_up(&mut self) -> Option<Entry> {
        self.rest = &[];
        self.skipped_needed = true;
        None
    }
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    #[inline]
    fn next(&mut self) -> Option<Entry> {
        while !self.rest.is_empty() {
            if !self.framed {
                return codec::take(&mut self.rest).or_else(|| self.give_up());
            }
            let Some(frame) = self.next_frame() else { return self.give_up() };
            if let Some(entry) = quick::decode(frame).or_else(|| codec::decode(frame)) {
                return Some(entry);
            }
            match codec::decode::<u64>(frame) {
                Some(FIRST_OPTIONAL_KIND..) => {}
                Some(1..) => self.skipped_needed = true,
                // It may have named a task, and the entries after it would then go to the wrong one.
                Some(0) | None => return self.give_up(),
            }
        }
        None
    }
}
