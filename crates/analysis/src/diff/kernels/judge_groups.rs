//! Judges the tensors that groups share: once for all members, by their settled state.

use std::collections::HashSet;

use argtape_abi::{Slot, Stage};
use argtape_flow::{AccessIx, GroupIx, TaskIx};
use argtape_numeric::{Comparison, Deviation};
use argtape_render::reason::{self, Jump, Parting, Remark};

use super::blame::Outcome;
use super::culprits::Culprits;
use super::effects::{Effect, uses_first_contents};
use super::inputs::Inputs;
use super::pair::TaskPair;
use super::rounding::{effect_of_rounding, through_narrow_types};
use super::shared::{GroupState, Settled, Shared};
use super::slots::SlotPair;
use super::sweep::Sweep;
use super::written::Flags;
use crate::Result;
use crate::diff::divergence::finding;
use crate::diff::state::State;
use crate::diff::tensors::{TensorPair, shape_of};
use crate::diff::{Mark, SlotDifference};

fn flags_of(settled: &Settled) -> Flags {
    let own = match &settled.state {
        state if state.differs() => Flags::WRONG,
        State::Values(comparison) if !comparison.rule.is_auto() => Flags::WAIVED,
        state if state.is_unknown() => Flags::UNSEEN,
        _ => Flags::empty(),
    };
    if settled.carried { own | Flags::JUNK } else { own }
}

fn compare_group(
    pair: &TaskPair<'_>,
    shared: &Shared<'_>,
    slot: Slot,
    incoming: Deviation,
    is_fresh: bool,
) -> Result<Settled> {
    let mut rounding = pair.rounding(slot).after(incoming);
    rounding.terms = rounding.terms.max(shared.members[0].len() as u64);
    let rule = pair.rule(slot).given(rounding);
    shared.compare(&rule, pair.other_slot(&rule)?.as_ref(), is_fresh)
}

