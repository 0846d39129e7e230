//! Replays a whole group, and judges one member at a time.
//!
//! Each member runs twice: on its own record, and on what the members before it left, from the group's start. A
//! member is wrong where its own records can only hold its own work. Elsewhere the work of all is held against the
//! settled state, and a difference is its fault only if no other member can be behind it.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use argtape_abi::{DType, TaskId};
use argtape_flow::{AccessIx, Flow, GroupIx, Samples, covers};
use argtape_numeric::{Deviation, Rounding, Rule};
use argtape_render::reason::replay::Ground;
use rangemap::RangeSet;

use super::ends::{Start, Window, settled_nearest};
use super::isolation::is_isolated;
use super::parts::{Parts, cells_of};
use crate::Result;
use crate::case::Operand;
use crate::elements::{different, patched, same, value};
use crate::rerun::{Rerun, unawaited_writer};
use crate::ruling::{Ruling, Verdict};
use crate::unwritten::look_written;

/// How many wrong elements of a member are traced through its siblings' records.
const PROBES: usize = 128;
/// The most members whose records are sampled for one group, counting each time that one is.
const MAX_SAMPLED: usize = 1 << 17;
/// Bytes that make a huge number in every dtype, and a huge negative one.
const EXTREMES: [u8; 2] = [0x7b, 0xfb];

pub(crate) struct Study<'a> {
    flow: &'a Flow,
    parts: Parts<'a>,
    /// The bytes of all cells before the group, and after every member that could be replayed.
    start: Vec<u8>,
    total: Vec<u8>,
    is_start_known: Vec<bool>,
    are_ends_sure: bool,
    /// By cell: how many members' records show it changing, or might if they were there.
    witnesses: Vec<u32>,
    /// By cell: a task that was not replayed can have changed it.
    is_open: Vec<bool>,
    first_unreplayed: Option<TaskId>,
    /// A task that writes the slot before the group, and that some member does not wait for.
    pub racing_writer: Option<TaskId>,
    /// The run may have members of which the capture has no trace.
    may_hide_members: bool,
    /// For each replayed member: the cells in which its work does not lead from one of its records to the other.
    unexplained: HashMap<AccessIx, RangeSet<usize>>,
    /// The members whose records show a change in each of those cells, as a sibling at work would make.
    saw_only_changes: HashSet<AccessIx>,
    has_own_part: HashMap<AccessIx, bool>,
    /// Members that are seen to do something other than store or add, each with one such cell.
    transforming: Vec<(AccessIx, usize)>,
    /// By view, once it is asked for: see [`Study::total_and_settled`].
    ends: HashMap<u32, Option<Rc<[Vec<u8>; 2]>>>,
    sampled: usize,
}

/// One member under judgement.
struct Member<'a> {
    access: AccessIx,
    output: &'a Operand,
    window: Window,
    /// What its kernel makes of the window's first side.
    made: Vec<u8>,
    users_rule: Rule,
    rounding: Rounding,
}

impl Member<'_> {
    /// Holds some elements of `ours` against `theirs`.
    fn compare(
        &self,
        rerun: &Rerun<'_, '_>,
        rule: &Rule,
        [ours, theirs]: [&[u8]; 2],
        elements: &[usize],
    ) -> Result<Ruling> {
        if elements.is_empty() {
            return Ok(Ruling::EXACT);
        }
        let ours = self.output.array(patched(theirs, ours, self.output.view.dtype().size(), elements))?;
        rerun.runner.compare(self.output, rule, ours, self.output.array(theirs.to_vec())?)
    }

    /// Holds some elements against its own record.
    fn by_own_record(&self, rerun: &Rerun<'_, '_>, elements: &[usize]) -> Result<Ruling> {
        let rule = self.users_rule.clone().given(self.rounding);
        self.compare(rerun, &rule, [&self.made, &self.window.after], elements)
    }
}

/// What the siblings' records say of a member's worst elements.
enum Blame {
    Alone,
    WithOthers,
    None,
}

