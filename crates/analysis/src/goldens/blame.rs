//! What the goldens of one run say about its tasks: which are at fault, which may be, and which are right.

use std::collections::{BTreeMap, HashMap, HashSet};

use argtape_abi::Stage;
use argtape_flow::{Access, AccessIx, Flow, Fold, GroupIx, Set, TaskIx, spread};
use argtape_model::Progress;

use super::feeds::{Feeds, may_have_unseen_producers, trace_back};
use super::judgement::Judgement;
use super::matched::GoldenMatch;
use super::suspects::{Suspect, rank};
use super::writers::{Share, writers};
use crate::Result;

/// How many right elements of a shared slot are followed to their writers.
const RIGHT_SAMPLES: usize = 2048;

/// A task that wrote wrong elements of a golden, or was handed them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wrong {
    pub golden: usize,
    pub access: AccessIx,
    pub stage: Stage,
    /// Had its inputs been right, it would be the cause.
    is_alone: bool,
}

/// What a wrong task is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is handed a wrong input of the run.
    Input,
    /// Its inputs are right.
    Cause,
    /// Its inputs come from the wrong elements of another golden.
    Follower,
    /// Nothing is known of its inputs.
    Suspect,
}

/// Gathers the judgements of one run's goldens.
pub(crate) struct Blame<'a> {
    flow: &'a Flow,
    /// Each group's members, by their view.
    members: HashMap<(GroupIx, u32), Vec<AccessIx>>,
    wrong: Vec<Wrong>,
    /// The last writers of wrong elements, which may have left those as they found them, with the golden's number.
    holders: Vec<(AccessIx, usize)>,
    right_writers: Vec<TaskIx>,
    /// Wrong writers of a slot in which other tasks wrote only right elements.
    singled_out: HashSet<TaskIx>,
    /// By access: a golden vouches for all that it wrote, or for all that it read.
    wrote_right: Vec<bool>,
    read_right: Vec<bool>,
    /// The buffers that some task has as a pure output.
    filled: HashSet<u32>,
}

/// Who is to blame.
pub(crate) struct Verdicts {
    /// In the order of the tasks.
    pub wrong: Vec<(Wrong, Role)>,
    /// Likeliest first.
    pub suspects: Vec<Suspect>,
    /// The tasks of which goldens vouch for every output.
    pub right: Vec<TaskIx>,
}

impl<'a> Blame<'a> {
    pub fn new(flow: &'a Flow) -> Self {
        let mut members = HashMap::<_, Vec<_>>::new();
        for (number, group) in flow.groups().iter().enumerate() {
            for &member in &group.members {
                members.entry((GroupIx::new(number), flow.access(member).view)).or_default().push(member);
            }
        }
        let pure_outputs =
            flow.in_order().map(|access| flow.access(access)).filter(|access| !access.role.reads());
        Self {
            flow,
            members,
            wrong: Vec::new(),
            holders: Vec::new(),
            right_writers: Vec::new(),
            singled_out: HashSet::new(),
            wrote_right: vec![false; flow.access_count()],
            read_right: vec![false; flow.access_count()],
            filled: pure_outputs.filter_map(|access| access.buffer).collect(),
        }
    }

    /// Adds golden number `golden`. Returns the slots that have its wrong elements, earliest first.
    pub fn add(&mut self, golden: usize, found: &GoldenMatch, judgement: &Judgement) -> Result<&[Wrong]> {
        let flow = self.flow;
        let start = self.wrong.len();
        for (part, judged) in found.parts.iter().zip(&judgement.parts) {
            let is_whole = judged.judged == part.view.numel();
            if !judged.is_wrong() {
                self.add_right(part.access, found.stage, is_whole, judged.judged > 0);
                continue;
            }
            let shares = match found.stage {
                Stage::After if !judged.wrong.is_empty() => writers(flow, part.access, judged.wrong.clone())?,
                _ => vec![Share { write: part.access, is_alone: true }],
            };
            for &Share { write, is_alone } in &shares {
                let is_alone = is_alone && !found.is_guess && found.rivals == 0;
                self.wrong.push(Wrong { golden, access: write, stage: found.stage, is_alone });
            }
            if found.stage == Stage::Before {
                continue;
            }
            if flow.group_of(part.access).is_none() {
                self.holders.push((part.access, golden));
            }
            if is_whole && !judged.wrong.is_empty() && flow.access(part.access).role.reads() {
                self.add_other_writers(part.access, &judged.wrong, &shares)?;
            }
        }
        self.wrong[start..].sort_by_key(|wrong| (flow.step_of(wrong.access), wrong.access));
        Ok(&self.wrong[start..])
    }

