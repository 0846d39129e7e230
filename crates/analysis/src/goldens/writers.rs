//! Who wrote some elements of a slot, where that slot is shared with other tasks.

use std::collections::{BTreeMap, HashSet};

use argtape_abi::Stage;
use argtape_flow::{AccessIx, Evidence, Flow, locate};

use crate::Result;

/// One task's share of some elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Share {
    pub write: AccessIx,
    /// Some of the elements were this task's alone to write.
    pub is_alone: bool,
}

/// The writes behind `elements`, which are flat indices into the view of `last`, earliest first.
///
/// An in-out that left an element as it found it is passed over for the task before. That one is not alone, since the
/// later task may have failed to do its part.
pub(crate) fn writers(flow: &Flow, last: AccessIx, elements: Vec<u64>) -> Result<Vec<Share>> {
    let mut shares = BTreeMap::<(u32, AccessIx), bool>::new();
    let mut add = |write: AccessIx, is_alone: bool| {
        *shares.entry((flow.step_of(write), write)).or_default() |= is_alone
    };
    let mut pending = BTreeMap::from([((flow.step_of(last), last), elements)]);
    while let Some(((_, write), elements)) = pending.pop_last() {
        if flow.group_of(write).is_some() {
            for (_, members) in flow.writers_of(write, &elements)? {
                for &member in &members {
                    add(member, write == last && members.len() == 1);
                }
            }
            continue;
        }
        let mut kept = kept_by(flow, write, &elements)?;
        if kept.len() < elements.len() {
            add(write, write == last);
        }
        if kept.is_empty() {
            continue;
        }
        let mut seen = HashSet::new();
        for earlier in flow.writes_before(write).into_iter().rev() {
            if !seen.insert(flow.access(earlier).view) {
                continue;
            }
            let mut theirs = Vec::new();
            kept.retain(|&element| {
                let place = place_in(flow, earlier, write, element);
                theirs.extend(place);
                place.is_none()
            });
            if !theirs.is_empty() {
                theirs.sort_unstable();
                pending.entry((flow.step_of(earlier), earlier)).or_default().extend(theirs);
            }
        }
        // No task changed these, so it falls to the last that could have.
        if !kept.is_empty() {
            add(last, write == last);
        }
    }
    Ok(shares.into_iter().map(|((_, write), is_alone)| Share { write, is_alone }).collect())
}

/// Those of `elements` that an in-out is seen to have left as they were.
fn kept_by(flow: &Flow, write: AccessIx, elements: &[u64]) -> Result<Vec<u64>> {
    if !flow.access(write).role.reads() {
        return Ok(Vec::new());
    }
    let Some((before, after)) = flow.before(write)?.into_whole().zip(flow.recorded(write, Stage::After)?)
    else {
        return Ok(Vec::new());
    };
    // Blocks are dispatched one by one, so a record of a task with several may hold some of its own work.
    if flow.copies(write, Stage::Before)?.count() > 1 {
        return Ok(Vec::new());
    }
    let size = flow.view(write).dtype().size();
    let is_kept = |&element: &u64| {
        let bytes = element as usize * size..(element as usize + 1) * size;
        before.get(bytes.clone()) == after.get(bytes)
    };
    Ok(elements.iter().copied().filter(is_kept).collect())
}

/// The flat index in `earlier` of an element of `later`.
fn place_in(flow: &Flow, earlier: AccessIx, later: AccessIx, element: u64) -> Option<u64> {
    let theirs = flow.view(earlier);
    let ours = flow.view(later);
    if theirs == ours
        || (flow.access(later).by == Evidence::Content
            && theirs.bytes() == ours.bytes()
            && theirs.dtype() == ours.dtype())
    {
        return Some(element);
    }
    Some(locate(theirs, ours.offset_of(element))? / theirs.dtype().size() as u64)
}
