//! Finds the record that shows a group's bytes after all its members.
//!
//! The member that ends last has such a record. Where the capture does not say which that is, the records do: a value
//! that some member went on to change is not the last one, and each member's work takes the bytes further from
//! where they started.

use std::collections::{BTreeMap, HashSet};

use argtape_abi::{DType, Stage};
use argtape_model::Task;
use argtape_numeric::decoded;
use rayon::prelude::*;

use crate::flow::Flow;
use crate::footprints::spread_over;
use crate::samples::Samples;
use crate::{AccessIx, GroupIx, Result};

/// The most elements in which records are searched for values that did not last.
const PROBES: usize = 1024;
/// The most records of one view that are kept as possibly the last.
const CANDIDATES: usize = 4;

/// When the task ended, in an order that holds for all tasks that have the same kind of number.
fn end_of(task: &Task) -> [Option<u64>; 2] {
    [task.timing.as_ref().and_then(|timing| timing.spans.iter().map(|span| span.end).max()), task.completed]
}

/// Whether the events show that `one` had ended before `other` began.
pub(crate) fn ended_before(one: &Task, other: &Task) -> bool {
    one.completed.zip(other.dispatched).is_some_and(|(ended, began)| ended < began)
}

impl Flow {
    /// The members with `write`'s view whose records may show it settled, likeliest first. For a write that is in no
    /// group, that is the write itself.
    pub fn last_writers(&self, write: AccessIx) -> Result<Vec<AccessIx>> {
        let Some(group) = self.group_of(write) else { return Ok(vec![write]) };
        let same_view = |member: &AccessIx| self.access(*member).view == self.access(write).view;
        Ok(self.last_of_each_view(group)?.iter().copied().filter(same_view).collect())
    }

    pub(crate) fn last_of_each_view(&self, group: GroupIx) -> Result<&[AccessIx]> {
        let group = &self.groups[group];
        if let Some(last) = group.last.get() {
            return Ok(last);
        }
        let mut by_view: BTreeMap<u32, Vec<AccessIx>> = BTreeMap::new();
        for &member in &group.members {
            by_view.entry(self.access(member).view).or_default().push(member);
        }
        let mut last = Vec::new();
        for members in by_view.values() {
            last.extend(self.rank(members)?);
        }
        Ok(group.last.get_or_init(|| last))
    }

    /// Whether `one` is known to have ended after `other`.
    pub(crate) fn ended_after(&self, one: AccessIx, other: AccessIx) -> Option<bool> {
        let mut ends = end_of(self.task_of(one)).into_iter().zip(end_of(self.task_of(other)));
        ends.find_map(|(ours, theirs)| Some(ours? > theirs?))
    }

    /// The member that times or events show to have ended last.
    fn last_by_events(&self, members: &[AccessIx]) -> Option<AccessIx> {
        let timed = |&member: &AccessIx| Some((end_of(self.task_of(member))[0]?, member));
        if let Some(ends) = members.iter().map(timed).collect::<Option<Vec<_>>>() {
            return ends.into_iter().max().map(|(_, last)| last);
        }
        // A completion is numbered after its record is taken, so it proves nothing of tasks that ran side by side.
        let last = *members.iter().max_by_key(|&&member| self.task_of(member).completed)?;
        let has_ended = |other| ended_before(self.task_of(other), self.task_of(last));
        members.iter().all(|&other| other == last || has_ended(other)).then_some(last)
    }

    /// Those of `members`, which have one view, that may have ended last, likeliest first.
    fn rank(&self, members: &[AccessIx]) -> Result<Vec<AccessIx>> {
        if let Some(last) = self.last_by_events(members) {
            return Ok(vec![last]);
        }
        let Some(unsettled) = self.unsettled_elements(members)? else {
            // Any member that lacks its bytes may be the last.
            let lacking = members
                .iter()
                .find(|&&member| self.recorded(member, Stage::After).is_ok_and(|it| it.is_none()));
            return Ok(lacking.copied().into_iter().collect());
        };
        if unsettled.is_empty() {
            return Ok(members[members.len() - 1..].to_vec());
        }

        self.rank_by_values(members, &spread_over(&unsettled, PROBES))
    }

