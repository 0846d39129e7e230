//! Bytes that no task of their run wrote, looked for by content in the capture's other runs.

use std::collections::HashMap;

use argtape_abi::Stage;
use argtape_flow::{AccessIx, payloads};
use argtape_model::{Digest, Run};
use rayon::prelude::*;

use super::step::{At, Step};
use super::tracer::Tracer;
use crate::{Evidence, Result};

impl Tracer<'_> {
    /// Looks for the read's bytes in the other runs: whole, or as one equal share from each rank.
    pub(super) fn follow_across(&mut self, step: &Step) -> Result<bool> {
        let (run, read) = step.read;
        // Where windows are known, no other buffer is reached from another rank.
        let ours = &self.runs[run];
        if self.runs.len() == 1 || !ours.meta().windows.is_empty() {
            return Ok(false);
        }
        let Some(record) = self.flow(run).record(read, Stage::Before)? else { return Ok(false) };
        let view = self.flow(run).view(read);
        let size = view.dtype().size() as u64;
        let stored = Run::whole(&record).ok();
        let head = stored.map(|stored| payloads::window(ours, stored, 0, 1 << 16)).transpose()?.flatten();
        // Memory that was only cleared is equal everywhere.
        if view.numel() == 0 || head.is_some_and(|head| head.iter().all(|&byte| byte == 0)) {
            return Ok(false);
        }
        self.index_writes()?;
        let mut shares = vec![(0..view.numel(), payloads::digest(ours, &record)?)];
        let ranks = self.runs.iter().map(|run| u64::from(run.rank()) + 1).max().unwrap_or(1);
        let share = view.numel() / ranks;
        if let Some(stored) = stored
            && ranks > 1
            && view.numel().is_multiple_of(ranks)
            && share * size <= 64 << 20
        {
            for first in (0..ranks).map(|rank| rank * share) {
                let bytes = payloads::window(ours, stored, first * size, share * size)?;
                shares.push((first..first + share, bytes.map(|bytes| Digest::of(&bytes))));
            }
        }
        let mut found = false;
        shares.retain(|(range, _)| step.element.is_none_or(|flat| range.contains(&flat)));
        for (range, digest) in shares {
            let writes =
                digest.and_then(|digest| self.elsewhere.as_ref()?.get(&digest)).into_iter().flatten();
            let possible = writes.filter(|write| {
                write.0 != run && (self.runs[write.0].rank() != ours.rank() || write.0 < run)
            });
            let Some(&write) =
                possible.min_by_key(|write| self.runs[write.0].dispatch().abs_diff(ours.dispatch()))
            else {
                continue;
            };
            let theirs = self.flow(write.0).view(write.1).dtype().size() as u64;
            let element = step.element.map(|flat| (flat - range.start) * size / theirs);
            self.wrote(write, Some(step.read), Evidence::Content, element, step.depth)?;
            found = true;
            if range.end - range.start == view.numel() {
                break;
            }
        }
        Ok(found)
    }

    fn index_writes(&mut self) -> Result<()> {
        if self.elsewhere.is_some() {
            return Ok(());
        }
        let mut index: HashMap<Digest, Vec<At>> = HashMap::new();
        for (at, run) in self.runs.iter().enumerate() {
            let flow = self.load(at)?;
            let digest = |write, stage| match flow.record(write, stage)? {
                Some(record) => payloads::digest(run, &record),
                None => Ok(None),
            };
            let made = |&write: &AccessIx| -> Result<Option<(Digest, AccessIx)>> {
                let old = digest(write, Stage::Before)?;
                Ok(digest(write, Stage::After)?.filter(|&new| Some(new) != old).map(|new| (new, write)))
            };
            let writes: Vec<AccessIx> =
                flow.in_order().filter(|&write| flow.access(write).role.writes()).collect();
            let found = writes.par_iter().map(made).collect::<Result<Vec<_>>>()?;
            for (digest, write) in found.into_iter().flatten() {
                index.entry(digest).or_default().push((at, write));
            }
        }
        self.elsewhere = Some(index);
        Ok(())
    }
}
