//! One buffer as its writers left it, kept in step with a run, for reads that each have many writers.

use std::ops::Range;

use argtape_abi::Stage;
use argtape_model::{Digest, View};
use rangemap::RangeSet;

use crate::bytes::locate;
use crate::flow::Flow;
use crate::payloads::short;
use crate::{AccessIx, Result};

/// Gives the answers of [`Flow::compare`] for the price of one pass over each read's bytes.
pub struct Mirror<'a> {
    flow: &'a Flow,
    /// The buffer's offset of `bytes`.
    start: u64,
    /// Where they are not `known`, what a read last found there. The next is likely to find the same.
    bytes: Vec<u8>,
    /// The bytes that a write's record shows.
    known: RangeSet<usize>,
    writes: Vec<AccessIx>,
    gathered: Vec<u8>,
    /// The last byte that was found changed, and its writer then.
    last_change: Option<(u64, AccessIx)>,
}

impl<'a> Mirror<'a> {
    /// For views that lie within `span`.
    pub fn new(flow: &'a Flow, span: Range<u64>) -> Self {
        Self {
            flow,
            start: span.start,
            bytes: vec![0; (span.end - span.start) as usize],
            known: RangeSet::new(),
            writes: Vec::new(),
            gathered: Vec::new(),
            last_change: None,
        }
    }

    fn runs(&self, view: &View) -> impl Iterator<Item = Range<usize>> + use<> {
        let start = self.start;
        view.runs().map(move |run| (run.start - start) as usize..(run.end - start) as usize)
    }

    /// Takes in the buffer's next write.
    pub fn write(&mut self, write: AccessIx) -> Result<()> {
        let view = self.flow.view(write);
        // Which record of a group is the last can be a guess, so its bytes are held against nothing.
        let left = match self.flow.group_of(write) {
            Some(_) => None,
            None => self.flow.recorded(write, Stage::After)?,
        };
        let mut at = 0;
        for run in self.runs(view) {
            match &left {
                Some(left) => {
                    self.bytes[run.clone()].copy_from_slice(&left[at..at + run.len()]);
                    self.known.insert(run.clone());
                }
                None => self.known.remove(run.clone()),
            }
            at += run.len();
        }
        self.writes.push(write);
        self.last_change.take_if(|&mut (byte, _)| locate(view, byte).is_some());
        Ok(())
    }

    /// The first byte of a read's payload that is not what its writer left, with that write. `digest` is the
    /// [`short`] one of the payload, which is read only if that does not settle it.
    pub fn change(&mut self, read: AccessIx, digest: u64) -> Result<Option<(AccessIx, u64)>> {
        let view = self.flow.view(read);
        if self.known.is_empty() || short(self.digest(view)) == digest {
            return Ok(None);
        }
        let Some(payload) = self.flow.recorded(read, Stage::Before)? else { return Ok(None) };
        let mut at = 0;
        for run in self.runs(view) {
            let found = |part: &Range<usize>| &payload[at + part.start - run.start..][..part.len()];
            for known in self.known.overlapping(&run) {
                let part = known.start.max(run.start)..known.end.min(run.end);
                let (found, left) = (found(&part), &self.bytes[part.clone()]);
                if found != left {
                    let byte = part.start + found.iter().zip(left).take_while(|(a, b)| a == b).count();
                    let write = self.writer_of(self.start + byte as u64);
                    return Ok(write.map(|write| (write, (at + byte - run.start) as u64)));
                }
            }
            for gap in self.known.gaps(&run) {
                self.bytes[gap.clone()].copy_from_slice(found(&gap));
            }
            at += run.len();
        }
        Ok(None)
    }

    fn digest(&mut self, view: &View) -> Digest {
        let mut runs = self.runs(view).peekable();
        if let Some(only) = runs.next_if(|run| run.len() as u64 == view.bytes()) {
            return Digest::of(&self.bytes[only]);
        }
        self.gathered.clear();
        runs.for_each(|run| self.gathered.extend_from_slice(&self.bytes[run]));
        Digest::of(&self.gathered)
    }

    fn writer_of(&mut self, byte: u64) -> Option<AccessIx> {
        if self.last_change.is_none_or(|(last, _)| last != byte) {
            let write = self.writes.iter().rfind(|&&write| locate(self.flow.view(write), byte).is_some());
            self.last_change = write.map(|&write| (byte, write));
        }
        self.last_change.map(|(_, write)| write)
    }
}
