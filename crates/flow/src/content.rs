//! Finds producers by their bytes, where a capture has no addresses.

use std::collections::HashMap;

use argtape_abi::Stage;
use argtape_model::{Digest, Progress};
use rayon::prelude::*;

use crate::accesses::Evidence;
use crate::bytes::Held;
use crate::flow::Flow;
use crate::order::Order;
use crate::payloads::{self, Pieces};
use crate::sets::Set;
use crate::{AccessIx, Result};

/// How many outputs a view is tried against, when no output has all of its bytes and no more.
const CANDIDATES: usize = 8;

impl Flow {
    /// Gives each read that has no writer by address the write that has its bytes, if one has.
    pub(crate) fn add_content(&mut self, progress: &Progress) -> Result<()> {
        let filled = |access: &AccessIx| self.view(*access).numel() > 0;
        let unplaced = |access: AccessIx| self.access(access).buffer.is_none();
        let writes: Vec<AccessIx> =
            self.in_order().filter(filled).filter(|&access| self.access(access).role.writes()).collect();
        let some_write_unplaced = writes.iter().any(|&write| unplaced(write));
        let open = |&read: &AccessIx| {
            let access = self.access(read);
            let may_have_producer =
                || self.order.peek(access.task).deps.as_ref().is_none_or(|deps| !deps.is_empty());
            access.role.reads()
                && access.past == Set::UNWRITTEN
                && (some_write_unplaced || unplaced(read))
                && may_have_producer()
        };
        let reads: Vec<AccessIx> = self.in_order().filter(filled).filter(open).collect();
        if reads.is_empty() {
            return Ok(());
        }
        let some_read_unplaced = reads.iter().any(|&read| unplaced(read));
        let writes: Vec<AccessIx> =
            writes.into_iter().filter(|&write| some_read_unplaced || unplaced(write)).collect();
        progress.expect((writes.len() + reads.len()) as u64);
        let digests = |accesses: &[AccessIx], stage| {
            let one = |&access: &AccessIx| {
                progress.advance(1)?;
                let Some(record) = self.record(access, stage)? else { return Ok(None) };
                Ok(payloads::intact(self.run.content_key(&record))?.map(payloads::short))
            };
            accesses.par_iter().map(one).collect::<Result<Vec<_>>>()
        };
        let mut by_digest: HashMap<u64, Vec<AccessIx>> = HashMap::new();
        for (&write, digest) in writes.iter().zip(digests(&writes, Stage::After)?) {
            if let Some(digest) = digest {
                let equal = by_digest.entry(digest).or_default();
                // A module only hands on what a task inside it wrote.
                if equal.is_empty() || !self.task_of(write).is_module() {
                    equal.push(write);
                }
            }
        }
        let read_digests = digests(&reads, Stage::Before)?;
        let known: HashMap<AccessIx, u64> =
            reads.iter().zip(&read_digests).filter_map(|(&read, digest)| Some((read, (*digest)?))).collect();
        let find = |pieces: &mut Pieces, (&read, digest): (&AccessIx, &Option<u64>)| {
            let Some(digest) = digest else { return Ok(None) };
            let equal = by_digest.get(digest).map_or(&[][..], Vec::as_slice);
            let made_it =
                |write| self.of_task(self.access(write).task).all(|own| known.get(&own) != Some(digest));
            match self.equal_write(read, equal, made_it) {
                None => self.wider_write(read, &writes, pieces),
                found => Ok(found),
            }
        };
        let found: Vec<_> =
            reads.par_iter().zip(&read_digests).map_init(Pieces::default, find).collect::<Result<_>>()?;
        self.link(reads.into_iter().zip(found).filter_map(|(read, write)| Some((read, write?))).collect())
    }

    /// The digest of an access's payload at a stage, if its bytes or its fingerprint are there and intact.
    pub fn digest(&self, access: AccessIx, stage: Stage) -> Result<Option<Digest>> {
        self.record(access, stage)?.map_or(Ok(None), |record| payloads::digest(&self.run, &record))
    }