impl<'a> Study<'a> {
    /// `None` if the members see the bytes as different dtypes.
    pub fn of(flow: &'a Flow, group: GroupIx, rerun: &mut Rerun<'_, '_>) -> Result<Option<Self>> {
        let Some(parts) = Parts::new(flow, group) else { return Ok(None) };
        let (members, count) = (parts.members, parts.cells.count);
        let may_hide_members = flow.has_blind_spots() || flow.run.meta().facts.is_subset;
        let mut study = Self {
            flow,
            parts,
            start: vec![0; count * flow.view(members[0]).dtype().size()],
            total: Vec::new(),
            is_start_known: vec![false; count],
            are_ends_sure: true,
            witnesses: vec![0; count],
            is_open: vec![may_hide_members; count],
            first_unreplayed: None,
            racing_writer: None,
            may_hide_members,
            unexplained: HashMap::new(),
            saw_only_changes: HashSet::new(),
            has_own_part: HashMap::new(),
            transforming: Vec::new(),
            ends: HashMap::new(),
            sampled: 0,
        };
        study.find_start()?;
        for &member in members {
            study.add(member, rerun)?;
        }
        // Members that add through different views have no one record from after them all.
        study.are_ends_sure &= !study.parts.overlap() || study.parts.cells.places.len() == 1;
        study.racing_writer = racing_writer(flow, members);
        study.has_own_part =
            members.iter().map(|&member| (member, study.parts.has_own_part(member))).collect();
        Ok(Some(study))
    }

    fn find_start(&mut self) -> Result<()> {
        let flow = self.flow;
        let mut places: Vec<_> = self.parts.cells.places.values().collect();
        places.sort_by_key(|place| place.members.iter().map(|&member| flow.task_of(member).dispatched).min());
        for place in &places {
            let Start { contents, is_sure } = Start::of(flow, &place.members)?;
            let size = flow.view(place.members[0]).dtype().size();
            for at in 0..contents.bytes.len() / size {
                let cell = place.cell(at);
                if !covers(&contents.known, at * size..(at + 1) * size) {
                    continue;
                }
                if !self.is_start_known[cell] {
                    place.scatter(&contents.bytes, [at], &mut self.start);
                    self.is_start_known[cell] = true;
                } else if flow.task_of(place.members[0]).dispatched.is_none() {
                    // With no order of dispatch, two views that disagree leave it open which came first.
                    self.are_ends_sure &=
                        self.start[cell * size..][..size] == contents.bytes[at * size..][..size];
                }
            }
            self.are_ends_sure &= is_sure;
        }
        self.total = self.start.clone();
        Ok(())
    }

    fn window(&self, member: AccessIx) -> Result<Option<Window>> {
        Window::of(self.flow, member, || self.parts.place(member).gather(&self.start))
    }

    fn add(&mut self, member: AccessIx, rerun: &mut Rerun<'_, '_>) -> Result<()> {
        let view = self.flow.view(member);
        let size = view.dtype().size();
        let window = self.window(member)?;
        let place = self.parts.place(member);
        let seen = match &window {
            Some(window) => different(&window.before, &window.after, size),
            None => (0..view.numel() as usize).collect(),
        };
        let seen = cells_of(place, &seen);
        for cell in seen.iter().cloned().flatten() {
            self.witnesses[cell] += 1;
        }

        let so_far = place.gather(&self.total);
        let Some(next) = rerun.work(member, &so_far)? else {
            for cell in seen.into_iter().flatten() {
                self.is_open[cell] = true;
            }
            self.first_unreplayed.get_or_insert(self.flow.task_of(member).id);
            return Ok(());
        };
        let mut changed = different(&so_far, &next, size);
        place.scatter(&next, changed.iter().copied(), &mut self.total);
        self.parts.measure(&changed, &so_far, &next);
        if let Some(Window { before, after, .. }) = window {
            let made = if before == so_far { Some(next.clone()) } else { rerun.work(member, &before)? };
            if let Some(made) = made {
                let is_transformed =
                    |&&at: &&usize| transforms(view.dtype(), [&so_far, &next, &before, &made], at);
                // A few may be sums whose terms cancel.
                if let Some(&at) = changed.iter().find(is_transformed)
                    && 8 * changed.iter().filter(is_transformed).count() >= changed.len()
                {
                    self.transforming.push((member, self.parts.place(member).cell(at)));
                }
                changed.extend(different(&before, &made, size));
                let unexplained = different(&made, &after, size);
                if unexplained.iter().all(|&at| !same(&before, &after, size, at)) {
                    self.saw_only_changes.insert(member);
                }
                self.unexplained.insert(member, cells_of(self.parts.place(member), &unexplained));
            }
        }
        self.parts.add(member, &changed);
        Ok(())
    }

