//! One buffer as its writers left it, kept in step with a run, for reads that each have many writers.

use std::ops::Range;

use argtape_abi::Stage;
use argtape_model::{Digest, PIECE_BYTES, View};
use rangemap::{RangeMap, RangeSet};

use crate::flow::Flow;
use crate::payloads::short;
use crate::views::locate;
use crate::{AccessIx, Result};

/// A view with shorter runs, or fewer bytes, is quicker hashed than followed part by part.
const MIN_RUN_BYTES: u64 = 1 << 10;
const MIN_BYTES: u64 = 8 << 10;

/// Gives the answers of [`Flow::compare`] for the price of one pass over each read's bytes, or of those that it does not
/// share with earlier reads.
pub struct Mirror<'a> {
    flow: &'a Flow,
    /// The buffer's offset of `bytes`.
    start: u64,
    /// Where they are not `known`, what a read last found there. The next is likely to find the same.
    bytes: Vec<u8>,
    /// The bytes that a write's record shows.
    known: RangeSet<usize>,
    /// The bytes that, since their last write, were seen to agree with the source's that lie this much further on.
    agreed: RangeMap<usize, u64>,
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
            agreed: RangeMap::new(),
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
            self.agreed.remove(run);
        }
        self.writes.push(write);
        if self.last_change.is_some_and(|(byte, _)| locate(view, byte).is_some()) {
            self.last_change = None;
        }
        Ok(())
    }

    /// The first byte of a read's payload that is not what its writer left, with that write. `digest` is the
    /// [`short`] one of the payload, which is read only if that does not settle it.
    pub fn change(&mut self, read: AccessIx, digest: u64) -> Result<Option<(AccessIx, u64)>> {
        let view = self.flow.view(read);
        if self.known.is_empty() || self.agrees_by_parts(read)? || short(self.digest(view)) == digest {
            return Ok(None);
        }
        let Some(payload) = self.flow.recorded(read, Stage::Before)? else { return Ok(None) };
        let mut at = 0;
        for run in self.runs(view) {
            let found = |part: &Range<usize>| &payload[at + part.start - run.start..][..part.len()];
            for known in self.known.overlapping(&run) {
                let part = known.start.max(run.start)..known.end.min(run.end);
                let found = found(&part);
                let left = &self.bytes[part.clone()];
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

    /// Whether the read's payload, which is known to be intact, shares parts with others and has no change.
    fn agrees_by_parts(&mut self, read: AccessIx) -> Result<bool> {
        let run = &self.flow.run;
        let view = self.flow.view(read);
        if view.bytes() < MIN_BYTES
            || view.runs().next().is_none_or(|run| run.end - run.start < MIN_RUN_BYTES)
        {
            return Ok(false);
        }
        let Some(stored) = self.flow.stored(read, Stage::Before)?.filter(|it| it.bytes() == view.bytes())
        else {
            return Ok(false);
        };
        let mut parts = Vec::new();
        for index in 0..stored.piece_count() {
            let Some(more) = run.parts(&stored, index)? else { return Ok(false) };
            parts.extend(more);
        }
        if parts.len() as u64 == stored.piece_count() && view.bytes() <= PIECE_BYTES as u64 {
            return Ok(false);
        }

        let open = self.unverified_parts(view, parts);
        let places = Vec::from_iter(open.iter().map(|(bytes, shift)| {
            let start = shift.wrapping_add(bytes.start as u64);
            start..start + bytes.len() as u64
        }));
        let mut agrees = true;
        let is_read = run.read_parts(&places, |nth, found| {
            let (bytes, shift) = &open[nth];
            agrees &= self.known.overlapping(bytes).all(|known| {
                let part = known.start.max(bytes.start)..known.end.min(bytes.end);
                found[part.start - bytes.start..part.end - bytes.start] == self.bytes[part]
            });
            if agrees {
                self.agreed.insert(bytes.clone(), *shift);
            }
        })?;
        Ok(is_read && agrees)
    }

    /// The bytes of `view` that are not yet seen to agree with `parts`, its payload. Each comes as in `agreed`.
    fn unverified_parts(&self, view: &View, parts: Vec<Range<u64>>) -> Vec<(Range<usize>, u64)> {
        let mut open = Vec::new();
        let mut runs = self.runs(view);
        let mut run = 0..0;
        for mut part in parts {
            while !part.is_empty() {
                if run.is_empty() {
                    let Some(next) = runs.next() else { return open };
                    run = next;
                }
                let len = run.len().min((part.end - part.start) as usize);
                let shift = part.start.wrapping_sub(run.start as u64);
                let mut rest = run.start..run.start + len;
                for (agreed, _) in self.agreed.overlapping(rest.clone()).filter(|(_, its)| **its == shift) {
                    if rest.start < agreed.start {
                        open.push((rest.start..agreed.start, shift));
                    }
                    rest.start = agreed.end;
                }
                if !rest.is_empty() {
                    open.push((rest, shift));
                }
                run.start += len;
                part.start += len as u64;
            }
        }
        open
    }

    fn digest(&mut self, view: &View) -> Digest {
        let mut runs = self.runs(view).peekable();
        if let Some(only) = runs.next_if(|run| run.len() as u64 == view.bytes()) {
            return Digest::of(&self.bytes[only]);
        }
        self.gathered.clear();
        for run in runs {
            self.gathered.extend_from_slice(&self.bytes[run]);
        }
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
