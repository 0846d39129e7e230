//! Judges the members of a replayed group, one at a time.
//!
//! A member is wrong where its own records can only hold its own work. Elsewhere the work of all is held against the
//! settled state, and a difference is its fault only if no other member can be behind it.

use std::collections::HashMap;
use std::rc::Rc;

use argtape_flow::{AccessIx, Samples};
use argtape_numeric::Rule;
use argtape_render::reason::replay::Ground;

use super::GroupReplay;
use crate::Result;
use crate::elements::{different, patched, same};
use crate::group::ends::settled_nearest;
use crate::group::isolation::is_isolated;
use crate::group::member::{Member, worst};
use crate::group::shared_slot::SharedSlot;
use crate::rerun::Rerun;
use crate::ruling::{Ruling, Verdict};
use crate::unwritten::look_written;

/// The most members whose records are sampled for one group, counting each time that one is.
const MAX_SAMPLED: usize = 1 << 17;
/// Bytes that make a huge number in every dtype, and a huge negative one.
const EXTREMES: [u8; 2] = [0x7b, 0xfb];

/// What the siblings' records say of a member's worst elements.
enum Blame {
    Alone,
    WithOthers,
    None,
}

impl GroupReplay<'_> {
    /// Whether a member only looked on while another changed the cell.
    fn is_bystander(&self, member: AccessIx, cell: usize) -> bool {
        self.unexplained.contains_key(&member)
            && !self.footprints.touches(member, cell)
            && self.is_anothers(cell, self.has_own_part[&member])
    }

    /// Whether a cell that a member does not change is another's work.
    fn is_anothers(&self, cell: usize, has_own_part: bool) -> bool {
        self.is_open[cell] || self.footprints.writer_count(cell) > 0 && has_own_part
    }

    /// The usual case, which needs no further run: all that a member's own work does not explain is its siblings'.
    fn only_looked_on(&self, member: AccessIx) -> bool {
        if !self.saw_only_changes.contains(&member) {
            return false;
        }
        let Some(cells) = self.unexplained.get(&member) else { return false };
        let has_own_part = self.has_own_part[&member];
        !self.footprints.touches_any(member, cells)
            && cells.iter().cloned().flatten().all(|cell| self.is_anothers(cell, has_own_part))
    }

    /// Rules on a member's shared slot.
    pub fn judge(&mut self, shared: &SharedSlot, rerun: &mut Rerun<'_, '_>) -> Result<Ruling> {
        let access = shared.access;
        if self.only_looked_on(access) {
            return Ok(Ruling::EXACT);
        }
        let not_settled = Ruling::not_settled(shared.output.slot);
        let Some(records) = self.records(access)? else { return Ok(not_settled) };
        let Some(made) = rerun.work(access, &records.before)? else { return Ok(not_settled) };
        let member = Member { shared, records, made };
        let mut unexplained = different(&member.made, &member.records.after, shared.size());
        let by_record = member.by_own_record(rerun, &unexplained)?;
        if by_record.verdict != Verdict::Differs {
            return Ok(by_record);
        }

        let place = self.footprints.place(access);
        unexplained.retain(|&at| member.is_quiet(at) || !self.is_bystander(access, place.cell(at)));
        let overwritten = self.overwritten(&member, &unexplained, rerun)?;
        // Additions can cancel, so records that show no change rule out a sibling only where none adds.
        let is_own = |at: usize| {
            let cell = place.cell(at);
            let is_sole_witness = member.records.is_whole && self.witnesses[cell] == 1;
            let has_no_rival = self.footprints.writer_count(cell) <= 1 && !self.is_open[cell];
            has_no_rival && (member.is_quiet(at) || is_sole_witness) || overwritten.binary_search(&at).is_ok()
        };
        let (own, mixed): (Vec<usize>, Vec<usize>) = unexplained.into_iter().partition(|&at| is_own(at));
        let (open, closed): (Vec<usize>, Vec<usize>) =
            mixed.into_iter().partition(|&at| self.is_open[place.cell(at)]);

        let mut ruling = member.by_own_record(rerun, &own)?;
        if !ruling.verdict.is_bad() {
            ruling = ruling.or_worse(self.judge_beside_unreplayed(&member, &open, rerun)?);
        }
        if !ruling.verdict.is_bad() {
            ruling = ruling.or_worse(self.judge_by_total(&member, &closed, rerun)?);
        }
        if matches!(ruling.verdict, Verdict::Close | Verdict::Differs) {
            ruling = ruling.and(Ground::OwnPart { members: self.footprints.members.len() });
        }
        Ok(ruling)
    }

    /// Those of `elements` that the member sets whatever they held, where no other replayed member
    /// changes them or its records show no change.
    fn overwritten(
        &self,
        member: &Member<'_>,
        elements: &[usize],
        rerun: &mut Rerun<'_, '_>,
    ) -> Result<Vec<usize>> {
        let place = self.footprints.place(member.shared.access);
        let is_its_alone = |&at: &usize| {
            self.footprints.touches(member.shared.access, place.cell(at))
                && (member.is_quiet(at) || self.footprints.writer_count(place.cell(at)) == 1)
        };
        let mut found: Vec<usize> = elements.iter().copied().filter(is_its_alone).collect();
        for byte in EXTREMES {
            if found.is_empty() {
                break;
            }
            let Some(other) = rerun.work(member.shared.access, &vec![byte; member.made.len()])? else {
                return Ok(Vec::new());
            };
            found.retain(|&at| same(&other, &member.made, member.shared.size(), at));
        }
        Ok(found)
    }

    /// Elements to which a task that was not replayed may have added.
    fn judge_beside_unreplayed(
        &mut self,
        member: &Member<'_>,
        elements: &[usize],
        rerun: &Rerun<'_, '_>,
    ) -> Result<Ruling> {
        let by_record = member.by_own_record(rerun, elements)?;
        if by_record.verdict != Verdict::Differs || self.is_alone(member, elements, rerun)? {
            return Ok(by_record);
        }
        let slot = member.shared.output.slot;
        let ground = match self.first_unreplayed {
            Some(first) => Ground::SiblingsNotReplayed { slot, first },
            None => Ground::NotSettled { slot },
        };
        Ok(Ruling::unchecked(slot, ground))
    }

    /// Elements that only replayed members can have changed.
    fn judge_by_total(
        &mut self,
        member: &Member<'_>,
        elements: &[usize],
        rerun: &Rerun<'_, '_>,
    ) -> Result<Ruling> {
        let by_record = member.by_own_record(rerun, elements)?;
        if by_record.verdict != Verdict::Differs {
            return Ok(by_record);
        }
        let slot = member.shared.output.slot;
        let not_settled = Ruling::not_settled(slot);
        let view = self.flow.access(member.shared.access).view;
        if !self.ends.contains_key(&view) {
            let ends = self.total_and_settled(member.shared.access)?.map(Rc::new);
            self.ends.insert(view, ends);
        }
        let Some(ends) = self.ends[&view].clone() else {
            return Ok(if self.is_alone(member, elements, rerun)? { by_record } else { not_settled });
        };
        let sides = [&ends[0][..], &ends[1]];
        let rounding = self.footprints.rounding(member.shared.rounding);
        let by_total =
            member.compare(rerun, &member.shared.users_rule.clone().given(rounding), sides, elements)?;
        if by_total.verdict != Verdict::Differs {
            return Ok(by_total);
        }
        if self.footprints.overlap()
            && member.compare(rerun, &Rule::default().given(rounding), sides, elements)?.verdict.is_good()
        {
            return Ok(if self.is_alone(member, elements, rerun)? {
                by_record
            } else {
                Ruling::unchecked(slot, Ground::OrderOfSums { slot })
            });
        }
        Ok(match self.blame(member, elements, self.are_ends_sure.then_some(sides), rerun)? {
            Blame::Alone if self.are_ends_sure => by_total,
            Blame::Alone => by_record,
            Blame::None => Ruling::EXACT,
            Blame::WithOthers if self.are_ends_sure => {
                Ruling::suspect(slot, self.footprints.members.len(), by_total)
            }
            Blame::WithOthers => not_settled,
        })
    }

    /// A member's view after all replayed members, and as the run left it.
    fn total_and_settled(&self, member: AccessIx) -> Result<Option<[Vec<u8>; 2]>> {
        let place = self.footprints.place(member);
        let total = place.gather(&self.total);
        let Some(settled) = settled_nearest(self.flow, member, &total, self.footprints.all_work())? else {
            return Ok(None);
        };
        // What nobody wrote, and nothing shows from before, counts only if the run is seen to have written it.
        let view = self.flow.view(member);
        let is_blank = |at: usize| {
            !self.is_start_known[place.cell(at)] && self.footprints.writer_count(place.cell(at)) == 0
        };
        let blank: Vec<usize> = (0..view.numel() as usize).filter(|&at| is_blank(at)).collect();
        if blank.is_empty() || look_written(view.dtype(), &settled, is_blank) {
            return Ok(Some([total, settled]));
        }
        Ok(Some([patched(&total, &settled, view.dtype().size(), &blank), settled]))
    }

    /// Whether the records alone show that no sibling is behind `elements`.
    fn is_alone(&mut self, member: &Member<'_>, elements: &[usize], rerun: &Rerun<'_, '_>) -> Result<bool> {
        Ok(matches!(self.blame(member, elements, None, rerun)?, Blame::Alone))
    }

    /// Traces the worst of `elements` through the siblings' records. `sides` are the total and the settled state,
    /// where those are known to differ.
    fn blame(
        &mut self,
        member: &Member<'_>,
        elements: &[usize],
        sides: Option<[&[u8]; 2]>,
        rerun: &Rerun<'_, '_>,
    ) -> Result<Blame> {
        let SharedSlot { access, output, users_rule, rounding, .. } = member.shared;
        let members = self.footprints.members;
        self.sampled += members.len();
        if self.may_hide_members || self.sampled > MAX_SAMPLED {
            return Ok(Blame::WithOthers);
        }
        let probes = worst(member, elements, sides);
        let flat: Vec<u64> = probes.iter().map(|&at| at as u64).collect();
        let samples = Samples::take(self.flow, members, &output.view.into(), &flat)?;
        let place = self.footprints.place(*access);
        // Where replay leaves a hole, the members' scalars may tell whose it is.
        let holes: Vec<u64> = flat
            .iter()
            .copied()
            .filter(|&at| self.footprints.writer_count(place.cell(at as usize)) == 0)
            .collect();
        let owners: HashMap<u64, Vec<AccessIx>> = if holes.is_empty() {
            HashMap::new()
        } else {
            self.flow.writers_of(*access, &holes)?.into_iter().collect()
        };

        let own = members.iter().position(|&it| it == *access).unwrap_or(0);
        let mut alone = Vec::new();
        let mut suspected = 0;
        for (probe, &at) in probes.iter().enumerate() {
            let cell = place.cell(at);
            let can_have_written = |&nth: &usize| {
                (samples.at(nth, probe).is_possible() || self.footprints.touches(members[nth], cell))
                    && !self.is_bystander(members[nth], cell)
                    && owners.get(&(at as u64)).is_none_or(|owners| owners.contains(&members[nth]))
            };
            if owners.get(&(at as u64)).is_some_and(|owners| !owners.contains(access)) {
                continue;
            }
            suspected += 1;
            let rivals: Vec<usize> =
                (0..members.len()).filter(|&nth| nth != own).filter(can_have_written).collect();
            let is_cleared =
                |&nth: &usize| self.unexplained.get(&members[nth]).is_some_and(|it| !it.contains(&cell));
            let changes: Vec<_> = rivals.iter().map(|&nth| samples.at(nth, probe)).collect();
            if sides.is_some() && rivals.iter().all(is_cleared)
                || member.records.is_whole && is_isolated(&samples.at(own, probe), &changes)
            {
                alone.push(at);
            }
        }
        // Narrow values meet by chance, so a few elements prove nothing.
        if 2 * alone.len() < suspected {
            return Ok(Blame::WithOthers);
        }
        let is_wrong_in_total = match sides {
            Some(sides) => {
                let rule = users_rule.clone().given(self.footprints.rounding(*rounding));
                member.compare(rerun, &rule, sides, &alone)?.verdict.is_bad()
            }
            None => true,
        };
        Ok(if is_wrong_in_total && member.by_own_record(rerun, &alone)?.verdict.is_bad() {
            Blame::Alone
        } else if suspected > 0 {
            Blame::WithOthers
        } else {
            Blame::None
        })
    }
}