    /// A member that changes a cell of this one's in no set order with it, where the order matters.
    pub fn rival_of(&self, member: AccessIx) -> Option<TaskId> {
        let flow = self.flow;
        let mut budget = flow.search_budget();
        let mut is_rival = |other: AccessIx, cell: usize| {
            self.parts.touches(member, cell)
                && self.parts.touches(other, cell)
                && flow.order.are_unordered(flow.access(member).task, flow.access(other).task, &mut budget)
        };
        let mut shared = self.transforming.iter().filter(|&&(_, cell)| self.parts.touchers(cell) > 1);
        let rival = shared.find_map(|&(transforming, cell)| {
            if transforming == member {
                self.parts.members.iter().copied().find(|&other| is_rival(other, cell))
            } else {
                is_rival(transforming, cell).then_some(transforming)
            }
        });
        rival.map(|rival| flow.task_of(rival).id)
    }

    /// Whether a member only looked on while another changed the cell.
    fn is_bystander(&self, member: AccessIx, cell: usize) -> bool {
        self.unexplained.contains_key(&member)
            && !self.parts.touches(member, cell)
            && self.is_anothers(cell, self.has_own_part[&member])
    }

    /// Whether a cell that a member does not change is another's work.
    fn is_anothers(&self, cell: usize, has_own_part: bool) -> bool {
        self.is_open[cell] || self.parts.touchers(cell) > 0 && has_own_part
    }

    /// The usual case, which needs no further run: all that a member's own work does not explain is its siblings'.
    fn only_looked_on(&self, member: AccessIx) -> bool {
        let Some(cells) = self.unexplained.get(&member).filter(|_| self.saw_only_changes.contains(&member))
        else {
            return false;
        };
        let has_own_part = self.has_own_part[&member];
        !self.parts.touches_any(member, cells)
            && cells.iter().cloned().flatten().all(|cell| self.is_anothers(cell, has_own_part))
    }

