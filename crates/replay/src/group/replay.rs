//! Replays a whole group. Each member runs twice: on its own record, and on what the members before it left, from
//! the group's start.

mod judge;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use argtape_abi::{DType, TaskId};
use argtape_flow::{AccessIx, Flow, GroupIx};
use argtape_numeric::Deviation;
use rangemap::RangeSet;

use super::ends::{OwnRecords, Start};
use super::footprints::{Footprints, cells_of};
use crate::Result;
use crate::elements::{different, is_known, same, value};
use crate::rerun::{Rerun, unawaited_writer};

pub(crate) struct GroupReplay<'a> {
    flow: &'a Flow,
    footprints: Footprints<'a>,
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
    /// By view, once it is asked for: the total and the settled state.
    ends: HashMap<u32, Option<Rc<[Vec<u8>; 2]>>>,
    sampled: usize,
}

impl<'a> GroupReplay<'a> {
    /// `None` if the members see the bytes as different dtypes.
    pub fn of(flow: &'a Flow, group: GroupIx, rerun: &mut Rerun<'_, '_>) -> Result<Option<Self>> {
        let Some(footprints) = Footprints::new(flow, group) else { return Ok(None) };
        let members = footprints.members;
        let count = footprints.cells.count;
        let may_hide_members = flow.has_blind_spots() || flow.run.meta().facts.is_subset;
        let mut replay = Self {
            flow,
            footprints,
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
        replay.find_start()?;
        for &member in members {
            replay.add(member, rerun)?;
        }
        // Members that add through different views have no one record from after them all.
        replay.are_ends_sure &= !replay.footprints.overlap() || replay.footprints.cells.places.len() == 1;
        let racing = members.iter().find_map(|&member| unawaited_writer(flow, member));
        replay.racing_writer = racing.map(|writer| flow.task_of(writer).id);
        replay.has_own_part =
            members.iter().map(|&member| (member, replay.footprints.has_own_part(member))).collect();
        Ok(Some(replay))
    }

    fn find_start(&mut self) -> Result<()> {
        let flow = self.flow;
        for place in self.footprints.places_by_dispatch() {
            let Start { contents, is_sure } = Start::of(flow, &place.members)?;
            let size = flow.view(place.members[0]).dtype().size();
            for at in 0..contents.bytes.len() / size {
                let cell = place.cell(at);
                if !is_known(&contents, size, at) {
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

    fn records(&self, member: AccessIx) -> Result<Option<OwnRecords>> {
        OwnRecords::of(self.flow, member, || self.footprints.place(member).gather(&self.start))
    }

    fn add(&mut self, member: AccessIx, rerun: &mut Rerun<'_, '_>) -> Result<()> {
        let view = self.flow.view(member);
        let size = view.dtype().size();
        let records = self.records(member)?;
        let place = self.footprints.place(member);
        let seen = match &records {
            Some(records) => different(&records.before, &records.after, size),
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
        self.footprints.measure(&changed, &so_far, &next);
        if let Some(OwnRecords { before, after, .. }) = records {
            let made = if before == so_far { Some(next.clone()) } else { rerun.work(member, &before)? };
            if let Some(made) = made {
                let is_transformed =
                    |&&at: &&usize| transforms(view.dtype(), [&so_far, &next, &before, &made], at);
                // A few may be sums whose terms cancel.
                if let Some(&at) = changed.iter().find(is_transformed)
                    && 8 * changed.iter().filter(is_transformed).count() >= changed.len()
                {
                    self.transforming.push((member, self.footprints.place(member).cell(at)));
                }
                changed.extend(different(&before, &made, size));
                let unexplained = different(&made, &after, size);
                if unexplained.iter().all(|&at| !same(&before, &after, size, at)) {
                    self.saw_only_changes.insert(member);
                }
                self.unexplained.insert(member, cells_of(self.footprints.place(member), &unexplained));
            }
        }
        self.footprints.add(member, &changed);
        Ok(())
    }

    /// A member that changes a cell of this one's in no set order with it, where the order matters.
    pub fn rival_of(&self, member: AccessIx) -> Option<TaskId> {
        let flow = self.flow;
        let mut budget = flow.search_budget();
        let mut is_rival = |other: AccessIx, cell: usize| {
            self.footprints.touches(member, cell)
                && self.footprints.touches(other, cell)
                && flow.order.are_unordered(flow.access(member).task, flow.access(other).task, &mut budget)
        };
        let mut shared =
            self.transforming.iter().filter(|&&(_, cell)| self.footprints.writer_count(cell) > 1);
        let rival = shared.find_map(|&(transforming, cell)| {
            if transforming == member {
                self.footprints.members.iter().copied().find(|&other| is_rival(other, cell))
            } else {
                is_rival(transforming, cell).then_some(transforming)
            }
        });
        rival.map(|rival| flow.task_of(rival).id)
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