    /// Notes the tasks that wrote only right elements of a slot whose `wrong` ones are those of `shares`.
    fn add_other_writers(&mut self, write: AccessIx, wrong: &[u64], shares: &[Share]) -> Result<()> {
        let flow = self.flow;
        let right =
            spread(flow.view(write).numel(), RIGHT_SAMPLES).filter(|at| wrong.binary_search(at).is_err());
        let spoilers: HashSet<AccessIx> = shares.iter().map(|share| share.write).collect();
        let mut others = writers(flow, write, right.collect())?;
        others.retain(|share| !spoilers.contains(&share.write));
        if !others.is_empty() {
            self.right_writers.extend(others.iter().map(|share| flow.access(share.write).task));
            self.singled_out.extend(spoilers.iter().map(|&write| flow.access(write).task));
        }
        Ok(())
    }

    fn add_right(&mut self, access: AccessIx, stage: Stage, is_whole: bool, is_judged: bool) {
        let flow = self.flow;
        if stage == Stage::Before {
            self.read_right[access] |= is_whole;
            return;
        }
        if !is_judged {
            return;
        }
        let members =
            flow.group_of(access).and_then(|group| self.members.get(&(group, flow.access(access).view)));
        for &write in members.map_or(&[access][..], Vec::as_slice) {
            self.wrote_right[write] |= is_whole;
            self.right_writers.push(flow.access(write).task);
        }
    }

    pub fn verdicts(mut self, progress: &Progress) -> Result<Verdicts> {
        let flow = self.flow;
        self.wrong.sort_by_key(|wrong| (flow.step_of(wrong.access), wrong.stage, wrong.access));
        let fed_by = self.fed_by();
        let wrong = self.roles(&fed_by);
        let mut wrote = vec![false; flow.task_count()];
        let mut causes = HashSet::new();
        for (one, role) in &wrong {
            let task = flow.access(one.access).task;
            wrote[task] |= *role == Role::Suspect && one.stage == Stage::After;
            if *role == Role::Cause {
                causes.insert(task);
            }
        }
        let mut suspects = rank(flow, &self.feeds(&wrong, &fed_by), &wrote, &self.singled_out, progress)?;
        suspects.retain(|suspect| !causes.contains(&suspect.task));
        let is_right = |&task: &TaskIx| {
            !flow.hides_tensors(task)
                && flow.writes_of(task).next().is_some()
                && flow.writes_of(task).all(|write| self.wrote_right[write])
        };
        let right = flow.order.sequence().iter().copied().filter(is_right).collect();
        Ok(Verdicts { wrong, suspects, right })
    }

    fn roles(&self, fed_by: &[Reached]) -> Vec<(Wrong, Role)> {
        let mut all_right = Fold::new(&self.flow.sets, true, |a, b| a && b);
        let has_blind_spots = self.flow.has_blind_spots();
        let with_role = |&one: &Wrong| {
            let Access { task, past, .. } = self.flow.access(one.access);
            let role = match one.stage {
                _ if fed_by[task].is_other_than(one.golden) => Role::Follower,
                Stage::Before if past == Set::UNWRITTEN => Role::Input,
                Stage::After
                    if one.is_alone && self.has_right_inputs(task, has_blind_spots, &mut all_right) =>
                {
                    Role::Cause
                }
                _ => Role::Suspect,
            };
            (one, role)
        };
        self.wrong.iter().map(with_role).collect()
    }