    /// Rules on a member's shared slot.
    pub fn judge(
        &mut self,
        access: AccessIx,
        output: &Operand,
        (users_rule, rounding): (Rule, Rounding),
        rerun: &mut Rerun<'_, '_>,
    ) -> Result<Ruling> {
        if self.only_looked_on(access) {
            return Ok(Ruling::EXACT);
        }
        let not_settled = Ruling::unchecked(output.slot, Ground::NotSettled { slot: output.slot });
        let Some(window) = self.window(access)? else { return Ok(not_settled) };
        let Some(made) = rerun.work(access, &window.before)? else { return Ok(not_settled) };
        let member = Member { access, output, window, made, users_rule, rounding };
        let size = output.view.dtype().size();
        let mut unexplained = different(&member.made, &member.window.after, size);
        let by_record = member.by_own_record(rerun, &unexplained)?;
        if by_record.verdict != Verdict::Differs {
            return Ok(by_record);
        }

        let place = self.parts.place(access);
        let is_quiet = |at: usize| same(&member.window.before, &member.window.after, size, at);
        unexplained.retain(|&at| is_quiet(at) || !self.is_bystander(access, place.cell(at)));
        let overwritten = self.overwritten(&member, &unexplained, rerun)?;
        // Additions can cancel, so records that show no change rule out a sibling only where none adds.
        let is_own = |at: usize| {
            let cell = place.cell(at);
            let is_sole_witness = member.window.is_whole && self.witnesses[cell] == 1;
            let has_no_rival = self.parts.touchers(cell) <= 1 && !self.is_open[cell];
            has_no_rival && (is_quiet(at) || is_sole_witness) || overwritten.binary_search(&at).is_ok()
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
            ruling = ruling.and(Ground::OwnPart { members: self.parts.members.len() });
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
        let place = self.parts.place(member.access);
        let is_its_alone = |&at: &usize| {
            let is_quiet =
                same(&member.window.before, &member.window.after, member.output.view.dtype().size(), at);
            self.parts.touches(member.access, place.cell(at))
                && (is_quiet || self.parts.touchers(place.cell(at)) == 1)
        };
        let mut found: Vec<usize> = elements.iter().copied().filter(is_its_alone).collect();
        for byte in EXTREMES {
            if found.is_empty() {
                break;
            }
            let Some(other) = rerun.work(member.access, &vec![byte; member.made.len()])? else {
                return Ok(Vec::new());
            };
            found.retain(|&at| same(&other, &member.made, member.output.view.dtype().size(), at));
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
        if by_record.verdict != Verdict::Differs
            || matches!(self.blame(member, elements, None, rerun)?, Blame::Alone)
        {
            return Ok(by_record);
        }
        let slot = member.output.slot;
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
        let slot = member.output.slot;
        let not_settled = Ruling::unchecked(slot, Ground::NotSettled { slot });
        let view = self.flow.access(member.access).view;
        if !self.ends.contains_key(&view) {
            let ends = self.total_and_settled(member.access)?.map(Rc::new);
            self.ends.insert(view, ends);
        }
        let Some(ends) = self.ends[&view].clone() else {
            let is_alone = matches!(self.blame(member, elements, None, rerun)?, Blame::Alone);
            return Ok(if is_alone { by_record } else { not_settled });
        };
        let sides = [&ends[0][..], &ends[1]];
        let rounding = self.parts.rounding(member.rounding);
        let by_total = member.compare(rerun, &member.users_rule.clone().given(rounding), sides, elements)?;
        if by_total.verdict != Verdict::Differs {
            return Ok(by_total);
        }
        if self.parts.overlap()
            && member.compare(rerun, &Rule::default().given(rounding), sides, elements)?.verdict.is_good()
        {
            let is_alone = matches!(self.blame(member, elements, None, rerun)?, Blame::Alone);
            return Ok(if is_alone {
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
                Ruling::suspect(slot, self.parts.members.len(), by_total)
            }
            Blame::WithOthers => not_settled,
        })
    }

    /// A member's view after all replayed members, and as the run left it.
    fn total_and_settled(&self, member: AccessIx) -> Result<Option<[Vec<u8>; 2]>> {
        let place = self.parts.place(member);
        let total = place.gather(&self.total);
        let Some(settled) = settled_nearest(self.flow, member, &total, self.parts.all_work())? else {
            return Ok(None);
        };
        // What nobody wrote, and nothing shows from before, counts only if the run is seen to have written it.
        let view = self.flow.view(member);
        let is_blank =
            |at: usize| !self.is_start_known[place.cell(at)] && self.parts.touchers(place.cell(at)) == 0;
        let blank: Vec<usize> = (0..view.numel() as usize).filter(|&at| is_blank(at)).collect();
        if blank.is_empty() || look_written(view.dtype(), &settled, is_blank) {
            return Ok(Some([total, settled]));
        }
        Ok(Some([patched(&total, &settled, view.dtype().size(), &blank), settled]))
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
        let members = self.parts.members;
        self.sampled += members.len();
        if self.may_hide_members || self.sampled > MAX_SAMPLED {
            return Ok(Blame::WithOthers);
        }
        let probes = worst(member, elements, sides);
        let flat: Vec<u64> = probes.iter().map(|&at| at as u64).collect();
        let samples = Samples::take(self.flow, members, &member.output.view.into(), &flat)?;
        let place = self.parts.place(member.access);
        // Where replay leaves a hole, the members' scalars may tell whose it is.
        let holes: Vec<u64> =
            flat.iter().copied().filter(|&at| self.parts.touchers(place.cell(at as usize)) == 0).collect();
        let owners: HashMap<u64, Vec<AccessIx>> = if holes.is_empty() {
            HashMap::new()
        } else {
            self.flow.writers_of(member.access, &holes)?.into_iter().collect()
        };

        let own = members.iter().position(|&it| it == member.access).unwrap_or(0);
        let mut alone = Vec::new();
        let mut suspected = 0;
        for (probe, &at) in probes.iter().enumerate() {
            let cell = place.cell(at);
            let can_have_written = |&nth: &usize| {
                (samples.at(nth, probe).is_possible() || self.parts.touches(members[nth], cell))
                    && !self.is_bystander(members[nth], cell)
                    && owners.get(&(at as u64)).is_none_or(|owners| owners.contains(&members[nth]))
            };
            if owners.get(&(at as u64)).is_some_and(|owners| !owners.contains(&member.access)) {
                continue;
            }
            suspected += 1;
            let rivals: Vec<usize> =
                (0..members.len()).filter(|&nth| nth != own).filter(can_have_written).collect();
            let is_cleared =
                |&nth: &usize| self.unexplained.get(&members[nth]).is_some_and(|it| !it.contains(&cell));
            let changes: Vec<_> = rivals.iter().map(|&nth| samples.at(nth, probe)).collect();
            if sides.is_some() && rivals.iter().all(is_cleared)
                || member.window.is_whole && is_isolated(&samples.at(own, probe), &changes)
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
                let rule = member.users_rule.clone().given(self.parts.rounding(member.rounding));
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

/// Whether a kernel that made `new` of `old`, and `other_new` of `other_old`, neither stores an element nor adds to it.
/// Taking a maximum does one or the other each time.
fn transforms(dtype: DType, sides: [&[u8]; 4], at: usize) -> bool {
    let [old, new, other_old, other_new] = sides.map(|bytes| value(dtype, bytes, at));
    let size = old.abs().max(new.abs()).max(other_old.abs()).max(other_new.abs());
    // A kernel may add many times, and round each time.
    let rounding = size * (32.0 * f64::from(Deviation::of_rounding_to(dtype).peak)).max(1e-3);
    let is_changed = old != new && other_old != other_new;
    dtype.is_float()
        && is_changed
        && (new - other_new).abs() > rounding
        && ((new - old) - (other_new - other_old)).abs() > rounding
}

fn racing_writer(flow: &Flow, members: &[AccessIx]) -> Option<TaskId> {
    let writer = members.iter().find_map(|&member| unawaited_writer(flow, member))?;
    Some(flow.task_of(writer).id)
}

/// The elements that are furthest off both in the member's own record and in the total, ascending.
fn worst(member: &Member<'_>, elements: &[usize], sides: Option<[&[u8]; 2]>) -> Vec<usize> {
    let dtype = member.output.view.dtype();
    let apart = |[ours, theirs]: [&[u8]; 2], at: usize| {
        let apart = (value(dtype, ours, at) - value(dtype, theirs, at)).abs();
        if apart.is_nan() && !same(ours, theirs, dtype.size(), at) { f64::INFINITY } else { apart.max(0.0) }
    };
    let error = |at: usize| {
        let own = apart([&member.made, &member.window.after], at);
        sides.map_or(own, |sides| own.min(apart(sides, at)))
    };
    let mut ranked: Vec<(f64, usize)> = elements.iter().map(|&at| (error(at), at)).collect();
    ranked.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    // What is far below the worst is rounding, and says nothing of who is behind the fault.
    let least = ranked.first().map_or(0.0, |&(most, _)| most / 16.0);
    let mut probes: Vec<usize> =
        ranked.into_iter().take(PROBES).filter(|&(error, _)| error >= least).map(|(_, at)| at).collect();
    probes.sort_unstable();
    probes
}