    fn count_before(&self, writes: &[AccessIx], read: AccessIx) -> usize {
        let step = |access| self.order.step(self.access(access).task);
        writes.partition_point(|&write| step(write) < step(read))
    }

    /// The likeliest producer among `equal`, which are in order.
    fn equal_write(
        &self,
        read: AccessIx,
        equal: &[AccessIx],
        made_it: impl Fn(AccessIx) -> bool,
    ) -> Option<AccessIx> {
        let reader = self.access(read);
        let (earlier, later) = equal.split_at(self.count_before(equal, read));
        let mut nearest = earlier.iter().rev().take(64).copied().filter(|&write| {
            let writer = self.access(write);
            writer.buffer.is_none() || reader.buffer.is_none()
        });
        if self.task_of(read).deps.is_some() {
            let direct = nearest
                .clone()
                .find(|&write| self.order.waits_directly(reader.task, self.access(write).task));
            let reaches =
                |write: &AccessIx| self.order.reaches(self.access(*write).task, reader.task, &mut 256);
            return direct.or_else(|| nearest.find(|write| reaches(write) == Some(true)));
        }
        // Ids group by ring, so a producer can have a higher id than its consumer in another ring.
        let ring = |access| self.task_of(access).id.0 >> 32;
        let unordered = |write| self.task_of(read).submitted.is_none() && ring(write) != ring(read);
        nearest.next().or_else(|| later.first().copied().filter(|&write| unordered(write) && made_it(write)))
    }

    /// A nearby write that holds the read's bytes at the places that the two views give.
    fn wider_write(
        &self,
        read: AccessIx,
        writes: &[AccessIx],
        pieces: &mut Pieces,
    ) -> Result<Option<AccessIx>> {
        let candidates: Vec<AccessIx> = match self.task_of(read).deps {
            Some(_) => {
                let deps = self.order.deps(self.access(read).task);
                deps.iter()
                    .rev()
                    .take(CANDIDATES)
                    .flat_map(|&dep| self.of_task(dep))
                    .filter(|&own| self.access(own).role.writes())
                    .collect()
            }
            None => {
                writes[..self.count_before(writes, read)].iter().rev().take(CANDIDATES).copied().collect()
            }
        };
        let view = self.view(read);
        let placed = self.access(read).buffer.is_some();
        // Where slices go unrecorded, views are of copies and say nothing of places.
        for write in candidates.into_iter().filter(|_| self.run.meta().facts.shows_every_move) {
            let outer = self.view(write).span();
            let inner = view.span();
            let fits = self.view(write) != view && outer.start <= inner.start && inner.end <= outer.end;
            if fits && !(placed && self.access(write).buffer.is_some()) {
                let found = self.compare(read, &[write], pieces)?;
                if matches!(found, Held::Same { bytes } if bytes == view.bytes()) {
                    return Ok(Some(write));
                }
            }
        }
        Ok(None)
    }

    fn link(&mut self, links: Vec<(AccessIx, AccessIx)>) -> Result<()> {
        let unordered = links.iter().filter(|&&(read, _)| self.task_of(read).deps.is_none());
        let edges: Vec<_> =
            unordered.map(|&(read, write)| (self.access(read).task, self.access(write).task)).collect();
        let addressed = self.accesses.iter().any(|access| access.past != Set::UNWRITTEN);
        // What was found by address holds only for the order in which it was found.
        if !edges.is_empty() && !addressed {
            self.order = Order::with_edges(self.run.tasks()?, self.run.meta().facts, edges);
        }
        for (read, write) in links {
            if self.order.step(self.access(write).task) < self.order.step(self.access(read).task) {
                self.accesses.set_past(read, Set::write(write), Evidence::Content);
            }
        }
        Ok(())
    }
}