    /// What each task feeds. Each task with wrong elements that nothing explains is one part to trace back from.
    fn feeds(&self, wrong: &[(Wrong, Role)], fed_by: &[Reached]) -> Vec<Feeds> {
        let flow = self.flow;
        let task_of = |access| flow.access(access).task;
        let mut explained = HashSet::new();
        let mut starts = BTreeMap::new();
        for &(Wrong { golden, access, stage, .. }, role) in wrong {
            if role != Role::Suspect {
                explained.insert(access);
            } else if stage == Stage::After {
                starts.insert(task_of(access), golden);
            } else {
                starts.extend(flow.writes_before(access).into_iter().map(|write| (task_of(write), golden)));
            }
        }
        for &(holder, golden) in &self.holders {
            if !explained.contains(&holder) && !fed_by[task_of(holder)].is_other_than(golden) {
                starts.entry(task_of(holder)).or_insert(golden);
            }
        }
        let mut feeds = vec![Feeds::default(); flow.task_count()];
        for (number, (&task, &golden)) in starts.iter().enumerate() {
            feeds[task] = Feeds { wrong: Feeds::bit(number, starts.len()), right: 0, golden: golden as u32 };
        }
        for (number, &task) in self.right_writers.iter().enumerate() {
            feeds[task].right |= Feeds::bit(number, self.right_writers.len());
        }
        trace_back(flow, &mut feeds, |write| self.wrote_right[write] || explained.contains(&write));
        feeds
    }

    /// For each task, the goldens whose wrong elements reach it.
    fn fed_by(&self) -> Vec<Reached> {
        let flow = self.flow;
        let mut fed_by = vec![Reached::None; flow.task_count()];
        if self.wrong.is_empty() {
            return fed_by;
        }
        let mut harmed = vec![Reached::None; flow.access_count()];
        let mut given = BTreeMap::new();
        for one in &self.wrong {
            let access = flow.access(one.access);
            match one.stage {
                Stage::After => harmed[one.access] = harmed[one.access].and(Reached::One(one.golden)),
                Stage::Before => {
                    given.insert((access.buffer.ok_or(one.access), access.view, access.past), one.golden);
                }
            }
        }
        let mut fold = Fold::new(&flow.sets, Reached::None, Reached::and);
        for &task in flow.order.sequence() {
            let mut reached = Reached::None;
            for read in flow.reads_of(task) {
                let access = flow.access(read);
                let left = |write: AccessIx| {
                    if self.wrote_right[write] {
                        Reached::None
                    } else {
                        harmed[write].and(fed_by[flow.access(write).task])
                    }
                };
                reached = reached.and(fold.sum(access.past, &left));
                if let Some(&golden) = given.get(&(access.buffer.ok_or(read), access.view, access.past)) {
                    reached = reached.and(Reached::One(golden));
                }
            }
            fed_by[task] = reached;
        }
        fed_by
    }

    /// Whether each input is the run's own, or has a golden that passed.
    fn has_right_inputs(&self, task: TaskIx, has_blind_spots: bool, all_right: &mut Fold<'_, bool>) -> bool {
        let flow = self.flow;
        let entry = self.flow.order.task(task);
        let is_first = match &entry.deps {
            Some(deps) => deps.is_empty(),
            None => flow.order.step(task) == 0 && !has_blind_spots,
        };
        let sees_all = is_first || !(has_blind_spots || may_have_unseen_producers(flow, task));
        // Bytes that no task of this run wrote may come from another rank, or from an earlier dispatch.
        let is_alone = flow.run.place().rank.is_none() && !entry.communicates;
        // Bytes that nobody wrote, of a buffer that others fill, are more likely a missing write than an input.
        let is_a_gap = |read| flow.access(read).buffer.is_some_and(|buffer| self.filled.contains(&buffer));
        let is_right = |read: AccessIx| {
            let past = flow.access(read).past;
            self.read_right[read]
                || (all_right.sum(past, &|write| self.wrote_right[write])
                    && (!flow.sets.has_unwritten(past) || is_alone && !is_a_gap(read)))
        };
        sees_all && flow.reads_of(task).all(is_right)
    }
}

/// Which goldens' wrong elements reach a place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reached {
    None,
    One(usize),
    Several,
}

impl Reached {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Several,
        }
    }

    fn is_other_than(self, golden: usize) -> bool {
        self != Self::None && self != Self::One(golden)
    }
}