    /// The same by the records' values in the elements `probes`.
    fn rank_by_values(&self, members: &[AccessIx], probes: &[u64]) -> Result<Vec<AccessIx>> {
        let view = self.view(members[0]);
        let samples = Samples::take(self, members, view, probes)?;
        let mut stale = vec![0; members.len()];
        let mut advanced = vec![0; members.len()];
        for probe in 0..probes.len() {
            let changes = || (0..members.len()).map(|member| samples.at(member, probe));
            let seen = || changes().filter(|change| change.is_seen());
            let left: HashSet<_> = seen().map(|change| change.before.map(f64::to_bits)).collect();
            let reached: HashSet<_> = seen().map(|change| change.after.map(f64::to_bits)).collect();
            for (member, change) in changes().enumerate() {
                stale[member] += usize::from(left.contains(&change.after.map(f64::to_bits)));
                advanced[member] += usize::from(reached.contains(&change.before.map(f64::to_bits)));
            }
        }
        let first = (0..members.len()).min_by_key(|&member| advanced[member]).unwrap_or(0);
        let start = match self.recorded(members[first], Stage::Before)? {
            Some(start) => start,
            None => self.left_before(members[first])?.bytes,
        };

        // A narrow sum comes back to an earlier value now and then, so the last record too has a few.
        let fewest = stale.iter().copied().min().unwrap_or(0);
        let fresh =
            members.iter().zip(stale).filter(|&(_, stale)| stale <= 2 * fewest + probes.len() / 50 + 1);
        let mut ranked = Vec::new();
        for (&member, stale) in fresh {
            let after = self.recorded(member, Stage::After)?.unwrap_or_default();
            ranked.push((distance(view.dtype(), &start, &after), member, stale > 2 * fewest));
        }
        let completed = |member: AccessIx| self.task_of(member).completed;
        ranked.sort_by(|&(a, one, _), &(b, other, _)| {
            completed(other).cmp(&completed(one)).then(b.0.total_cmp(&a.0)).then(b.1.cmp(&a.1))
        });
        ranked.dedup_by_key(|(distance, ..)| *distance);
        // One with a few stale values more is tried second, unless the events speak for it.
        let best = ranked.first().map(|&(_, member, _)| member);
        ranked.retain(|&(_, member, is_staler)| !is_staler || Some(member) == best);
        if ranked.len() > 1 && ranked[0].2 && completed(ranked[0].1).is_none() {
            ranked.swap(0, 1);
        }
        Ok(ranked.into_iter().take(CANDIDATES).map(|(_, member, _)| member).collect())
    }

    /// The elements in which the members' records from after them differ; `None` if one has no bytes.
    fn unsettled_elements(&self, members: &[AccessIx]) -> Result<Option<Vec<u64>>> {
        let Some(first) = self.recorded(members[0], Stage::After)? else { return Ok(None) };
        let add = |differs: Option<Vec<u8>>, &member: &AccessIx| {
            let (Some(mut differs), Some(bytes)) = (differs, self.recorded(member, Stage::After)?) else {
                return Ok(None);
            };
            for (differs, (ours, theirs)) in differs.iter_mut().zip(bytes.iter().zip(&first)) {
                *differs |= ours ^ theirs;
            }
            Ok(Some(differs))
        };
        let merge = |a: Option<Vec<u8>>, b: Option<Vec<u8>>| {
            Ok(a.zip(b).map(|(a, b)| a.into_iter().zip(b).map(|(a, b)| a | b).collect()))
        };
        let none = || Some(vec![0; first.len()]);
        let differs: Result<_> =
            members[1..].par_iter().with_min_len(16).try_fold(none, add).try_reduce(none, merge);
        let size = self.view(members[0]).dtype().size();
        Ok(differs?.map(|differs| {
            let elements = (0..).zip(differs.chunks(size));
            elements.filter(|(_, bytes)| bytes.iter().any(|&byte| byte != 0)).map(|(at, _)| at).collect()
        }))
    }
}

/// The sum of the squared differences, and the number of values that differ.
pub(crate) fn distance(dtype: DType, one: &[u8], other: &[u8]) -> (f64, usize) {
    let [one, other] = [one, other].map(|bytes| decoded(dtype, bytes));
    let changed = one.iter().zip(&other).filter(|(a, b)| a.to_bits() != b.to_bits());
    changed.fold((0.0, 0), |(sum, count), (a, b)| {
        let square = (a - b).powi(2);
        (sum + if square.is_finite() { square } else { 0.0 }, count + 1)
    })
}
