//! A group in a chain. Its members run one after another from the group's start, and are judged once all have.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use argtape_abi::TaskId;
use argtape_flow::{AccessIx, Contents, Flow, GroupIx, covers};
use argtape_numeric::Rule;
use argtape_render::reason::replay::{Basis, Ground, Lack};

use super::against::Settling;
use super::memory::Memory;
use crate::Result;
use crate::elements::{different, is_known, patched, same};
use crate::expected::compare_values;
use crate::group::{Footprints, SharedSlot, Start, members_with_view_of, settled_nearest};
use crate::ruling::{Ruling, Verdict};
use crate::unwritten::look_written;

/// A group of which some members have run.
pub(super) struct OpenGroup<'a> {
    flow: &'a Flow,
    /// `None` if the members see the bytes as different dtypes.
    pub footprints: Option<Footprints<'a>>,
    /// How many members are still to run.
    pub waiting: usize,
    /// A member that gave no result, so that the recorded state stands in for the whole group.
    pub gap: Option<TaskId>,
    is_start_sure: bool,
    basis: Basis,
    /// The slots that are to be judged.
    pub asked: Vec<SharedSlot>,
}

impl<'a> OpenGroup<'a> {
    /// Puts the group's start in `memory`, since a member's own record holds the work of others.
    pub fn open(flow: &'a Flow, group: GroupIx, memory: &mut Memory<'_>, basis: Basis) -> Result<Self> {
        let footprints = Footprints::new(flow, group);
        let mut is_start_sure = true;
        for place in footprints.iter().flat_map(Footprints::places_by_dispatch) {
            let held = memory.contents(place.members[0]);
            if !covers(&held.known, 0..held.bytes.len()) {
                let start = Start::of(flow, &place.members)?;
                is_start_sure &= !memory.fill_in(place.members[0], &start.contents) || start.is_sure;
            }
        }
        let waiting = flow.groups()[group].members.len();
        Ok(Self { flow, footprints, waiting, gap: None, is_start_sure, basis, asked: Vec::new() })
    }

    /// The ruling on each member that was asked for. `settling` tells what the slot of one should come to.
    pub fn conclude<'s>(
        &self,
        memory: &Memory<'_>,
        settling: impl Fn(AccessIx) -> Result<Settling<'s>, Lack>,
    ) -> Result<Vec<(AccessIx, Ruling)>> {
        let mut sides = HashMap::new();
        let mut rulings = Vec::new();
        for shared in &self.asked {
            let member = shared.access;
            let slot = shared.output.slot;
            let ruling = match (settling(member), self.gap, &self.footprints) {
                (Err(lack), ..) => Ruling::not_compared(slot, lack),
                (_, Some(first), _) => Ruling::unchecked(slot, Ground::SiblingsNotReplayed { slot, first }),
                (_, _, None) => Ruling::not_settled(slot),
                (Ok(settling), None, Some(footprints)) => {
                    let view = self.flow.access(member).view;
                    if let Entry::Vacant(entry) = sides.entry(view) {
                        entry.insert(self.sides(footprints, member, memory.contents(member), settling)?);
                    }
                    match &sides[&view] {
                        Some([ours, theirs]) => self.judge(footprints, shared, [ours, theirs])?,
                        None => Ruling::not_settled(slot),
                    }
                }
            };
            rulings.push((member, ruling));
        }
        Ok(rulings)
    }

    /// A member's view as the chain left it, and as it should be.
    fn sides(
        &self,
        footprints: &Footprints<'_>,
        member: AccessIx,
        ours: Contents,
        Settling { flow, write }: Settling<'_>,
    ) -> Result<Option<[Vec<u8>; 2]>> {
        let Some(theirs) = settled_nearest(flow, write, &ours.bytes, footprints.all_work())? else {
            return Ok(None);
        };
        let place = footprints.place(member);
        let dtype = self.flow.view(member).dtype();
        let size = dtype.size();
        let start = Start::of(flow, &members_with_view_of(flow, write))?.contents;

        // What neither side is seen to have written is nobody's work, and may be uninitialised.
        let is_untouched = |at: usize| footprints.writer_count(place.cell(at)) == 0;
        let is_known = |at: usize| is_known(&start, size, at);
        let is_blank_written = look_written(dtype, &theirs, |at| is_untouched(at) && !is_known(at));
        let mut unused = different(&ours.bytes, &theirs, size);
        unused.retain(|&at| {
            is_untouched(at)
                && if is_known(at) { same(&start.bytes, &theirs, size, at) } else { !is_blank_written }
        });
        Ok(Some([patched(&ours.bytes, &theirs, size, &unused), theirs]))
    }

    fn judge(
        &self,
        footprints: &Footprints<'_>,
        shared: &SharedSlot,
        [ours, theirs]: [&[u8]; 2],
    ) -> Result<Ruling> {
        let SharedSlot { access: member, ref users_rule, .. } = *shared;
        let slot = shared.output.slot;
        let compare = |rule: &Rule, elements: &[usize]| -> Result<Ruling> {
            let rule = rule.clone().given(footprints.rounding(shared.rounding));
            Ok(compare_values(
                self.basis,
                slot,
                &rule,
                shared.arrays([ours, theirs], elements)?.each_ref(),
                None,
            ))
        };
        let place = footprints.place(member);
        let all = different(ours, theirs, shared.size());
        let own: Vec<usize> =
            all.iter().copied().filter(|&at| footprints.touches(member, place.cell(at))).collect();
        let whole = compare(users_rule, &all)?;
        if whole.verdict != Verdict::Differs {
            return Ok(if own.is_empty() && whole.verdict.is_good() { Ruling::EXACT } else { whole });
        }
        if footprints.overlap() && compare(&Rule::default(), &all)?.verdict.is_good() {
            return Ok(Ruling::unchecked(slot, Ground::OrderOfSums { slot }));
        }
        if !self.is_start_sure {
            return Ok(Ruling::not_settled(slot));
        }

        let members = footprints.members.len();
        let suspect = |wrong: Ruling| Ruling::suspect(slot, members, wrong);
        if !footprints.has_own_part(member) {
            return Ok(suspect(whole));
        }
        let on_own = compare(users_rule, &own)?;
        if on_own.verdict == Verdict::Differs {
            return Ok(on_own.and(Ground::OwnPart { members }));
        }
        // What no member wrote is the fault of one that should have.
        let holes: Vec<u64> = all
            .iter()
            .filter(|&&at| footprints.writer_count(place.cell(at)) == 0)
            .map(|&at| at as u64)
            .collect();
        if holes.is_empty() {
            return Ok(on_own);
        }
        let mut owners = self.flow.writers_of(member, &holes)?;
        owners.retain(|(_, owners)| owners.contains(&member));
        let elements = |is_alone: bool| -> Vec<usize> {
            owners
                .iter()
                .filter(|(_, owners)| (owners.len() == 1) == is_alone)
                .map(|&(at, _)| at as usize)
                .collect()
        };
        let alone = compare(users_rule, &elements(true))?;
        if alone.verdict == Verdict::Differs {
            return Ok(alone.and(Ground::OwnPart { members }));
        }
        let with_others = compare(users_rule, &elements(false))?;
        Ok(if with_others.verdict == Verdict::Differs { suspect(with_others) } else { on_own })
    }
}
