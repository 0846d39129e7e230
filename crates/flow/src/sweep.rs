//! Walks the uses of each buffer in order, and finds the writes next to each.

use std::collections::HashMap;
use std::ops::Range;

use argtape_model::View;
use rustc_hash::FxHashMap;

use crate::flow::Flow;
use crate::latest::Latest;
use crate::regions::Regions;
use crate::sets::{Set, Sets};
use crate::{AccessIx, GroupIx};

/// The most runs of bytes, over all distinct overlapping views of a run, that are walked.
const MAX_WALKED_RUNS: u64 = 1 << 27;

pub(crate) struct Swept {
    /// For each access, the nearest writes to its bytes.
    pub found: Vec<Set>,
    pub sets: Sets,
    /// For each access, whether it is a write that the walk's end still shows.
    pub lasting: Vec<bool>,
    /// Buffers whose views were too scattered to follow.
    pub untracked_buffers: u64,
}

/// For each access, the last writes before it.
pub(crate) fn forward(flow: &Flow) -> Swept {
    sweep(flow, false)
}

/// For each access, the first writes after it. Groups play no part.
pub(crate) fn backward(flow: &Flow) -> Swept {
    sweep(flow, true)
}

fn sweep(flow: &Flow, backward: bool) -> Swept {
    let writes = |access| flow.access(access).role.writes() && flow.view(access).numel() > 0;
    let mut swept = Swept {
        found: vec![Set::UNWRITTEN; flow.access_count()],
        sets: Sets::default(),
        lasting: AccessIx::range(0..flow.access_count()).map(writes).collect(),
        untracked_buffers: 0,
    };
    let placed =
        if backward { flow.by_buffer(|| flow.in_order().rev()) } else { flow.by_buffer(|| flow.in_order()) };
    let mut budget = MAX_WALKED_RUNS;
    let mut is_listed = vec![false; flow.views.len()];
    for accesses in placed.chunk_by(|&a, &b| flow.access(a).buffer == flow.access(b).buffer) {
        if !accesses.iter().any(|&access| writes(access)) {
            continue;
        }
        let is_new = |&view: &u32| !std::mem::replace(&mut is_listed[view as usize], true);
        let mut numbers: Vec<u32> =
            accesses.iter().map(|&access| flow.access(access).view).filter(is_new).collect();
        for &view in numbers.iter() {
            is_listed[view as usize] = false;
        }
        numbers.sort_unstable();
        let views: Vec<View> = numbers.iter().map(|&number| flow.views[number as usize].clone()).collect();
        let Some(regions) = Regions::of(&views, &mut budget) else {
            swept.untracked_buffers += 1;
            continue;
        };
        let regions_of = |access| {
            &regions.of_view[numbers.partition_point(|&number| number < flow.access(access).view)][..]
        };
        let group_of = |access| if backward { None } else { flow.group_of(access) };
        swept.walk(flow, accesses, regions.count, regions_of, group_of);
    }
    swept
}

/// The members of a group so far.
#[derive(Default)]
struct MembersSoFar {
    /// Sets whose sizes are falling powers of two, so that their union is never nested deeply.
    parts: Vec<(u32, Set)>,
    all: Option<Set>,
    /// What the latest member's bytes held before the group.
    before: Option<Set>,
}

impl MembersSoFar {
    fn add(&mut self, member: AccessIx, group: GroupIx, sets: &mut Sets) -> Set {
        let mut size = 1;
        let mut set = Set::write(member);
        while let Some((more, part)) = self.parts.pop_if(|(more, _)| *more == size) {
            size += more;
            set = sets.union_of_members(part, set, group);
        }
        let all = self.parts.iter().rfold(set, |all, &(_, part)| sets.union_of_members(part, all, group));
        self.parts.push((size, set));
        *self.all.insert(all)
    }

    /// `found` without the members, whose place the writes from before the group take.
    fn without_members(&self, found: Set, is_member: impl Fn(AccessIx) -> bool, sets: &mut Sets) -> Set {
        let Some(before) = self.before else { return found };
        if self.all == Some(found) {
            return before;
        }
        let (members, others): (Vec<_>, Vec<_>) = sets.list(found).into_iter().partition(|&at| is_member(at));
        if members.is_empty() {
            return found;
        }
        let mut parts: Vec<Set> = others.into_iter().chain(sets.list(before)).map(Set::write).collect();
        if sets.has_unwritten(found) || sets.has_unwritten(before) {
            parts.push(Set::UNWRITTEN);
        }
        parts.sort_unstable();
        parts.dedup();
        sets.union_of_all(&parts)
    }
}

impl Swept {
    fn walk<'a>(
        &mut self,
        flow: &Flow,
        accesses: &[AccessIx],
        regions: u32,
        regions_of: impl Fn(AccessIx) -> &'a [Range<u32>],
        group_of: impl Fn(AccessIx) -> Option<GroupIx>,
    ) {
        let mut latest = Latest::new(regions);
        let mut groups: HashMap<GroupIx, MembersSoFar> = HashMap::new();
        // A view that is read again with no write in between gets the very same set.
        let mut known: FxHashMap<u32, (u32, Set)> = FxHashMap::default();
        let mut version = 0;
        for own in accesses.chunk_by(|&a, &b| flow.access(a).task == flow.access(b).task) {
            for &access in own {
                let view = flow.access(access).view;
                self.found[access] = match known.get(&view) {
                    Some(&(at, set)) if at == version => set,
                    _ => latest.read(regions_of(access), &mut self.sets),
                };
                known.insert(view, (version, self.found[access]));
            }
            for &write in own.iter().filter(|&&access| flow.access(access).role.writes()) {
                let mut written = Set::write(write);
                if let Some(group) = group_of(write) {
                    let so_far = groups.entry(group).or_default();
                    let is_member = |other| group_of(other) == Some(group);
                    self.found[write] = so_far.without_members(self.found[write], is_member, &mut self.sets);
                    so_far.before = Some(self.found[write]);
                    written = so_far.add(write, group, &mut self.sets);
                }
                latest.write(regions_of(write), written);
                self.lasting[write] = false;
                version += 1;
            }
        }
        latest
            .for_each(&mut |set| self.sets.walk(set, &mut |_| true, &mut |write| self.lasting[write] = true));
    }
}
