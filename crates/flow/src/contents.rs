//! What a slot held before and after its task, also where its own record does not show that.

use argtape_abi::Stage;
use argtape_model::View;
use rangemap::RangeSet;

use crate::accesses::{Evidence, Seen};
use crate::flow::Flow;
use crate::payloads::intact;
use crate::settled::distance;
use crate::store::{Store, covers};
use crate::views::{locate, spans_overlap};
use crate::{AccessIx, Result};

/// A view's bytes, as far as a capture shows them.
#[derive(Debug, Clone, Default)]
pub struct Contents {
    /// Row-major. What is not known is zero.
    pub bytes: Vec<u8>,
    /// The bytes that are known.
    pub known: RangeSet<usize>,
}

impl Contents {
    fn whole(bytes: Vec<u8>) -> Self {
        let mut known = RangeSet::new();
        if !bytes.is_empty() {
            known.insert(0..bytes.len());
        }
        Self { bytes, known }
    }

    fn unknown(view: &View) -> Self {
        Self { bytes: vec![0; view.bytes() as usize], known: RangeSet::new() }
    }

    /// The bytes, if all are known.
    pub fn into_whole(self) -> Option<Vec<u8>> {
        covers(&self.known, 0..self.bytes.len()).then_some(self.bytes)
    }
}

impl Flow {
    /// What `write`'s view held once the write was done, and its whole group if it has one.
    pub fn settled(&self, write: AccessIx) -> Result<Option<Vec<u8>>> {
        match self.last_writers(write)?.first() {
            Some(&last) => self.settled_if_last(last),
            None => Ok(None),
        }
    }

    /// The same, taking `last` to have ended last of the members with its view.
    pub fn settled_if_last(&self, last: AccessIx) -> Result<Option<Vec<u8>>> {
        let Some(mut bytes) = self.recorded(last, Stage::After)? else { return Ok(None) };
        let Some(group) = self.group_of(last) else { return Ok(Some(bytes)) };
        let view = self.view(last);
        let mut others = self.last_of_each_view(group)?.to_vec();
        others.dedup_by_key(|member| self.access(*member).view);
        others.retain(|&other| self.view(other) != view && spans_overlap(view, self.view(other)));
        others.sort_by_key(|&other| self.task_of(other).completed);
        for other in others {
            let later = self.ended_after(other, last);
            if later == Some(false) {
                continue;
            }
            let Some(after) = self.recorded(other, Stage::After)? else { return Ok(None) };
            let before = self.recorded(other, Stage::Before)?.unwrap_or_default();
            let size = view.dtype().size();
            for (element, own) in (0..).zip(bytes.chunks_mut(size)) {
                let Some(at) = locate(self.view(other), view.offset_of(element)) else { continue };
                let place = at as usize..at as usize + size;
                // With no times, a value that the other member found and changed is the older one.
                if let Some(new) = after.get(place.clone())
                    && (later.is_some() || before.get(place) == Some(own))
                {
                    own.copy_from_slice(new);
                }
            }
        }
        Ok(Some(bytes))
    }

    /// What the kernel found in a slot that it reads. That is the record, unless [`Seen`] says otherwise: then it is
    /// what the writers left once they had settled, and for a member of a group what was there before the group.
    pub fn before(&self, read: AccessIx) -> Result<Contents> {
        let access = self.access(read);
        let recorded = self.recorded(read, Stage::Before)?;
        match (access.seen, recorded) {
            (Seen::AsRecorded, Some(recorded)) => Ok(Contents::whole(recorded)),
            // Its record is right about the bytes that no task wrote.
            (Seen::BesideGroup | Seen::Early, Some(recorded)) => {
                self.overlay(read, Contents::whole(recorded))
            }
            _ => self.left_before(read),
        }
    }

    /// What the tensor that `member` shares held before any member wrote it, as far as their records show. An
    /// element's first value is one that is not its last, and the record that is least like the end is the earliest.
    pub fn first_contents(&self, member: AccessIx) -> Result<Option<Vec<u8>>> {
        let Some(settled) = self.settled_if_last(member)? else { return Ok(None) };
        let dtype = self.view(member).dtype();
        let members =
            self.group_of(member).map_or(std::slice::from_ref(&member), |it| &self.groups[it].members);
        let mut first: Option<Vec<u8>> = None;
        let mut furthest = 0.0;
        for &other in members.iter().filter(|&&other| self.access(other).view == self.access(member).view) {
            for record in self.copies(other, Stage::Before)? {
                let Some(mut later) = intact(self.run.read(&record))? else { return Ok(None) };
                let apart = distance(dtype, &later, &settled).0;
                let Some(first) = &mut first else {
                    first = Some(later);
                    furthest = apart;
                    continue;
                };
                if apart > furthest {
                    std::mem::swap(first, &mut later);
                    furthest = apart;
                }
                let size = dtype.size();
                for ((own, other), last) in
                    first.chunks_mut(size).zip(later.chunks(size)).zip(settled.chunks(size))
                {
                    if own == last && other.len() == size {
                        own.copy_from_slice(other);
                    }
                }
            }
        }
        Ok(first)
    }

    /// What earlier tasks left in the bytes of any slot, a pure output too. Its own records play no part.
    pub fn left_before(&self, access: AccessIx) -> Result<Contents> {
        self.overlay(access, Contents::unknown(self.view(access)))
    }

    /// Lays the settled bytes of the access's writers over `contents`. Those that were not captured become unknown.
    fn overlay(&self, access: AccessIx, mut contents: Contents) -> Result<Contents> {
        let view = self.view(access);
        let mut writes = self.writes_before(access);
        let mut seen = std::collections::HashSet::new();
        writes.retain(|&write| {
            self.group_of(write).is_none_or(|group| seen.insert((group, self.access(write).view)))
        });
        if let [only] = *writes
            && (self.view(only) == view
                || self.access(access).by == Evidence::Content && self.view(only).bytes() == view.bytes())
        {
            return Ok(self.settled(only)?.map_or_else(|| Contents::unknown(view), Contents::whole));
        }
        let mut store = Store::default();
        if !contents.known.is_empty() {
            store.write(view, &contents.bytes, 0..contents.bytes.len());
        }
        for write in writes {
            match self.settled(write)? {
                Some(bytes) => store.write(self.view(write), &bytes, 0..bytes.len()),
                None => store.forget(self.view(write)),
            }
        }
        contents.known.clear();
        contents.bytes.fill(0);
        store.read(view, &mut contents.bytes, &mut contents.known);
        Ok(contents)
    }
}