impl Sweep<'_> {
    /// Notes a task as a member of the groups that it writes with. Their readers can come before the last member,
    /// so each is compared at its first.
    pub(super) fn join_groups(
        &mut self,
        pair: &TaskPair<'_>,
        slots: &[SlotPair],
        inputs: &Inputs,
    ) -> Result<()> {
        let task = pair.task();
        for slot in slots.iter().filter(|slot| matches!(slot.after, State::Elsewhere)) {
            let Some(writes) = pair.accesses(slot.slot) else { continue };
            let Some((side, group)) =
                (0..2).find_map(|side| Some((side, self.flows[side].group_of(writes[side])?)))
            else {
                continue;
            };
            let incoming = through_narrow_types(pair, inputs.deviation);
            let key = (side, group, self.flows[0].access(writes[0]).view);
            let at = match self.group_places.get(&key) {
                Some(&at) => at,
                None => self.start_group(pair, key, writes, incoming)?,
            };
            if incoming.max(self.groups[at].incoming) != self.groups[at].incoming {
                self.compare_again(pair, at, slot.slot, incoming)?;
            }
            self.look_for_steps(pair, at, slot.slot, inputs)?;
            let judged = &mut self.groups[at];
            if judged.noisiest.as_ref().is_none_or(|(_, most)| inputs.deviation.peak > most.deviation.peak) {
                judged.noisiest = Some((task, inputs.clone()));
            }
            let is_given = inputs.given().next().is_some();
            if judged.settled.state.differs() && (is_given || !inputs.are_sound()) {
                judged.unsound.push((task, inputs.clone()));
            }
            self.flag_member(at, writes, inputs);
        }
        Ok(())
    }

    fn start_group(
        &mut self,
        pair: &TaskPair<'_>,
        key: (usize, GroupIx, u32),
        writes: [AccessIx; 2],
        incoming: Deviation,
    ) -> Result<usize> {
        let (side, group, _) = key;
        let flow = self.flows[side];
        let other = self.flows[1 - side];
        let with_partner = |&member: &AccessIx| {
            let partner = self.pairing.counterpart(side, member)?;
            Some(if side == 0 { [member, partner] } else { [partner, member] })
        };
        let all = &flow.groups()[group].members;
        let members: Vec<[AccessIx; 2]> = all.iter().filter_map(with_partner).collect();
        let theirs = other.group_of(writes[1 - side]).map_or(0, |group| other.groups()[group].members.len());
        let shared = Shared::new(self.flows, &members, writes);
        let slot = self.flows[0].access(writes[0]).slot;
        let settled = compare_group(pair, &shared, slot, incoming, self.is_fresh(pair, slot))?;
        self.count_state(&settled.state, false);
        let has_unpaired = members.len() < all.len().max(theirs);
        let judged = GroupState {
            group: (side, group),
            shared,
            settled,
            first: writes[0],
            incoming,
            noisiest: None,
            unsound: Vec::new(),
            has_unpaired,
            stepped: None,
        };
        self.groups.push(judged);
        self.group_places.insert(key, self.groups.len() - 1);
        Ok(self.groups.len() - 1)
    }

    /// Whether some bytes of a shared slot had no writer before its group.
    fn is_fresh(&mut self, pair: &TaskPair<'_>, slot: Slot) -> bool {
        self.written.upstream(pair.tasks(), slot).0.intersects(Flags::UNWRITTEN | Flags::JUNK)
    }

    /// A later member's inputs can hold more rounding than the first one's did.
    fn compare_again(
        &mut self,
        pair: &TaskPair<'_>,
        at: usize,
        slot: Slot,
        incoming: Deviation,
    ) -> Result<()> {
        let is_fresh = self.is_fresh(pair, slot);
        let judged = &mut self.groups[at];
        judged.incoming = judged.incoming.max(incoming);
        if judged.settled.state.fails_auto() {
            judged.settled = compare_group(pair, &judged.shared, slot, judged.incoming, is_fresh)?;
            if judged.settled.state.rounding().is_some() {
                self.diff.compared.rounding += 1;
            }
        }
        Ok(())
    }

    /// The first member with rounded inputs shows whether the group is a quantiser or a choice.
    fn look_for_steps(&mut self, pair: &TaskPair<'_>, at: usize, slot: Slot, inputs: &Inputs) -> Result<()> {
        let judged = &self.groups[at];
        let is_first = judged.noisiest.as_ref().is_none_or(|(_, earlier)| earlier.rounded.is_empty());
        let is_open = is_first && !inputs.rounded.is_empty() && inputs.are_sound();
        if is_open
            && judged.settled.state.differs()
            && let Some(comparison) = judged.settled.state.under_auto()
            && let Some((both, _)) = &judged.settled.tensors
            && let (Effect::Stepped(step, deviation), _) =
                effect_of_rounding(pair, (both, comparison), inputs)?
        {
            let members = judged.shared.members.clone();
            let wrong = comparison.wrong;
            self.groups[at].stepped = Some((step, deviation));
            self.note_task(pair.task(), slot, Parting::Stepped(step, wrong));
            for (&a, &b) in members[0].iter().zip(&members[1]) {
                self.flag_member(at, [a, b], inputs);
            }
        }
        Ok(())
    }

    fn flag_member(&mut self, at: usize, writes: [AccessIx; 2], inputs: &Inputs) {
        let GroupState { settled, stepped, .. } = &self.groups[at];
        let is_faulty = inputs.are_faulty();
        let stepped = if is_faulty { None } else { *stepped };
        let flags = match flags_of(settled) {
            flags if stepped.is_some_and(|(step, _)| step == Jump::Choice) => {
                (flags - Flags::WRONG) | Flags::CHOSEN
            }
            flags if stepped.is_some() => flags - Flags::WRONG,
            Flags::UNSEEN if is_faulty => Flags::WRONG,
            flags if flags.intersects(Flags::WRONG) && inputs.follows_a_choice && !is_faulty => {
                (flags - Flags::WRONG) | Flags::CHOSEN
            }
            flags => flags,
        };
        let task = self.flows[0].access(writes[0]).task;
        let rounding = settled.state.rounding().or(stepped.map(|(_, deviation)| deviation));
        let is_unknown = settled.state.is_unknown();
        let error = settled.state.error();
        if let Some(deviation) = rounding {
            self.written.round(writes[0], deviation, inputs.birth);
            self.mark(task, self.marks[task].max(Mark::Close));
        }
        if is_unknown {
            self.unjudged.push(writes[0]);
            self.mark(task, Mark::Unchecked);
        }
        // What depends on a member may differ for that reason, whichever member is at fault.
        self.set_below(task, self.below[task] || flags.intersects(Flags::WRONG));
        if error > 0.0 && writes[0] == self.groups[at].first && !flags.intersects(Flags::WRONG) {
            self.note_error(task, self.flows[0].access(writes[0]).slot, [inputs.error, error]);
        }
        for (side, write) in writes.into_iter().enumerate() {
            self.written.replace(side, write, !Flags::MOVED, flags);
        }
    }

    /// Puts each shared tensor that differs down to its members.
    pub(super) fn settle_groups(&mut self) -> Result<()> {
        let all = std::mem::take(&mut self.groups);
        let mut open = Vec::new();
        let mut explained = HashSet::new();
        for judged in all.iter().filter(|judged| judged.settled.state.differs()) {
            if self.is_explained(judged)? {
                explained.insert(judged.group);
            } else if judged.stepped.is_none() {
                open.push(judged);
            }
        }
        // Members with other views of the tensor write the same bytes.
        let mut blamed = HashSet::new();
        for judged in open {
            if explained.contains(&judged.group) {
                self.follow(self.flows[0].access(judged.first).task);
            } else {
                self.blame_members(judged, blamed.insert(judged.group))?;
            }
        }
        Ok(())
    }

    /// Whether a member's inputs can explain the difference. Its siblings are then not held to account.
    fn is_explained(&mut self, judged: &GroupState<'_>) -> Result<bool> {
        let slot = self.flows[0].access(judged.first).slot;
        let moved: Vec<AccessIx> =
            judged.shared.members[0].iter().copied().filter(|it| self.moved.contains_key(it)).collect();
        let is_named =
            |&(task, ref inputs): &(TaskIx, Inputs)| inputs.is_wrong || self.marks[task] == Mark::Root;
        let is_named = judged.has_unpaired || judged.unsound.iter().any(is_named);
        for (task, inputs) in &judged.unsound {
            let Some(pair) = self.pair_of(*task)? else { continue };
            if inputs.explain_outputs() {
                self.follow(*task);
                self.wrong[*task].insert(slot);
            } else if !inputs.if_it_matters.is_empty() {
                self.add_input_root(&pair, &[], inputs.if_it_matters.clone())?;
            } else if let Some(given) = inputs.given().next() {
                self.add_outside_root(&pair, &pair.compare()?, given)?;
            } else if inputs.follows_a_choice {
                self.diff.leave_unjudged(Remark::AfterChoice(1));
            } else if !is_named {
                self.doubt(&pair, slot, inputs)?;
            }
        }
        if is_named || !judged.unsound.is_empty() {
            return Ok(true);
        }
        if !moved.is_empty() {
            for write in moved {
                self.add_moved_root(write)?;
            }
            return Ok(true);
        }
        for &member in &judged.shared.members[0] {
            if let Some(pair) = self.pair_of(self.flows[0].access(member).task)?
                && self.blame_race(&pair, &[])?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Only the first view of a group starts from bytes that no member wrote.
    fn blame_members(&mut self, judged: &GroupState<'_>, is_first_view: bool) -> Result<()> {
        let (State::Values(comparison), Some((both, starts))) =
            (&judged.settled.state, &judged.settled.tensors)
        else {
            return Ok(());
        };
        let first = self.flows[0].access(judged.first);
        if starts.as_ref().is_some_and(|starts| uses_first_contents(starts, both.clone(), comparison)) {
            if is_first_view {
                let why = Parting::FirstContents(first.slot);
                self.add_root(first.task, (first.slot, Stage::Before), why, Vec::new());
            } else {
                self.follow(first.task);
            }
            return Ok(());
        }
        let Some((task, inputs)) = &judged.noisiest else { return Ok(()) };
        let mut how = self.how_inputs_differ(inputs);
        if how == reason::Inputs::Same && starts.as_ref().is_some_and(|it| it.arrays[0] != it.arrays[1]) {
            how = reason::Inputs::Unused(first.slot);
        }
        if comparison.rule.is_auto()
            && !inputs.rounded.is_empty()
            && let Some(pair) = self.pair_of(*task)?
        {
            match self.weigh_rounding(&pair, first.slot, (both, comparison), inputs)? {
                Outcome::Cause => {}
                Outcome::Rounding(..) => {
                    self.diff.leave_unjudged(Remark::AfterChoice(1));
                    return Ok(());
                }
                Outcome::Explained => {
                    self.follow(*task);
                    return Ok(());
                }
            }
        }

        self.name_culprits(judged, (both, comparison), inputs, how)
    }

    /// `inputs` are those of the member that was handed the most rounding.
    fn name_culprits(
        &mut self,
        judged: &GroupState<'_>,
        (both, comparison): (&TensorPair, &Comparison),
        inputs: &Inputs,
        how: reason::Inputs,
    ) -> Result<()> {
        let flow = self.flows[0];
        let difference = both.difference(comparison);
        let view = flow.view(judged.first);
        let described = |slot| SlotDifference {
            slot,
            stage: Stage::After,
            dtype: view.dtype(),
            shape: shape_of(view),
            message: difference.to_string(),
            difference: Some(difference.clone()),
        };
        let members = &judged.shared.members[0];
        match judged.shared.culprits(both, comparison)? {
            Culprits::Shown(culprits, each_is) => {
                let mut remarks = inputs.remarks.clone();
                if !each_is {
                    remarks.push(Remark::SharesElements);
                }
                for member in culprits.into_iter().map(|at| flow.access(members[at])) {
                    let slots = if self.is_describing() { vec![described(member.slot)] } else { Vec::new() };
                    self.find_below(member.task);
                    self.wrong[member.task].insert(member.slot);
                    self.note_error(member.task, member.slot, [inputs.error, judged.settled.state.error()]);
                    if self.add_root(member.task, (member.slot, Stage::After), Parting::Outputs(how), slots) {
                        self.annotate(&remarks, Vec::new());
                    }
                }
            }
            Culprits::Among(culprits) => {
                let mut culprits: Vec<_> = culprits.into_iter().map(|at| flow.access(members[at])).collect();
                culprits.sort_by_key(|member| self.is_rebuilt(member.task) != Some(true));
                for member in &culprits {
                    let why = Parting::AmongMembers(culprits.len() as u64);
                    let suspect = finding(self.site(member.task), Some(member.slot), why);
                    self.suspect_finding(suspect.because(described(member.slot)));
                    self.wrong[member.task].insert(member.slot);
                }
            }
        }
        Ok(())
    }
}
