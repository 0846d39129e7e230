//! Finds producers by their bytes, where a capture has no addresses.

use std::collections::HashMap;

use argtape_abi::Stage;
use argtape_format::Progress;
use rayon::prelude::*;

use super::{Comparison, Evidence, Lineage, Set};
use crate::payloads::Pieces;
use crate::{Order, Result};

/// How many outputs a view is tried against, when no output has all of its bytes and no more.
const CANDIDATES: usize = 8;

impl Lineage {
    /// Gives each read that has no writer by address the write that has its bytes, if one has.
    /// `digest` names an access's payload at a stage.
    pub(crate) fn add_content(
        &mut self,
        progress: &Progress,
        digest: impl Fn(&Self, u32, Stage) -> Result<Option<u64>> + Sync,
    ) -> Result<()> {
        let filled = |access: &u32| self.view(*access).numel() > 0;
        let unplaced = |access: u32| self.access(access).buffer.is_none();
        let writes: Vec<u32> =
            self.in_order().filter(filled).filter(|&access| self.access(access).role.writes()).collect();
        let some_write_unplaced = writes.iter().any(|&write| unplaced(write));
        let open = |&read: &u32| {
            let access = self.access(read);
            let may_have_producer = self.task_of(read).deps.as_ref().is_none_or(|deps| !deps.is_empty());
            access.role.reads()
                && access.past == Set::UNWRITTEN
                && may_have_producer
                && (some_write_unplaced || unplaced(read))
        };
        let reads: Vec<u32> = self.in_order().filter(filled).filter(open).collect();
        if reads.is_empty() {
            return Ok(());
        }
        let some_read_unplaced = reads.iter().any(|&read| unplaced(read));
        let writes: Vec<u32> =
            writes.into_iter().filter(|&write| some_read_unplaced || unplaced(write)).collect();
        progress.expect((writes.len() + reads.len()) as u64);
        let digests = |accesses: &[u32], stage| {
            let one = |&access: &u32| {
                progress.advance(1).map_err(Into::into).and_then(|()| digest(self, access, stage))
            };
            accesses.par_iter().map(one).collect::<Result<Vec<_>>>()
        };
        let mut by_digest: HashMap<u64, Vec<u32>> = HashMap::new();
        for (&write, digest) in writes.iter().zip(digests(&writes, Stage::After)?) {
            if let Some(digest) = digest {
                by_digest.entry(digest).or_default().push(write);
            }
        }
        let read_digests = digests(&reads, Stage::Before)?;
        let known: HashMap<u32, u64> =
            reads.iter().zip(&read_digests).filter_map(|(&read, digest)| Some((read, (*digest)?))).collect();
        let find = |pieces: &mut Pieces, (&read, digest): (&u32, &Option<u64>)| {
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

    fn before(&self, writes: &[u32], read: u32) -> usize {
        let step = |access| self.order.step(self.access(access).task);
        writes.partition_point(|&write| step(write) < step(read))
    }

    /// The likeliest producer among `equal`, which are in order.
    fn equal_write(&self, read: u32, equal: &[u32], made_it: impl Fn(u32) -> bool) -> Option<u32> {
        let reader = self.access(read);
        let (earlier, later) = equal.split_at(self.before(equal, read));
        let mut nearest = earlier.iter().rev().take(64).copied().filter(|&write| {
            let writer = self.access(write);
            writer.buffer.is_none() || reader.buffer.is_none()
        });
        if self.task_of(read).deps.is_some() {
            let deps = self.order.deps(reader.task);
            let direct = nearest.clone().find(|&write| deps.binary_search(&self.access(write).task).is_ok());
            let reaches = |write: &u32| self.order.reaches(self.access(*write).task, reader.task, &mut 256);
            return direct.or_else(|| nearest.find(|write| reaches(write) == Some(true)));
        }
        // Ids group by ring, so a producer can have a higher id than its consumer in another ring.
        let ring = |access| self.task_of(access).id.0 >> 32;
        let unordered = |write| self.task_of(read).submitted.is_none() && ring(write) != ring(read);
        nearest.next().or_else(|| later.first().copied().filter(|&write| unordered(write) && made_it(write)))
    }

    /// A nearby write that holds the read's bytes at the places that the two views give.
    fn wider_write(&self, read: u32, writes: &[u32], pieces: &mut Pieces) -> Result<Option<u32>> {
        let candidates: Vec<u32> = match self.task_of(read).deps {
            Some(_) => {
                let deps = self.order.deps(self.access(read).task).iter().rev().take(CANDIDATES);
                deps.flat_map(|&dep| self.of_task(dep))
                    .filter(|&own| self.access(own).role.writes())
                    .collect()
            }
            None => writes[..self.before(writes, read)].iter().rev().take(CANDIDATES).copied().collect(),
        };
        let (view, placed) = (self.view(read), self.access(read).buffer.is_some());
        for write in candidates {
            let (outer, inner) = (self.view(write).span(), view.span());
            let fits = self.view(write) != view && outer.start <= inner.start && inner.end <= outer.end;
            if fits && !(placed && self.access(write).buffer.is_some()) {
                let found = self.compare(read, &[write], pieces)?;
                if matches!(found, Comparison::Same { bytes } if bytes == view.bytes()) {
                    return Ok(Some(write));
                }
            }
        }
        Ok(None)
    }

    fn link(&mut self, links: Vec<(u32, u32)>) -> Result<()> {
        let unordered = links.iter().filter(|&&(read, _)| self.task_of(read).deps.is_none());
        let edges: Vec<_> =
            unordered.map(|&(read, write)| (self.access(read).task, self.access(write).task)).collect();
        let addressed = self.accesses.iter().any(|access| access.past != Set::UNWRITTEN);
        // What was found by address holds only for the order in which it was found.
        if !edges.is_empty() && !addressed {
            self.order = Order::with_edges(self.run.tasks()?, edges);
        }
        for (read, write) in links {
            if self.order.step(self.access(write).task) < self.order.step(self.access(read).task) {
                let access = &mut self.accesses[read as usize];
                (access.past, access.by) = (Set::write(write), Evidence::Content);
            }
        }
        Ok(())
    }
}
