//! Finds producers by their bytes, where a capture has no addresses.

use std::collections::HashMap;

use argtape_abi::Stage;
use argtape_model::Progress;
use rayon::prelude::*;

use crate::accesses::Evidence;
use crate::flow::Flow;
use crate::held::Held;
use crate::order::Order;
use crate::payloads::{self, Pieces};
use crate::sets::Set;
use crate::{AccessIx, Result};

/// How many outputs a view is tried against, when no output has all of its bytes and no more.
const CANDIDATES: usize = 8;

impl Flow {
    /// Gives each read that has no writer by address the write that has its bytes, if one has.
    pub(crate) fn add_content(&mut self, progress: &Progress) -> Result<()> {
        let (reads, writes) = self.unlinked();
        if reads.is_empty() {
            return Ok(());
        }
        progress.expect((writes.len() + reads.len()) as u64);
        let mut by_digest: HashMap<u64, Vec<AccessIx>> = HashMap::new();
        for (write, digest) in self.content_keys(&writes, Stage::After, progress)? {
            let equal = by_digest.entry(digest).or_default();
            // A module only hands on what a task inside it wrote.
            if equal.is_empty() || !self.task_of(write).is_module() {
                equal.push(write);
            }
        }
        let reads = self.content_keys(&reads, Stage::Before, progress)?;
        let known: HashMap<AccessIx, u64> = reads.iter().copied().collect();
        let link = |pieces: &mut Pieces, &(read, digest): &(AccessIx, u64)| {
            let equal = by_digest.get(&digest).map_or(&[][..], Vec::as_slice);
            let made_it =
                |write| self.of_task(self.access(write).task).all(|own| known.get(&own) != Some(&digest));
            let write = match self.equal_write(read, equal, made_it) {
                None => self.wider_write(read, &writes, pieces)?,
                found => found,
            };
            Ok(write.map(|write| (read, write)))
        };
        let links: Result<_> =
            reads.par_iter().map_init(Pieces::default, link).filter_map(Result::transpose).collect();
        self.link(links?)
    }

    /// The reads whose producer a missing address may hide, and the writes that can be those producers.
    fn unlinked(&self) -> (Vec<AccessIx>, Vec<AccessIx>) {
        let filled = || self.in_order().filter(|&access| self.view(access).numel() > 0);
        let is_unplaced = |access: &AccessIx| self.access(*access).buffer.is_none();
        let mut writes: Vec<AccessIx> =
            filled().filter(|&access| self.access(access).role.writes()).collect();
        let has_unplaced_write = writes.iter().any(is_unplaced);
        let is_open = |read: &AccessIx| {
            let access = self.access(*read);
            access.role.reads()
                && access.past == Set::UNWRITTEN
                && (has_unplaced_write || is_unplaced(read))
                && self.order.peek(access.task).deps.as_ref().is_none_or(|deps| !deps.is_empty())
        };
        let reads: Vec<AccessIx> = filled().filter(is_open).collect();
        if !reads.iter().any(is_unplaced) {
            writes.retain(is_unplaced);
        }
        (reads, writes)
    }

    /// Those of `accesses` whose bytes are known, each with a short digest of them.
    fn content_keys(
        &self,
        accesses: &[AccessIx],
        stage: Stage,
        progress: &Progress,
    ) -> Result<Vec<(AccessIx, u64)>> {
        let keyed = |&access: &AccessIx| {
            progress.advance(1)?;
            let Some(record) = self.record(access, stage)? else { return Ok(None) };
            Ok(payloads::intact(self.run.content_key(&record))?.map(|key| (access, payloads::short(key))))
        };
        accesses.par_iter().map(keyed).filter_map(Result::transpose).collect()
    }

    fn count_before(&self, writes: &[AccessIx], read: AccessIx) -> usize {
        writes.partition_point(|&write| self.step_of(write) < self.step_of(read))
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
        // Where slices go unrecorded, views are of copies and say nothing of places.
        if !self.facts().shows_every_move {
            return Ok(None);
        }
        let candidates: Vec<AccessIx> = if self.task_of(read).deps.is_some() {
            let deps = self.order.deps(self.access(read).task);
            deps.iter().rev().take(CANDIDATES).flat_map(|&dep| self.writes_of(dep)).collect()
        } else {
            writes[..self.count_before(writes, read)].iter().rev().take(CANDIDATES).copied().collect()
        };
        let view = self.view(read);
        let placed = self.access(read).buffer.is_some();
        for write in candidates {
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
            self.order = Order::with_edges(self.run.tasks()?, self.facts(), edges);
        }
        for (read, write) in links {
            if self.step_of(write) < self.step_of(read) {
                self.accesses.set_past(read, Set::write(write), Evidence::Content);
            }
        }
        Ok(())
    }
}
